"""Steps that a table's methods and SQL both build from parsed expressions."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions import engine
from geodist.expressions.binding.aggregate_forms import in_plain_aggregates
from geodist.expressions.binding.scalars import bind
from geodist.expressions.nodes import Expression, Reference, Sql
from geodist.geometry.schema import Column
from geodist.logical import nodes
from geodist.logical.distinct_aggregates import aggregated
from geodist.logical.sorted_inputs import in_input_order
from geodist.partitioning.keyed import SortOrder
from geodist.partitioning.keys import kind_of
from geodist.values.crossing import sort_key

Key = TypeVar("Key")


def dumped(plan: nodes.Node, trees: Mapping[Key, exp.Expr], column: str) -> tuple[nodes.Node, dict[Key, exp.Expr]]:
    """If the trees call ST_Dump: the plan with a row for each part, and trees that read that part from `column`."""
    holders = {name: exp.Paren(this=tree.copy()) for name, tree in trees.items()}
    calls = [call for tree in holders.values() for call in dumps_in(tree)]
    if not calls:
        return plan, dict(trees)
    wholes = [bind(argument, plan.schema) for call in calls for argument in call.expressions]
    values = [[mark.meta["value"] for mark in call.find_all(exp.Placeholder)] for call in calls]
    if len(wholes) != len(calls) or not wholes[0].result.is_geometry:
        raise GeodistError("ST_Dump takes (geometry).")
    if any(whole.result != wholes[0].result for whole in wholes) or values.count(values[0]) < len(values):
        raise GeodistError("One step can dump only one geometry. Dump the other in a second step.")
    for call in calls:
        outer = call.parent.parent if isinstance(call.parent, exp.Paren) else call.parent
        is_field = isinstance(outer, exp.Dot)  # PostGIS's (ST_Dump(g)).geom
        if outer and is_field and outer.name.lower() != "geom":
            raise GeodistError(f"ST_Dump gives only the geometry of each part, and no {outer.name!r}.")
        (outer if outer and is_field else call).replace(exp.column(column, quoted=True))
    widened = nodes.Project.adding(plan, {column: wholes[0]})
    return nodes.Explode(widened, column), {name: holder.this.pop() for name, holder in holders.items()}


def dumps_in(tree: exp.Expr) -> list[exp.Anonymous]:
    return [call for call in tree.find_all(exp.Anonymous) if call.name.lower() == "st_dump"]


def sorted_by(plan: nodes.Node, order: SortOrder) -> nodes.Node:
    """A column that cannot be a key, such as a list, is sorted by a key that DuckDB makes of it."""
    made: dict[str, Expression] = {}
    keys = dict(zip(order.keys, order.descending, strict=True))
    for column in plan.schema.select(order.keys).columns:
        down = keys.pop(name := column.name)
        if kind_of(column.type) is None:
            sql = sort_key("v", column.type, down)
            [key] = engine.describe(f"SELECT {sql} FROM rows", {"v": column.type}, {}, f"Cannot sort by {name!r}")
            name, down = f"{name} #order", False
            made[name] = Sql(Column(name, key.type), {"v": Reference(column)}, sql, {})
        keys[name] = down
    if not made:
        return nodes.Sort(plan, order)
    rows = nodes.Project.adding(plan, made)
    ordered = nodes.Sort(rows, SortOrder(tuple(keys), descending=tuple(keys.values())))
    return nodes.Project.selecting(ordered, plan.schema.names)


def grouped(plan: nodes.Node, keys: Sequence[str], trees: Mapping[str, exp.Expr]) -> nodes.Node:
    if clashes := [name for name in trees if name in keys]:
        raise GeodistError(f"The name {clashes[0]!r} is a group key already.")
    plan, trees = in_input_order(plan, {name: in_plain_aggregates(tree, plan.schema) for name, tree in trees.items()})
    return aggregated(plan, keys, trees)
