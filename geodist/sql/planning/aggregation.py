"""Plans GROUP BY, and restates what follows it in terms of the groups."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions.syntax import arguments_of, call, function_name, to_sql
from geodist.logical.nodes import Node
from geodist.sql.parsing import unsupported
from geodist.sql.planning.context import Planner
from geodist.sql.planning.steps import as_columns, grouped
from geodist.sql.query import Query, column, names_in
from geodist.sql.trees import has_aggregate, has_window, is_group_aggregate, or_zero, rewritten

_COUNTS = {"count", "count_star", "approx_count_distinct", "regr_count", "entropy"}  # 0 over no rows; others are null.


class Groups(NamedTuple):
    plan: Node
    query: Query  # What is left to do with them.


def aggregate(planner: Planner, plan: Node, query: Query, per: Sequence[str], may_be_absent: bool = False) -> Groups:
    """Also groups by the columns `per`. If the group of no rows `may_be_absent`, its counts are read as 0."""
    written = [key.unnest() for key in query.keys or []]
    plan, trees = planner.prepare(plan, written)
    plan, keys = as_columns(plan, trees, planner.names)
    key_names = dict(zip(written, keys, strict=True))
    calls: dict[exp.Expr, str] = {}

    def of_groups(node: exp.Expr) -> exp.Expr | None:
        if node in key_names and names_in(node):
            return column(key_names[node])
        if found := _as_aggregate(node):
            _check(found, query)
            if found not in calls:
                calls[found] = planner.names.fresh(to_sql(found).replace('"', "")[:40])
            is_count = function_name(found.this if isinstance(found, exp.Filter) else found) in _COUNTS
            value = column(calls[found])
            return or_zero(value) if is_count and may_be_absent else value
        if isinstance(node, exp.Column) and node.name not in query.outer:
            name = node.name.partition(" #")[0]
            raise GeodistError(f"The column {name!r} must be in GROUP BY, or inside an aggregate such as min.")
        return None

    rest = restated(query, lambda tree: rewritten(tree, of_groups))
    plan, trees = planner.prepare(plan, list(calls))
    outputs = dict(zip(calls.values(), trees, strict=True))
    if not (outputs or keys or per):
        outputs = {planner.names.fresh("rows"): exp.Count(this=exp.Star())}
    # Columns of the enclosing query have one value in each group.
    outer = [] if may_be_absent else sorted(names_in(*rest.later_trees) & query.outer)
    return Groups(grouped(plan, [*per, *keys, *outer], outputs), rest)


def restated(query: Query, change: Callable[[exp.Expr], exp.Expr]) -> Query:
    """The query with each of its later expressions changed."""
    return replace(
        query,
        items=[item._replace(tree=change(item.tree)) for item in query.items],
        having=list(map(change, query.having)),
        qualify=list(map(change, query.qualify)),
        distinct_on=list(map(change, query.distinct_on)),
        order=[key._replace(tree=change(key.tree)) for key in query.order],
    )


def _as_aggregate(node: exp.Expr) -> exp.Expr | None:
    if isinstance(node, exp.Anonymous) and node.name.lower() == "st_collect":
        match arguments_of(node):
            case [exp.ArrayAgg() as listed]:  # As Sedona spells the aggregate.
                return call(node.name, listed.this)
    return node.copy() if is_group_aggregate(node) else None


def _check(found: exp.Expr, query: Query) -> None:
    function = found.this if isinstance(found, exp.Filter | exp.WithinGroup | exp.IgnoreNulls) else found
    if has_aggregate(function.iter_expressions()) or has_window([found]):
        raise GeodistError(f"An aggregate cannot hold another, or a window function, as {to_sql(found)[:200]!r} does.")
    if (used := names_in(found)) and used <= query.outer:
        raise unsupported("An aggregate in a subquery that reads only columns of the query around it")
