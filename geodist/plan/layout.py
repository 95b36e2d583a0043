"""A plan node's rows as pieces of work, with what is known about each before it runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeVar

from geodist.geometry.extents import Extent, union
from geodist.geometry.schema import Schema
from geodist.operators.base import Apply, Operator, Step
from geodist.operators.ordering import Arrange
from geodist.operators.scans import as_one_batch
from geodist.partitioning.base import Partitioning
from geodist.plan.nodes import Node

EVERYWHERE = (float("-inf"), float("-inf"), float("inf"), float("inf"))
# No more than this is made into one batch, even when half of all rows have one key or lie at one point.
PIECE_BYTES = 128 << 20
PIECE_ROWS = 4 << 20
# Repartitioned bytes are written, read and indexed, in every query. Broadcast files are read once and stay resident.
REPARTITION_PASSES = 3

T = TypeVar("T")


class Piece(NamedTuple):
    """Some of one slot's home rows or copies. Rows and bytes are estimates; the extent holds every row's box."""

    operator: Operator
    slot: int
    copies: bool
    rows: int
    bytes: int
    extent: Extent
    longest_side: float = float("inf")  # Of any row's box.


@dataclass(frozen=True)
class Layout:
    pieces: Sequence[Piece]  # A sorted table's are in order.
    slots: int
    partitioning: Partitioning | None  # None if a row's slot says nothing about the row.
    is_stored: bool  # Whether any task can compute any piece cheaply, from files.
    description: str
    inputs: tuple["Layout", ...] = ()
    is_exact: bool = False  # Whether the pieces' row counts are.

    @property
    def home(self) -> list[Piece]:
        return [piece for piece in self.pieces if not piece.copies]

    @property
    def bytes(self) -> int:
        return sum(piece.bytes for piece in self.pieces if not piece.copies)

    def then(self, step: Step, description: str, pieces: Sequence[Piece] | None = None) -> "Layout":
        """Apply a step to all pieces, or to those given, dropping the rest."""
        kept = self.pieces if pieces is None else pieces
        return self.becoming([piece._replace(operator=Apply(piece.operator, step)) for piece in kept], description)

    def becoming(self, pieces: Sequence[Piece], description: str) -> "Layout":
        return replace(self, pieces=pieces, description=description, inputs=(self,), is_exact=False)

    def pruning(self, kept: Iterable[Piece]) -> str:
        read = len({piece.slot for piece in kept if not piece.copies})
        return f"{self.slots - read} of {self.slots} slots pruned"

    def explain(self, depth: int = 0) -> str:
        return "\n".join(["  " * depth + self.description, *(layout.explain(depth + 1) for layout in self.inputs)])


class Exchange(Protocol):
    """The steps that must run before planning can go on. A query runs them at once; `explain` only imagines them."""

    @property
    def workers(self) -> int: ...

    @property
    def threads(self) -> int: ...

    def store(self, layout: Layout, schema: Schema) -> Layout:
        """The same home rows, where any task can read them."""

    def repartition(self, inputs: Sequence[tuple[Layout, Schema]], partitioning: Partitioning) -> list[Layout]:
        """All inputs under one partitioning, which is fitted to them if need be. Each piece is one batch."""

    def count(self, layout: Layout, enough: int | None) -> list[int]:
        """The rows of each home piece, or at least `enough`."""


class Lower(Protocol):
    def __call__(self, node: Node, needed: frozenset[str], exchange: Exchange) -> Layout: ...


def by_slot(pieces: Iterable[Piece]) -> dict[int, list[Piece]]:
    slots = defaultdict(list)
    for piece in pieces:
        slots[piece.slot].append(piece)
    return dict(slots)


def bounded(parts: Iterable[tuple[T, int, int]]) -> Iterator[list[T]]:
    """Runs of parts, given with their rows and bytes, that are small enough for one batch."""
    group: list[T] = []
    rows = size = 0
    for part, part_rows, part_bytes in parts:
        if group and (size + part_bytes > PIECE_BYTES or rows + part_rows > PIECE_ROWS):
            yield group
            group, rows, size = [], 0, 0
        group.append(part)
        rows, size = rows + part_rows, size + part_bytes
    if group:
        yield group


def merged(pieces: Sequence[Piece], schema: Schema) -> list[Piece]:
    """As few pieces as are still small enough, each of one batch."""
    return [
        group[0]._replace(
            operator=as_one_batch([piece.operator for piece in group], schema),
            rows=sum(piece.rows for piece in group),
            bytes=sum(piece.bytes for piece in group),
            extent=union(piece.extent for piece in group),
        )
        for group in bounded((piece, piece.rows, piece.bytes) for piece in pieces)
    ]


def arranged(layout: Layout, schema: Schema) -> Layout:
    """A freshly moved layout with each piece's rows in the order of a slot."""
    assert layout.partitioning is not None
    return replace(layout, pieces=layout.then(Arrange(layout.partitioning, schema), "").pieces)
