"""Plans an aggregation: in place if each group lies in one slot, and otherwise in parts and then whole."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from geodist.expressions.aggregates import Grouping
from geodist.geometry.schema import Schema
from geodist.logical.nodes import Group, Node, Project, RowFilter, Scan
from geodist.operators.aggregates import AggregateSlot, ExportStates
from geodist.operators.constants import Emit
from geodist.operators.ordering import Pick
from geodist.partitioning.keyed import Hash, KeyPartitioning
from geodist.partitioning.keys import kind_of
from geodist.partitioning.round_robin import RoundRobin
from geodist.physical.exchanges import materialize, repartition, shallow
from geodist.physical.plan import EVERYWHERE, Partition, PhysicalPlan, by_slot, chained, one_partition
from geodist.physical.planning import Planner, after_probe, count_rows
from geodist.physical.unions import settled_parts, with_unions
from geodist.settings import settings

_SHARE_OF_A_SLOT = 1 / 8  # Of the memory limit.


async def plan_group(node: Group, planner: Planner) -> PhysicalPlan:
    unions = {name: each.union for name, each in node.grouping.aggregates.items() if each.union}
    plain = Grouping(node.grouping.keys, {n: each._replace(union=None) for n, each in node.grouping.aggregates.items()})
    # An input that only reads is read again for each union. Any other is computed once.
    needed, shared = node.input.schema.keeping([column.name for column in node.grouping.inputs]), None
    if unions and not all(map(_only_reads, node.input.walk())):
        shared = await materialize(await planner.plan(node.input, needed.names), needed)

    async def rows(names: Iterable[str]) -> PhysicalPlan:
        return shared or await planner.plan(node.input, names)

    schema = Schema(plain.inputs, None) if plain.inputs else needed.keeping(())
    read = () if plain.has_parts and not plain.inputs else schema.names
    groups = await _aggregated(await rows(read), schema, plain, planner)
    if not unions:
        return groups
    keys, geometry = tuple(key.name for key in plain.keys), node.input.schema.geometry
    parts = {
        name: await settled_parts(await rows(union.geometry.names.union(keys)), geometry, keys, union, planner)
        for name, union in unions.items()
    }
    return await with_unions(groups, Schema(plain.outputs, None), keys, parts, planner)


def _only_reads(node: Node) -> bool:
    return not node.computes_geometry if isinstance(node, Project) else isinstance(node, Scan | RowFilter)


async def _aggregated(plan: PhysicalPlan, schema: Schema, grouping: Grouping, planner: Planner) -> PhysicalPlan:
    if grouping.only_counts:
        row = pa.table(dict.fromkeys(grouping.aggregates, pa.array([sum(await count_rows(plan))])))
        count = Partition(Emit(row), 0, False, 1, row.nbytes, EVERYWHERE)
        return PhysicalPlan([count], 1, None, True, "Count", (plan,), is_exact=True, is_boundary=not plan.is_exact)
    if grouping.inputs:
        plan = await shallow(plan, schema, planner)
    in_parts = grouping.has_parts
    names = [key.name for key in grouping.keys]
    hashable = [key.name for key in grouping.keys if kind_of(key.type)]
    is_local = isinstance(plan.partitioning, KeyPartitioning) and set(plan.partitioning.keys) <= set(names)
    is_local = is_local and _slots_fit(plan, planner)

    async def moved(plan: PhysicalPlan, schema: Schema, planner: Planner) -> PhysicalPlan:
        # With no slot count, the input is measured first. The estimate for a join is too unsure to go by.
        target = Hash(hashable, planner.slots_for(plan) if plan.is_stored else None) if hashable else RoundRobin(1)
        return (await repartition([(plan, schema)], target, planner))[0]

    if not is_local and not in_parts:
        plan, is_local = await moved(plan, schema, planner), True
    elif not is_local and hashable and (trial := _trial(plan, grouping, planner)):
        # If nearly each row is a group of its own, parts would be no smaller than rows.
        [groups] = await count_rows(trial)
        plan = after_probe(plan, "Count the groups in a trial")
        if groups > 0.9 * settings.aggregate_trial_rows:
            plan, is_local = await moved(plan, schema, planner.sizing()), True
    # A slot of one stored batch is aggregated in one go. Anything that streams is folded as it comes.
    in_parts &= not (is_local and plan.is_stored and len(by_slot(plan.home)) == len(plan.home))
    if in_parts:
        parts = [p._replace(operator=ExportStates(p.operator, grouping, planner.batch_bytes)) for p in plan.home]
        plan = plan.becoming(parts, "Aggregate in parts")
        plan = plan if is_local else await moved(plan, Schema(grouping.states, None), planner)

    # With no keys there is one row, even from no input.
    slots = by_slot(plan.home) or ({} if names else {0: []})
    whole = [one_partition(AggregateSlot(chained(own), grouping, in_parts), slot, own) for slot, own in slots.items()]
    description = f"Aggregate by {', '.join(names) or 'nothing'}" + (", slot by slot" if is_local else "")
    return replace(plan.becoming(whole, description), is_stored=False)


def _slots_fit(plan: PhysicalPlan, planner: Planner) -> bool:
    """All groups of a slot are held at once."""
    heaviest = max((sum(each.weight for each in own) for own in by_slot(plan.home).values()), default=0)
    return heaviest <= planner.memory_limit * _SHARE_OF_A_SLOT


def _trial(plan: PhysicalPlan, grouping: Grouping, planner: Planner) -> PhysicalPlan | None:
    """A row for each group among the first rows of the largest partition."""
    largest, rows = max(plan.home, key=lambda partition: partition.rows, default=None), settings.aggregate_trial_rows
    if largest is None or largest.rows < rows or not (plan.is_stored and plan.is_exact):
        return None
    groups = ExportStates(Pick(largest.operator, rows, largest.rows), Grouping(grouping.keys, {}), planner.batch_bytes)
    return plan.becoming([largest._replace(operator=groups, rows=0)], "Aggregate in a trial")
