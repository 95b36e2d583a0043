"""Shares out a worker process's memory limit, and keeps its tasks within their share."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from geodist.plan.layout import PIECE_BYTES
from geodist.storage.allocators import give_back

_BATCHES_FOR_A_THREAD = 16  # Half is the cache's. A piece is up to two batches, and a task has a few forms of it.
_EFFICIENT_BATCH = 8 << 20  # Below this a shuffle has too many segments, and it is better that threads take turns.
_AMPLE_BATCH = PIECE_BYTES // 2  # From here on no step makes its batches smaller.
_SMALLEST_BATCH = 256 << 10
_LARGEST_WEIGHT = 2 * PIECE_BYTES  # A piece for each side of a join. Whatever is estimated as larger streams.


class Budget(NamedTuple):
    limit: int

    @property
    def cache_bytes(self) -> int:
        return self.limit // 2

    @property
    def working_bytes(self) -> int:
        """Of all pieces that are being worked on at once."""
        return self.limit // 4

    def shelf_bytes(self, threads: int) -> int:
        """Of the rows that all jobs have waiting in memory, and not in scratch files."""
        return self.limit // 8 if self.batch_bytes(threads) >= _AMPLE_BATCH else 0

    def batch_bytes(self, threads: int) -> int:
        """The most that a step should put in one batch. With ample memory, each has a smaller size that suits it."""
        alone = self.limit // _BATCHES_FOR_A_THREAD
        return max(alone // threads, min(alone, _EFFICIENT_BATCH), _SMALLEST_BATCH)

    def is_tight(self, threads: int, size: int) -> bool:
        """Whether work on that many bytes must pass the gate."""
        return self.batch_bytes(threads) < _AMPLE_BATCH and size * _BATCHES_FOR_A_THREAD > self.limit


class Gate:
    """Lets pieces in, in their order of arrival, while they fit the budget. One that never would goes alone."""

    def __init__(self) -> None:
        self._inside = 0
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def admitting(self, size: int, budget: Budget) -> Iterator[None]:
        size, ticket = min(size, _LARGEST_WEIGHT, budget.working_bytes), object()
        with self._changed:
            self._queue.append(ticket)
            try:
                self._changed.wait_for(lambda: self._queue[0] is ticket and self._inside + size <= budget.working_bytes)
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
            self._inside += size
        try:
            yield
        finally:
            give_back(budget.cache_bytes)
            with self._changed:
                self._inside -= size
                self._changed.notify_all()


gate = Gate()
