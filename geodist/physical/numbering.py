"""Numbers rows, and lowers a plan that reads the same numbered rows in several places."""

from dataclasses import dataclass, replace

from geodist.geometry.schema import Schema
from geodist.operators.ordering import Number
from geodist.partitioning.tilings import Tiling
from geodist.physical.plan import Exchange, Layout, Lower, stored
from geodist.plan.nodes import Node, NumberedRows, WithNumbers

_PIECE_NUMBERS = 1 << 36


@dataclass(frozen=True, eq=False)
class Lowered(Node):
    """A part of a plan whose pieces are settled. They have the columns that the rest needs."""

    columns: Schema
    layout: Layout

    def derive_schema(self) -> Schema:
        return self.columns


def with_numbers(layout: Layout, name: str, stride: int = _PIECE_NUMBERS) -> Layout:
    """The home rows, each with a number: `stride` times the place of its piece, plus its own place there."""
    pieces = [
        piece._replace(operator=Number(piece.operator, name, place * stride)) for place, piece in enumerate(layout.home)
    ]
    # Copies have no numbers, so a tiling is lost.
    kept = None if isinstance(layout.partitioning, Tiling) else layout.partitioning
    return replace(layout, pieces=pieces, partitioning=kept)


def lower_with_numbers(node: WithNumbers, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    schema = node.rows.schema.keeping(needed | node.used)
    layout = stored(lower(node.rows, frozenset(schema.names), exchange), schema, exchange)
    numbered = replace(with_numbers(layout, node.number), description="Number the rows", inputs=(layout,))

    def filled(part: Node) -> Node:
        is_ours = isinstance(part, NumberedRows) and part.number == node.number
        return Lowered(part.schema, numbered) if is_ours else part.map_inputs(filled)

    return lower(filled(node.body), needed, exchange)
