"""Plans the steps that pick rows by their position: limits, offsets and samples."""

from dataclasses import replace

import numpy as np

from geodist.errors import GeodistError
from geodist.logical import nodes
from geodist.logical.join_nodes import Join
from geodist.operators.ordering import Pick, Skip
from geodist.partitioning.tilings import Tiling
from geodist.physical.exchanges import materialize, stored
from geodist.physical.numbering import Planned
from geodist.physical.plan import Partition, PhysicalPlan
from geodist.physical.planning import Planner, count_rows
from geodist.physical.sorting import plan_top
from geodist.settings import settings

_LARGEST_DRAW = 10**9 - 1  # Of numpy's hypergeometric distribution.


async def plan_limit(limit: nodes.Limit, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    return await _limited(limit.input, limit.count, needed, frozenset(limit.schema.names), planner)


async def _limited(
    input: nodes.Node, limit: int, needed: frozenset[str], visible: frozenset[str], planner: Planner
) -> PhysicalPlan:
    """`visible` are the columns that any query on these rows can need."""
    if isinstance(input, nodes.Project):
        # Outputs are computed for the kept rows only.
        sources = [frozenset().union(*(input.outputs[name].names for name in names)) for names in (needed, visible)]
        plan = await _limited(input.input, limit, sources[0], sources[1], planner)
        return await planner.plan(replace(input, input=Planned(input.input.schema, plan)), needed)
    read = visible if _moves_rows(input) else needed
    if isinstance(input, nodes.Sort) and 0 < limit <= settings.top_rows:
        return await plan_top(input, limit, read, planner)
    kept = input.schema.keeping(needed or read)
    plan = await planner.sizing().plan(input, read.union(kept.names))
    picked: list[Partition] = []
    waiting, size, missing, first_wave = plan.home, planner.threads, limit, None
    # Partitions go in growing waves, so a small limit reads only the first few.
    while waiting and missing:
        wave = replace(plan, partitions=waiting[:size])
        if not plan.is_stored:  # To count the rows and then to take them would compute them twice.
            firsts = [each._replace(operator=Pick(each.operator, missing, missing)) for each in wave.home]
            wave = await materialize(replace(wave, partitions=firsts), kept)
        for partition, count in zip(wave.home, await count_rows(wave, missing), strict=True):
            if taken := min(count, missing):
                partition = partition if plan.is_stored else partition._replace(slot=len(picked))
                picked.append(_picked(partition, taken, count, None))
                missing -= taken
        waiting, size, first_wave = waiting[size:], 4 * size, first_wave or wave
    if first_wave and not plan.is_stored:
        plan = replace(first_wave, slots=max(len(picked), 1))
    return _of_picks(plan, picked, f"Limit {limit:,}")


async def plan_offset(offset: nodes.Offset, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    plan = await planner.sizing().plan(offset.input, _steady(offset.input, needed))
    kept, surplus = [], offset.count
    for partition, count in zip(plan.home, await count_rows(plan, surplus + 1), strict=True):
        if count > surplus:
            kept.append(partition._replace(operator=Skip(partition.operator, surplus)) if surplus else partition)
        surplus = max(surplus - count, 0)
    return replace(_of_picks(plan, kept, f"Offset {offset.count:,}"), is_exact=False)


async def plan_sample(sample: nodes.Sample, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    schema = sample.schema.keeping(_steady(sample.input, needed))
    plan = await stored(await planner.sizing().plan(sample.input, schema.names), schema)
    counts = await count_rows(plan)
    if (total := sum(counts)) > _LARGEST_DRAW:
        raise GeodistError(f"sample takes up to {_LARGEST_DRAW:,} rows, and this table has {total:,}.")
    size = min(sample.size, total) if isinstance(sample.size, int) else round(sample.size * total)
    chance = np.random.default_rng(sample.seed)
    shares = chance.multivariate_hypergeometric(np.array(counts, np.int64), size).tolist()
    picked = [
        _picked(partition, share, count, int(chance.integers(2**63)))
        for partition, share, count in zip(plan.home, shares, counts, strict=True)
        if share
    ]
    return _of_picks(plan, picked, f"Sample {sample.size:,}")


def _steady(input: nodes.Node, needed: frozenset[str]) -> frozenset[str]:
    """Rows are picked by position. Where the columns read can change a plan, and so positions, all are read."""
    return frozenset(input.schema.names) if _moves_rows(input) else needed


def _moves_rows(input: nodes.Node) -> bool:
    moving = Join | nodes.Group | nodes.Repartition | nodes.Window | nodes.Shared
    return any(isinstance(node, moving) for node in input.walk())


def _picked(partition: Partition, count: int, total: int, seed: int | None) -> Partition:
    size = partition.bytes * count // max(partition.rows, count)
    return partition._replace(operator=Pick(partition.operator, count, total, seed), rows=count, bytes=size)


def _of_picks(plan: PhysicalPlan, picked: list[Partition], description: str) -> PhysicalPlan:
    """Copies were not picked with their rows, so a tiling is lost."""
    kept = None if isinstance(plan.partitioning, Tiling) else plan.partitioning
    return replace(plan.becoming(picked, description), partitioning=kept, is_exact=True, is_boundary=not plan.is_exact)
