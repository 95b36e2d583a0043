"""Lowers the joins by place.

An inner join streams its larger side. Every other kind needs all the partners of some side's rows in one task, so that
side streams its home rows past the home rows of the other that lie near them. Only a lookup table stays held.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np

from geodist.geometry.extents import meet, union
from geodist.geometry.nearest import Search
from geodist.geometry.units import LONGEST_DEGREE, Distance
from geodist.kernels.shapes import AREAS, LINES, POINTS
from geodist.operators.base import Operator
from geodist.operators.columns import Cast
from geodist.operators.key_join import KeySide, Lone
from geodist.operators.nearest_join import JoinNearest
from geodist.operators.overlay import JoinLargestOverlap, KeepDimensions, OverlayPieces, Repair
from geodist.operators.spatial_join import JoinPieces, JoinSide, Meeting, Nearby
from geodist.physical.joins.pairing import (
    Arrangement,
    Input,
    Meetings,
    arrange,
    in_portions,
    near,
    same_slot,
    with_true_extents,
)
from geodist.physical.joins.second_round import lone_rows
from geodist.physical.plan import EVERYWHERE, Exchange, Layout, Lower, Piece, stored
from geodist.plan.join_nodes import SpatialJoin
from geodist.plan.spatial_nodes import NearestJoin, Overlay, PredicateJoin

_LONE: dict[str, tuple[Lone, Lone]] = {
    "left": ("unmatched", None),
    "right": (None, "unmatched"),
    "outer": ("unmatched", "unmatched"),
    "semi": ("matched", None),
    "anti": ("unmatched", None),
}
_TOUCHING = Distance(0.0, False)


def lower_spatial_join(join: SpatialJoin, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    inputs = partial(_inputs, join, needed, exchange, lower)
    match join:
        case NearestJoin():
            layout = _nearest(join, inputs, join.distance_col if join.distance_col in needed else None, exchange)
        case Overlay():
            layout = _overlay(join, inputs, join.geometry if join.geometry in needed else None, exchange)
        case PredicateJoin():
            layout = _by_predicate(join, inputs, exchange)
    widened = {key: join.schema[key].type for key in join.shared_keys if key in needed}
    is_widened = widened and join.how in ("right", "outer")
    return replace(layout, pieces=layout.then(Cast(widened), "").pieces) if is_widened else layout


# Takes further columns to read of each side, and which rows of each come out alone.
Inputs = Callable[[Collection[str], Collection[str], tuple[Lone, Lone]], tuple[Input, Input]]


def _inputs(
    join: SpatialJoin,
    needed: frozenset[str],
    exchange: Exchange,
    lower: Lower,
    also_left: Collection[str],
    also_right: Collection[str],
    lone: tuple[Lone, Lone],
) -> tuple[Input, Input]:
    shared = {key: key for key in join.shared_keys if key in needed}

    def lowered(is_left: bool, columns: dict[str, str], also: Collection[str], lone: Lone) -> Input:
        node = join.left if is_left else join.right
        outputs = {output: source for output, source in columns.items() if output in needed}
        blanks = {name: join.schema[name].type for name in needed - outputs.keys() - shared.keys()}
        schema = node.schema.keeping([node.geometry, *outputs.values(), *join.on_attribute, *also])
        side = JoinSide(node.geometry, KeySide(join.on_attribute, outputs, lone, outputs | shared, blanks), is_left)
        return Input(lower(node, frozenset(schema.names), exchange), schema, side)

    own = {name: name for name in join.left.schema.names}
    return lowered(True, own, also_left, lone[0]), lowered(False, join.right_columns, also_right, lone[1])


def _by_predicate(join: PredicateJoin, inputs: Inputs, exchange: Exchange) -> Layout:
    reach, gives_pairs = join.reach, join.how not in ("semi", "anti")
    picks = join.match != "all" and gives_pairs
    distances = [] if reach is None or reach.column is None else [reach.column]
    left, right = inputs(distances, join.right.schema.names if picks else (), _LONE.get(join.how, (None, None)))
    within = _TOUCHING if reach is None else reach.distance._replace(amount=np.inf) if distances else reach.distance

    if picks or join.how not in ("inner", "outer"):
        streamed, held = (right, left) if join.how == "right" else (left, right)
    else:
        held, streamed = sorted((right, left), key=lambda side: (not side.is_resident, side.layout.bytes))
    # On one worker nothing has to move, so one round is the cheaper.
    keeps_in_place = exchange.workers > 1 and join.strategy is None and not picks
    if keeps_in_place and streamed.is_resident and not held.is_resident:
        streamed, held = held, streamed
    if held.side.columns.lone:
        streamed = _stored(streamed, exchange)
    plan = arrange(streamed, held, join.strategy, join.how == "inner" and reach is None and not picks, exchange)
    streamed, held = plan.streamed, plan.held
    tiling = streamed.tiling if plan.by_slot else None

    def joined(ours: Input, theirs: Input, pairs: bool, piece: Piece, nearby: list[Nearby]) -> Operator:
        owner = None if tiling is None else tiling.owner(piece.slot)
        meeting = Meeting(nearby, ours.side, theirs.side, join.predicate, reach, owner)
        if picks:
            return JoinLargestOverlap(piece.operator, meeting, theirs.schema.names, join.schema.crs)
        return JoinPieces(piece.operator, meeting, pairs)

    def partners_in(numbered: Input) -> Layout:
        bare = streamed._replace(side=streamed.side._replace(columns=KeySide(join.on_attribute, {}, None, {}, {})))
        return _pass(
            plan._replace(streamed=bare, held=numbered), within, partial(joined, bare, numbered, True), exchange
        )

    passes = []
    if gives_pairs or streamed.side.columns.lone:
        passes.append(_pass(plan, within, partial(joined, streamed, held, gives_pairs), exchange))
    if held.side.columns.lone and held.is_resident and keeps_in_place:
        passes.append(lone_rows(held, partners_in, exchange))
    elif held.side.columns.lone:
        passes.append(_pass(_reversed(plan), within, partial(joined, held, streamed, False), exchange))
    kind = "" if join.how == "inner" else f"{join.how} "
    keys = f" on {', '.join(join.on_attribute)}" * bool(join.on_attribute)
    return _layout(passes, plan, f"Spatial join {kind}{join.predicate}{keys}{', largest overlap' * picks}")


def _nearest(join: NearestJoin, inputs: Inputs, distance_name: str | None, exchange: Exchange) -> Layout:
    seeks_left = join.how == "right"
    all_left, all_right = (join.left.schema.names, ()) if seeks_left else ((), join.right.schema.names)
    left, right = inputs(all_left, all_right, _LONE.get(join.how, (None, None)))
    plan = arrange(*((right, left) if seeks_left else (left, right)), join.strategy, False, exchange)

    on_globe, gives_pairs = bool(join.on_globe), join.how not in ("semi", "anti")
    limit, degrees = np.inf if join.max_distance is None else join.max_distance.amount, np.inf
    if on_globe and join.max_distance is not None and not join.max_distance.on_globe:
        limit, degrees = limit * LONGEST_DEGREE, limit
    takes_any = not (join.exclusive or join.on_attribute or degrees < np.inf)
    if takes_any and limit == np.inf:
        plan = with_true_extents(plan, exchange)
    held = plan.held.layout
    k = min(int(join.k), sum(piece.rows for piece in held.home) or 1) if held.is_exact else int(join.k)
    search = Search(k if gives_pairs else 1, on_globe, limit, degrees, join.exclusive)

    def joined(piece: Piece, nearby: list[Nearby]) -> Operator:
        sides = plan.streamed.side, plan.held.side
        return JoinNearest(piece.operator, nearby, *sides, plan.held.schema.names, search, distance_name, gives_pairs)

    found = _pass(plan, Distance(limit, on_globe), joined, exchange, search.k if takes_any else None)
    found = replace(found, pieces=[p._replace(rows=p.rows * search.k, bytes=p.bytes * search.k) for p in found.pieces])
    return _layout([found], plan, f"Nearest join {join.how}, k = {join.k}")


def _overlay(join: Overlay, inputs: Inputs, output: str | None, exchange: Exchange) -> Layout:
    common = join.how in ("intersection", "identity", "union")
    left_rest, right_rest = join.how != "intersection", join.how in ("symmetric_difference", "union")
    left, right = inputs((), (), ("unmatched" if left_rest else None, "unmatched" if right_rest else None))
    left, right = _valid(left, right, exchange), _valid(right, left, exchange)
    plan = arrange(left, right, join.strategy, False, exchange)

    def cut(ours: Input, theirs: Input, common: bool, piece: Piece, nearby: list[Nearby]) -> Operator:
        meeting, rest = Meeting(nearby, ours.side, theirs.side, "intersects"), bool(ours.side.columns.lone)
        return OverlayPieces(piece.operator, meeting, output, common, rest, join.keeps_dimension, join.schema.crs)

    passes = [_pass(plan, _TOUCHING, partial(cut, plan.streamed, plan.held, common), exchange)]
    if right_rest:
        back = _reversed(plan)
        if join.keeps_dimension and (dimensions := _dimensions(plan.streamed, exchange)):
            kept = back.streamed.layout.then(KeepDimensions(right.side.geometry, dimensions), "")
            back = back._replace(streamed=back.streamed._replace(layout=kept))
        rest = _pass(back, _TOUCHING, partial(cut, back.streamed, back.held, False), exchange)
        passes.append(replace(rest, pieces=[piece._replace(extent=EVERYWHERE) for piece in rest.pieces]))
    return _layout(passes, plan, f"Overlay {join.how}")


def _valid(side: Input, other: Input, exchange: Exchange) -> Input:
    """Repaired, with each repair counted once. Whole files keep their valid form resident."""
    layout, column = side.layout, side.side.geometry
    window = EVERYWHERE if side.side.columns.lone else union(piece.extent for piece in other.layout.home)
    pieces = [piece for piece in layout.home if meet(piece.extent, window)]
    counted = layout.then(Repair(column, window), "Repair", pieces)
    if not (layout.is_stored and layout.is_exact) or any(piece.extent == EVERYWHERE for piece in pieces):
        return side._replace(layout=exchange.store(counted, side.schema))
    exchange.count(counted, None)
    return side._replace(layout=layout.then(Repair(column, None), "Repair", pieces))


def _dimensions(side: Input, exchange: Exchange) -> tuple[int, ...]:
    having = {d: side.layout.then(KeepDimensions(side.side.geometry, (d,)), "") for d in (POINTS, LINES, AREAS)}
    return tuple(dimension for dimension, layout in having.items() if any(exchange.count(layout, 1)))


def _stored(side: Input, exchange: Exchange) -> Input:
    return side._replace(layout=stored(side.layout, side.schema, exchange))


def _reversed(plan: Arrangement) -> Arrangement:
    return plan._replace(streamed=plan.held, held=plan.streamed)


def _pass(
    plan: Arrangement,
    within: Distance,
    join: Callable[[Piece, list[Nearby]], Operator],
    exchange: Exchange,
    enough: int | None = None,
) -> Layout:
    """One side streamed past the other, or past as much of it as holds each row's `enough` nearest."""
    layout, side = plan.streamed.layout, plan.streamed.side
    meetings: Meetings
    if plan.by_slot:
        meetings = same_slot(plan.streamed, plan.held, exchange.batch_bytes)
    else:
        layout = in_portions(layout, plan.held.layout, exchange.threads)
        meetings = near(layout, plan.held.layout, within, enough)
    pieces = []
    for piece, nearby in meetings:
        if nearby or side.columns.lone == "unmatched":
            # The result has the left side's geometry.
            extent = piece.extent if side.is_left else union(each.extent for each in nearby)
            size = piece.bytes + min(piece.bytes, sum(each.held.bytes for each in nearby))
            pieces.append(Piece(join(piece, nearby), piece.slot, False, piece.rows, size, extent))
    return Layout(pieces, layout.slots, None, False, layout.pruning(pieces))


def _layout(passes: list[Layout], plan: Arrangement, title: str) -> Layout:
    sides = sorted((plan.streamed, plan.held), key=lambda side: side.name)
    slots = max(each.slots for each in passes)
    pieces = [piece for each in passes for piece in each.pieces]
    description = f"{title}: {plan.description}, {passes[0].description}"
    return Layout(pieces, slots, None, False, description, tuple(side.layout for side in sides))
