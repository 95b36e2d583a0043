"""Plans the joins by place.

An inner join streams its larger side. Every other kind needs all the partners of some side's rows in one task, so that
side streams its home rows past the home rows of the other that lie near them. Only a lookup table stays held.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np

from geodist.geometry.extents import meet, union
from geodist.geometry.joins.nearest import Search
from geodist.geometry.units import LONGEST_DEGREE, Distance
from geodist.kernels.index.shapes import AREAS, LINES, POINTS
from geodist.logical.join_nodes import SpatialJoin
from geodist.logical.spatial_nodes import NearestJoin, Overlay, PredicateJoin
from geodist.operators.base import Operator
from geodist.operators.joins.nearest import JoinNearest
from geodist.operators.joins.overlay import JoinLargestOverlap, KeepDimensions, OverlayPieces, Repair
from geodist.operators.joins.side import Lone
from geodist.operators.joins.spatial import JoinPieces, Meeting, Nearby
from geodist.physical.exchanges import materialize
from geodist.physical.joins.inputs import JoinInput, left_first, plan_inputs, with_common_keys
from geodist.physical.joins.pairing import (
    Arrangement,
    Meetings,
    arrange,
    in_portions,
    near,
    same_slot,
    tiling_of,
    with_true_extents,
)
from geodist.physical.joins.second_round import lone_rows
from geodist.physical.plan import EVERYWHERE, Partition, PhysicalPlan
from geodist.physical.planning import Planner, Planning, count_rows, together

_TOUCHING = Distance(0.0, False)


async def plan_spatial_join(join: SpatialJoin, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    match join:
        case NearestJoin():
            plan = await _nearest(join, needed, planner)
        case Overlay():
            plan = await _overlay(join, needed, planner)
        case PredicateJoin():
            plan = await _by_predicate(join, needed, planner)
    return with_common_keys(plan, join, needed)


def _inputs(
    join: SpatialJoin,
    needed: frozenset[str],
    planner: Planner,
    also: tuple[Collection[str], Collection[str]],
    lone: tuple[Lone, Lone] | None = None,
) -> Planning[list[JoinInput]]:
    read = [join.left.geometry, *also[0]], [join.right.geometry, *also[1]]
    return plan_inputs(join, needed, planner, (join.on_attribute, join.on_attribute), read, lone)


async def _by_predicate(join: PredicateJoin, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    reach, gives_pairs = join.reach, join.how not in ("semi", "anti")
    picks = join.match != "all" and gives_pairs
    distances = [] if reach is None or reach.column is None else [reach.column]
    left, right = await _inputs(join, needed, planner, (distances, join.right.schema.names if picks else ()))
    within = _TOUCHING if reach is None else reach.distance._replace(amount=np.inf) if distances else reach.distance

    if picks or join.how not in ("inner", "outer"):
        streamed, held = (right, left) if join.how == "right" else (left, right)
    else:
        held, streamed = sorted((right, left), key=lambda side: (not side.is_lookup, side.plan.bytes))
    # On one worker nothing has to move, so one round is the cheaper.
    keeps_in_place = planner.workers > 1 and join.strategy is None and not picks
    if keeps_in_place and streamed.is_lookup and not held.is_lookup:
        streamed, held = held, streamed
    if held.side.lone:
        streamed = await streamed.stored()
    arranged = await arrange(
        streamed, held, join.strategy, join.how == "inner" and reach is None and not picks, planner
    )
    streamed, held = arranged.streamed, arranged.held
    tiling = tiling_of(streamed) if arranged.by_slot else None

    def joined(ours: JoinInput, theirs: JoinInput, pairs: bool, partition: Partition, nearby: list[Nearby]) -> Operator:
        owner = None if tiling is None else tiling.owner(partition.slot)
        meeting = Meeting(nearby, ours.side, theirs.side, join.predicate, reach, owner)
        if picks:
            return JoinLargestOverlap(partition.operator, meeting, theirs.schema.names, join.schema.crs)
        return JoinPieces(partition.operator, meeting, pairs)

    def partners_in(numbered: JoinInput) -> PhysicalPlan:
        bare = streamed.having(outputs={}, lone=None)
        first = arranged._replace(streamed=bare, held=numbered)
        return _joined(
            [_pass(first, within, partial(joined, bare, numbered, True), planner)], first, "Find the partners"
        )

    passes = []
    if gives_pairs or streamed.side.lone:
        passes.append(_pass(arranged, within, partial(joined, streamed, held, gives_pairs), planner))
    if held.side.lone and held.is_lookup and keeps_in_place:
        passes.append(lone_rows(held, partners_in, planner))
    elif held.side.lone:
        passes.append(_pass(_reversed(arranged), within, partial(joined, held, streamed, False), planner))
    kind = "" if join.how == "inner" else f"{join.how} "
    keys = f" on {', '.join(join.on_attribute)}" if join.on_attribute else ""
    return _joined(passes, arranged, f"Spatial join {kind}{join.predicate}{keys}{', largest overlap' if picks else ''}")


async def _nearest(join: NearestJoin, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    distance_name = join.distance_col if join.distance_col in needed else None
    seeks_left = join.how == "right"
    all_left, all_right = (join.left.schema.names, ()) if seeks_left else ((), join.right.schema.names)
    left, right = await _inputs(join, needed, planner, (all_left, all_right))
    arranged = await arrange(*((right, left) if seeks_left else (left, right)), join.strategy, False, planner)

    on_globe, gives_pairs = bool(join.on_globe), join.how not in ("semi", "anti")
    limit, degrees = np.inf if join.max_distance is None else join.max_distance.amount, np.inf
    if on_globe and join.max_distance is not None and not join.max_distance.on_globe:
        limit, degrees = limit * LONGEST_DEGREE, limit
    takes_any = not (join.exclusive or join.on_attribute or degrees < np.inf)
    if takes_any and limit == np.inf:
        arranged = await with_true_extents(arranged, planner)
    held = arranged.held.plan
    k = min(int(join.k), sum(partition.rows for partition in held.home) or 1) if held.is_exact else int(join.k)
    search = Search(k if gives_pairs else 1, on_globe, limit, degrees, join.exclusive)

    def joined(partition: Partition, nearby: list[Nearby]) -> Operator:
        sides = arranged.streamed.side, arranged.held.side
        return JoinNearest(
            partition.operator, nearby, *sides, arranged.held.schema.names, search, distance_name, gives_pairs
        )

    found = _pass(arranged, Distance(limit, on_globe), joined, planner, search.k if takes_any else None)
    found = replace(
        found, partitions=[p._replace(rows=p.rows * search.k, bytes=p.bytes * search.k) for p in found.partitions]
    )
    return _joined([found], arranged, f"Nearest join {join.how}, k = {join.k}")


async def _overlay(join: Overlay, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    common = join.how in ("intersection", "identity", "union")
    left_rest, right_rest = join.how != "intersection", join.how in ("symmetric_difference", "union")
    lone: tuple[Lone, Lone] = "unmatched" if left_rest else None, "unmatched" if right_rest else None
    left, right = await _inputs(join, needed, planner, ((), ()), lone)
    output = join.geometry if join.geometry in needed else None
    left, right = await together(_valid(left, right), _valid(right, left))
    arranged = await arrange(left, right, join.strategy, False, planner)

    def cut(ours: JoinInput, theirs: JoinInput, common: bool, partition: Partition, nearby: list[Nearby]) -> Operator:
        meeting, rest = Meeting(nearby, ours.side, theirs.side, "intersects"), bool(ours.side.lone)
        return OverlayPieces(partition.operator, meeting, output, common, rest, join.keeps_dimension, join.schema.crs)

    passes = [_pass(arranged, _TOUCHING, partial(cut, arranged.streamed, arranged.held, common), planner)]
    if right_rest:
        back = _reversed(arranged)
        if join.keeps_dimension and (dimensions := await _dimensions(arranged.streamed)):
            kept = back.streamed.plan.then(KeepDimensions(right.side.geometry, dimensions), "Filter dimensions")
            back = back._replace(streamed=back.streamed._replace(plan=kept))
        rest = _pass(back, _TOUCHING, partial(cut, back.streamed, back.held, False), planner)
        passes.append(
            replace(rest, partitions=[partition._replace(extent=EVERYWHERE) for partition in rest.partitions])
        )
    return _joined(passes, arranged, f"Overlay {join.how}")


async def _valid(side: JoinInput, other: JoinInput) -> JoinInput:
    """Repaired, with each repair counted once. Whole files keep their valid form resident."""
    plan, column = side.plan, side.side.geometry
    window = EVERYWHERE if side.side.lone else union(partition.extent for partition in other.plan.home)
    partitions = [partition for partition in plan.home if meet(partition.extent, window)]
    counted = plan.then(Repair(column, window), "Repair", partitions)
    if not (plan.is_stored and plan.is_exact) or any(partition.extent == EVERYWHERE for partition in partitions):
        return side._replace(plan=await materialize(counted, side.schema))
    await count_rows(counted)
    return side._replace(plan=replace(plan.then(Repair(column, None), "Repair", partitions), is_boundary=True))


async def _dimensions(side: JoinInput) -> tuple[int, ...]:
    having = {d: side.plan.then(KeepDimensions(side.side.geometry, (d,)), "Filter") for d in (POINTS, LINES, AREAS)}
    counts = await together(*(count_rows(plan, 1) for plan in having.values()))
    return tuple(dimension for dimension, found in zip(having, counts, strict=True) if any(found))


def _reversed(arranged: Arrangement) -> Arrangement:
    return arranged._replace(streamed=arranged.held, held=arranged.streamed)


def _pass(
    arranged: Arrangement,
    within: Distance,
    join: Callable[[Partition, list[Nearby]], Operator],
    planner: Planner,
    enough: int | None = None,
) -> PhysicalPlan:
    """One side streamed past the other, or past as much of it as holds each row's `enough` nearest."""
    plan, side = arranged.streamed.plan, arranged.streamed.side
    meetings: Meetings
    if arranged.by_slot:
        meetings = same_slot(arranged.streamed, arranged.held, planner.batch_bytes)
    else:
        plan = in_portions(plan, arranged.held.plan, planner.threads)
        meetings = near(plan, arranged.held.plan, within, enough)
    partitions = []
    for partition, nearby in meetings:
        if nearby or side.lone == "unmatched":
            # The result has the left side's geometry.
            extent = partition.extent if side.is_left else union(each.extent for each in nearby)
            size = partition.bytes + min(partition.bytes, sum(each.held.bytes for each in nearby))
            partitions.append(Partition(join(partition, nearby), partition.slot, False, partition.rows, size, extent))
    return PhysicalPlan(partitions, plan.slots, None, False, plan.pruning(partitions))


def _joined(passes: list[PhysicalPlan], arranged: Arrangement, title: str) -> PhysicalPlan:
    inputs = left_first((arranged.streamed, arranged.held)) + tuple(more for each in passes for more in each.inputs)
    slots = max(each.slots for each in passes)
    partitions = [partition for each in passes for partition in each.partitions]
    description = f"{title}: {arranged.description}, {passes[0].description}"
    return PhysicalPlan(partitions, slots, None, False, description, inputs)
