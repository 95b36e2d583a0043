"""Sees a graph through on a cluster whose workers may die, freeze or lag.

Dask orders the tasks, moves their results, and runs them again after a death. While it may use every worker, each task
only prefers the holder of its slot, so Dask also steals. This module adds what Dask lacks:

- Standby workers, replicas and unhealthy workers: tasks are restricted strictly to the others.
- Redundancy: each task is submitted several times, to different workers, and the first result counts.
- A lost, frozen or silent worker: what depends on it is submitted again, to the others.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from distributed import KilledWorker

from geodist.cluster import dask_internals
from geodist.cluster.envelopes import Envelope
from geodist.cluster.health import TICK, Health
from geodist.cluster.view import ClusterView
from geodist.errors import GeodistError
from geodist.execution.executor import MOST_LOSSES, Graph, Key, Policy, WorkerLost

_LINGER = 0.02  # Seconds for which results stay after the end, so that freeing them does not hold up the next graph.
_BEST_FIRST: tuple[Health, ...] = ("ok", "silent", "frozen")


@dataclass(eq=False)
class _Attempt:
    """One Dask task for a node of the graph."""

    node: Key
    key: tuple[str, str, int]
    inputs: Sequence["_Attempt"]
    workers: Sequence[str]
    is_strict: bool
    future: Any = None
    watcher: asyncio.Future[None] | None = None
    is_finished: bool = False
    is_gone: bool = False  # Dask has dropped it or its result.
    is_fetched_alone: bool = False


class GraphRun:
    """It lives on the Dask client's event loop."""

    def __init__(
        self, view: ClusterView, graph: Graph, span: Any, on_done: Callable[[Key], None], is_bound: bool = False
    ) -> None:
        """A bound graph runs on its own workers or not at all."""
        self._view = view
        self._graph = graph
        self._calls = {key: Envelope(node.call) for key, node in graph.nodes.items()}
        self._span = span
        self._on_done = on_done
        self._is_bound = is_bound
        self._copies = 1 if is_bound else view.policy.redundancy
        self._spares = {member.address for member in view.members.values() if member.is_standby}
        self._serials = count()
        self._attempts: dict[Key, list[_Attempt]] = {key: [] for key in graph.nodes}
        self._unsent = set(graph.nodes)
        self._missing = set(graph.outputs)
        self._results: dict[Key, Any] = {}
        self._unfetched: list[_Attempt] = []
        self._fetching = 0
        self._losses: Counter[Key] = Counter()
        self._loads: Counter[str] = Counter()
        self._error: BaseException | None = None
        self._changed = asyncio.Event()

    async def run(self) -> dict[Key, Any]:
        next_look, is_late = time.monotonic() + TICK, False  # A short graph spends nothing on watching.
        try:
            while self._missing:
                if self._unsent:
                    await self._submit_ready()
                with suppress(TimeoutError):
                    async with asyncio.timeout(next_look - time.monotonic()):
                        await self._changed.wait()
                self._changed.clear()
                if self._error is not None:
                    raise self._error
                if self._missing and time.monotonic() >= next_look:
                    await self._rescue()
                    next_look, is_late = time.monotonic() + TICK, True
                self._fetch_finished(is_joint=not is_late and self._copies == 1)
            return self._results
        finally:
            for attempt in self._all_attempts():
                self._drop(attempt, 0 if self._missing else _LINGER)

    # Submitting.

    async def _submit_ready(self) -> None:
        """With redundancy, a task waits here for its inputs, so that all its copies read those that were first."""
        await self._require_workers()
        nodes, ready = self._graph.nodes, self._unsent
        finished = {attempt.node: attempt for attempt in self._all_attempts() if attempt.is_finished}
        if self._copies > 1:
            ready = {key for key in ready if all(each in finished for each in nodes[key].dependencies)}
        attempts = self._new_attempts(ready, finished, 0)
        for copy in range(1, self._copies):
            repeated = {key for key in ready if nodes[key].is_repeatable and len(nodes[key].workers) > copy}
            attempts += self._new_attempts(repeated, finished, copy)
        self._submit(attempts)

    async def _require_workers(self) -> None:
        if not self._is_bound and all(member.health == "frozen" for member in self._view.members.values()):
            await self._view.living()

    def _new_attempts(self, wanted: set[Key], kept: dict[Key, _Attempt], copy: int) -> list[_Attempt]:
        """For these nodes and all that they need, apart from what is kept."""
        nodes, needed = self._graph.nodes, wanted - kept.keys()
        for key in reversed(nodes):
            if key in needed:
                needed.update(dependency for dependency in nodes[key].dependencies if dependency not in kept)
        members = self._view.members.values()
        healthy = [member.address for member in members if member.health == "ok"]
        usable = healthy or [member.address for member in members if member.health == "silent"]
        is_strict = self._is_bound or self._view.policy != Policy() or len(healthy) < len(members)
        attempts, made = dict(kept), []
        for key in (key for key in nodes if key in needed):
            inputs = [attempts[dependency] for dependency in nodes[key].dependencies]
            workers = self._choose(nodes[key].workers, copy, usable, is_strict)
            attempts[key] = _Attempt(key, (*key, next(self._serials)), inputs, workers, is_strict)
            made.append(attempts[key])
        return made

    def _choose(self, wanted: Sequence[str], copy: int, usable: list[str], is_strict: bool) -> Sequence[str]:
        if self._is_bound:
            return wanted
        if not wanted or (is_strict and self._graph.is_long and self._copies == 1):
            # Dask shares these out, and steals among the workers that they are restricted to.
            return ([a for a in usable if not self._view.members[a].is_standby] or usable) if is_strict else ()
        chosen = [address for address in wanted[copy:] if address in usable][:1]
        if not chosen:
            members = self._view.members
            substitutes = [address for address in usable if address in self._spares] or usable
            chosen = [min(substitutes, key=lambda a: (self._loads[a] + 1) / (members[a].threads * members[a].speed))]
        self._loads[chosen[0]] += 1
        return chosen

    def _submit(self, attempts: list[_Attempt]) -> None:
        if not attempts:
            return
        tasks = {a.key: Task(a.key, self._calls[a.node], *(TaskRef(each.key) for each in a.inputs)) for a in attempts}
        annotations = {
            "workers": {attempt.key: list(attempt.workers) for attempt in attempts}.get,
            "allow_other_workers": not attempts[0].is_strict,
            "span": self._span,
        }
        self._view.require_running()
        graph = HighLevelGraph({"geodist": MaterializedLayer(tasks, annotations)}, {"geodist": set()})
        futures = self._view.client.get(graph, list(tasks), sync=False)
        dask_internals.send_now(self._view.client)
        for attempt, future in zip(attempts, futures, strict=True):
            attempt.future, attempt.watcher = future, self._view.in_background(self._watch(attempt))
            self._attempts[attempt.node].append(attempt)
            self._unsent.discard(attempt.node)

    # Collecting.

    async def _watch(self, attempt: _Attempt) -> None:
        error = await attempt.future.exception(asynchronous=True)
        if isinstance(error, KilledWorker):
            self._fail(self._loss(error.allowed_failures + 1, error.last_worker.address))
        elif error is not None:
            self._fail(error)
        elif attempt.future.status != "finished":
            attempt.is_gone = True
        else:
            attempt.is_finished = True
            self._on_done(attempt.node)
            if attempt.node in self._missing:
                self._unfetched.append(attempt)
            if self._copies > 1 or len(self._unfetched) + self._fetching >= len(self._missing):
                self._changed.set()

    def _fetch_finished(self, is_joint: bool) -> None:
        """A short graph asks for all its results at once. Otherwise each worker's come apart from the others'."""
        batches = defaultdict(list)
        for attempt in self._unfetched:
            batches[() if is_joint else tuple(attempt.workers)].append(attempt)
        self._unfetched = []
        for batch in batches.values():
            self._fetching += len(batch)
            self._view.in_background(self._fetch(batch))

    async def _fetch(self, batch: list[_Attempt]) -> None:
        try:
            self._view.require_running()
            values, lost = await dask_internals.fetch(self._view.client, [attempt.key for attempt in batch])
        except Exception as error:
            self._fail(error)
            return
        self._fetching -= len(batch)
        for attempt in batch:
            if attempt.node in self._missing and attempt.key in values:
                self._missing.remove(attempt.node)
                self._results[attempt.node] = values[attempt.key]
                self._cancel_rivals(attempt)
            elif attempt.key in lost:
                attempt.is_gone = True
            elif attempt.node in self._missing:
                self._unfetched.append(attempt)
        self._changed.set()

    def _cancel_rivals(self, winner: _Attempt) -> None:
        """One that has finished too may have readers, so it stays under watch."""
        for rival in [attempt for attempt in self._attempts[winner.node] if not attempt.is_finished]:
            self._drop(rival)

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._changed.set()

    # Going on without a worker.

    async def _rescue(self) -> None:
        await self._view.refresh()
        own = await self._own_health(self._all_attempts())
        if all(health == "ok" for health in own.values()):
            return
        health: dict[_Attempt, Health] = {}
        for attempt in self._all_attempts():  # One that still waits is as badly off as what it waits for.
            inputs = [] if attempt.is_finished else [health.get(each, "frozen") for each in attempt.inputs]
            health[attempt] = max([own.get(attempt, "ok"), *inputs], key=_BEST_FIRST.index)
        for attempt in [attempt for attempt in health if health[attempt] == "frozen"]:
            self._drop(attempt)
            if own.get(attempt) == "frozen" and not self._attempts[attempt.node]:
                self._count_loss(attempt)
        await self._require_workers()
        has_healthy = any(member.health == "ok" for member in self._view.members.values()) and not self._is_bound
        kept = {}
        for attempt in self._all_attempts():
            # A silent worker may only be busy, so its attempt goes on beside the new one.
            if health[attempt] == "ok" or not (has_healthy and self._graph.nodes[attempt.node].is_repeatable):
                kept[attempt.node] = attempt
                if attempt.is_finished and attempt.node in self._missing and not attempt.is_fetched_alone:
                    attempt.is_fetched_alone = True  # Its batch may wait for a result on the worker in trouble.
                    self._fetching += 1
                    self._view.in_background(self._fetch([attempt]))
        self._submit(self._new_attempts(self._missing, kept, 0))

    async def _own_health(self, attempts: list[_Attempt]) -> dict[_Attempt, Health]:
        """That of the workers which have each attempt or its result, or else of those that it is restricted to."""
        view, places = self._view, [()] * len(attempts)
        if any(member.health != "ok" for member in view.members.values()):
            places = await view.ask("geodist_locate", keys=[attempt.key for attempt in attempts])
        found: dict[_Attempt, Health] = {}
        for attempt, addresses in zip(attempts, places, strict=True):
            if attempt.is_gone:
                found[attempt] = "frozen"
            elif addresses:
                found[attempt] = max(map(view.health, addresses), key=_BEST_FIRST.index)
            elif attempt.is_strict and attempt.future.status != "finished":
                found[attempt] = min(map(view.health, attempt.workers), key=_BEST_FIRST.index)
        return found

    def _count_loss(self, attempt: _Attempt) -> None:
        self._losses[attempt.node] += 1
        if self._is_bound or self._losses[attempt.node] == MOST_LOSSES:
            raise self._loss(MOST_LOSSES, " or ".join(attempt.workers) or "unknown")

    def _loss(self, workers: int, last: str) -> GeodistError:
        if self._is_bound:
            return WorkerLost(f"The worker {last} was lost.")
        return GeodistError(
            f"{workers} workers were lost in turn while they had the same task, the last {last}. "
            "It may need more memory than they have."
        )

    def _all_attempts(self) -> list[_Attempt]:
        return [attempt for attempts in self._attempts.values() for attempt in attempts]

    def _drop(self, attempt: _Attempt, delay: float = 0) -> None:
        self._attempts[attempt.node].remove(attempt)
        if attempt.watcher is not None:
            attempt.watcher.cancel()
        asyncio.get_running_loop().call_later(delay, attempt.future.release)
