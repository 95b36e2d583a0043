"""Plans the rows that several parts of a query read."""

from geodist.logical.nodes import Project, Shared
from geodist.partitioning.keyed import KeyPartitioning
from geodist.physical.exchanges import materialize, routed
from geodist.physical.plan import PhysicalPlan
from geodist.physical.planning import Planner, ask


async def plan_shared(node: Shared, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    """The first part that asks plans them, and the others wait for that."""
    key = node, node.used | needed
    if key not in planner.shared:
        planner.shared[key] = None
        planner.shared[key] = await _computed_once(node, key[1], planner.sizing())
    while (plan := planner.shared[key]) is None:
        await ask()
    return plan


async def _computed_once(node: Shared, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    [rows], schema = node.plans, node.schema.keeping(needed)
    plan = await planner.plan(rows, schema.names)
    if isinstance(keyed := plan.partitioning, KeyPartitioning) and not plan.is_stored and needed >= set(keyed.keys):
        return await routed(plan, schema, keyed, planner)  # A join may rely on its slots.
    computes = plan.partitioning is None and any(isinstance(n, Project) and n.computes_geometry for n in rows.walk())
    return await materialize(plan, schema) if computes or not plan.is_stored else plan
