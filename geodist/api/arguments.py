"""Turns what users pass to a table's methods into parts of a plan."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from geodist.api.expr import Expr, lit
from geodist.errors import GeodistError
from geodist.operators.aggregate_binding import bind_aggregates
from geodist.operators.aggregates import Grouping
from geodist.operators.binding import bind, bind_condition
from geodist.operators.expressions import Expression
from geodist.operators.syntax import Params, conjuncts, parse
from geodist.plan import nodes
from geodist.plan.join_nodes import Join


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


def aggregated(plan: nodes.Node, keys: Sequence[str], given: Mapping[str, object]) -> nodes.Node:
    if clashes := [name for name in given if name in keys]:
        raise GeodistError(f"The name {clashes[0]!r} is a group key already.")
    aggregates, outputs = bind_aggregates({name: _tree(value) for name, value in given.items()}, keys, plan.schema)
    return nodes.Project(nodes.Group(plan, Grouping(tuple(plan.schema[key] for key in keys), aggregates)), outputs)


def _tree(value: object, params: Params = None) -> exp.Expr:
    """Text is SQL. Any other value is a constant."""
    return parse(value, params) if isinstance(value, str) else parse(lit(value).sql, lit(value).params)
