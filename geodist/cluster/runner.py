"""What runs a stage's tasks: threads in this process, or a Dask cluster."""

import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import dask.local
import psutil
from dask.system import CPU_COUNT
from dask.task_spec import Task

from geodist.errors import GeodistError, explained
from geodist.storage.cache import forget

T = TypeVar("T")

CACHE_SHARE = 0.5  # Of the memory limit. The rest is for tasks and results.


class Worker(NamedTuple):
    address: str
    threads: int
    cache_bytes: int


class Runner(ABC):
    tasks_per_thread: int
    is_embedded = True

    @abstractmethod
    def workers(self) -> tuple[Worker, ...]: ...

    @abstractmethod
    def run(self, name: str, calls: Sequence[Callable[[], T]], addresses: Sequence[str] | None = None) -> list[T]:
        """The results in order. Each call runs on the worker at its address, if that worker lives."""

    @abstractmethod
    def close(self, forgotten: Path | None) -> None:
        """Release what this runner started, and free the resident columns of a folder that is going away."""


def make_tasks(name: str, calls: Sequence[Callable[[], Any]]) -> dict[Any, Task]:
    # Dask merges tasks with equal keys, and no result may be remembered from another query.
    group = f"{name}-{uuid.uuid4().hex}"
    return {(group, i): Task((group, i), call) for i, call in enumerate(calls)}


class ThreadRunner(Runner):
    """Dask's local scheduler. It opens no socket, and spares each stage the round trip to a cluster's scheduler."""

    tasks_per_thread = 4

    def __init__(self, memory_limit: int | None, threads: int | None) -> None:
        self.memory_limit = memory_limit or _memory()
        self.threads = threads or CPU_COUNT
        self._thread_name = f"geodist-{id(self)}"
        self._pool = ThreadPoolExecutor(self.threads, self._thread_name)

    def workers(self) -> tuple[Worker, ...]:
        return (Worker("embedded", self.threads, int(self.memory_limit * CACHE_SHARE)),)

    def run(self, name: str, calls: Sequence[Callable[[], T]], addresses: Sequence[str] | None = None) -> list[T]:
        if threading.current_thread().name.startswith(self._thread_name):
            raise GeodistError("A function on a worker cannot run a query. Pass a table's slots to map, or its rows.")
        started: list[Future[Any]] = []

        def submit(*call: Any) -> Future[Any]:
            with explained("The database was closed during the job", RuntimeError):
                started.append(self._pool.submit(*call))
            return started[-1]

        graph = make_tasks(name, calls)
        try:
            # Told of more threads than there are, Dask keeps a task queued, so no thread waits for it to wake.
            return list(dask.local.get_async(submit, 2 * self.threads, graph, list(graph), chunksize=1, callbacks=()))
        finally:
            # After an error or Ctrl-C, no task may still be writing when the caller cleans up.
            wait([future for future in started if not future.cancel()])

    def close(self, forgotten: Path | None) -> None:
        self._pool.shutdown()
        if forgotten is not None:
            forget(f"{forgotten}/")


def _memory() -> int:
    """The machine's memory, or the container's. `distributed` knows this too, but is slow to import."""
    total: int = psutil.virtual_memory().total
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            total = min(total, int(Path(limit).read_text()))
    return total
