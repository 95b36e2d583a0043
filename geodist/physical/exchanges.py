"""The nodes that move rows: Exchange, Gather, Broadcast and Materialize.

Each input partition writes its rows grouped by slot, and each slot reads its segments of them. That takes
inputs + outputs tasks, and holds one partition in memory for each thread. But there are up to inputs x outputs
segments, so a very large exchange takes two rounds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from math import isqrt
from typing import TypeVar

from geodist.geometry.extents import union
from geodist.geometry.schema import Schema
from geodist.operators.scans import ReadSegments
from geodist.operators.shuffle.exchange import Buckets, ReadExchange, in_batches
from geodist.operators.shuffle.relaying import ByNotedBucket, NoteBuckets, with_buckets
from geodist.operators.sinks import Sample, Spilled, spill_bytes
from geodist.partitioning.base import Partitioning
from geodist.partitioning.keyed import KeyPartitioning
from geodist.physical.plan import Exchange, Partition, PhysicalPlan, merged
from geodist.physical.planning import Planner, Probe, after_probe, ask, together
from geodist.settings import settings

P = TypeVar("P", bound=Partitioning)
Inputs = Sequence[tuple[PhysicalPlan, Schema]]


def gather(plan: PhysicalPlan, schema: Schema, planner: Planner, description: str = "Gather") -> PhysicalPlan:
    """All home rows in one partition."""
    return _node(Exchange(plan, schema, None), description, planner)


def broadcast(plan: PhysicalPlan, schema: Schema, planner: Planner) -> PhysicalPlan:
    """The home rows, where every task can read all of them."""
    return plan if plan.is_stored else gather(plan, schema, planner, "Broadcast")


async def materialize(plan: PhysicalPlan, schema: Schema) -> PhysicalPlan:
    """The home rows in their order, computed once, with exact sizes and extents."""
    await ask(exchange := Exchange(plan, schema, None))
    partitions = [partition._replace(slot=number) for number, partition in enumerate(plan.home)]
    if (buckets := exchange.output.buckets) is not None:
        spilled = buckets.get(0, ())
        is_tiny = spilled and sum(each.bytes for each in spilled) <= settings.single_partition_bytes
        runs = [spilled] if is_tiny else [[each] for each in spilled]
        partitions = [_reading(run, number, False) for number, run in enumerate(runs)]
    slots = max(len(partitions), 1)
    return PhysicalPlan(
        partitions, slots, None, True, "Materialize", (plan,), True, exchange=exchange, is_boundary=True
    )


async def stored(plan: PhysicalPlan, schema: Schema) -> PhysicalPlan:
    return plan if plan.is_stored else await materialize(plan, schema)


async def shallow(plan: PhysicalPlan, schema: Schema, planner: Planner) -> PhysicalPlan:
    """Operators are pickled and run recursively, so a long chain of joins or aggregates is computed in sections."""
    if plan.nesting <= settings.nested_operators or plan.is_stored:
        return plan
    if isinstance(keyed := plan.partitioning, KeyPartitioning) and set(keyed.keys) <= set(schema.names):
        return await routed(plan, schema, keyed, planner)  # A join may rely on its slots.
    return await materialize(plan, schema)


async def repartition(inputs: Inputs, partitioning: Partitioning, planner: Planner) -> list[PhysicalPlan]:
    """All inputs under one partitioning, which is fitted to them if need be.

    If the planner `needs_sizes`, each partition is one batch. Otherwise each slot is one partition.
    """
    schemas = [schema for _, schema in inputs]
    if not partitioning.is_ready:
        plans = [plan for plan, _ in inputs]
        is_known = all(plan.is_stored and plan.is_exact for plan in plans)
        if not is_known:
            plans = await together(*(materialize(plan, schema) for plan, schema in inputs))
        partitioning = partitioning.with_default_slots(planner.slots_for(*plans))
        inputs = list(zip(plans, schemas, strict=True))
        if partitioning.needs_sample:
            partitioning = await fitted(inputs, partitioning)
            inputs = [(after_probe(plan, "Sample to fit the slots"), schema) for plan, schema in inputs]
        if not is_known and partitioning.slot_count == 1:
            return [_in_one_slot(plan, schema, partitioning, planner) for plan, schema in inputs]
    return await together(*(routed(plan, schema, partitioning, planner) for plan, schema in inputs))


async def fitted(inputs: Inputs, partitioning: P) -> P:
    answers = await ask(*(Probe("sample", plan, Sample(schema, partitioning)) for plan, schema in inputs))
    return partitioning.fitted([sample for answer in answers for samples in answer or () for sample in samples])


async def routed(plan: PhysicalPlan, schema: Schema, partitioning: Partitioning, planner: Planner) -> PhysicalPlan:
    """Under a partitioning that is ready."""
    slots, size = partitioning.slot_count, spill_bytes(planner.batch_bytes)
    if slots == 1:
        exchange = Exchange(plan, schema, None)
    elif sum(min(each.rows, (1 + each.bytes // size) * slots) for each in plan.home) <= settings.one_round_segments:
        exchange = Exchange(plan, schema, partitioning)
    else:
        exchange = Exchange(await _first_round(plan, schema, partitioning, planner), schema, ByNotedBucket(slots, 1))
    description = "Gather" if slots == 1 else f"Exchange to {partitioning}"
    if planner.needs_sizes:
        await ask(exchange)
    return replace(_node(exchange, description, planner, partitioning), is_boundary=planner.needs_sizes)


def with_first_rows(plan: PhysicalPlan) -> Iterator[tuple[Partition, int]]:
    return zip(plan.home, accumulate((partition.rows for partition in plan.home), initial=0), strict=False)


def slot_partitions(buckets: Buckets, partitioning: Partitioning, batch_bytes: int) -> list[Partition]:
    """One batch each."""
    return [
        _reading(run, bucket // 2, bool(bucket % 2))
        for bucket, spilled in sorted(buckets.items())
        for run in in_batches(spilled, batch_bytes if partitioning.can_split(bucket // 2) else None)
    ]


async def _first_round(plan: PhysicalPlan, schema: Schema, target: Partitioning, planner: Planner) -> PhysicalPlan:
    """Notes each row's bucket, and moves it to a group of buckets."""
    noted = [
        partition._replace(operator=NoteBuckets(partition.operator, schema, target, first_row, planner.batch_bytes))
        for partition, first_row in with_first_rows(plan)
    ]
    to_groups = ByNotedBucket(target.slot_count, 2 * isqrt(target.slot_count))
    await ask(exchange := Exchange(replace(plan, partitions=noted), with_buckets(schema), to_groups))
    groups = _node(exchange, "Exchange to groups of slots", planner, to_groups)
    partitions = [each._replace(slot=number, copies=False) for number, each in enumerate(groups.partitions)]
    return replace(groups, partitions=partitions, slots=max(len(partitions), 1), partitioning=None, is_boundary=True)


def _node(exchange: Exchange, description: str, planner: Planner, target: Partitioning | None = None) -> PhysicalPlan:
    """With the measured partitions if the exchange has run. Otherwise any slot may hold rows from anywhere."""
    plan, output, slots = exchange.input, exchange.output, target.slot_count if target else 1
    if target and output.buckets is not None:
        partitions = slot_partitions(output.buckets, target, planner.batch_bytes)
    else:
        sizes = -(-plan.rows // slots), plan.bytes // slots, plan.extent
        limits = [planner.batch_bytes if target is None or target.can_split(slot) else None for slot in range(slots)]
        reads = [ReadExchange(output, 2 * slot, limit) for slot, limit in enumerate(limits)] if plan.home else []
        partitions = [Partition(read, slot, False, *sizes) for slot, read in enumerate(reads)]
    is_exact = target is not None and planner.needs_sizes
    return PhysicalPlan(partitions, slots, target, True, description, (plan,), is_exact, exchange=exchange)


def _in_one_slot(plan: PhysicalPlan, schema: Schema, partitioning: Partitioning, planner: Planner) -> PhysicalPlan:
    """Materialized rows need not move again."""
    partitions = [each._replace(slot=0) for each in merged(plan.home, schema, planner.batch_bytes)]
    return replace(plan, partitions=partitions, slots=1, partitioning=partitioning)


def _reading(spilled: Sequence[Spilled], slot: int, copies: bool) -> Partition:
    segments = [each.segment for each in spilled]
    rows, size = sum(segment.rows for segment in segments), sum(each.bytes for each in spilled)
    return Partition(ReadSegments(segments), slot, copies, rows, size, union(each.extent for each in spilled))
