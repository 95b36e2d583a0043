"""Builds the Dask graph for some tasks and for the exchanges that they read."""

import heapq
import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from geodist.execution.executor import Executor, Graph, GraphNode, Key, Worker
from geodist.execution.task import Task, TaskGroup, index_exchanges, without_results
from geodist.execution.workers.state import InSession
from geodist.operators.sinks import Spill
from geodist.partitioning.placement import SLOT_OVERHEAD, place_slots
from geodist.physical.exchanges import with_first_rows
from geodist.physical.plan import Exchange, PhysicalPlan
from geodist.settings import settings
from geodist.storage.spill import Spiller

_LOCAL_GROUPS = 16  # For a thread. With fewer, one thread may be left to work alone at the end.
_MOST_GROUPS = 8  # For a thread of a cluster.
_LONGEST_LABEL = 80


class Stage(NamedTuple):
    """The Dask tasks that run one list of tasks."""

    id: str
    keys: list[Key]
    shares: list[tuple[str, int]]  # Each key's worker and bytes.


class GraphBuilder:
    def __init__(
        self,
        executor: Executor,
        workers: Sequence[Worker],
        version: int,
        batch_bytes: int,
        spiller: Callable[[], Spiller],
        has_moved_rows: bool,
        is_long: bool,
    ) -> None:
        """With `is_long`, each task is a Dask task, so that the work balances itself and stops soon on Ctrl-C."""
        self.graph = Graph({}, [], is_long)
        self.stages: list[Stage] = []
        self.exchanges: dict[Exchange, Stage] = {}
        self._executor = executor
        self._workers = workers
        self._version = version
        self._batch_bytes = batch_bytes
        self._spiller = spiller
        self._has_moved_rows = has_moved_rows
        self._indexes: dict[Exchange, Key] = {}
        self._contexts: dict[int, Any] = {}

    def add_tasks(self, name: str, tasks: Sequence[Task[Any]], plan: PhysicalPlan | None = None) -> Stage:
        """The client gets their results. `plan` is the one whose partitions they read."""
        stage = self._add_stage(uuid.uuid4().hex, name, tasks, plan)
        self.graph.outputs.extend(stage.keys)
        return stage

    def add_exchange(self, exchange: Exchange) -> Stage:
        if exchange not in self.exchanges:
            plan, key, spiller = exchange.input, exchange.output.key, self._spiller()
            tasks = [
                Task.writing_exchange(
                    partition,
                    plan,
                    Spill(exchange.schema, spiller, exchange.partitioning, first_row, self._batch_bytes),
                    key,
                )
                for partition, first_row in with_first_rows(plan)
            ]
            name = "partition" if exchange.partitioning else "read"
            self.exchanges[exchange] = self._add_stage(key, name, tasks, plan)
        return self.exchanges[exchange]

    def finish(self, keeps_exchanges: bool) -> Graph:
        """The client hears of a large exchange's segments only if a later graph may read them."""
        for exchange, stage in self.exchanges.items():
            if keeps_exchanges or exchange not in self._indexes:
                self.graph.outputs.extend(stage.keys)
            else:
                self.graph.outputs.append(self._add_reduction("metrics", without_results, stage))
        return self.graph

    def _add_stage(self, id: str, name: str, tasks: Sequence[Task[Any]], plan: PhysicalPlan | None) -> Stage:
        inputs = {exchange: self.add_exchange(exchange) for exchange in plan.pending_exchanges()} if plan else {}
        self._has_moved_rows |= bool(inputs)
        is_repeatable = all(task.is_repeatable for task in tasks)
        groups = self._grouped(tasks, self._choices(tasks, is_repeatable))
        dependencies = [key for exchange in inputs for key in self._keys_for_readers(exchange, len(groups))]
        total = sum(task.weight or 0 for task in tasks)
        is_tight = any(worker.budget.is_tight(worker.threads, total) for worker in self._workers)
        prefix, stage = f"{self._label(name, plan)}-{id}", Stage(id, [], [])
        # Dask's local scheduler starts with the highest key, which should be the heaviest.
        for place, (size, numbers, workers) in enumerate(sorted(groups)):
            own = {number: tasks[number] for number in numbers}
            call = InSession(
                self._executor.config, self._version, TaskGroup(id, own, self._batch_bytes, is_tight, self._contexts)
            )
            self.graph.nodes[key := (prefix, f"{place:06}")] = GraphNode(call, dependencies, workers, is_repeatable)
            stage.keys.append(key)
            stage.shares.append((workers[0], size))
        self.stages.append(stage)
        return stage

    def _keys_for_readers(self, exchange: Exchange, readers: int) -> list[Key]:
        """Past a few, the readers depend on one index and not on every writer."""
        stage = self.exchanges[exchange]
        if exchange not in self._indexes and len(stage.keys) * readers > settings.direct_dependencies:
            self._indexes[exchange] = self._add_reduction("index", index_exchanges, stage)
        return [self._indexes[exchange]] if exchange in self._indexes else stage.keys

    def _add_reduction(self, name: str, function: Callable[..., Any], stage: Stage) -> Key:
        key = f"{name}-{stage.id}", "0"
        self.graph.nodes[key] = GraphNode(function, stage.keys, self.graph.nodes[stage.keys[-1]].workers, True)
        return key

    def _label(self, name: str, plan: PhysicalPlan | None) -> str:
        """A name for the dashboard, with the last operator and the tables. Dask would cut it at a hyphen."""
        if plan is None or self._executor.shares_memory:
            return name
        tables = dict.fromkeys(node.table for node in plan.walk() if node.table)
        steps = (node.description for node in plan.walk() if not node.description.startswith("Select"))
        words = [name, *re.findall(r"^\w+(?: join)?", next(steps)), *tables]
        return re.sub(r"\W+", "_", " ".join(words))[:_LONGEST_LABEL].strip("_")

    def _choices(self, tasks: Sequence[Task[Any]], is_repeatable: bool) -> list[Sequence[str]]:
        """For each task, the workers that hold its slot, the best first."""
        holders = {slots: self._executor.holders(slots) for slots in {task.slots for task in tasks}}
        redundancy = self._executor.policy.redundancy
        if len(self._workers) > 1 and self._has_moved_rows and redundancy == 1:
            # Rows that have moved are resident nowhere, so their slots are shared out anew, by their sizes.
            weights = [(w.address, w.threads * w.speed) for w in self._workers if not w.is_standby]
            costs = {slots: [SLOT_OVERHEAD] * slots for slots in holders}
            for task in tasks:
                costs[task.slots][task.slot] += task.bytes
            for slots, usual in holders.items():
                placed = place_slots(slots, weights, costs[slots], [choice[0] for choice in usual])
                holders[slots] = [old if old[0] == new else (new,) for old, new in zip(usual, placed, strict=True)]
        choices = [holders[task.slots][task.slot] for task in tasks]
        if is_repeatable:
            return choices
        # Workers that share every task take turns at those that may run only once.
        firsts = (task.slot % min(redundancy, len(choice)) for task, choice in zip(tasks, choices, strict=True))
        return [(*choice[first:], *choice[:first]) for first, choice in zip(firsts, choices, strict=True)]

    def _grouped(
        self, tasks: Sequence[Task[Any]], choices: Sequence[Sequence[str]]
    ) -> list[tuple[int, list[int], Sequence[str]]]:
        """Each group's bytes, the numbers of its tasks, and its workers. The tasks of a slot stay together."""
        by_worker: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for number, task in enumerate(tasks):
            by_worker[choices[number][0]][number if self.graph.is_long else task.slot].append(number)
        threads, groups = {worker.address: worker.threads for worker in self._workers}, []
        for address, slots in by_worker.items():
            units = [(sum(tasks[n].bytes for n in numbers), numbers) for numbers in slots.values()]
            count = self._group_count(units, threads.get(address, 1), tasks[0].weight is None)
            groups += [(size, numbers, choices[numbers[0]]) for size, numbers in _shared_out(units, count)]
        return groups

    def _group_count(self, units: list[tuple[int, list[int]]], threads: int, runs_user_code: bool) -> int:
        """On a cluster, a light share leaves no task in a queue, to be stolen by a worker that lacks its slots."""
        if self.graph.is_long:
            return len(units)
        if self._executor.shares_memory:
            return len(units) if runs_user_code else 1 if self.graph.is_light else threads * _LOCAL_GROUPS
        heavy = sum(size for size, _ in units) // (threads * settings.stealable_task_bytes)
        return threads * max(min(heavy, _MOST_GROUPS), 1) if len(self._workers) > 1 else threads


def _shared_out(units: list[tuple[int, list[int]]], count: int) -> list[tuple[int, list[int]]]:
    """Each unit, the heaviest first, joins the lightest of `count` groups."""
    if len(units) <= count:
        return units
    groups: list[tuple[int, int, list[int]]] = [(0, number, []) for number in range(count)]
    for size, numbers in sorted(units, reverse=True):
        load, number, members = groups[0]
        members += numbers
        heapq.heapreplace(groups, (load + size + 1, number, members))
    return [(load, sorted(members)) for load, _, members in groups]
