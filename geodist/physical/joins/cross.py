"""Plans the join that no key and no geometry narrows. The smaller side goes to all workers."""

from geodist.logical.join_nodes import CrossJoin
from geodist.operators.joins.cross import JoinAll
from geodist.physical.exchanges import broadcast
from geodist.physical.joins.inputs import left_first, plan_inputs
from geodist.physical.plan import EVERYWHERE, Partition, PhysicalPlan
from geodist.physical.planning import Planner


async def plan_cross_join(join: CrossJoin, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    left, right = await plan_inputs(join, needed, planner)
    build, probe = sorted((right, left), key=lambda side: side.plan.rows)
    build = build._replace(plan=broadcast(build.plan, build.schema, planner))
    builds = build.builds(planner)
    # As for other joins, sizes are not multiplied: a filter mostly follows, and what moves is measured first.
    partitions = [
        Partition(
            JoinAll(each.operator, builds, probe.side.outputs, build.side.outputs),
            each.slot,
            False,
            each.rows,
            each.bytes + build.plan.bytes,
            each.extent if probe is left else EVERYWHERE,
        )
        for each in probe.plan.home
        if builds
    ]
    description = f"Cross join: broadcast of the {build.name} side"
    return PhysicalPlan(partitions, probe.plan.slots, None, False, description, left_first((build, probe)))
