"""Sends calls to workers, and on to others until one has their data."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Generic

from geodist.errors import GeodistError, NotHere
from geodist.execution.executor import MOST_LOSSES, T, WorkerLost
from geodist.execution.job import Job
from geodist.execution.workers.state import TaskContext

_LONG_QUEUE = 8  # Calls for each thread. Beyond it, one more waits on the worker to hide the round trip.


@dataclass(eq=False)
class Call(Generic[T]):
    function: Callable[[TaskContext], T]
    what: str  # As in "the argument 2010".
    pinned_to: str | None = None
    refusals: dict[str, str] = field(default_factory=dict)  # By worker.
    losses: int = 0


class Router(Generic[T]):
    """With `loads`, each call goes to the worker with the least, and adds one. Otherwise to the first one free."""

    def __init__(self, job: Job, name: str, loads: Mapping[str, int] | None = None) -> None:
        self._job = job
        self._name = name
        self._threads = {worker.address: worker.threads for worker in job.workers}
        self._spares = {worker.address for worker in job.workers if worker.is_standby}
        self._balances = loads is not None
        self._loads = Counter(loads or {})
        self._anywhere: deque[Call[T]] = deque()
        self._queues: dict[str, deque[Call[T]]] = defaultdict(deque)
        self._running: dict[Future[T], tuple[Call[T], str]] = {}
        self._busy: Counter[str] = Counter()
        self._done: SimpleQueue[Future[T]] = SimpleQueue()

    def run(self, calls: Sequence[Call[T]]) -> Iterator[tuple[int, str, T]]:
        """Each call's number, worker and result, as they end. After an error, no more start."""
        numbers = {call: number for number, call in enumerate(calls)}
        for call in calls:
            self._assign(call)
        failure: GeodistError | None = None
        try:
            self._start_more()
            while self._running:
                future = self._done.get()
                call, address = self._running.pop(future)
                self._busy[address] -= 1
                try:
                    if self._is_settled(future, call, address):
                        yield numbers[call], address, future.result()
                    if failure is None:
                        self._start_more()
                except GeodistError as error:
                    failure = failure or error
        finally:
            for future in self._running:
                future.cancel()
        if failure is not None:
            raise failure

    def _is_settled(self, future: Future[T], call: Call[T], address: str) -> bool:
        error = future.exception()
        if not isinstance(error, NotHere | WorkerLost):
            return True
        self._loads[address] -= 1
        if isinstance(error, NotHere):
            call.refusals[address] = str(error) or "not here"
        else:
            call.losses += 1
            if call.pinned_to or call.losses == MOST_LOSSES:
                raise GeodistError(
                    f"The worker {address} was lost while it had {call.what}"
                    + (", which was pinned to it." if call.pinned_to else f", and so were {MOST_LOSSES - 1} others.")
                )
            self._find_workers()
        self._assign(call)
        return False

    def _assign(self, call: Call[T]) -> None:
        if not (call.pinned_to or call.refusals or self._balances):
            self._anywhere.append(call)
            return
        if call.pinned_to is None and self._threads.keys() <= call.refusals.keys():
            self._find_workers()
        untried = [a for a in ([call.pinned_to] if call.pinned_to else self._threads) if a not in call.refusals]
        if not untried:
            tried = "; ".join(f"{address} ({reason})" for address, reason in call.refusals.items())
            raise GeodistError(f"No worker has the data for {call.what}. Tried: {tried}.")
        address = min(untried, key=lambda address: (address in self._spares, self._loads[address]))
        self._loads[address] += 1
        self._queues[address].append(call)

    def _find_workers(self) -> None:
        workers = self._job.executor.workers()
        self._threads = {worker.address: worker.threads for worker in workers}
        self._spares = {worker.address for worker in workers if worker.is_standby}
        for address in self._queues.keys() - self._threads.keys():
            for call in self._queues.pop(address, ()):
                if call.pinned_to:
                    raise GeodistError(f"The worker {address} was lost, and {call.what} was pinned to it.")
                self._assign(call)

    def _start_more(self) -> None:
        """In turns, so that a few calls spread over all workers."""
        while ready := [address for address in self._threads if self._has_room_and_work(address)]:
            address = min(ready, key=self._busy.__getitem__)
            call = (self._queues[address] or self._anywhere).popleft()
            future = self._job.start(self._name, call.function, address)
            self._running[future] = call, address
            self._busy[address] += 1
            future.add_done_callback(self._done.put)

    def _has_room_and_work(self, address: str) -> bool:
        waiting = len(self._queues[address]) + (0 if address in self._spares else len(self._anywhere))
        depth = 2 if waiting > _LONG_QUEUE * self._job.threads else 1
        return waiting > 0 and self._busy[address] < depth * self._threads[address]
