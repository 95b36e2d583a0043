"""Plans the rows that a query spells out, and the one row of a scalar subquery."""

from geodist.batches.batch import Batch
from geodist.geometry.extents import extent_of
from geodist.logical.nodes import Rows, Single
from geodist.operators.constants import Emit
from geodist.operators.only_row import OnlyRow
from geodist.operators.ordering import Pick
from geodist.physical.exchanges import gather
from geodist.physical.plan import EVERYWHERE, Partition, PhysicalPlan, chained
from geodist.physical.planning import Planner


def plan_rows(node: Rows) -> PhysicalPlan:
    table, geometry = node.table, node.schema.geometry
    extent = extent_of(Batch.from_arrow(table).boxes(geometry)) if geometry else EVERYWHERE
    partitions = [Partition(Emit(table), 0, False, table.num_rows, table.nbytes, extent)] if table.num_rows else []
    return PhysicalPlan(partitions, 1, None, True, f"Values: {table.num_rows:,} rows", is_exact=True)


async def plan_single(node: Single, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    schema = node.schema.keeping(needed)
    plan = await planner.sizing(False).plan(node.input, schema.names)
    two_each = [each._replace(operator=Pick(each.operator, 2, 2)) for each in plan.home]  # Two are already too many.
    rows = gather(plan.becoming(two_each, "First rows of each partition"), schema, planner)
    size = plan.bytes // max(plan.rows, 1)
    only = Partition(OnlyRow(chained(rows.partitions), schema), 0, False, 1, size, EVERYWHERE)
    return PhysicalPlan([only], 1, None, True, "Single row", (rows,), is_exact=True)
