"""Hands the order of a sorted input to the aggregates and windows that depend on one.

They get it as their own ORDER BY, so it holds however rows move, and the sort itself need not run.
"""

from collections.abc import Mapping
from dataclasses import replace

from sqlglot import exp

from geodist.expressions.binding.spatial_aggregates import is_spatial_aggregate
from geodist.expressions.nodes import Reference
from geodist.expressions.syntax import function_name
from geodist.logical import nodes
from geodist.logical.join_nodes import Join

_BY_ORDER = {
    *("list", "array_agg", "string_agg", "group_concat", "listagg", "first", "last", "any_value", "arbitrary"),
    *("mode", "arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by", "arg_min_null", "arg_max_null"),
}
_BY_PLACE = {"row_number", "ntile", "lag", "lead", "first_value", "last_value", "nth_value"}
_KEEPING_ORDER = (nodes.RowFilter, nodes.Limit, nodes.Offset, nodes.Explode, nodes.Window)

Keys = dict[str, bool]  # Columns, and whether each descends.


def in_input_order(plan: nodes.Node, trees: Mapping[str, exp.Expr]) -> tuple[nodes.Node, dict[str, exp.Expr]]:
    """The plan with the columns that it is sorted by, and the trees with those in each call that names no order."""
    holders = {name: exp.Paren(this=tree.copy()) for name, tree in trees.items()}
    calls = [node for holder in holders.values() for node in holder.walk() if _lacks_order(node)]
    if not calls or not (found := _sort_keys(plan)):
        return plan, dict(trees)
    plan, keys = found
    for call in calls:
        order = exp.Order(
            expressions=[
                exp.Ordered(this=exp.column(name, quoted=True), desc=down, nulls_first=False)
                for name, down in keys.items()
            ]
        )
        if isinstance(call, exp.Window):
            call.set("order", order)
            whole = {"start": "UNBOUNDED", "start_side": "PRECEDING", "end": "UNBOUNDED", "end_side": "FOLLOWING"}
            call.set("spec", call.args.get("spec") or exp.WindowSpec(kind="ROWS", **whole))
        else:
            last = call.expressions[-1] if isinstance(call, exp.Anonymous) else call.this
            last.replace(order)
            order.set("this", last)
    return plan, {name: holder.this.pop() for name, holder in holders.items()}


def is_sorted(plan: nodes.Node) -> bool:
    return _sort_keys(plan) is not None


def _sort_keys(plan: nodes.Node) -> tuple[nodes.Node, Keys] | None:
    found = list(plan.walk())
    if not any(isinstance(node, nodes.Sort) for node in found):
        return None
    return _with_keys(plan, "order".ljust(1 + max(len(name) for node in found for name in node.schema.names), "#"))


def _lacks_order(node: exp.Expr) -> bool:
    if isinstance(node, exp.Window):
        if node.args.get("order") or node.this.find(exp.Order):
            return False
        if spec := node.args.get("spec"):
            return bool(spec.text("kind").upper() == "ROWS")
        return any(function_name(part) in _BY_PLACE | _BY_ORDER for part in node.this.walk())
    name = function_name(node)
    if name not in _BY_ORDER and not (name in ("st_makeline", "st_collect") and is_spatial_aggregate(node)):
        return False
    arguments = list(node.iter_expressions())
    has_own = any(isinstance(part, exp.Order | exp.Distinct) for part in arguments)
    return bool(arguments) and not has_own and not node.find_ancestor(exp.Window, exp.WithinGroup)


def _with_keys(plan: nodes.Node, prefix: str) -> tuple[nodes.Node, Keys] | None:
    """None if it has no order."""
    if isinstance(plan, nodes.Sort):
        names = {f"{prefix}{place}": key for place, key in enumerate(plan.order.keys)}
        added = {name: Reference(plan.schema[key]) for name, key in names.items()}
        # Below the sort, so that a limit still finds the sort as its input.
        ordered = replace(plan, input=nodes.Project.adding(plan.input, added))
        return ordered, dict(zip(names, plan.order.descending, strict=True))
    if isinstance(plan, Join):
        if plan.may_filter_left and (found := _with_keys(plan.left, prefix)):
            return replace(plan, left=found[0]), found[1]
        found = _with_keys(plan.right, prefix) if plan.how == "inner" else None
        return found and (replace(plan, right=found[0]), found[1])
    if not isinstance(plan, (nodes.Project, *_KEEPING_ORDER)) or not (found := _with_keys(plan.input, prefix)):
        return None
    input, keys = found
    if isinstance(plan, nodes.Project):
        return nodes.Project(input, {**plan.outputs, **input.references(keys)}, plan.schema.geometry), keys
    return replace(plan, input=input), keys
