"""The join that no key and no geometry narrows. The smaller side goes to all workers."""

from collections.abc import Mapping

from geodist.geometry.schema import Schema
from geodist.operators.cross_join import JoinAll
from geodist.physical.plan import EVERYWHERE, Exchange, Layout, Lower, Piece, as_held, stored
from geodist.plan.join_nodes import CrossJoin
from geodist.plan.nodes import Node


def lower_cross_join(join: CrossJoin, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    def lowered(node: Node, columns: Mapping[str, str]) -> tuple[Layout, Schema, dict[str, str]]:
        outputs = {name: source for name, source in columns.items() if name in needed}
        schema = node.schema.keeping(outputs.values())
        return lower(node, frozenset(schema.names), exchange), schema, outputs

    left = lowered(join.left, {name: name for name in join.left.schema.names})
    right = lowered(join.right, join.right_columns)
    (small, schema, held_outputs), (large, _, outputs) = sorted((right, left), key=lambda side: _rows(side[0]))
    streams_left = large is left[0]
    small = stored(small, schema, exchange)
    held = as_held(small.home, schema, exchange)
    # As for other joins, sizes are not multiplied: a filter mostly follows, and what moves is measured first.
    pieces = [
        Piece(
            JoinAll(piece.operator, held, outputs, held_outputs),
            piece.slot,
            False,
            piece.rows,
            piece.bytes + small.bytes,
            piece.extent if streams_left else EVERYWHERE,
        )
        for piece in large.home
        if held
    ]
    description = f"Cross join: broadcast of the {'right' if streams_left else 'left'} side"
    return Layout(pieces, large.slots, None, False, description, (large, small) if streams_left else (small, large))


def _rows(layout: Layout) -> int:
    return sum(piece.rows for piece in layout.home)
