"""What one worker keeps for one database, and how a task finds it."""

import uuid
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from geodist.errors import GeodistError
from geodist.execution.cursors.server import CursorServer
from geodist.execution.memory import Budget, WorkerMemory, worker_memory
from geodist.execution.workers.residency import Residency
from geodist.execution.workers.versions import library_versions, version_faults
from geodist.execution.workers.zones import Zones
from geodist.storage.cache import forget, forget_files, resident
from geodist.storage.catalog import Catalog
from geodist.storage.stores.base import Store

T = TypeVar("T")

EMBEDDED = "embedded"  # The address of the worker that is the user's own process.


class WorkerState:
    def __init__(self, database: Store, address: str, memory: WorkerMemory) -> None:
        self.database = database
        self.address = address
        self.memory = memory
        self.zones = Zones()
        self.streams = CursorServer()
        self.residency = Residency(database, address)
        self._cache_limits: dict[str, int] = {}  # By session.

    @property
    def cache_bytes(self) -> int:
        """Sessions share the database's cache, so a small limit must not evict what a larger one allows."""
        return max(self._cache_limits.copy().values(), default=0)

    def enter(self, config: "SessionConfig", cache_bytes: int) -> None:
        if config.session not in self._cache_limits:
            # Dask may give a task to a worker that has just joined, before the client has checked it.
            if config.versions and (faults := version_faults(dict(config.versions), library_versions())):
                raise GeodistError(f"Every worker needs the client's versions, and {self.address} {faults[0]}.")
            self._cache_limits[config.session] = cache_bytes
            resident.set_limit(self, self.database.root, self.cache_bytes)

    def leave(self, session: str) -> None:
        self.streams.close(session)
        self.residency.leave(session)
        self._cache_limits.pop(session, None)
        resident.set_limit(self, self.database.root, self.cache_bytes)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.database, may_create=False)


_embedded: WeakValueDictionary[str, WorkerState] = WeakValueDictionary()  # By session; its runner keeps each alive.
_on_workers: WeakKeyDictionary[Any, dict[Store, WorkerState]] = WeakKeyDictionary()


def states_on(worker: Any) -> list[WorkerState]:
    return [*_on_workers.get(worker, {}).values(), *(_embedded.values() if worker.address.startswith("inproc") else ())]


@dataclass(frozen=True)
class SessionConfig:
    """A session, as its tasks know it."""

    database: Store
    memory_limit: int | None
    is_embedded: bool
    versions: tuple[tuple[str, str], ...] = ()  # Of the client's libraries, on a cluster.
    session: str = field(default_factory=lambda: uuid.uuid4().hex)

    def worker_state(self, worker: Any = None) -> WorkerState:
        """The state on a Dask worker, by default the one that runs this task."""
        if self.is_embedded:
            return _embedded.get(self.session) or _embedded.setdefault(
                self.session, WorkerState(self.database, EMBEDDED, worker_memory())
            )
        from distributed import get_worker

        worker = worker or get_worker()
        states = _on_workers.setdefault(worker, {})
        return states.get(self.database) or states.setdefault(
            self.database, WorkerState(self.database, worker.address, worker_memory(worker))
        )


class TaskContext(NamedTuple):
    config: SessionConfig
    worker: WorkerState
    version: int | None  # Of the database, as the task's job found it.

    @property
    def budget(self) -> Budget:
        return Budget(self.worker.memory.limit(self.config.memory_limit))

    @property
    def cache_bytes(self) -> int:
        return self.budget.cache_bytes


current_task: ContextVar[TaskContext | None] = ContextVar("geodist_task", default=None)


@dataclass
class InSession(Generic[T]):
    """A call that can reach its worker's zones, streams and lookup tables."""

    config: SessionConfig
    version: int | None
    call: Callable[..., T]  # It takes a TaskContext, and then the results of its dependencies.

    def __call__(self, *dependencies: Any, worker: Any = None) -> T:
        task = TaskContext(self.config, self.config.worker_state(worker), self.version)
        task.worker.enter(self.config, task.cache_bytes)
        token = current_task.set(task)
        try:
            return self.call(task, *dependencies)
        finally:
            current_task.reset(token)


def free_files(paths: frozenset[str], task: TaskContext) -> None:
    forget_files({f"{task.config.database}/{path}" for path in paths})


def end_session(is_final: bool, task: TaskContext) -> None:
    """After a final session, nothing of the database stays on the worker."""
    task.worker.leave(task.config.session)
    if is_final:
        forget(task.config.database.root)
        task.worker.zones = Zones()
        for states in list(_on_workers.values()):
            if states.get(task.config.database) is task.worker:
                del states[task.config.database]
