"""What the planners of all joins share."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from geodist.geometry.schema import Schema
from geodist.logical.join_nodes import Join
from geodist.operators.base import Build
from geodist.operators.columns import Cast
from geodist.operators.joins.side import JoinSide, Unpaired
from geodist.operators.shuffle.exchange import ReadExchange
from geodist.partitioning.replicated import Replicated
from geodist.physical.exchanges import shallow, stored
from geodist.physical.plan import Partition, PhysicalPlan, merged
from geodist.physical.planning import Planner, together

# Repartitioned bytes are written, read and indexed, in every query. Broadcast files are read once and stay resident.
REPARTITION_PASSES = 3

# Which rows of the left and the right side come out without a partner.
UNPAIRED: dict[str, tuple[Unpaired, Unpaired]] = {
    "inner": (None, None),
    "left": ("unmatched", None),
    "right": (None, "unmatched"),
    "outer": ("unmatched", "unmatched"),
    "semi": ("matched", None),
    "anti": ("unmatched", None),
}


class JoinInput(NamedTuple):
    plan: PhysicalPlan
    schema: Schema  # Of the columns that the join needs.
    side: JoinSide

    @property
    def name(self) -> str:
        return "left" if self.side.is_left else "right"

    @property
    def is_lookup(self) -> bool:
        """Whether every worker holds it already."""
        return isinstance(self.plan.partitioning, Replicated) and self.plan.is_stored

    def having(self, **fields: object) -> "JoinInput":
        return self._replace(side=self.side._replace(**fields))  # type: ignore[arg-type]

    async def stored(self) -> "JoinInput":
        return self._replace(plan=await stored(self.plan, self.schema))

    def builds(self, planner: Planner, partitions: Sequence[Partition] | None = None) -> list[Build]:
        """All its home partitions, or these, as the side that a task indexes."""
        parts = self.plan.home if partitions is None else partitions
        if not any(isinstance(each.operator, ReadExchange) for each in parts):
            parts = merged(parts, self.schema, planner.batch_bytes)
        return [Build(each.operator, each.bytes) for each in parts]


async def plan_inputs(
    join: Join,
    needed: frozenset[str],
    planner: Planner,
    keys: tuple[tuple[str, ...], tuple[str, ...]] = ((), ()),
    also: tuple[Collection[str], Collection[str]] = ((), ()),
    unpaired: tuple[Unpaired, Unpaired] | None = None,
) -> list[JoinInput]:
    """The left and the right input. `also` has further columns to read of each."""
    shared = {key: key for key in join.shared_keys if key in needed}
    sources = {name: name for name in join.left.schema.names}, join.right_columns
    nodes, schemas, sides = (join.left, join.right), [], []
    for number, node in enumerate(nodes):
        outputs = {output: source for output, source in sources[number].items() if output in needed}
        nulls = {name: join.schema[name].type for name in needed - outputs.keys() - shared.keys()}
        alone = (unpaired or UNPAIRED[join.how])[number]
        schemas.append(node.schema.keeping({*keys[number], *outputs.values(), *also[number]}))
        geometry = node.schema.geometry or ""
        sides.append(JoinSide(keys[number], outputs, alone, outputs | shared, nulls, number == 0, geometry))
    sizing = planner.sizing()
    plans = await together(*(sizing.plan(node, schema.names) for node, schema in zip(nodes, schemas, strict=True)))
    plans = [await shallow(plan, schema, sizing) for plan, schema in zip(plans, schemas, strict=True)]
    return list(map(JoinInput, plans, schemas, sides))


def left_first(sides: Iterable[JoinInput]) -> tuple[PhysicalPlan, ...]:
    return tuple(side.plan for side in sorted(sides, key=lambda side: side.name))


def with_common_keys(plan: PhysicalPlan, join: Join, needed: frozenset[str]) -> PhysicalPlan:
    """A row from the right alone brings its own value for a shared key, in its own type."""
    types = {key: join.schema[key].type for key in join.shared_keys if key in needed}
    return plan.with_step(Cast(types)) if types and join.how in ("right", "outer") else plan
