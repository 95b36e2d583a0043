"""A plan node's rows as pieces of work, with what is known about each before it runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeVar

from geodist.geometry.extents import Extent, union
from geodist.geometry.schema import Schema
from geodist.operators.base import Apply, Held, Operator, Step
from geodist.operators.batch import ROW_OVERHEAD
from geodist.operators.ordering import Arrange
from geodist.operators.scans import Chain, as_one_batch
from geodist.partitioning.base import MAX_SLOTS, Partitioning, default_slots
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

    @property
    def memory_limit(self) -> int:
        """The least of any worker."""

    @property
    def batch_bytes(self) -> int:
        """The most that the memory limit allows in one batch. A piece may be twice that."""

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


def weight(rows: int, size: int) -> int:
    """What rows of that many bytes count for against the memory limit."""
    return size + ROW_OVERHEAD * rows


def slots_for(layouts: Iterable[Layout], exchange: Exchange) -> int:
    """For the largest of them."""
    sizes = [(sum(piece.rows for piece in layout.home), layout.bytes) for layout in layouts]
    to_fit = -(-max(weight(*size) for size in sizes) // exchange.batch_bytes)
    return max(default_slots(max(size for _, size in sizes), exchange.threads), min(to_fit, MAX_SLOTS))


def bounded(parts: Iterable[tuple[T, int, int]], batch_bytes: int) -> Iterator[list[T]]:
    """Runs of parts, given with their rows and bytes, that are small enough for one batch."""
    group: list[T] = []
    rows = size = 0
    for part, part_rows, part_bytes in parts:
        rows, size = rows + part_rows, size + part_bytes
        if group and (size > PIECE_BYTES or rows > PIECE_ROWS or weight(rows, size) > 2 * batch_bytes):
            yield group
            group, rows, size = [], part_rows, part_bytes
        group.append(part)
    if group:
        yield group


def merged(pieces: Sequence[Piece], schema: Schema, batch_bytes: int) -> list[Piece]:
    """As few pieces as are still small enough, each of one batch."""
    return [
        group[0]._replace(
            operator=as_one_batch([piece.operator for piece in group], schema),
            rows=sum(piece.rows for piece in group),
            bytes=sum(piece.bytes for piece in group),
            extent=union(piece.extent for piece in group),
        )
        for group in bounded(((piece, piece.rows, piece.bytes) for piece in pieces), batch_bytes)
    ]


def as_held(pieces: Sequence[Piece], schema: Schema, exchange: Exchange) -> list[Held]:
    """As the side of a join that others stream past."""
    return [Held(piece.operator, piece.bytes) for piece in merged(pieces, schema, exchange.batch_bytes)]


def chained(pieces: Iterable[Piece]) -> Chain:
    return Chain([piece.operator for piece in pieces])


def one_piece(operator: Operator, slot: int, pieces: Sequence[Piece], more_bytes: int = 0) -> Piece:
    """For an operator that reads all these pieces of a slot, and may add to their size."""
    rows, size = sum(piece.rows for piece in pieces), sum(piece.bytes for piece in pieces)
    return Piece(operator, slot, False, rows, size + more_bytes, EVERYWHERE)


def stored(layout: Layout, schema: Schema, exchange: Exchange) -> Layout:
    return layout if layout.is_stored else exchange.store(layout, schema)


def arranged(layout: Layout, schema: Schema) -> Layout:
    """A freshly moved layout with each piece's rows in the order of a slot."""
    assert layout.partitioning is not None
    return replace(layout, pieces=layout.then(Arrange(layout.partitioning, schema), "").pieces)
