"""Where tasks share their memory, keeps rows that move between them there, as far as there is room."""

import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from weakref import WeakSet

import pyarrow as pa

from geodist.storage.spill import Segment, spill_parts
from geodist.storage.stores.base import Scratch

_lock = threading.Lock()
_shuffles: WeakSet["InMemoryShuffle"] = WeakSet()  # Those of all running jobs share the room.


class InMemoryShuffle:
    def __init__(self, room: int, scratch: Callable[[], Scratch]) -> None:
        self._room = room
        self._scratch = scratch
        self._bytes = 0
        with _lock:
            _shuffles.add(self)

    def __call__(self, table: pa.Table, ends: Sequence[int]) -> list[Segment]:
        """A segment for the rows up to each end."""
        size = table.get_total_buffer_size()
        with _lock:
            if sum(shuffle._bytes for shuffle in _shuffles) + size <= self._room:
                self._bytes += size
                return [Segment(table[first:last], 0, last - first) for first, last in pairwise([0, *ends])]
            scratch = self._scratch()
        return spill_parts(table, ends, scratch)

    def close(self) -> None:
        self._bytes = 0
