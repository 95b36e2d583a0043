"""Turns what users pass to a table's methods into parts of a plan."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions.binding.conditions import bind_condition
from geodist.expressions.binding.scalars import bind
from geodist.expressions.builder import Expr, lit
from geodist.expressions.nodes import Expression
from geodist.expressions.syntax import Params, conjuncts, parse
from geodist.logical import nodes
from geodist.logical.building.named_aggregates import named_aggregate
from geodist.logical.editing import assigned, numbered
from geodist.logical.from_trees import dumped, grouped
from geodist.logical.join_nodes import Join


def filtered(plan: nodes.Node, condition: object, params: Params) -> nodes.Node:
    if not isinstance(condition, str | Expr):
        raise GeodistError(f"A filter is SQL text or built with gd.col, not a {type(condition).__name__}.")
    if isinstance(condition, Expr) and params is not None:
        raise GeodistError("params goes with SQL text; an expression built with gd.col holds its own values.")
    tree = _tree(condition, params)
    # Over a join, each part of the condition may move to its own side.
    has_join = any(isinstance(node, Join) for node in plan.walk())
    for part in conjuncts(tree) if has_join else [tree]:
        plan = nodes.Filter(plan, bind_condition(part, plan.schema))
    return plan


def expressions(plan: nodes.Node, given: Mapping[str, object]) -> dict[str, Expression]:
    return {name: bind(_tree(value), plan.schema) for name, value in given.items()}


def computed(plan: nodes.Node, names: Sequence[str], given: Mapping[str, object]) -> nodes.Node:
    """The named columns, and then the given ones."""
    kept = nodes.Project.selecting(plan, names).outputs if names else {}
    for value in given.values():
        if isinstance(value, list | tuple | range):
            raise _no_index(value)
    plan, trees = dumped(plan, {name: _tree(value) for name, value in given.items()}, f"{plan.free_prefix}part")
    return nodes.Project(plan, {**kept, **{name: bind(tree, plan.schema) for name, tree in trees.items()}})


def aggregated(plan: nodes.Node, keys: Sequence[str], given: Mapping[str, object]) -> nodes.Node:
    return grouped(
        plan, keys, {name: _tree(named_aggregate(name, value, plan.schema)) for name, value in given.items()}
    )


def edits(scan: nodes.Scan, where: object, params: Params, given: Mapping[str, object]) -> nodes.Node:
    """The number of each row that matches, with its new values. With none, the row is deleted."""
    rows = numbered(scan)
    matches = filtered(scan, where, params).map_inputs(lambda _: rows)
    values = assigned(scan, expressions(scan, given), scan)
    return nodes.Project(matches, rows.references([rows.number]) | values)


def _no_index(values: object) -> GeodistError:
    return GeodistError(
        f"A table has no index, so a {type(values).__name__} cannot give each row its own value. "
        "Store the values with a key and join them, or use gd.lit to put the whole list in every row."
    )


def _tree(value: object, params: Params = None) -> exp.Expr:
    """Text is SQL. Any other value is a constant."""
    if isinstance(value, str):
        return parse(value, params)
    if getattr(value, "ndim", 0):
        raise _no_index(value)
    constant = lit(value)
    return parse(constant.sql, constant.params)
