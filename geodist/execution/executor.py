"""What runs a stage's tasks: threads in this process, or a Dask cluster."""

import contextvars
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, NamedTuple, TypeVar

from dask.system import CPU_COUNT

from geodist.cancelling import cancellable, until_cancelled
from geodist.errors import GeodistError, explained
from geodist.execution.memory import Budget
from geodist.execution.workers.state import EMBEDDED, Scope, Scoped, Site, current_scope, end_session
from geodist.storage.store import Store

T = TypeVar("T")

MOST_LOSSES = 3  # Work under which so many workers have died is taken to be what kills them.

_TURN_SECONDS = 0.02
_STOPPING_SECONDS = 0.5


class Worker(NamedTuple):
    address: str
    threads: int
    memory_limit: int
    speed: float = 1.0  # Of one thread, against the cluster's usual.
    is_standby: bool = False

    @property
    def budget(self) -> Budget:
        return Budget(self.memory_limit)

    @property
    def cache_bytes(self) -> int:
        return self.budget.cache_bytes


class Policy(NamedTuple):
    """What a session spends on being ready for a failure."""

    replicas: int = 1
    standby: int = 0
    redundancy: int = 1


Holders = Sequence[Sequence[str]]  # For each slot, the workers that keep it resident. Its tasks go to the first.


class WorkerLost(GeodistError):
    """The worker that a call was bound to has left the cluster, or is frozen."""


class Runner(ABC):
    shares_memory = False  # Whether tasks run as they are, in this process, so that one costs next to nothing.
    site: Site
    policy = Policy()
    labels_tasks = False  # Whether anyone can see a task's name.

    @abstractmethod
    def workers(self) -> tuple[Worker, ...]: ...

    @abstractmethod
    def unresponsive(self) -> dict[str, str]:
        """The workers that were "silent" or "frozen" at the last look. `workers` leaves out the frozen."""

    @abstractmethod
    def weigh_slots(self, costs: Mapping[int, Sequence[int]]) -> None:
        """Take note of each stored slot's cost, for each number of slots that tables have."""

    @abstractmethod
    def holders(self, slots: int) -> Holders: ...

    @abstractmethod
    def run(
        self,
        name: str,
        calls: Sequence[Callable[[], T]],
        addresses: Sequence[str | Sequence[str]] | None = None,
        is_repeatable: bool = False,
        on_done: Callable[[int], None] = lambda _: None,
    ) -> list[T]:
        """The results in order. Each call runs on the first of its addresses that is healthy, or else anywhere.

        Any call runs again if its worker is lost. A repeatable one may also run on several workers at once.
        """

    @abstractmethod
    def start(self, name: str, call: Callable[[], T], address: str) -> Future[T]:
        """Begin a call on that worker and no other. The future raises WorkerLost if the worker leaves."""

    @abstractmethod
    def on_each(self, call: Callable[[Scope], T], is_patient: bool = True) -> dict[str, T]:
        """Call on every worker that is not lost, at once, even while all of its threads are busy.

        Unless `is_patient`, a silent worker gets the call too, but its answer is not waited for.
        """

    @abstractmethod
    def tell_each(self, call: Callable[[Scope], object]) -> None:
        """Like `on_each`, but waits for no worker."""

    @abstractmethod
    def measure_speeds(self, probe: Callable[[], object] | None) -> dict[str, float]:
        """Time the probe on each worker, and from now on share out work accordingly."""

    @abstractmethod
    def serve_late_workers(self) -> None:
        """From now on, a worker that joins loads the lookup tables."""

    @abstractmethod
    def close(self, is_final: bool) -> None:
        """Release what this runner started. With `is_final`, the workers also forget the database."""

    def new_span(self, name: str) -> contextvars.Context | None:
        """With a dashboard, a context whose tasks belong to the span of the queries with this name."""
        return None

    def log_query(self, stages: Sequence[str], seconds: float, has_failed: bool) -> None:  # noqa: B027
        """Show a query that had a span on the dashboard."""

    def refuse_nested(self) -> None:
        """A task that waits for other tasks may leave no thread to run them."""
        if (scope := current_scope.get()) and scope.site == self.site:
            raise GeodistError("A function on a worker cannot run a query. Pass a table's slots to map, or its rows.")


class ThreadRunner(Runner):
    """It opens no socket, and spares each stage the round trip to a cluster's scheduler."""

    shares_memory = True

    def __init__(self, database: Store, memory_limit: int | None, threads: int | None) -> None:
        self.site = Site(database, memory_limit, is_embedded=True)
        self.threads = threads or CPU_COUNT
        self._host = self.site.host()
        self._pool = ThreadPoolExecutor(self.threads, "geodist")

    def workers(self) -> tuple[Worker, ...]:
        return (Worker(EMBEDDED, self.threads, self._host.memory.limit(self.site.memory_limit)),)

    def unresponsive(self) -> dict[str, str]:
        return {}

    def weigh_slots(self, costs: Mapping[int, Sequence[int]]) -> None:
        """The one worker has them all."""

    def holders(self, slots: int) -> Holders:
        return [(EMBEDDED,)] * slots

    def run(
        self,
        name: str,
        calls: Sequence[Callable[[], T]],
        addresses: Sequence[str | Sequence[str]] | None = None,
        is_repeatable: bool = False,
        on_done: Callable[[int], None] = lambda _: None,
    ) -> list[T]:
        results: list[Any] = [None] * len(calls)
        numbers, ended = iter(range(len(calls))), threading.Event()

        def take_turn() -> bool:
            """Whether calls may be left. Between turns, the thread is free for other queries."""
            until = time.monotonic() + _TURN_SECONDS
            for number in until_cancelled(numbers):
                results[number] = calls[number]()
                on_done(number)
                if time.monotonic() > until:
                    return True
            return False

        turns: set[Future[bool]] = set()
        # One more than there are threads, so that none of them waits for this one to wake.
        wanted = min(len(calls), self.threads + 1)
        try:
            while wanted or turns:
                for _ in range(wanted):
                    turns.add(self.start(name, partial(cancellable, ended.is_set, take_turn), EMBEDDED))
                done, turns = wait(turns, return_when=FIRST_COMPLETED)
                wanted = sum(turn.result() for turn in done)
            return results
        finally:
            # A task inside one long call of GEOS or DuckDB cannot stop. It writes only files that nothing will use.
            ended.set()
            wait([turn for turn in turns if not turn.cancel()], _STOPPING_SECONDS)

    def start(self, name: str, call: Callable[[], T], address: str) -> Future[T]:
        self.refuse_nested()
        with explained("The database was closed during the job", RuntimeError):
            return self._pool.submit(call)

    def on_each(self, call: Callable[[Scope], T], is_patient: bool = True) -> dict[str, T]:
        return {EMBEDDED: Scoped(self.site, None, call)()}

    def tell_each(self, call: Callable[[Scope], object]) -> None:
        self.on_each(call)

    def measure_speeds(self, probe: Callable[[], object] | None) -> dict[str, float]:
        return {EMBEDDED: 1.0}

    def serve_late_workers(self) -> None:
        """None can join."""

    def close(self, is_final: bool) -> None:
        self._pool.shutdown()
        self.on_each(partial(end_session, True))  # This worker stops with its session.
