"""The unit of work, and what runs several of them as one Dask task."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from geodist.batches.context import Context
from geodist.cancelling import until_cancelled
from geodist.execution.memory import limiter
from geodist.execution.workers.state import TaskContext
from geodist.operators.base import Operator
from geodist.operators.shuffle.exchange import Buckets
from geodist.operators.sinks import Sink, Spill, Spilled
from geodist.physical.plan import Partition, PhysicalPlan

T = TypeVar("T")

Metrics = Counter[tuple[str, str]]
# The stage, each task's result by its number, the metrics, and the worker and its seconds. It is a plain tuple, since
# Dask sends the tables in those as Arrow IPC, and pickles those in other containers.
Outcome = tuple[str, dict[int, Any], Metrics, str, float]


class Task(NamedTuple, Generic[T]):
    """A call that should run where a slot is resident."""

    call: Callable[[Context], T]
    slot: int
    slots: int
    bytes: int
    is_repeatable: bool = False  # Whether it may run on several workers at once.
    weight: int | None = None  # Against the memory limit. None for a user's function, which may wait for another.

    @classmethod
    def draining(cls, partition: Partition, plan: PhysicalPlan, sink: Sink[T]) -> "Task[T]":
        call = partial(_drain, partition.operator, sink)
        return cls(call, partition.slot, plan.slots, partition.bytes, True, partition.weight)

    @staticmethod
    def writing_exchange(partition: Partition, plan: PhysicalPlan, sink: Spill, key: str) -> "Task[list[Spilled]]":
        return Task.draining(partition, plan, sink)._replace(call=partial(_write, partition.operator, sink, key))


@dataclass
class TaskGroup:
    """Some tasks of one stage. Dask spends as long on a task as a small one takes, so they go together."""

    stage: str
    tasks: dict[int, Task[Any]]  # By their numbers in the stage.
    batch_bytes: int
    is_tight: bool  # Whether they must take turns at the memory limiter.
    contexts: dict[int, tuple[str, Context]]  # Each thread's latest. Where nothing is pickled, a graph shares them.

    def __call__(self, running: TaskContext, *dependencies: Outcome | Mapping[str, Buckets]) -> Outcome:
        stage, context = self.contexts.get(thread := threading.get_ident(), (None, None))
        if context is None or stage != self.stage:
            self.contexts[thread] = self.stage, (context := Context(self.batch_bytes))
            context.exchanges = index_exchanges(*dependencies)
        context.metrics, started, results = Counter(), time.perf_counter(), {}
        for number, task in until_cancelled(self.tasks.items()):
            if self.is_tight and task.weight is not None:
                with limiter.admitting(task.weight, running.budget):
                    results[number] = task.call(context)
                    if context.reused.bytes == context.reused.limit:
                        context.reused.make_room(1)  # It holds an input that is larger than it should be.
            else:
                results[number] = task.call(context)
        return self.stage, results, context.metrics, running.worker.address, time.perf_counter() - started


def index_exchanges(*inputs: Outcome | Mapping[str, Buckets]) -> dict[str, Buckets]:
    """Each exchange's segments by bucket, from the outcomes of its writers or from an index that is already made."""
    indexes: dict[str, Buckets] = {}
    written: dict[str, dict[int, list[Spilled]]] = defaultdict(dict)
    for input in inputs:
        if isinstance(input, Mapping):
            indexes.update(input)
        else:
            written[input[0]].update(input[1])
    for key, results in written.items():
        buckets = defaultdict(list)
        for number in sorted(results):  # In the order of the input, whichever worker was first.
            for spilled in results[number]:
                buckets[spilled.bucket].append(spilled)
        indexes[key] = dict(buckets)
    return indexes


def without_results(*outcomes: Outcome) -> list[Outcome]:
    return [(stage, {}, metrics, address, seconds) for stage, _, metrics, address, seconds in outcomes]


def _drain(operator: Operator, sink: Sink[T], context: Context) -> T:
    return sink(until_cancelled(operator.batches(context)))


def _write(operator: Operator, sink: Spill, key: str, context: Context) -> list[Spilled]:
    started = time.perf_counter_ns()
    spilled = _drain(operator, sink, context)
    home = [each for each in spilled if each.bucket % 2 == 0]
    context.metrics[key, "rows"] += sum(each.segment.rows for each in home)
    context.metrics[key, "bytes"] += sum(each.bytes for each in home)
    context.metrics[key, "nanoseconds"] += time.perf_counter_ns() - started
    return spilled
