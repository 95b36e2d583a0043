"""Plans window functions: rows with equal keys meet in one slot, and a task computes that slot."""

from dataclasses import replace

from geodist.logical.nodes import Window
from geodist.operators.windows import ComputeWindows
from geodist.partitioning.keyed import Hash, KeyPartitioning
from geodist.partitioning.keys import kind_of
from geodist.partitioning.round_robin import RoundRobin
from geodist.physical.exchanges import repartition, shallow
from geodist.physical.plan import PhysicalPlan, by_slot, chained, one_partition
from geodist.physical.planning import Planner


async def plan_window(node: Window, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    calls = {name: call for name, call in node.calls.items() if name in needed}
    if not calls:
        return await planner.plan(node.input, needed)
    schema = node.input.schema.keeping(needed.union(node.keys, *(call.names for call in calls.values())))
    plan = await shallow(await planner.plan(node.input, schema.names), schema, planner)
    is_local = isinstance(plan.partitioning, KeyPartitioning) and set(plan.partitioning.keys) <= set(node.keys)
    if not is_local:
        hashable = [key for key in node.keys if kind_of(schema[key].type)]
        [plan] = await repartition([(plan, schema)], Hash(hashable) if hashable else RoundRobin(1), planner)
    partitions = [
        one_partition(ComputeWindows(chained(own), schema, calls), slot, own, 8 * len(calls) * sum(p.rows for p in own))
        for slot, own in by_slot(plan.home).items()
    ]
    description = f"Window by {', '.join(node.keys) or 'nothing'}" + (", slot by slot" if is_local else "")
    return replace(plan.becoming(partitions, description), is_stored=False, is_exact=plan.is_exact)
