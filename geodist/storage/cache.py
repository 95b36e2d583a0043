"""The columns and indexes that stay resident in a process."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import pyarrow as pa

from geodist.storage.allocators import give_back

T = TypeVar("T")

NEVER_PINNED = "objects"  # The form of values that may be evicted even if their file is pinned.

_REMEMBERED_KEYS = 1 << 16
_LARGE_SHARE = 1 / 8


def size_in_bytes(value: object) -> int:
    """The bytes of all arrays in nested tuples, each counted once."""
    sizes, pending = {}, [value]
    while pending:
        item = pending.pop()
        if isinstance(item, tuple):
            pending += item
        else:
            sizes[id(item)] = (
                item.get_total_buffer_size() if isinstance(item, pa.Array) else getattr(item, "nbytes", 256)
            )
    return sum(sizes.values())


class Cache:
    """Drops the least recently used values beyond `limit` bytes. Threads that want the same value load it once."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.bytes = 0
        self._values: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._loading: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], T], size: Callable[[T], int]) -> T:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                self._count(key, is_hit=True)
                return cast("T", self._values[key][0])
            ours: Future[T] = Future()
            loading = self._loading.setdefault(key, ours)
        if loading is not ours:
            return cast("T", loading.result())
        try:
            value = load()
            self._keep(key, value, size(value))
            ours.set_result(value)
        except BaseException as error:
            ours.set_exception(error)
            raise
        finally:
            with self._lock:
                del self._loading[key]
        return value

    def peek(self, key: Hashable) -> Any:
        """The value if it is resident, or else None."""
        return self._values.get(key, (None, 0))[0]

    def make_room(self, size: int) -> bool:
        """Before a large value is loaded, so that it never stands beside those that it displaces. Whether any went."""
        with self._lock:
            before = self.bytes
            self._shrink_to(self.limit - size)
            return self.bytes < before

    def drop(self, unwanted: Callable[[Any], bool]) -> None:
        with self._lock:
            for key in [key for key in self._values if unwanted(key)]:
                self.bytes -= self._values.pop(key)[1]

    def _keep(self, key: Hashable, value: object, size: int) -> None:
        with self._lock:
            self._values[key] = value, size
            self.bytes += size
            self._count(key, is_hit=False)
            self._shrink_to(self.limit)

    def _shrink_to(self, size: int) -> None:
        evicted = []
        for old, (_, old_size) in self._values.items():
            if self.bytes <= size:
                break
            if self._may_evict(old):
                evicted.append(old)
                self.bytes -= old_size
        for old in evicted:
            del self._values[old]

    def _may_evict(self, key: Any) -> bool:
        return True

    def _count(self, key: Any, is_hit: bool) -> None:
        """Called under the lock, for each value that was found or loaded."""


@dataclass
class Usage:
    bytes: int = 0
    loads: int = 0
    hits: int = 0


class FileCache(Cache):
    """A key is the paths of some slot files, and the form of what was made from them.

    Those files never change and their names are never reused, so nothing goes stale.
    """

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._pins: WeakKeyDictionary[object, Collection[str]] = WeakKeyDictionary()
        self._counts: OrderedDict[Hashable, Usage] = OrderedDict()  # They outlast an eviction, to show reloads.

    def pin(self, owner: object, paths: Collection[str]) -> None:
        """Never evict what is made from these files. It replaces the owner's earlier pins, and ends with the owner."""
        with self._lock:
            self._pins = WeakKeyDictionary({**self._pins, owner: paths})

    def is_pinned(self, path: str) -> bool:
        return any(path in paths for paths in self._pins.values())

    def drop(self, unwanted: Callable[[Any], bool]) -> None:
        super().drop(unwanted)
        with self._lock:
            for key in [key for key in self._counts if unwanted(key)]:
                del self._counts[key]

    def usage(self) -> dict[str, Usage]:
        """For each file that has something resident. `loads` is the most for any one of its values."""
        files: dict[str, Usage] = {}
        with self._lock:
            for key, (_, size) in self._values.items():
                file, counts = files.setdefault(cast("Any", key)[0][0], Usage()), self._counts.get(key, Usage())
                file.bytes += size
                file.loads = max(file.loads, counts.loads)
                file.hits += counts.hits
        return files

    def _keep(self, key: Hashable, value: object, size: int) -> None:
        super()._keep(key, value, size)
        if size > self.limit * _LARGE_SHARE:
            give_back(self.limit)  # Decoding frees a few times the value's size.

    def _may_evict(self, key: Any) -> bool:
        paths, form = key
        return form[0] == NEVER_PINNED or not all(map(self.is_pinned, paths))

    def _count(self, key: Any, is_hit: bool) -> None:
        counts = self._counts[key] = self._counts.pop(key, Usage())
        counts.hits += is_hit
        counts.loads += not is_hit
        if len(self._counts) > _REMEMBERED_KEYS:
            self._counts.popitem(last=False)


# Each task sets the limit that suits its worker.
resident = FileCache(limit=0)


def forget(folder: str) -> None:
    """Free what this process holds of the files in a folder, unless another session has pinned it."""
    resident.drop(lambda key: key[0][0].startswith(folder) and not resident.is_pinned(key[0][0]))


def forget_files(paths: set[str]) -> None:
    resident.drop(lambda key: any(path in paths and not resident.is_pinned(path) for path in key[0]))
