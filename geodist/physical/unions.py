"""Lowers the union aggregate as a tree over space.

Each round unites neighbours piece by piece. Only what reaches another piece's extent goes on to the next, which has
a quarter as many pieces. The last round goes by group. Settled parts never meet GEOS again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from geodist.geometry.extents import meeting
from geodist.geometry.extents import union as union_of_extents
from geodist.geometry.schema import Column, Schema
from geodist.kernels.boxes import Boxes
from geodist.operators.aggregates import Union
from geodist.operators.expressions import Reference
from geodist.operators.unions import GROUP, PARTS, AttachUnions, IntoParts, KeepSettled, LabelGroups, UniteNeighbours
from geodist.partitioning.base import MAX_SLOTS, default_slots
from geodist.partitioning.keyed import Hash
from geodist.partitioning.tilings import AdaptiveGrid
from geodist.physical.plan import Exchange, Layout, Piece, by_slot, chained, one_piece, slots_for

_FAN_IN = 4
_LEAST_BYTES = 128 << 10  # Worth a task. GEOS takes far longer over a byte than moving it does.
_ORIGINS = 1 << 32  # For each round.


def settled_parts(
    layout: Layout, geometry: str | None, keys: tuple[str, ...], union: Union, exchange: Exchange
) -> Layout:
    """`geometry` is the column that the layout's extents are of."""
    is_column = isinstance(union.geometry, Reference) and union.geometry.result.name == geometry
    is_tiled = is_column and isinstance(layout.partitioning, AdaptiveGrid)
    layout = layout.then(IntoParts(keys, union), f"Split {union.geometry.result.name[:200]} into parts", layout.home)
    if is_tiled and layout.bytes < 2 * _LEAST_BYTES:
        layout = _as_one(layout)
    elif not is_tiled or len(layout.home) < min(exchange.threads, layout.bytes // _LEAST_BYTES):
        layout = exchange.store(layout, PARTS)
        slots = max(_slots(layout, exchange), slots_for([layout], exchange))
        layout = exchange.repartition([(layout, PARTS)], AdaptiveGrid(slots))[0] if slots > 1 else _as_one(layout)

    rounds: list[Layout] = []
    while len(layout.home) > 1:
        count = len(layout.home)
        done = exchange.store(_united(layout, len(rounds)), PARTS)
        rounds.append(done.then(KeepSettled(True), "Keep the settled parts"))
        layout = exchange.store(done.then(KeepSettled(False), "Keep the parts at borders"), PARTS)
        slots = min(ceil(count / _FAN_IN), ceil(layout.bytes / _LEAST_BYTES))
        if slots > 1:
            layout = _by_slot(exchange.repartition([(layout, PARTS)], AdaptiveGrid(slots))[0])
            continue
        if keys and (slots := _slots(layout, exchange)) > 1:
            layout = _by_slot(exchange.repartition([(layout, PARTS)], Hash(GROUP, slots))[0])
            layout = replace(layout, pieces=[piece._replace(extent=None) for piece in layout.pieces])
            break
        layout = _as_one(layout)
    last = _united(layout, len(rounds))
    pieces = [piece for each in (*rounds, last) for piece in each.home]
    numbered = [piece._replace(slot=number % MAX_SLOTS) for number, piece in enumerate(pieces)]
    return replace(last, pieces=numbered, slots=max(1, min(len(pieces), MAX_SLOTS)), partitioning=None)


def with_unions(
    groups: Layout, schema: Schema, keys: tuple[str, ...], parts: Mapping[str, Layout], exchange: Exchange
) -> Layout:
    """Brings each group's row and its parts together."""
    labelled = groups.then(LabelGroups(keys), "Label the groups")
    schema = Schema((*schema.columns, Column(GROUP, PARTS[GROUP].type)), None)
    unplaced = Schema(PARTS.columns, None)
    count = default_slots(sum(layout.bytes for layout in parts.values()), exchange.threads) if keys else 1
    inputs = [(labelled, schema), *((layout, unplaced) for layout in parts.values())]
    rows, *moved = exchange.repartition(inputs, Hash(GROUP, count))
    shares = {name: by_slot(layout.home) for name, layout in zip(parts, moved, strict=True)}
    pieces = []
    for slot, held in by_slot(rows.home).items():
        own = {name: share.get(slot, []) for name, share in shares.items()}
        operator = AttachUnions(chained(held), {name: chained(share) for name, share in own.items()})
        pieces.append(one_piece(operator, slot, held, sum(piece.bytes for share in own.values() for piece in share)))
    return Layout(pieces, rows.slots, None, False, "Collect each group's parts", (rows, *moved))


def _slots(layout: Layout, exchange: Exchange) -> int:
    return min(_FAN_IN * exchange.threads, layout.bytes // _LEAST_BYTES, MAX_SLOTS)


def _joined(pieces: Sequence[Piece]) -> Piece:
    extent = union_of_extents(piece.extent for piece in pieces)
    return one_piece(chained(pieces), pieces[0].slot, pieces)._replace(extent=extent)


def _by_slot(layout: Layout) -> Layout:
    return replace(layout, pieces=[_joined(held) for held in by_slot(layout.home).values()])


def _as_one(layout: Layout) -> Layout:
    return replace(layout, pieces=[_joined(layout.home)] if layout.home else [])


def _united(layout: Layout, round: int) -> Layout:
    extents = np.array([piece.extent or (np.nan,) * 4 for piece in layout.home]).reshape(-1, 4)
    pieces = []
    for number, piece in enumerate(layout.home):
        near = meeting(Boxes(*extents.T), piece.extent)
        near[number] = False
        operator = UniteNeighbours(piece.operator, Boxes(*extents[near].T), round * _ORIGINS + number, _LEAST_BYTES)
        pieces.append(piece._replace(operator=operator))
    return replace(layout.becoming(pieces, f"Unite neighbours in {len(pieces)} pieces"), is_stored=False)
