"""The columns and indexes that stay resident in a process."""

import threading
from collections import Counter, OrderedDict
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
            return self._evict(self.bytes + size - self.limit, self._may_evict)

    def drop(self, unwanted: Callable[[Any], bool]) -> None:
        with self._lock:
            for key in [key for key in self._values if unwanted(key)]:
                self._remove(key)

    def _keep(self, key: Hashable, value: object, size: int) -> None:
        with self._lock:
            self._values[key] = value, size
            self._charge(key, size)
            self._count(key, is_hit=False)
            self._make_room_beside(key, 0)

    def _make_room_beside(self, key: Any, size: int) -> None:
        self._evict(self.bytes + size - self.limit, self._may_evict)

    def _evict(self, surplus: int, may_go: Callable[[Any], bool]) -> bool:
        evicted = []
        for key, (_, size) in self._values.items():
            if surplus <= 0:
                break
            if may_go(key):
                evicted.append(key)
                surplus -= size
        for key in evicted:
            self._remove(key)
        return bool(evicted)

    def _remove(self, key: Hashable) -> None:
        self._charge(key, -self._values.pop(key)[1])

    def _charge(self, key: Any, size: int) -> None:
        self.bytes += size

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

    Those files never change and their names are never reused, so nothing goes stale. A database may hold as much as
    the highest limit of its connections, and all databases together as much as the highest limit of any.
    """

    def __init__(self) -> None:
        super().__init__(limit=0)
        self._limits: WeakKeyDictionary[object, tuple[str, int]] = WeakKeyDictionary()
        self._database_bytes: Counter[str] = Counter()
        self._pins: WeakKeyDictionary[object, Collection[str]] = WeakKeyDictionary()
        self._counts: OrderedDict[Hashable, Usage] = OrderedDict()  # They outlast an eviction, to show reloads.

    def set_limit(self, owner: object, database: str, limit: int) -> None:
        """It replaces the owner's earlier limit, and ends with the owner."""
        with self._lock:
            self._limits[owner] = database, limit
            self.limit = max(limit for _, limit in self._limits.values())

    def is_in_use(self, database: str) -> bool:
        with self._lock:
            return any(name == database and limit for name, limit in self._limits.values())

    def make_room_for_file(self, path: str, size: int) -> None:
        with self._lock:
            self._make_room_beside(((path,), None), size)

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

    def _make_room_beside(self, key: Any, size: int) -> None:
        database, limits = _database_of(key), list(self._limits.values())
        self.limit = max((limit for _, limit in limits), default=0)
        own_limit = max((limit for name, limit in limits if name == database), default=self.limit)
        surplus = self._database_bytes[database] + size - own_limit
        self._evict(surplus, lambda old: _database_of(old) == database and self._may_evict(old))
        super()._make_room_beside(key, size)

    def _charge(self, key: Any, size: int) -> None:
        super()._charge(key, size)
        self._database_bytes[database := _database_of(key)] += size
        if not self._database_bytes[database]:
            del self._database_bytes[database]

    def _may_evict(self, key: Any) -> bool:
        paths, form = key
        return form[0] == NEVER_PINNED or not all(map(self.is_pinned, paths))

    def _count(self, key: Any, is_hit: bool) -> None:
        counts = self._counts[key] = self._counts.pop(key, Usage())
        counts.hits += is_hit
        counts.loads += not is_hit
        if len(self._counts) > _REMEMBERED_KEYS:
            self._counts.popitem(last=False)


def _database_of(key: Any) -> str:
    path: str = key[0][0]
    return path.rpartition("/data/")[0]


resident = FileCache()


def forget(database: str) -> None:
    """Free what this process holds of a database, unless another connection has it open."""
    if not resident.is_in_use(database):
        resident.drop(lambda key: _database_of(key) == database)


def forget_files(paths: set[str]) -> None:
    resident.drop(lambda key: any(path in paths and not resident.is_pinned(path) for path in key[0]))
