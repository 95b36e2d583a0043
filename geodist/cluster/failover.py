"""Sees one stage's tasks through on a cluster whose workers may die, freeze or lag.

Each attempt at a task is a Dask task that is bound to one worker, so it is always known who has what. Dask's own
retries and stealing would send work to frozen and standby workers.
"""

import asyncio
import time
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from dask.base import get_annotations
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task
from distributed import KilledWorker

from geodist.cluster.dask_internals import lasting_span
from geodist.cluster.envelopes import Failure, opened
from geodist.cluster.health import TICK
from geodist.cluster.view import Watch
from geodist.errors import GeodistError
from geodist.execution.executor import MOST_LOSSES, WorkerLost

_LINGER = 0.02  # Seconds for which a fetched result stays, so that freeing it does not hold up the next stage.


@dataclass(eq=False)
class _Attempt:
    number: int
    address: str
    future: Any
    waiter: asyncio.Future[None] | None = None
    has_ended: bool = False
    fetch: asyncio.Future[Any] | None = None


class Stage:
    def __init__(
        self,
        watch: Watch,
        name: str,
        calls: Sequence[Callable[[], Any]],
        choices: Sequence[Sequence[str]],
        *,
        is_repeatable: bool = False,
        is_bound: bool = False,
        on_done: Callable[[int], None] = lambda _: None,
    ) -> None:
        """Each call has its choice of workers, best first.

        A repeatable call may run on several at once. Any other runs again only if its worker is lost, and a bound one
        not even then.
        """
        self._watch = watch
        self._group = f"{name}-{uuid.uuid4().hex}"  # Dask merges tasks with equal keys.
        self._serials = count()
        self._calls = calls
        self._choices = choices
        self._is_repeatable = is_repeatable
        self._is_bound = is_bound
        self._on_done = on_done
        self._copies = watch.policy.redundancy if is_repeatable else 1
        self._spares = {member.address for member in watch.members.values() if member.is_standby}
        self._queues: dict[str, deque[int]] = defaultdict(deque)  # Not yet sent, so free to move.
        self._attempts: dict[int, list[_Attempt]] = {number: [] for number in range(len(calls))}  # Of unfinished calls.
        self._results: dict[int, Any] = {}
        self._losses: Counter[int] = Counter()
        self._changed = asyncio.Event()
        self._is_late = False  # After its first tick. A short stage spends nothing on watching.

    async def run(self) -> list[Any]:
        next_look = time.monotonic() + TICK
        try:
            await self._assign()
            while self._attempts:
                self._send()
                with suppress(TimeoutError):
                    async with asyncio.timeout(next_look - time.monotonic()):
                        await self._changed.wait()
                self._changed.clear()
                self._collect()
                if self._attempts and time.monotonic() >= next_look:
                    self._is_late = True
                    await self._watch.refresh()
                    self._drop_lost()
                    await self._assign()
                    next_look = time.monotonic() + TICK
                self._fetch()
            return [self._results[number] for number in range(len(self._calls))]
        finally:
            for attempt in self._all_attempts():
                self._drop(attempt)

    def _all_attempts(self) -> list[_Attempt]:
        return [attempt for attempts in self._attempts.values() for attempt in attempts]

    async def _assign(self) -> None:
        """Queue each call that no healthy worker has."""
        health = self._watch.health
        if self._is_bound:
            if not self._is_late:
                for number, choice in enumerate(self._choices):
                    self._queues[choice[0]].append(number)
            return
        if all(health(address) == "frozen" for address in self._watch.members):
            await self._watch.living()
        healthy = [address for address in self._watch.members if health(address) == "ok"]
        usable = healthy or [address for address in self._watch.members if health(address) == "silent"]
        for address in self._queues.keys() - usable:
            del self._queues[address]
        queued = {number for queue in self._queues.values() for number in queue}
        loads = Counter(attempt.address for attempt in self._all_attempts() if not attempt.has_ended)
        loads.update({address: len(queue) for address, queue in self._queues.items()})
        for number, attempts in self._attempts.items():
            is_stuck = self._is_repeatable and healthy and all(health(a.address) != "ok" for a in attempts)
            if number not in queued and (not attempts or is_stuck):
                chosen = [address for address in self._choices[number] if address in usable][: self._copies]
                for address in chosen or [self._substitute(usable, loads, bool(self._choices[number]))]:
                    self._queues[address].append(number)
                    loads[address] += 1

    def _substitute(self, usable: list[str], loads: Counter[str], takes_over: bool) -> str:
        members = self._watch.members
        preferred = [address for address in usable if (address in self._spares) == takes_over]
        return min(preferred or usable, key=lambda a: (loads[a] + 1) / (members[a].threads * members[a].speed))

    def _send(self) -> None:
        """Half of a worker's queue at a time, so that there are few messages and yet something is left to steal."""
        running = Counter(attempt.address for attempt in self._all_attempts() if not attempt.has_ended)
        if self._is_late and self._copies == 1 and not self._is_bound:
            self._steal(running)
        sent: dict[tuple[str, int], tuple[int, str]] = {}
        for address, queue in self._queues.items():
            threads = self._watch.members[address].threads if address in self._watch.members else 1
            if running[address] <= threads:
                for _ in range(min(len(queue), max(2 * threads - running[address], len(queue) // 2))):
                    if (number := queue.popleft()) in self._attempts:
                        sent[self._group, next(self._serials)] = number, address
        if not sent:
            return
        annotations: dict[str, Any] = {"workers": {key: [address] for key, (_, address) in sent.items()}.get}
        annotations["span"] = get_annotations().get("span") or lasting_span("geodist")
        if self._copies > 1:
            annotations["priority"] = {key: -number for key, (number, _) in sent.items()}.get
        layer = MaterializedLayer({key: Task(key, self._calls[n]) for key, (n, _) in sent.items()}, annotations)
        self._watch.require_running()
        graph = HighLevelGraph({self._group: layer}, {self._group: set()})
        futures = self._watch.client.get(graph, list(sent), sync=False)
        self._watch.client.scheduler_comm.next_deadline = None  # Dask would wait until 10 ms after its last message.
        for (number, address), future in zip(sent.values(), futures, strict=True):
            attempt = _Attempt(number, address, future)
            attempt.waiter = self._watch.in_background(self._wait_for(attempt))
            self._attempts[number].append(attempt)

    def _steal(self, running: Counter[str]) -> None:
        """A worker with a free thread takes from the end of the longest queue."""
        for thief in self._watch.members.values():
            if thief.health == "ok" and not thief.is_standby and not self._queues[thief.address]:
                for _ in range(thief.threads - running[thief.address]):
                    if not (longest := max(self._queues.values(), key=len)):
                        return
                    self._queues[thief.address].append(longest.pop())

    async def _wait_for(self, attempt: _Attempt) -> None:
        try:
            if await attempt.future.exception(asynchronous=True) is None:
                self._on_done(attempt.number)
        finally:
            attempt.has_ended = True
            self._changed.set()

    def _fetch(self) -> None:
        """A short stage asks for all its results at once. Otherwise each worker's come apart from the others'."""
        attempts = self._all_attempts()
        ended = [a for a in attempts if a.has_ended and a.fetch is None and a.future.status == "finished"]
        is_joint = not self._is_late and self._copies == 1
        is_awaited = any(self._queues.values()) or not all(attempt.has_ended for attempt in attempts)
        if is_joint and is_awaited and not any(attempt.future.type is Failure for attempt in ended):
            return
        batches = defaultdict(list)
        for attempt in ended:
            batches["" if is_joint else attempt.address].append(attempt)
        for batch in batches.values():
            # Not through Client.gather: that merges all callers' requests, and one frozen worker would hold up all.
            self._watch.require_running()
            fetch = self._watch.in_background(self._watch.client.scheduler.gather(keys=[a.future.key for a in batch]))
            fetch.add_done_callback(lambda _: self._changed.set())
            for attempt in batch:
                attempt.fetch = fetch

    def _collect(self) -> None:
        for attempt in self._all_attempts():
            future, fetch = attempt.future, attempt.fetch
            if attempt.number not in self._attempts or not attempt.has_ended:
                continue
            if future.status in ("error", "cancelled"):
                self._watch.require_running()
                if not isinstance(error := future._state.exception, KilledWorker):
                    raise error.with_traceback(future._state.traceback)
                self._lose(attempt)
            elif fetch is None:
                if future.status != "finished":
                    self._lose(attempt)
            elif fetch.done():
                answer = fetch.result()
                if answer["status"] == "OK":
                    self._results[attempt.number] = opened(answer["data"][future.key])
                    for rival in list(self._attempts[attempt.number]):
                        self._drop(rival)
                    del self._attempts[attempt.number]
                elif future.key in answer["keys"]:
                    self._lose(attempt)
                else:
                    attempt.fetch = None

    def _drop_lost(self) -> None:
        attempts = self._all_attempts()
        held_up = {a.fetch: a.address for a in attempts if a.fetch and self._watch.health(a.address) != "ok"}
        for attempt in attempts:
            if attempt.fetch and held_up.get(attempt.fetch, attempt.address) != attempt.address:
                attempt.fetch = None
            if self._watch.health(attempt.address) == "frozen":
                self._lose(attempt)

    def _lose(self, attempt: _Attempt) -> None:
        self._drop(attempt)
        if self._is_bound:
            raise WorkerLost(f"The worker {attempt.address} was lost.")
        self._losses[attempt.number] += not self._attempts[attempt.number]
        if self._losses[attempt.number] == MOST_LOSSES:
            raise GeodistError(
                f"{MOST_LOSSES} workers were lost in turn while they had the same task, the last {attempt.address}. "
                "It may need more memory than they have."
            )

    def _drop(self, attempt: _Attempt) -> None:
        self._attempts[attempt.number].remove(attempt)
        if attempt.waiter is not None:
            attempt.waiter.cancel()
        if attempt.fetch is not None and attempt.fetch.done():
            asyncio.get_running_loop().call_later(_LINGER, attempt.future.release)
        else:
            attempt.future.release()
