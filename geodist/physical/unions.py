"""Plans the union aggregate as a tree over space.

Each round unites neighbours within each partition. Only what reaches another partition's extent goes on to the next
round, which has a quarter as many partitions. The last round goes by group. Settled parts never meet GEOS again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil

import numpy as np

from geodist.expressions.aggregates import Union
from geodist.expressions.nodes import Reference
from geodist.geometry.extents import meeting
from geodist.geometry.extents import union as union_of_extents
from geodist.geometry.schema import Column, Schema
from geodist.kernels.index.boxes import Boxes
from geodist.operators.unions import GROUP, PARTS, AttachUnions, IntoParts, KeepSettled, LabelGroups, UniteNeighbours
from geodist.partitioning.base import MAX_SLOTS, Partitioning, default_slots
from geodist.partitioning.keyed import Hash
from geodist.partitioning.tilings import AdaptiveGrid
from geodist.physical.exchanges import materialize, repartition
from geodist.physical.plan import Partition, PhysicalPlan, by_slot, chained, one_partition
from geodist.physical.planning import Planner
from geodist.settings import settings

_FAN_IN = 4
_ORIGINS = 1 << 32  # For each round.


async def settled_parts(
    plan: PhysicalPlan, geometry: str | None, keys: tuple[str, ...], union: Union, planner: Planner
) -> PhysicalPlan:
    """`geometry` is the column that the plan's extents are of."""
    is_column = isinstance(union.geometry, Reference) and union.geometry.result.name == geometry
    is_tiled = is_column and isinstance(plan.partitioning, AdaptiveGrid)
    plan = plan.then(IntoParts(keys, union), f"Split {union.geometry.result.name[:200]} into parts", plan.home)
    if is_tiled and plan.bytes < 2 * settings.union_task_bytes:
        plan = _as_one(plan)
    elif not is_tiled or len(plan.home) < min(planner.threads, plan.bytes // settings.union_task_bytes):
        plan = await materialize(plan, PARTS)
        slots = max(_slots(plan, planner), planner.slots_for(plan))
        plan = await _moved(plan, AdaptiveGrid(slots), planner) if slots > 1 else _as_one(plan)

    rounds: list[PhysicalPlan] = []
    while len(plan.home) > 1:
        count = len(plan.home)
        done = await materialize(_united(plan, len(rounds)), PARTS)
        rounds.append(done.then(KeepSettled(True), "Keep the settled parts"))
        plan = await materialize(done.then(KeepSettled(False), "Keep the parts at borders"), PARTS)
        slots = min(ceil(count / _FAN_IN), ceil(plan.bytes / settings.union_task_bytes))
        if slots > 1:
            plan = _by_slot(await _moved(plan, AdaptiveGrid(slots), planner))
            continue
        if keys and (slots := _slots(plan, planner)) > 1:
            plan = _by_slot(await _moved(plan, Hash(GROUP, slots), planner))
            plan = replace(plan, partitions=[partition._replace(extent=None) for partition in plan.partitions])
            break
        plan = _as_one(plan)
    last = _united(plan, len(rounds))
    partitions = [partition for each in (*rounds, last) for partition in each.home]
    numbered = [partition._replace(slot=number % MAX_SLOTS) for number, partition in enumerate(partitions)]
    return replace(last, partitions=numbered, slots=max(1, min(len(partitions), MAX_SLOTS)), partitioning=None)


async def with_unions(
    groups: PhysicalPlan, schema: Schema, keys: tuple[str, ...], parts: Mapping[str, PhysicalPlan], planner: Planner
) -> PhysicalPlan:
    """Brings each group's row and its parts together."""
    labelled = groups.then(LabelGroups(keys), "Label the groups")
    schema = Schema((*schema.columns, Column(GROUP, PARTS[GROUP].type)), None)
    unplaced = Schema(PARTS.columns, None)
    count = default_slots(sum(plan.bytes for plan in parts.values()), planner.threads) if keys else 1
    inputs = [(labelled, schema), *((plan, unplaced) for plan in parts.values())]
    rows, *moved = await repartition(inputs, Hash(GROUP, count), planner)
    shares = {name: by_slot(plan.home) for name, plan in zip(parts, moved, strict=True)}
    partitions = []
    for slot, group in by_slot(rows.home).items():
        own = {name: share.get(slot, []) for name, share in shares.items()}
        operator = AttachUnions(chained(group), {name: chained(share) for name, share in own.items()})
        partitions.append(
            one_partition(operator, slot, group, sum(partition.bytes for share in own.values() for partition in share))
        )
    return PhysicalPlan(partitions, rows.slots, None, False, "Collect each group's parts", (rows, *moved))


async def _moved(plan: PhysicalPlan, target: Partitioning, planner: Planner) -> PhysicalPlan:
    return (await repartition([(plan, PARTS)], target, planner.sizing()))[0]


def _slots(plan: PhysicalPlan, planner: Planner) -> int:
    return min(_FAN_IN * planner.threads, plan.bytes // settings.union_task_bytes, MAX_SLOTS)


def _joined(partitions: Sequence[Partition]) -> Partition:
    extent = union_of_extents(partition.extent for partition in partitions)
    return one_partition(chained(partitions), partitions[0].slot, partitions)._replace(extent=extent)


def _by_slot(plan: PhysicalPlan) -> PhysicalPlan:
    return replace(plan, partitions=[_joined(group) for group in by_slot(plan.home).values()])


def _as_one(plan: PhysicalPlan) -> PhysicalPlan:
    return replace(plan, partitions=[_joined(plan.home)] if plan.home else [])


def _united(plan: PhysicalPlan, round: int) -> PhysicalPlan:
    extents = np.array([partition.extent or (np.nan,) * 4 for partition in plan.home]).reshape(-1, 4)
    partitions = []
    for number, partition in enumerate(plan.home):
        near = meeting(Boxes(*extents.T), partition.extent)
        near[number] = False
        operator = UniteNeighbours(
            partition.operator, Boxes(*extents[near].T), round * _ORIGINS + number, settings.union_task_bytes
        )
        partitions.append(partition._replace(operator=operator))
    return replace(plan.becoming(partitions, f"Unite neighbours in {len(partitions)} partitions"), is_stored=False)
