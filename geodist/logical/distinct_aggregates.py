"""Spells count, sum and avg of DISTINCT values as two groupings, each of which all workers share.

SELECT count(DISTINCT x) FROM t  ->  SELECT count(x) FROM (SELECT x FROM t GROUP BY x)
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import reduce

from sqlglot import exp

from geodist.expressions.aggregates import Grouping
from geodist.expressions.binding.aggregates import bind_aggregates, is_aggregate
from geodist.expressions.binding.scalars import bind
from geodist.expressions.binding.spatial_aggregates import spelled_out
from geodist.expressions.nodes import Expression
from geodist.expressions.syntax import function_name, to_sql
from geodist.logical.join_nodes import CrossJoin
from geodist.logical.nodes import Group, Node, Project
from geodist.logical.structure import structure_of
from geodist.partitioning.keys import kind_of

_MOST_GROUPINGS = 16


def aggregated(plan: Node, keys: Sequence[str], trees: Mapping[str, exp.Expr]) -> Node:
    """In one grouping, and then in two where that helps. The first also finds the user's mistakes."""
    whole = _grouped(plan, keys, trees)
    if not any(tree.find(exp.Distinct) for tree in trees.values()):
        return whole
    prefix = plan.free_prefix
    holders = {name: exp.Paren(this=tree.copy()) for name, tree in trees.items()}
    if any(spelled_out(trees[name], plan.schema) != holder for name, holder in holders.items()):
        return whole
    found = [node for holder in holders.values() for node in holder.walk(prune=is_aggregate) if is_aggregate(node)]
    arguments: dict[Hashable, Expression] = {}
    calls: dict[Hashable, dict[str, exp.Expr]] = defaultdict(dict)  # By their argument, or None if it is not distinct.
    for number, call in enumerate(found, 1):
        argument, key = _distinct_argument(call), None
        if argument is not None and kind_of((value := bind(argument, plan.schema)).result.type):
            arguments[key := structure_of(value)] = value
        calls[key][f"{prefix}{number}"] = call
        call.replace(exp.column(f"{prefix}{number}", quoted=True))
    # With keys the groups are shared out anyway, so it is not worth a join.
    if not arguments or len(calls) > (1 if keys else _MOST_GROUPINGS):
        return whole
    parts = [
        _grouped(plan, keys, own) if key is None else _in_two(plan, keys, arguments[key], own, prefix)
        for key, own in calls.items()
    ]
    row = reduce(lambda left, right: CrossJoin(left, right, "inner", None), parts)
    outputs = {name: bind(holder, row.schema, to_sql(trees[name])) for name, holder in holders.items()}
    return Project(row, row.references(keys) | outputs)


def _grouped(plan: Node, keys: Sequence[str], trees: Mapping[str, exp.Expr]) -> Node:
    aggregates, outputs = bind_aggregates(trees, keys, plan.schema)
    return Project(Group(plan, Grouping(tuple(plan.schema[key] for key in keys), aggregates)), outputs)


def _distinct_argument(call: exp.Expr) -> exp.Expr | None:
    """These functions skip nulls, so a FILTER becomes a part of the argument."""
    function = call.this if isinstance(call, exp.Filter) else call
    if function_name(function) not in ("count", "sum", "avg") or call.find(exp.Collate, exp.Order):
        return None
    match list(function.iter_expressions()):
        case [exp.Distinct(expressions=[argument])] if argument.find(exp.Column):
            return exp.case().when(call.expression.this, argument) if function is not call else argument.copy()
    return None


def _in_two(plan: Node, keys: Sequence[str], argument: Expression, calls: Mapping[str, exp.Expr], name: str) -> Node:
    rows = Project(plan, {**plan.references(keys), name: argument})
    plain = {}
    for output, call in calls.items():
        plain[output] = (call.this if isinstance(call, exp.Filter) else call).copy()
        next(plain[output].find_all(exp.Distinct)).replace(exp.column(name, quoted=True))
    return _grouped(_grouped(rows, [*keys, name], {}), keys, plain)
