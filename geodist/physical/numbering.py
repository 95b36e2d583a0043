"""Numbers rows, and plans a query that reads the same numbered rows in several places."""

from dataclasses import dataclass, replace

from geodist.geometry.schema import Schema
from geodist.logical.nodes import Node, Shared, WithNumbers
from geodist.operators.ordering import Number
from geodist.partitioning.tilings import Tiling
from geodist.physical.exchanges import stored
from geodist.physical.plan import PhysicalPlan
from geodist.physical.planning import Planner

_PARTITION_NUMBERS = 1 << 36


@dataclass(frozen=True, eq=False)
class Planned(Node):
    """A part of a logical plan whose physical plan is settled. That has the columns that the rest needs."""

    columns: Schema
    plan: PhysicalPlan

    def derive_schema(self) -> Schema:
        return self.columns


def with_numbers(plan: PhysicalPlan, name: str, stride: int = _PARTITION_NUMBERS) -> PhysicalPlan:
    """The home rows, each with a number: `stride` times the place of its partition, plus its own place there."""
    numbered = [each._replace(operator=Number(each.operator, name, i * stride)) for i, each in enumerate(plan.home)]
    # Copies have no numbers, so a tiling is lost.
    kept = None if isinstance(plan.partitioning, Tiling) else plan.partitioning
    return replace(plan.becoming(numbered, "Number the rows"), partitioning=kept, is_exact=plan.is_exact)


async def plan_with_numbers(node: WithNumbers, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    schema = node.rows.schema.keeping(needed | node.used)
    [stand_in], rows = node.numbered, await stored(await planner.sizing().plan(node.rows, schema.names), schema)
    done: dict[Node, Node] = {stand_in: Planned(stand_in.schema, with_numbers(rows, stand_in.number))}

    def filled(part: Node) -> Node:
        if isinstance(part, Shared) and part not in done:
            inner = part.plans[0].transform(filled)
            done[part] = part if inner is part.plans[0] else replace(part, plans=(inner,))
        return done.get(part, part)

    return await planner.plan(node.body.transform(filled), needed)
