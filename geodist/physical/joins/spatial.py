"""Plans the joins by place.

An inner join streams its larger side. Every other kind needs all the partners of some side's rows in one task, so that
side streams its home rows past the home rows of the other that lie near them. Only a lookup table stays build.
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
from geodist.operators.base import Build, Operator
from geodist.operators.joins.nearest import JoinNearest
from geodist.operators.joins.overlay import JoinLargestOverlap, KeepDimensions, OverlayPartitions, Repair
from geodist.operators.joins.side import Unpaired
from geodist.operators.joins.spatial import JoinPartitions, PartitionPair
from geodist.physical.exchanges import materialize
from geodist.physical.joins.inputs import JoinInput, left_first, plan_inputs
from geodist.physical.joins.pairing import (
    Arrangement,
    Pairings,
    arrange,
    in_portions,
    near,
    same_slot,
    tiling_of,
    with_true_extents,
)
from geodist.physical.joins.second_round import unpaired_rows
from geodist.physical.plan import EVERYWHERE, Partition, PhysicalPlan
from geodist.physical.planning import Planner, Planning, count_rows, together

_TOUCHING = Distance(0.0, False)


def plan_spatial_join(join: SpatialJoin, needed: frozenset[str], planner: Planner) -> Planning[PhysicalPlan]:
    """It is no coroutine itself, since the deepest plans have no room on the stack for one more at each step."""
    match join:
        case NearestJoin():
            return _nearest(join, needed, planner)
        case Overlay():
            return _overlay(join, needed, planner)
        case PredicateJoin():
            return _by_predicate(join, needed, planner)
    raise AssertionError(join)


def _inputs(
    join: SpatialJoin,
    needed: frozenset[str],
    planner: Planner,
    also: tuple[Collection[str], Collection[str]],
    unpaired: tuple[Unpaired, Unpaired] | None = None,
) -> Planning[list[JoinInput]]:
    read = [join.left.geometry, *also[0]], [join.right.geometry, *also[1]]
    return plan_inputs(join, needed, planner, (join.on_attribute, join.on_attribute), read, unpaired)


async def _by_predicate(join: PredicateJoin, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    reach, gives_pairs = join.reach, join.how not in ("semi", "anti")
    picks = join.match != "all" and gives_pairs
    distances = [] if reach is None or reach.column is None else [reach.column]
    left, right = await _inputs(join, needed, planner, (distances, join.right.schema.names if picks else ()))
    within = _TOUCHING if reach is None else reach.distance._replace(amount=np.inf) if distances else reach.distance

    if picks or join.how not in ("inner", "outer"):
        probe, build = (right, left) if join.how == "right" else (left, right)
    else:
        build, probe = sorted((right, left), key=lambda side: (not side.is_lookup, side.plan.bytes))
    # On one worker nothing has to move, so one round is the cheaper.
    keeps_in_place = planner.workers > 1 and join.strategy is None and not picks
    if keeps_in_place and probe.is_lookup and not build.is_lookup:
        probe, build = build, probe
    if build.side.unpaired:
        probe = await probe.stored()
    arranged = await arrange(probe, build, join.strategy, join.how == "inner" and reach is None and not picks, planner)
    probe, build = arranged.probe, arranged.build
    tiling = tiling_of(probe) if arranged.by_slot else None

    def joined(ours: JoinInput, theirs: JoinInput, pairs: bool, partition: Partition, nearby: list[Build]) -> Operator:
        owner = None if tiling is None else tiling.owner(partition.slot)
        meeting = PartitionPair(nearby, ours.side, theirs.side, join.predicate, reach, owner)
        if picks:
            return JoinLargestOverlap(partition.operator, meeting, theirs.schema.names, join.schema.crs)
        return JoinPartitions(partition.operator, meeting, pairs)

    def partners_in(numbered: JoinInput) -> PhysicalPlan:
        bare = probe.having(outputs={}, unpaired=None)
        first = arranged._replace(probe=bare, build=numbered)
        return _joined(
            [_pass(first, within, partial(joined, bare, numbered, True), planner)], first, "Find the partners"
        )

    passes = []
    if gives_pairs or probe.side.unpaired:
        passes.append(_pass(arranged, within, partial(joined, probe, build, gives_pairs), planner))
    if build.side.unpaired and build.is_lookup and keeps_in_place:
        passes.append(unpaired_rows(build, partners_in, planner))
    elif build.side.unpaired:
        passes.append(_pass(_reversed(arranged), within, partial(joined, build, probe, False), planner))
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
    build = arranged.build.plan
    k = min(int(join.k), sum(partition.rows for partition in build.home) or 1) if build.is_exact else int(join.k)
    search = Search(k if gives_pairs else 1, on_globe, limit, degrees, join.exclusive)

    def joined(partition: Partition, nearby: list[Build]) -> Operator:
        sides = arranged.probe.side, arranged.build.side
        return JoinNearest(
            partition.operator, nearby, *sides, arranged.build.schema.names, search, distance_name, gives_pairs
        )

    found = _pass(arranged, Distance(limit, on_globe), joined, planner, search.k if takes_any else None)
    found = replace(
        found, partitions=[p._replace(rows=p.rows * search.k, bytes=p.bytes * search.k) for p in found.partitions]
    )
    return _joined([found], arranged, f"Nearest join {join.how}, k = {join.k}")


async def _overlay(join: Overlay, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    common = join.how in ("intersection", "identity", "union")
    left_rest, right_rest = join.how != "intersection", join.how in ("symmetric_difference", "union")
    unpaired: tuple[Unpaired, Unpaired] = "unmatched" if left_rest else None, "unmatched" if right_rest else None
    left, right = await _inputs(join, needed, planner, ((), ()), unpaired)
    output = join.geometry if join.geometry in needed else None
    left, right = await together(_valid(left, right), _valid(right, left))
    arranged = await arrange(left, right, join.strategy, False, planner)

    def cut(ours: JoinInput, theirs: JoinInput, common: bool, partition: Partition, nearby: list[Build]) -> Operator:
        meeting, rest = PartitionPair(nearby, ours.side, theirs.side, "intersects"), bool(ours.side.unpaired)
        return OverlayPartitions(
            partition.operator, meeting, output, common, rest, join.keeps_dimension, join.schema.crs
        )

    passes = [_pass(arranged, _TOUCHING, partial(cut, arranged.probe, arranged.build, common), planner)]
    if right_rest:
        back = _reversed(arranged)
        if join.keeps_dimension and (dimensions := await _dimensions(arranged.probe)):
            kept = back.probe.plan.then(KeepDimensions(right.side.geometry, dimensions), "Filter dimensions")
            back = back._replace(probe=back.probe._replace(plan=kept))
        rest = _pass(back, _TOUCHING, partial(cut, back.probe, back.build, False), planner)
        passes.append(
            replace(rest, partitions=[partition._replace(extent=EVERYWHERE) for partition in rest.partitions])
        )
    return _joined(passes, arranged, f"Overlay {join.how}")


async def _valid(side: JoinInput, other: JoinInput) -> JoinInput:
    """Repaired, with each repair counted once. Whole files keep their valid form resident."""
    plan, column = side.plan, side.side.geometry
    window = EVERYWHERE if side.side.unpaired else union(partition.extent for partition in other.plan.home)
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
    return arranged._replace(probe=arranged.build, build=arranged.probe)


def _pass(
    arranged: Arrangement,
    within: Distance,
    join: Callable[[Partition, list[Build]], Operator],
    planner: Planner,
    enough: int | None = None,
) -> PhysicalPlan:
    """One side probes the other, or as much of it as holds each row's `enough` nearest."""
    plan, side = arranged.probe.plan, arranged.probe.side
    meetings: Pairings
    if arranged.by_slot:
        meetings = same_slot(arranged.probe, arranged.build, planner.batch_bytes)
    else:
        plan = in_portions(plan, arranged.build.plan, planner.threads)
        meetings = near(plan, arranged.build.plan, within, enough)
    partitions = []
    for partition, nearby in meetings:
        if nearby or side.unpaired == "unmatched":
            # The result has the left side's geometry.
            extent = partition.extent if side.is_left else union(each.extent for each in nearby)
            size = partition.bytes + min(partition.bytes, sum(each.bytes for each in nearby))
            partitions.append(Partition(join(partition, nearby), partition.slot, False, partition.rows, size, extent))
    return PhysicalPlan(partitions, plan.slots, None, False, plan.pruning(partitions))


def _joined(passes: list[PhysicalPlan], arranged: Arrangement, title: str) -> PhysicalPlan:
    inputs = left_first((arranged.probe, arranged.build)) + tuple(more for each in passes for more in each.inputs)
    slots = max(each.slots for each in passes)
    partitions = [partition for each in passes for partition in each.partitions]
    description = f"{title}: {arranged.description}, {passes[0].description}"
    return PhysicalPlan(partitions, slots, None, False, description, inputs)
