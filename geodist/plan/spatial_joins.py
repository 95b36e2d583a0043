"""The three ways to bring the sides of a spatial join together, and the choice between them by bytes moved."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geodist.errors import GeodistError
from geodist.geometry.extents import meet, meeting, union
from geodist.geometry.schema import Schema
from geodist.kernels.boxes import Boxes
from geodist.kernels.join import Owner
from geodist.operators.base import Held
from geodist.operators.scans import ReadFiles
from geodist.operators.spatial_join import JoinPieces, JoinSide
from geodist.partitioning.tilings import AdaptiveGrid, Tiling
from geodist.plan.join_nodes import SpatialJoin
from geodist.plan.layout import REPARTITION_PASSES, Exchange, Layout, Lower, Piece, by_slot, merged
from geodist.plan.nodes import Node


class Input(NamedTuple):
    name: str
    layout: Layout
    schema: Schema  # Of the columns that the join needs.
    columns: JoinSide

    @property
    def tiling(self) -> Tiling | None:
        return self.layout.partitioning if isinstance(self.layout.partitioning, Tiling) else None


def lower_spatial_join(join: SpatialJoin, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    def lower_side(name: str, node: Node, columns: dict[str, str]) -> Input:
        outputs = {output: source for output, source in columns.items() if output in needed}
        used = frozenset([node.geometry, *outputs.values()])
        schema = node.schema.keeping(used)
        return Input(name, lower(node, used, exchange), schema, JoinSide(node.geometry, outputs))

    left = lower_side("left", join.left, {name: name for name in join.left.schema.names})
    right = lower_side("right", join.right, join.right_columns)
    small, large = sorted((right, left), key=lambda side: side.layout.bytes)
    strategy = join.strategy or _cheapest(small, large, exchange.workers)

    if strategy == "broadcast":
        if not small.layout.is_stored:
            small = small._replace(layout=exchange.store(small.layout, small.schema))
        how = f"broadcast of the {small.name} side"
        meetings = _overlapping(large.layout.home, small.layout.home)
    else:
        how = "copartitioned"
        if strategy == "repartition":
            moving, tiling = _moves(small, large)
            layouts = exchange.repartition([(side.layout, side.schema) for side in moving], tiling)
            moved = {side.name: side._replace(layout=layout) for side, layout in zip(moving, layouts, strict=True)}
            small, large = moved.get(small.name, small), moved.get(large.name, large)
            how = "repartition of both sides" if len(moving) == 2 else f"repartition of the {moving[0].name} side"
        elif not _copartitioned(small, large):
            raise GeodistError(
                "strategy='copartitioned' needs both sides on one tiling, and they have "
                f"{left.tiling or 'none'} and {right.tiling or 'none'}. Load one with partition=other.partitioning."
            )
        meetings = _same_slot(large.layout.pieces, small.layout.pieces, small.schema)

    large_is_left = large.name == "left"
    cells = large.tiling.cells if strategy != "broadcast" and large.tiling and meetings else None
    pieces = []
    for piece, partners in meetings:
        held = [Held(partner.operator, partner.bytes) for partner in partners]
        owner = cells and Owner(cells, piece.slot)
        operator = JoinPieces(piece.operator, held, large.columns, small.columns, large_is_left, join.predicate, owner)
        # The result has the left side's geometry.
        extent = piece.extent if large_is_left else union(partner.extent for partner in partners)
        size = piece.bytes + min(piece.bytes, sum(partner.bytes for partner in partners))
        pieces.append(Piece(operator, piece.slot, False, piece.rows, size, extent))
    description = f"Spatial join {join.predicate}: {how}, {large.layout.pruning(pieces)}"
    inputs = (large.layout, small.layout) if large_is_left else (small.layout, large.layout)
    return Layout(pieces, large.layout.slots, None, False, description, inputs)


def _copartitioned(a: Input, b: Input) -> bool:
    return a.tiling is not None and a.tiling == b.tiling


def _cheapest(small: Input, large: Input, workers: int) -> str:
    if _copartitioned(small, large):
        return "copartitioned"
    # A piece goes only to the workers whose pieces it overlaps.
    meetings = _overlapping(small.layout.home, large.layout.home)
    broadcast = sum(piece.bytes * min(workers, len(partners)) for piece, partners in meetings)
    if not small.layout.is_stored:
        broadcast += 2 * small.layout.bytes
    repartition = REPARTITION_PASSES * sum(side.layout.bytes for side in _moves(small, large)[0])
    return "broadcast" if broadcast <= repartition else "repartition"


def _moves(small: Input, large: Input) -> tuple[list[Input], Tiling]:
    """Which sides a repartition moves, and onto what."""
    if large.tiling is not None:
        return [small], large.tiling
    if small.tiling is not None:
        return [large], small.tiling
    return [small, large], AdaptiveGrid()


def _overlapping(pieces: Sequence[Piece], others: Sequence[Piece]) -> list[tuple[Piece, list[Piece]]]:
    """Each piece with the others that its extent meets, if there are any."""
    others = [other for other in others if other.extent]
    extents = Boxes(*np.reshape([other.extent for other in others], (-1, 4)).T)
    meetings = [(piece, [others[i] for i in np.flatnonzero(meeting(extents, piece.extent))]) for piece in pieces]
    return [(piece, partners) for piece, partners in meetings if partners]


def _same_slot(pieces: Sequence[Piece], others: Sequence[Piece], schema: Schema) -> list[tuple[Piece, list[Piece]]]:
    """The other side's files of home rows and of copies are indexed as one, which halves the calls of the kernel."""
    slots = {
        slot: merged(own, schema) if all(isinstance(piece.operator, ReadFiles) for piece in own) else own
        for slot, own in by_slot(others).items()
    }
    meetings = [(p, [other for other in slots.get(p.slot, []) if meet(p.extent, other.extent)]) for p in pieces]
    return [(piece, partners) for piece, partners in meetings if partners]
