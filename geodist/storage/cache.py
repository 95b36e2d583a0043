"""The columns and indexes that stay resident in a process."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar, cast

import pyarrow as pa

T = TypeVar("T")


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

    def drop(self, unwanted: Callable[[Any], bool]) -> None:
        with self._lock:
            for key in [key for key in self._values if unwanted(key)]:
                self.bytes -= self._values.pop(key)[1]

    def _keep(self, key: Hashable, value: object, size: int) -> None:
        with self._lock:
            self._values[key] = value, size
            self.bytes += size
            while self.bytes > self.limit:
                self.bytes -= self._values.popitem(last=False)[1][1]


# Keys start with the paths of slot files. Those never change and are never reused, so nothing goes stale.
# Each task sets the limit that suits its worker.
resident = Cache(limit=0)


def forget(folder: str) -> None:
    """Free what this process holds of the files in a folder."""
    resident.drop(lambda key: key[0][0].startswith(folder))
