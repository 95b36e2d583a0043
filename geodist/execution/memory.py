"""Shares out a worker process's memory limit, and keeps its tasks within their share."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import psutil
from dask.system import CPU_COUNT

from geodist.settings import settings
from geodist.storage.allocators import give_back

_BATCHES_FOR_A_THREAD = 16  # Half is the cache's. A partition is up to two batches, and a task has a few forms of it.
_EFFICIENT_BATCH = 8 << 20  # Below this a shuffle has too many segments, and it is better that threads take turns.
_AMPLE_BATCH = 64 << 20  # From here on no step makes its batches smaller.
_SMALLEST_BATCH = 256 << 10
_LIBRARY_BYTES = 400 << 20  # Python and its libraries, before any data.
_DEFAULT_SHARE = 0.6  # The peak may be 1.5 times the limit, and Dask kills a worker at 95% of its memory.


class WorkerMemory(NamedTuple):
    size: int
    is_enforced: bool  # Whether Dask kills the worker beyond it.

    def limit(self, asked: int | None) -> int:
        if asked is None:
            return max(int((self.size - _LIBRARY_BYTES) * _DEFAULT_SHARE), self.size // 4)
        return min(asked, self.size) if self.is_enforced else asked


def worker_memory(worker: Any = None) -> WorkerMemory:
    """Of a Dask worker, or else of this process. A worker with no limit has its threads' share of the machine."""
    if worker is None:
        return WorkerMemory(machine_memory(), False)
    if limit := worker.memory_manager.memory_limit:
        return WorkerMemory(limit, True)
    return WorkerMemory(machine_memory() * min(worker.state.nthreads, CPU_COUNT) // CPU_COUNT, False)


def machine_memory(root: Path = Path("/")) -> int:
    """The machine's, or less if a container or a batch job has a limit. Each control group above ours may set one."""
    limits, groups = [psutil.virtual_memory().total], [PurePosixPath("/")]
    with suppress(OSError):
        lines = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
        groups += [PurePosixPath(path) for _, kinds, path in lines if not kinds or "memory" in kinds.split(",")]
    for group in {above for own in groups for above in (own, *own.parents)}:
        for file in (f"{group}/memory.max", f"{group}/memory.high", f"/memory{group}/memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # It is absent, or says "max".
                limits.append(int((root / f"sys/fs/cgroup{file}").read_text()))
    return int(min(limits))


class Budget(NamedTuple):
    limit: int

    @property
    def cache_bytes(self) -> int:
        return self.limit // 2

    @property
    def working_bytes(self) -> int:
        """Of all partitions that are being worked on at once."""
        return self.limit // 4

    def in_memory_shuffle_bytes(self, threads: int) -> int:
        """Of the rows that all jobs have waiting in memory, and not in scratch files."""
        if settings.in_memory_shuffle_bytes is not None:
            return settings.in_memory_shuffle_bytes
        return self.limit // 8 if self.batch_bytes(threads) >= _AMPLE_BATCH else 0

    def batch_bytes(self, threads: int) -> int:
        """The most that a step should put in one batch. With ample memory, each has a smaller size that suits it."""
        alone = self.limit // _BATCHES_FOR_A_THREAD
        return max(alone // threads, min(alone, _EFFICIENT_BATCH), _SMALLEST_BATCH)

    def is_tight(self, threads: int, size: int) -> bool:
        """Whether work on that many bytes must pass the limiter."""
        return self.batch_bytes(threads) < _AMPLE_BATCH and size * _BATCHES_FOR_A_THREAD > self.limit


class MemoryLimiter:
    """Lets partitions in, in their order of arrival, while they fit the budget. One that never would goes alone."""

    def __init__(self) -> None:
        self._inside = 0
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def admitting(self, size: int, budget: Budget) -> Iterator[None]:
        # A partition for each side of a join. Whatever is estimated as larger streams.
        size, ticket = min(size, 2 * settings.partition_bytes, budget.working_bytes), object()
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


limiter = MemoryLimiter()
