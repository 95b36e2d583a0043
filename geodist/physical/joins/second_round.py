"""The unpaired rows of a lookup table in a spatial join, found without bringing the other side's rows to it."""

from collections.abc import Callable

import pyarrow as pa

from geodist.geometry.schema import Column, Schema
from geodist.operators.joins.hash import JoinKeys
from geodist.operators.joins.spatial import DistinctNumbers
from geodist.physical.exchanges import broadcast
from geodist.physical.joins.inputs import JoinInput
from geodist.physical.numbering import with_numbers
from geodist.physical.plan import PhysicalPlan
from geodist.physical.planning import Planner


def unpaired_rows(lookup: JoinInput, join_with: Callable[[JoinInput], PhysicalPlan], planner: Planner) -> PhysicalPlan:
    """A first round gathers the numbers of the rows that have partners."""
    name = "#" * (1 + max(map(len, lookup.schema.names)))
    numbered = lookup._replace(plan=with_numbers(lookup.plan, name)).having(keys=(name,))
    pairs = join_with(numbered.having(keys=lookup.side.keys, outputs={name: name}))
    schema = Schema((Column(name, pa.int64()),), None)
    numbers = broadcast(pairs.then(DistinctNumbers(name), "Keep the distinct row numbers"), schema, planner)
    matched = JoinInput(numbers, schema, numbered.side).having(outputs={}, unpaired=None)
    builds = matched.builds(planner)
    unpaired = [
        each._replace(
            operator=JoinKeys(each.operator, builds, numbered.side, matched.side, False),
            extent=each.extent if lookup.side.is_left else None,
        )
        for each in numbered.plan.partitions
    ]
    return PhysicalPlan(
        unpaired, lookup.plan.slots, None, False, "with a second round for its unpaired rows", (numbers,)
    )
