"""Plans scalar subqueries, EXISTS, IN, ANY and LATERAL as joins."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from geodist.expressions.syntax import call
from geodist.logical.join_nodes import CrossJoin
from geodist.logical.nodes import Node, Single
from geodist.operators.only_row import TOO_MANY_ROWS
from geodist.sql.parsing import unsupported
from geodist.sql.planning.aggregation import aggregate
from geodist.sql.planning.context import Planner
from geodist.sql.planning.correlation import Linked, correlated, split
from geodist.sql.planning.joins import join, key_join
from geodist.sql.planning.sources import finish, plan_select
from geodist.sql.planning.spatial_conditions import spatial
from geodist.sql.planning.steps import (
    adding,
    as_columns,
    bound,
    comparable,
    constant,
    filtered,
    grouped,
    keeping,
    projected,
)
from geodist.sql.query import Item, Query, Subquery, column, names_in
from geodist.sql.trees import case, compared, has_window, is_null, or_zero, rewritten

Computed = tuple[Node, exp.Expr]  # The outer rows with more columns, and an expression of those.

_ZERO, _ONE = exp.Literal.number(0), exp.Literal.number(1)


def kept_by_subquery(planner: Planner, plan: Node, condition: exp.Expr) -> Node:
    tested, how = (condition.this.unnest(), "anti") if isinstance(condition, exp.Not) else (condition, "semi")
    if found := planner.subquery(tested):
        plan, operands = planner.prepare(plan, found[1])
        if joined := _semi_join(planner, plan, found[0], operands, how):
            return joined
    if spatial(condition) and names_in(condition):
        # A geometry from a subquery is the one row of a spatial join, which passes over far slots.
        calls = [(node, found[0]) for node in condition.walk() if (found := planner.subquery(node))]
        if len(calls) == 1 and calls[0][1].kind == "value" and not calls[0][1].query.outer:
            row = _single_row(planner, calls[0][1].query)
            tie = rewritten(condition, lambda node: column(row.schema.names[0]) if node == calls[0][0] else None)
            return join(planner, plan, row, "inner", [tie])
    plan, [condition] = planner.prepare(plan, [condition])
    return filtered(plan, condition)


def subquery_value(planner: Planner, plan: Node, subquery: Subquery, operands: Sequence[exp.Expr]) -> Computed:
    query = subquery.query
    if subquery.kind == "any" and len(operands) > 1:
        raise unsupported("IN with several columns, other than as a plain condition of WHERE,", "Use EXISTS.")
    if query.outer and query.keys == []:
        plan, exists, [value, *_] = _one_group(planner, plan, query)
        if subquery.kind == "any":
            return plan, case((exists, compared(subquery.comparison, operands[0], value)), default=exp.false())
        if subquery.kind == "exists":
            return plan, case((exists, exp.true()), default=exp.false())
        return plan, value if exists == exp.true() else case((exists, value))
    if subquery.kind == "exists":
        return _exists(planner, plan, query)
    if subquery.kind == "any":
        return _any(planner, plan, query, subquery.comparison, operands[0])
    if not query.outer:
        row = _single_row(planner, query)
        return CrossJoin(plan, row, "inner", None), column(row.schema.names[0])
    plan, [rows, value] = _summary(planner, plan, query, "count_star", "any_value")
    fail = call("error", exp.Literal.string(TOO_MANY_ROWS))
    return plan, case((compared(exp.GT, rows, _ONE), fail), default=value)


def _single_row(planner: Planner, query: Query) -> Node:
    """The value of a subquery that is the same for all rows, under a new name."""
    plan, [item] = plan_select(planner, query), query.items
    return Single(projected(plan, {planner.names.fresh(item.label[:40]): bound(column(item.name), plan)}))


def _semi_join(planner: Planner, plan: Node, subquery: Subquery, operands: Sequence[exp.Expr], how: str) -> Node | None:
    """The rows for which EXISTS or IN holds, or for "anti" EXISTS does not, if one join can tell."""
    query = subquery.query
    if subquery.comparison is not exp.EQ or subquery.kind == "value" or (subquery.kind, how) == ("any", "anti"):
        return None
    if not query.outer:
        if not operands or not all(map(names_in, operands)):
            return None
        equal = [(operand, column(item.name)) for operand, item in zip(operands, query.items, strict=True)]
        return join(planner, plan, plan_select(planner, query), how, [compared(exp.EQ, *pair) for pair in equal])
    is_limited = query.offset or query.limit == 0 or (operands and (query.limit or query.distinct_on))
    if query.keys is not None or is_limited or has_window(query.later_trees):
        return None
    inner, ties = split(planner, plan, query)
    ties += [compared(exp.EQ, operand, item.tree) for operand, item in zip(operands, query.items, strict=False)]
    return join(planner, plan, inner, how, ties)


def lateral_join(planner: Planner, plan: Node, query: Query, how: str, conditions: Sequence[exp.Expr]) -> Node:
    conditions = [condition for condition in conditions if condition != exp.true()]
    if how not in ("inner", "left") or (how == "left" and conditions):
        raise unsupported("LATERAL, other than in an inner join or a LEFT JOIN ... ON true,")
    if query.keys == []:
        plan, exists, values = _one_group(planner, plan, query)
        if exists != exp.true():
            values = [case((exists, value)) for value in values]
            conditions += [exists] * (how == "inner")
        plan, values = planner.prepare(plan, values)
        plan = adding(plan, {item.name: bound(value, plan) for item, value in zip(query.items, values, strict=True)})
        return planner.restrict(plan, conditions)
    joined = correlated(planner, plan, query, lambda linked: linked.joined(_rows(planner, linked, query), how), set())
    return planner.restrict(joined, conditions)


def _rows(planner: Planner, linked: Linked, query: Query) -> Node:
    return finish(planner, linked.inner, query, linked.inner_keys)


def _one_group(planner: Planner, plan: Node, query: Query) -> tuple[Node, exp.Expr, list[exp.Expr]]:
    """An aggregate without GROUP BY gives a row even from none. Returns whether that row is kept, and its values."""
    if has_window(query.later_trees):
        raise unsupported("A window function over the one group of a correlated subquery")
    rests = []

    def results(linked: Linked) -> Node:
        groups, rest = aggregate(planner, linked.inner, query, linked.inner_keys, may_be_absent=True)
        rests.append(rest)
        return linked.joined(groups)

    plan = correlated(planner, plan, query, results, set())
    [rest] = rests
    exists = exp.false() if rest.offset or rest.limit == 0 else exp.and_(*rest.having or [exp.true()])
    return plan, exists, [item.tree for item in rest.items]


def _summary(planner: Planner, plan: Node, query: Query, *functions: str) -> tuple[Node, list[exp.Expr]]:
    """Aggregates of the subquery's first column. They are null for an outer row for which it gives no rows."""
    calls = _calls(planner, query, *functions)

    def results(linked: Linked) -> Node:
        return linked.joined(grouped(_rows(planner, linked, query), linked.inner_keys, calls))

    return correlated(planner, plan, query, results, set()), [column(name) for name in calls]


def _calls(planner: Planner, query: Query, *functions: str) -> dict[str, exp.Expr]:
    value, rows = column(query.items[0].name), exp.Count(this=exp.Star())
    return {planner.names.fresh(f"subquery's {f}"): rows if f == "count_star" else call(f, value) for f in functions}


def _exists(planner: Planner, plan: Node, query: Query) -> Computed:
    if not query.distinct:
        query = replace(query, items=[Item("", planner.names.fresh("exists"), exp.true()), *query.items])
    if not query.outer and query.limit != 0:
        query = replace(query, limit=1, order=[])
    plan, [rows] = _summary(planner, plan, query, "count_star")
    return plan, compared(exp.GT, or_zero(rows), _ZERO)


def _any(planner: Planner, plan: Node, query: Query, comparison: type[exp.Binary], operand: exp.Expr) -> Computed:
    """True if it holds for some row. If not, it is unknown as soon as a null was compared."""
    if not query.outer:  # So that it is the same node as where else the statement has it.
        query = Query(query, [item._replace(tree=column(item.name)) for item in query.items])
    if comparison is exp.EQ:
        plan, [holds, rows, known] = _is_among(planner, plan, query, operand)
    else:
        plan, [rows, known, least, most] = _summary(planner, plan, query, "count_star", "count", "min", "max")
        holds = exp.or_(compared(comparison, operand, least), compared(comparison, operand, most))
    is_unknown = exp.and_(compared(exp.GT, rows, _ZERO), exp.or_(is_null(operand), compared(exp.LT, known, rows)))
    return plan, case((holds, exp.true()), (is_unknown, exp.Null()), default=exp.false())


def _is_among(planner: Planner, plan: Node, query: Query, operand: exp.Expr) -> tuple[Node, list[exp.Expr]]:
    """Whether it is, and the counts of the distinct values with and without null."""
    mark, value = planner.names.fresh("is among"), query.items[0].name
    counts = _calls(planner, query, "count_star", "count")

    def results(linked: Linked) -> Node:
        values = grouped(_rows(planner, linked, query), [*linked.inner_keys, value], {})
        equal = [(column(a), column(b)) for a, b in zip(linked.outer_keys, linked.inner_keys, strict=True)]
        marked = adding(values, {mark: constant(exp.true())})
        pair, is_key = comparable((operand, column(value)), linked.outer, marked)
        if pair[1] != column(value):  # Values that differ may be equal once they are cast.
            distinct, [key] = as_columns(values, [pair[1]], planner.names)
            marked = adding(grouped(distinct, [*linked.inner_keys, key], {}), {mark: constant(exp.true())})
            pair = pair[0], column(key)
        if is_key:
            joined = key_join(linked.outer, marked, "left", [*equal, pair], planner.names)
        else:
            joined = join(planner, linked.outer, marked, "left", [compared(exp.EQ, *each) for each in (*equal, pair)])
        outer = keeping(joined, [*linked.outer.schema.names, mark])
        return linked._replace(outer=outer).joined(grouped(values, linked.inner_keys, counts))

    return correlated(planner, plan, query, results, names_in(operand)), [*map(column, (mark, *counts))]
