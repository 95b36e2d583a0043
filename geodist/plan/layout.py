"""A plan node's rows as pieces of work, with what is known about each before it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from geodist.geometry.extents import Extent
from geodist.geometry.schema import Schema
from geodist.operators.base import Operator
from geodist.operators.filters import Apply, Step
from geodist.partitioning.base import Partitioning


class Piece(NamedTuple):
    """Some of one slot's home rows or copies. Rows and bytes are estimates; the extent holds every row's box."""

    operator: Operator
    slot: int
    copies: bool
    rows: int
    bytes: int
    extent: Extent


@dataclass(frozen=True)
class Layout:
    pieces: Sequence[Piece]
    slots: int
    partitioning: Partitioning | None  # None if a row's slot says nothing about the row.
    is_stored: bool  # Whether any task can compute any piece cheaply, from files.
    description: str
    inputs: tuple["Layout", ...] = ()

    @property
    def home(self) -> list[Piece]:
        return [piece for piece in self.pieces if not piece.copies]

    @property
    def bytes(self) -> int:
        return sum(piece.bytes for piece in self.pieces if not piece.copies)

    def then(self, step: Step, description: str, pieces: Sequence[Piece] | None = None) -> "Layout":
        """Apply a step to all pieces, or to those given, dropping the rest."""
        kept = self.pieces if pieces is None else pieces
        stepped = [piece._replace(operator=Apply(piece.operator, step)) for piece in kept]
        return replace(self, pieces=stepped, description=description, inputs=(self,))

    def explain(self, depth: int = 0) -> str:
        return "\n".join(["  " * depth + self.description, *(layout.explain(depth + 1) for layout in self.inputs)])


class Exchange(Protocol):
    """Moves rows between slots. A query runs the move at once; `explain` only imagines it."""

    @property
    def workers(self) -> int: ...

    def store(self, layout: Layout, schema: Schema) -> Layout:
        """The same rows, where any task can read them."""

    def repartition(self, inputs: Sequence[tuple[Layout, Schema]], partitioning: Partitioning) -> list[Layout]:
        """All inputs under one partitioning, which is fitted to them if need be."""
