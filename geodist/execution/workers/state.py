"""What one worker keeps for one database, and how a task finds it."""

import uuid
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from geodist.execution.cursors.server import Streams
from geodist.execution.memory import Budget, WorkerMemory, worker_memory
from geodist.execution.workers.residency import Residency
from geodist.execution.workers.zones import Zones
from geodist.storage.cache import forget, forget_files, resident
from geodist.storage.folder import Folder
from geodist.storage.store import Store

T = TypeVar("T")

EMBEDDED = "embedded"  # The address of the worker that is the user's own process.


class Host:
    def __init__(self, database: Store, address: str, memory: WorkerMemory) -> None:
        self.database = database
        self.address = address
        self.memory = memory
        self.zones = Zones()
        self.streams = Streams()
        self.residency = Residency(database, address)
        self._cache_limits: dict[str, int] = {}  # By session.

    @property
    def cache_bytes(self) -> int:
        """Sessions share the database's cache, so a small limit must not evict what a larger one allows."""
        return max(self._cache_limits.copy().values(), default=0)

    def enter(self, session: str, cache_bytes: int) -> None:
        if session not in self._cache_limits:
            self._cache_limits[session] = cache_bytes
            resident.set_limit(self, self.database.root, self.cache_bytes)

    def leave(self, session: str) -> None:
        self.streams.close(session)
        self.residency.leave(session)
        self._cache_limits.pop(session, None)
        resident.set_limit(self, self.database.root, self.cache_bytes)

    @cached_property
    def folder(self) -> Folder:
        return Folder(self.database, may_create=False)


_embedded: WeakValueDictionary[str, Host] = WeakValueDictionary()  # By session; its runner keeps each alive.
_on_workers: WeakKeyDictionary[Any, dict[Store, Host]] = WeakKeyDictionary()


def hosts_on(worker: Any) -> list[Host]:
    return [*_on_workers.get(worker, {}).values(), *(_embedded.values() if worker.address.startswith("inproc") else ())]


@dataclass(frozen=True)
class Site:
    """A session, as its tasks know it."""

    database: Store
    memory_limit: int | None
    is_embedded: bool
    session: str = field(default_factory=lambda: uuid.uuid4().hex)

    def host(self, worker: Any = None) -> Host:
        """The host on a Dask worker, by default the one that runs this task."""
        if self.is_embedded:
            return _embedded.get(self.session) or _embedded.setdefault(
                self.session, Host(self.database, EMBEDDED, worker_memory())
            )
        from distributed import get_worker

        worker = worker or get_worker()
        hosts = _on_workers.setdefault(worker, {})
        return hosts.get(self.database) or hosts.setdefault(
            self.database, Host(self.database, worker.address, worker_memory(worker))
        )


class Scope(NamedTuple):
    site: Site
    host: Host
    version: int | None  # Of the database, as the task's job found it.

    @property
    def budget(self) -> Budget:
        return Budget(self.host.memory.limit(self.site.memory_limit))

    @property
    def cache_bytes(self) -> int:
        return self.budget.cache_bytes


current_scope: ContextVar[Scope | None] = ContextVar("geodist_scope", default=None)


@dataclass
class Scoped(Generic[T]):
    """A call that can reach its worker's zones, streams and lookup tables."""

    site: Site
    version: int | None
    call: Callable[[Scope], T]

    def __call__(self, worker: Any = None) -> T:
        scope = Scope(self.site, self.site.host(worker), self.version)
        scope.host.enter(self.site.session, scope.cache_bytes)
        token = current_scope.set(scope)
        try:
            return self.call(scope)
        finally:
            current_scope.reset(token)


def free_files(paths: frozenset[str], scope: Scope) -> None:
    forget_files({f"{scope.site.database}/{path}" for path in paths})


def end_session(is_final: bool, scope: Scope) -> None:
    """After a final session, nothing of the database stays on the worker."""
    scope.host.leave(scope.site.session)
    if is_final:
        forget(scope.site.database.root)
        scope.host.zones = Zones()
        for hosts in list(_on_workers.values()):
            if hosts.get(scope.site.database) is scope.host:
                del hosts[scope.site.database]
