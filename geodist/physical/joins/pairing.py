"""Brings the sides of a spatial join together: which partitions of one side each partition of the other must meet."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from geodist.errors import GeodistError
from geodist.geometry.extents import Extent, meet, meeting
from geodist.geometry.globe.antimeridian import can_be_lonlat
from geodist.geometry.joins.distances import widened
from geodist.geometry.units import LONGEST_DEGREE, Distance
from geodist.kernels.index.boxes import Boxes
from geodist.kernels.jit import Floats
from geodist.operators.base import Apply, Build, Operator
from geodist.operators.joins.spatial import Portion
from geodist.operators.scans import ReadFiles, ReadSegments
from geodist.partitioning.tilings import AdaptiveGrid, Tiling
from geodist.physical.exchanges import materialize, repartition
from geodist.physical.joins.inputs import REPARTITION_PASSES, JoinInput
from geodist.physical.plan import EVERYWHERE, Partition, PhysicalPlan, by_slot, merged
from geodist.physical.planning import Planner
from geodist.settings import settings

Pairings = list[tuple[Partition, list[Build]]]

_FEW_PARTITIONS = 64  # All of which a nearest join can afford to send with each task.
_MEETINGS_FOR_A_PASS = 4  # Of partitions that lie on top of each other, which cost as much as moving one.
_SHARE_OF_A_MEETING = 1 / 3  # Of the memory limit. Indexes and decoding take the rest.


class Arrangement(NamedTuple):
    probe: JoinInput
    build: JoinInput
    by_slot: bool  # Whether slot meets slot, copies too; otherwise home rows meet all home rows near them.
    description: str


def tiling_of(side: JoinInput) -> Tiling | None:
    return side.plan.partitioning if isinstance(side.plan.partitioning, Tiling) else None


async def arrange(
    probe: JoinInput, build: JoinInput, strategy: str | None, by_slot: bool, planner: Planner
) -> Arrangement:
    """`by_slot` says whether the partners of a row may be found in different tasks."""
    alike = tiling_of(probe) is not None and tiling_of(probe) == tiling_of(build)
    if strategy == "copartitioned" and not alike:
        left, right = (probe, build) if probe.side.is_left else (build, probe)
        raise GeodistError(
            "strategy='copartitioned' needs both sides on one tiling, and they have "
            f"{tiling_of(left) or 'none'} and {tiling_of(right) or 'none'}. Load one with partition=other.partitioning."
        )
    is_too_coarse = strategy is None and _is_too_coarse(probe, build, planner)
    if alike and by_slot and strategy in (None, "copartitioned") and not is_too_coarse:
        return Arrangement(probe, build, True, "copartitioned")
    moving, tiling = ([build, probe], AdaptiveGrid()) if is_too_coarse else _moves(probe, build, by_slot)
    if (
        is_too_coarse
        or strategy == "repartition"
        or (strategy is None and _moving_pays(probe, build, moving, planner.workers))
    ):
        plans = await repartition([(side.plan, side.schema) for side in moving], tiling, planner.sizing())
        moved = {side.name: side._replace(plan=plan) for side, plan in zip(moving, plans, strict=True)}
        how = "repartition of both sides" if len(moving) == 2 else f"repartition of the {moving[0].name} side"
        return Arrangement(moved.get(probe.name, probe), moved.get(build.name, build), by_slot, how)
    # A computed geometry is computed once, and so gets its extents.
    is_computed = len(probe.plan.home) > 1 and any(partition.extent == EVERYWHERE for partition in build.plan.home)
    if not build.plan.is_stored or (is_computed and not build.is_lookup):
        build = build._replace(plan=await materialize(build.plan, build.schema))
    if alike and strategy != "broadcast":
        return Arrangement(probe, build, False, "copartitioned, each slot with its neighbours")
    how = f"resident {build.name} side" if build.is_lookup else f"broadcast of the {build.name} side"
    return Arrangement(probe, build, False, how)


def same_slot(probe: JoinInput, build: JoinInput, batch_bytes: int) -> Pairings:
    """The build side's files of home rows and of copies are indexed as one, which halves the calls of the kernel."""
    slots = {
        slot: merged(own, build.schema, batch_bytes)
        if all(isinstance(partition.operator, ReadFiles) for partition in own)
        else own
        for slot, own in by_slot(build.plan.partitions).items()
    }
    return [
        (
            partition,
            [_nearby(other, False) for other in slots.get(partition.slot, []) if meet(partition.extent, other.extent)],
        )
        for partition in probe.plan.partitions
    ]


def near(probe: PhysicalPlan, build: PhysicalPlan, within: Distance, enough: int | None = None) -> Pairings:
    """Each home partition with the build ones within that distance, or near enough to hold `enough` rows."""
    others = [_nearby(partition, within.on_globe) for partition in build.home if partition.extent]
    extents = Boxes(*np.reshape([other.extent for other in others], (-1, 4)).T)
    windows = [_extent(partition, within.on_globe) for partition in probe.home]
    reaches = [within.amount] * len(windows)
    if enough and len(others) > _FEW_PARTITIONS:
        sure = np.array([other.extent for other in others if _is_whole(other.operator)])
        if len(sure) >= enough:
            reaches = [min(within.amount, _reach(window, sure, enough, within.on_globe)) for window in windows]
    if within.amount or within.on_globe:
        windows = [widened(within.on_globe, *each) for each in zip(windows, reaches, strict=True)]
    return [
        (partition, [others[i] for i in np.flatnonzero(meeting(extents, window))])
        for partition, window in zip(probe.home, windows, strict=True)
    ]


async def with_true_extents(arranged: Arrangement, planner: Planner) -> Arrangement:
    """A filter leaves the extents as they were. Where all partitions would then meet all, it pays to filter first."""
    build, partitions = arranged.build, arranged.build.plan.home
    is_small = (
        len(partitions) <= _FEW_PARTITIONS
        or len(partitions) * len(arranged.probe.plan.home) <= settings.most_partition_pairs
    )
    if is_small or build.is_lookup or all(_is_whole(partition.operator) for partition in partitions):
        return arranged
    return arranged._replace(build=build._replace(plan=await materialize(build.plan, build.schema)))


def in_portions(probe: PhysicalPlan, build: PhysicalPlan, threads: int) -> PhysicalPlan:
    """A small side that must stream past a large one is cut up, so that all threads get a share."""
    partitions = probe.home
    wanted = min(4 * threads, (probe.bytes + build.bytes) // settings.join_task_bytes)
    if not partitions or not probe.is_stored or (count := wanted // len(partitions)) < 2:
        return probe
    portions = [
        partition._replace(
            operator=Apply(partition.operator, Portion(number, count)),
            slot=i * count + number,
            rows=-(-partition.rows // count),
            bytes=partition.bytes // count,
        )
        for i, partition in enumerate(partitions)
        for number in range(count)
    ]
    return replace(probe, partitions=portions, slots=len(portions), partitioning=None, is_exact=False)


def _is_whole(operator: Operator) -> bool:
    """Whether some row is sure to lie in the partition's extent."""
    return isinstance(operator, ReadFiles | ReadSegments)


def _reach(window: Extent, extents: Floats, count: int, on_globe: bool) -> float:
    """A distance within which each point of the window has `count` of the extents whole."""
    if window is None:
        return 0.0
    with np.errstate(over="ignore"):
        farthest = np.hypot(*(np.maximum(extents[:, 2 + i] - window[i], window[2 + i] - extents[:, i]) for i in (0, 1)))
    return float(np.partition(farthest, count - 1)[count - 1]) * (LONGEST_DEGREE if on_globe else 1) * 1.01


def _nearby(partition: Partition, on_globe: bool) -> Build:
    return Build(partition.operator, partition.bytes, _extent(partition, on_globe))


def _extent(partition: Partition, on_globe: bool) -> Extent:
    """On the globe, an extent says nothing of rows that cross the antimeridian or go round a pole."""
    extent = partition.extent
    if not on_globe or extent is None:
        return extent
    is_plain = can_be_lonlat(extent) and -180 <= extent[0] <= extent[2] <= 180
    return extent if is_plain and min(partition.longest_side, extent[2] - extent[0]) <= 180 else EVERYWHERE


def _is_too_coarse(probe: JoinInput, build: JoinInput, planner: Planner) -> bool:
    """Whether a file of each side will not fit at once, as when both were stored under a far higher memory limit."""
    sides = probe, build
    # If one side is small, or is pruned to a few slots, moving the other whole would cost more than it saves.
    if any(s.is_lookup or not s.plan.is_stored or 2 * len(s.plan.home) < s.plan.slots for s in sides):
        return False
    heaviest = [max((partition.weight for partition in side.plan.home), default=0) for side in sides]
    return min(heaviest) > 2 * planner.batch_bytes and sum(heaviest) > planner.memory_limit * _SHARE_OF_A_MEETING


def _moves(probe: JoinInput, build: JoinInput, by_slot: bool) -> tuple[list[JoinInput], Tiling]:
    """Which sides a repartition moves, and onto what. Only an adaptive grid keeps a slot's home rows together."""
    large, small = sorted((probe, build), key=lambda side: -side.plan.bytes)
    for staying, moving in (large, small), (small, large):
        if (tiling := tiling_of(staying)) and (by_slot or isinstance(tiling, AdaptiveGrid)):
            return [moving], tiling
    return [small, large], AdaptiveGrid()


def _moving_pays(probe: JoinInput, build: JoinInput, moving: Sequence[JoinInput], workers: int) -> bool:
    ours, theirs = ([partition for partition in side.plan.home if partition.extent] for side in (probe, build))
    if build.is_lookup or not ours or len(theirs) < 2:
        return False
    a, b = (np.clip([partition.extent for partition in partitions], -1e100, 1e100) for partitions in (ours, theirs))
    sizes = np.array([partition.bytes for partition in ours])
    cost = 0.0 if build.plan.is_stored else 2.0 * build.plan.bytes
    for partition, box in zip(theirs, b, strict=True):
        sides = np.minimum(a[:, 2:], box[2:]) - np.maximum(a[:, :2], box[:2])
        meets = (sides >= 0).all(axis=1)
        # A build partition goes only to the workers whose partitions it overlaps.
        cost += partition.bytes * min(workers, int(meets.sum()))
        # A meeting costs what the smaller side has in the common area.
        common = np.prod(sides[meets], axis=1)
        areas = np.maximum(np.prod(a[meets, 2:] - a[meets, :2], axis=1), 1e-300), np.prod(box[2:] - box[:2]) or 1
        cost += (
            np.minimum(sizes[meets] * (common / areas[0]), partition.bytes * (common / areas[1])).sum()
            / _MEETINGS_FOR_A_PASS
        )
    # Storage is shared, so a large build side that each worker reads only in part has not moved at all.
    stays = build.plan.bytes if build.plan.bytes > probe.plan.bytes else 0
    return cost - workers * stays > settings.join_task_bytes + REPARTITION_PASSES * sum(
        side.plan.bytes for side in moving
    )
