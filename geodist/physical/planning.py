"""How the planner waits for measurements without running anything itself.

The planning functions are coroutines, though no event loop runs them. Where one needs measured sizes, it pauses and
hands its requests to the caller of `finish`. A query answers them by running a Dask graph, and `explain` by guessing.
"""

import types
from collections.abc import Callable, Coroutine, Generator, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from geodist.batches.sizes import weight
from geodist.logical.nodes import Node
from geodist.operators.sinks import Count, Sink
from geodist.partitioning.base import MAX_SLOTS, default_slots
from geodist.physical.plan import Exchange, PhysicalPlan

T = TypeVar("T")


class Probe(NamedTuple):
    """Asks for the sink's result for each home partition."""

    name: str
    plan: PhysicalPlan
    sink: Sink[Any]


Request = Probe | Exchange
Answer = list[Any] | None  # None if nothing ran, and for an exchange, whose output then has its buckets.
Planning = Coroutine[list[Request], list[Answer], T]


@dataclass(frozen=True)
class Planner:
    """What the plan of every node depends on."""

    workers: int
    threads: int
    memory_limit: int  # The least of any worker.
    batch_bytes: int  # The most that the limit allows in one batch. A partition may be twice that.
    plan_node: Callable[[Node, frozenset[str], "Planner"], Planning[PhysicalPlan]]
    needs_sizes: bool = False  # Whether a node further up chooses its method by the sizes of this one.
    shared: dict[tuple[Node, frozenset[str]], PhysicalPlan | None] = field(default_factory=dict)  # None while planned.

    def plan(self, node: Node, needed: Iterable[str]) -> Planning[PhysicalPlan]:
        """The batches of the result have at least the needed columns."""
        return self.plan_node(node, frozenset(needed), self)

    def sizing(self, needs_sizes: bool = True) -> "Planner":
        return self if self.needs_sizes == needs_sizes else replace(self, needs_sizes=needs_sizes)

    def slots_for(self, *plans: PhysicalPlan) -> int:
        """For the largest of them."""
        to_fit = -(-max(weight(plan.rows, plan.bytes) for plan in plans) // self.batch_bytes)
        return max(default_slots(max(plan.bytes for plan in plans), self.threads), min(to_fit, MAX_SLOTS))


def finish(planning: Planning[T], answer: Callable[[list[Request]], list[Answer]]) -> T:
    answers: Any = None
    while True:
        try:
            requests = planning.send(answers)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        answers = answer(requests)


@types.coroutine
def ask(*requests: Request) -> Generator[list[Request], list[Answer], list[Answer]]:
    return (yield list(requests))


@types.coroutine
def together(*plannings: Planning[T]) -> Generator[list[Request], list[Answer], list[T]]:
    """Plans independent parts side by side, so that one graph answers the requests of all."""
    results: list[Any] = [None] * len(plannings)
    answers: dict[int, Any] = dict.fromkeys(range(len(plannings)))
    try:
        while answers:
            requests = {}
            for number, answer in answers.items():
                try:
                    requests[number] = plannings[number].send(answer)
                except StopIteration as end:
                    results[number] = end.value
            given = iter((yield [each for own in requests.values() for each in own]) if requests else ())
            answers = {number: [next(given) for _ in own] for number, own in requests.items()}
    finally:
        for planning in plannings:
            planning.close()
    return results


async def count_rows(plan: PhysicalPlan, enough: int | None = None) -> list[int]:
    """Of each home partition, or at least `enough`."""
    [counts] = [None] if plan.is_exact else await ask(Probe("count", plan, Count(enough)))
    return counts or [partition.rows for partition in plan.home]


def after_probe(plan: PhysicalPlan, description: str) -> PhysicalPlan:
    """The same partitions, under a node that shows what the planner had measured."""
    return replace(plan.becoming(plan.partitions, description), is_exact=plan.is_exact, is_boundary=True)
