"""Plans a sort as an exchange into sampled ranges, each of which one task puts in order."""

from dataclasses import replace
from math import ceil

from geodist.batches.sizes import weight
from geodist.geometry.schema import Schema
from geodist.logical import nodes
from geodist.operators.ordering import Arrange, Top, thinned
from geodist.operators.shuffle.relaying import ByNotedBucket
from geodist.partitioning.base import MAX_SLOTS, SAMPLE_ROWS
from geodist.partitioning.keyed import SortOrder
from geodist.physical.exchanges import fitted, gather, materialize, routed, slot_partitions
from geodist.physical.plan import EVERYWHERE, Partition, PhysicalPlan, chained, merged
from geodist.physical.planning import Planner, after_probe
from geodist.settings import settings

_MOST_SMALL_RANGES = 128
_PARTITIONS_FOR_A_TRIAL = 8
_LOPSIDED = 1.5


async def plan_sort(sort: nodes.Sort, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    schema, order = sort.schema.keeping(needed.union(sort.order.keys)), sort.order
    plan = await planner.plan(sort.input, schema.names)
    schema = replace(schema, geometry=None)  # A range of keys lies everywhere, so its extent is not worth finding.
    is_known = plan.is_stored and plan.is_exact
    is_large = plan.bytes > min(settings.streaming_sort_bytes, planner.memory_limit) and not _is_grouped(sort.input)
    if not is_known and is_large and len(plan.home) >= 4 * planner.threads:
        ranges = await _ranges_as_computed(plan, schema, order, planner)
    else:
        plan = plan if is_known else await materialize(plan, schema)
        few = merged(plan.home, schema, planner.batch_bytes) if plan.bytes <= settings.one_task_sort_bytes else None
        if few is not None and len(few) <= 1:
            ranges = replace(plan, partitions=[each._replace(slot=0) for each in few], slots=1)
        else:
            fit = await _fitted(plan, schema, order, _range_count(plan, planner))
            ranges = await routed(after_probe(plan, "Sample to fit the ranges"), schema, fit, planner)
    description = f"Sort by {', '.join(order.keys)}" + (f" in {ranges.slots} ranges" if ranges.slots > 1 else "")
    partitions = [partition._replace(extent=EVERYWHERE) for partition in ranges.partitions]
    ordered = ranges.then(Arrange(order, schema), description, partitions)
    return replace(ordered, partitioning=None, is_exact=ranges.is_exact)


async def plan_top(sort: nodes.Sort, count: int, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    """The first rows of a sort. Each partition keeps its best, and one task picks among those."""
    schema = sort.schema.keeping(needed.union(sort.order.keys))
    plan = await planner.sizing(False).plan(sort.input, schema.names)
    tops = [each._replace(operator=Top(each.operator, sort.order, schema, count)) for each in plan.home]
    best = gather(plan.becoming(tops, f"Top {count:,} of each partition"), schema, planner)
    size = plan.bytes * count // max(plan.rows, count)
    top = Partition(Top(chained(best.partitions), sort.order, schema, count), 0, False, count, size, best.extent)
    return PhysicalPlan([top], 1, None, False, f"Top {count:,} by {', '.join(sort.order.keys)}", (best,))


def _is_grouped(node: nodes.Node) -> bool:
    """The estimate for groups is the size of their rows, which is mostly far too high."""
    while isinstance(node, nodes.Project | nodes.RowFilter):
        node = node.input
    return isinstance(node, nodes.Group)


def _range_count(plan: PhysicalPlan, planner: Planner) -> int:
    """It leaves room for as many cuts again."""
    small = min(plan.rows // settings.sort_range_rows, _MOST_SMALL_RANGES)
    return min(max(planner.slots_for(plan), small), MAX_SLOTS // 2)


async def _fitted(plan: PhysicalPlan, schema: Schema, order: SortOrder, ranges: int) -> SortOrder:
    """Columns are computed for no more rows than a sample takes."""
    share = SAMPLE_ROWS / max([SAMPLE_ROWS, *(partition.rows for partition in plan.home)])
    drawn = replace(plan, partitions=[each._replace(operator=thinned(each.operator, share)) for each in plan.home])
    return await fitted([(drawn, schema)], replace(order, slots=ranges, bounds=None))


async def _ranges_as_computed(plan: PhysicalPlan, schema: Schema, order: SortOrder, planner: Planner) -> PhysicalPlan:
    """Ranges are fitted to a few partitions, so that the rows of the others are written only once."""
    home = plan.home
    count = planner.threads * max(len(home) // (_PARTITIONS_FOR_A_TRIAL * planner.threads), 1)
    tried = {len(home) * (2 * number + 1) // (2 * count) for number in range(count)}
    trial = await materialize(replace(plan, partitions=[home[number] for number in sorted(tried)]), schema)
    expected = replace(trial, partitions=trial.home * (len(home) // count))
    ranges = await _fitted(trial, schema, order, _range_count(expected, planner))
    others = [
        each._replace(rows=max(each.rows, trial.rows // count), bytes=max(each.bytes, trial.bytes // count))
        for number, each in enumerate(home)
        if number not in tried
    ]
    description, slots = f"Sample {count} of {len(home)} partitions to fit the ranges", max(plan.slots, trial.slots)
    both = PhysicalPlan(trial.home + others, slots, None, False, description, (plan,), is_boundary=True)
    return await _evened(await routed(both, schema, ranges, planner.sizing()), schema, ranges, planner.sizing())


async def _evened(plan: PhysicalPlan, schema: Schema, ranges: SortOrder, planner: Planner) -> PhysicalPlan:
    """Ranges that came out too large are cut, and only their rows move again."""
    even = weight(plan.rows, plan.bytes) / _range_count(plan, planner)
    large = {p.slot: p.weight for p in plan.home if not ranges.can_split(p.slot) and p.weight > _LOPSIDED * even}
    if not (large and plan.exchange and (buckets := plan.exchange.output.buckets)):
        return plan
    batches = slot_partitions(
        {2 * slot: buckets[2 * slot] for slot in large}, ByNotedBucket(plan.slots, 1), planner.batch_bytes
    )
    cut = plan.becoming(batches, "Pick the ranges that are too large")
    count = min(ceil(sum(large.values()) / even), MAX_SLOTS // 2)
    finer, slots = ranges.cut_also_at(await _fitted(cut, schema, ranges, count))
    moved = await routed(cut, schema, finer, planner)
    kept = [each._replace(slot=slots[each.slot]) for each in plan.home if each.slot not in large]
    return replace(moved, partitions=sorted(kept + moved.home, key=lambda partition: partition.slot))
