"""A physical plan: a tree whose nodes list their partitions, with what is known of each before it runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from geodist.batches.sizes import bounded, weight
from geodist.geometry.extents import Extent, union
from geodist.geometry.schema import Schema
from geodist.operators.base import Apply, Operator, Step
from geodist.operators.ordering import Arrange
from geodist.operators.scans import Chain, as_one_batch
from geodist.operators.shuffle.exchange import ExchangeOutput
from geodist.partitioning.base import Partitioning

EVERYWHERE = (float("-inf"), float("-inf"), float("inf"), float("inf"))


class Partition(NamedTuple):
    """Some of one slot's home rows or copies. Rows and bytes are estimates; the extent holds every row's box."""

    operator: Operator
    slot: int
    copies: bool
    rows: int
    bytes: int
    extent: Extent
    longest_side: float = float("inf")  # Of any row's box.

    @property
    def weight(self) -> int:
        return weight(self.rows, self.bytes)


@dataclass(frozen=True, eq=False)
class PhysicalPlan:
    """A partition's operator includes those of its inputs, down to the scans and the nearest exchanges."""

    partitions: Sequence[Partition]  # A sorted table's are in order.
    slots: int
    partitioning: Partitioning | None  # None if a row's slot says nothing about the row.
    is_stored: bool  # Whether any task can compute any partition cheaply, from files.
    description: str
    inputs: tuple["PhysicalPlan", ...] = ()
    is_exact: bool = False  # Whether the partitions' row counts are.
    table: str | None = None  # The stored table, if this node scans one.
    exchange: "Exchange | None" = None  # If this node moves rows, and its partitions read them.
    is_boundary: bool = False  # Whether the planner waits here for what a run measures.
    profile: Sequence[str] | None = None  # The names under which the partitions note their rows and time.

    @property
    def home(self) -> list[Partition]:
        return [partition for partition in self.partitions if not partition.copies]

    @property
    def rows(self) -> int:
        return sum(partition.rows for partition in self.partitions if not partition.copies)

    @property
    def bytes(self) -> int:
        return sum(partition.bytes for partition in self.partitions if not partition.copies)

    @property
    def extent(self) -> Extent:
        return union(partition.extent for partition in self.home)

    @cached_property
    def nesting(self) -> int:
        """How many nodes deep a partition's operator is."""
        return 0 if self.exchange else 1 + max((input.nesting for input in self.inputs), default=0)

    def then(self, step: Step, description: str, partitions: Sequence[Partition] | None = None) -> "PhysicalPlan":
        """A node that applies a step to all partitions, or to those given, and drops the rest."""
        return self.becoming(_applied(step, self.partitions if partitions is None else partitions), description)

    def with_step(self, step: Step) -> "PhysicalPlan":
        """The same node with a last step that keeps every row."""
        return replace(self, partitions=_applied(step, self.partitions))

    def becoming(self, partitions: Sequence[Partition], description: str) -> "PhysicalPlan":
        """A node above this one, with the same slots."""
        return PhysicalPlan(partitions, self.slots, self.partitioning, self.is_stored, description, (self,))

    def pruning(self, kept: Iterable[Partition]) -> str:
        read = len({partition.slot for partition in kept if not partition.copies})
        return f"{self.slots - read} of {self.slots} slots pruned"

    def walk(self, past_exchanges: bool = True) -> Iterator["PhysicalPlan"]:
        """Each node once, also one that several others read."""
        seen, pending = set(), [self]
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                yield node
                pending += node.inputs[::-1] if past_exchanges or node.exchange is None else ()

    def pending_exchanges(self) -> list["Exchange"]:
        """Those that the partitions read, and that have not run yet."""
        found = (node.exchange for node in self.walk(past_exchanges=False))
        return list(dict.fromkeys(each for each in found if each and each.output.buckets is None))


@dataclass(frozen=True, eq=False)
class Exchange:
    """Each partition of the input writes its rows once, grouped by slot if there is a partitioning."""

    input: PhysicalPlan
    schema: Schema
    partitioning: Partitioning | None
    output: ExchangeOutput = field(default_factory=ExchangeOutput)


def _applied(step: Step, partitions: Iterable[Partition]) -> list[Partition]:
    return [partition._replace(operator=Apply(partition.operator, step)) for partition in partitions]


def by_slot(partitions: Iterable[Partition]) -> dict[int, list[Partition]]:
    slots = defaultdict(list)
    for partition in partitions:
        slots[partition.slot].append(partition)
    return dict(slots)


def merged(partitions: Sequence[Partition], schema: Schema, batch_bytes: int) -> list[Partition]:
    """As few partitions as are still small enough, each of one batch."""
    return [
        group[0]._replace(
            operator=as_one_batch([partition.operator for partition in group], schema),
            rows=sum(partition.rows for partition in group),
            bytes=sum(partition.bytes for partition in group),
            extent=union(partition.extent for partition in group),
        )
        for group in bounded(((each, each.rows, each.bytes) for each in partitions), batch_bytes)
    ]


def chained(partitions: Iterable[Partition]) -> Chain:
    return Chain([partition.operator for partition in partitions])


def one_partition(operator: Operator, slot: int, inputs: Sequence[Partition], more_bytes: int = 0) -> Partition:
    """For an operator that reads all these partitions of a slot, and may add to their size."""
    rows, size = sum(each.rows for each in inputs), sum(each.bytes for each in inputs)
    return Partition(operator, slot, False, rows, size + more_bytes, EVERYWHERE)


def arranged(plan: PhysicalPlan, schema: Schema) -> PhysicalPlan:
    """Freshly moved rows, with each batch in the order of a slot."""
    assert plan.partitioning is not None
    return plan.with_step(Arrange(plan.partitioning, schema))
