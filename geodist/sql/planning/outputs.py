"""Plans all that follows GROUP BY: HAVING, windows, QUALIFY, the outputs, DISTINCT, ORDER BY and LIMIT."""

from collections.abc import Sequence

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.logical.from_trees import dumped, dumps_in, sorted_by
from geodist.logical.nodes import Limit, Node, Offset
from geodist.partitioning.keyed import SortOrder
from geodist.sql.planning.aggregation import restated
from geodist.sql.planning.context import Planner
from geodist.sql.planning.steps import as_columns, bound, filtered, grouped, keeping, projected
from geodist.sql.planning.windows import row_number, windowed
from geodist.sql.query import Names, Query, SortKey, column, names_in
from geodist.sql.trees import compared, has_window, is_null, negated, rewritten


def plan_outputs(planner: Planner, plan: Node, query: Query, per: Sequence[str]) -> Node:
    """As if the query ran once for each value of the columns `per`, which the result has too."""
    names = planner.names
    plan, query = _with_windows(planner, planner.restrict(plan, query.having), query, per)
    plan = planner.restrict(plan, query.qualify)
    written = list(dict.fromkeys([*(i.tree for i in query.items), *query.distinct_on, *(k.tree for k in query.order)]))
    plan, trees = planner.prepare(plan, written)
    prepared = dict(zip(written, trees, strict=True))
    plan, query = _with_dumps(plan, restated(query, lambda tree: prepared.get(tree, tree)), names)

    order = [key for key in query.order if names_in(key.tree)]
    if query.distinct or (order and query.limit is None):
        # Outputs are narrower than what they are made from, unless a limit spares most of that work.
        values = [item.tree for item in query.items]
        plan, columns = as_columns(plan, values, names)
        computed = {tree: column(name) for tree, name in zip(values, columns, strict=True)}
        query = restated(query, lambda tree: computed.get(tree, tree))
        order = [key for key in query.order if names_in(key.tree)]
        if query.distinct and names_in(*(key.tree for key in order)) <= set(columns):
            plan = grouped(plan, [*per, *columns], {})
        elif query.distinct:
            plan = _numbered_between(plan, [*per, *columns], order, 0, 1, names)
    if query.distinct_on:
        plan, keys = as_columns(plan, query.distinct_on, names)
        plan = _numbered_between(plan, [*per, *keys], order, 0, 1, names)

    stop = None if query.limit is None else query.offset + query.limit
    if per and (query.offset or stop is not None):
        plan = _numbered_between(plan, per, order, query.offset, stop, names)
    elif not per:
        used = names_in(*(item.tree for item in query.items))
        plan = _sorted(plan, order, used, names) if order else keeping(plan, used) if stop or query.offset else plan
        plan = plan if stop is None else Limit(plan, stop)
        plan = Offset(plan, query.offset) if query.offset else plan
    outputs = {item.name: bound(item.tree, plan) for item in query.items}
    return projected(plan, plan.references(per) | outputs)


def _with_windows(planner: Planner, plan: Node, query: Query, per: Sequence[str]) -> tuple[Node, Query]:
    if not has_window(query.later_trees):
        if query.qualify:
            raise GeodistError("QUALIFY needs a window function. Use WHERE or HAVING.")
        return plan, query
    windows: dict[exp.Expr, str] = {}

    def computed(node: exp.Expr) -> exp.Expr | None:
        if not isinstance(node, exp.Window):
            return None
        window = node.copy()
        window.set("partition_by", [*map(column, per), *(window.args.get("partition_by") or [])])
        if window not in windows:
            windows[window] = planner.names.fresh("window")
        return column(windows[window])

    query = restated(query, lambda tree: rewritten(tree, computed))
    plan, trees = planner.prepare(plan, list(windows))
    return windowed(plan, dict(zip(windows.values(), trees, strict=True)), planner.names), query


def _with_dumps(plan: Node, query: Query, names: Names) -> tuple[Node, Query]:
    """ST_Dump(geometry) among the outputs gives a row for each part."""
    if not any(dumps_in(item.tree) for item in query.items):
        return plan, query
    written = [*(item.tree for item in query.items), *query.distinct_on, *(key.tree for key in query.order)]
    plan, trees = dumped(plan, {tree: tree for tree in written}, names.fresh("part"))
    return plan, restated(query, lambda tree: trees.get(tree, tree))


def _numbered_between(
    plan: Node, keys: Sequence[str], order: Sequence[SortKey], start: int, stop: int | None, names: Names
) -> Node:
    """Of the rows with equal keys, those from one place in the order up to another."""
    place = names.fresh("place")
    plan = windowed(plan, {place: row_number(keys, order)}, names)
    bounds = [(exp.GT, start), *([] if stop is None else [(exp.LTE, stop)])]
    return filtered(plan, exp.and_(*(compared(kind, column(place), exp.convert(n)) for kind, n in bounds)))


def _sorted(plan: Node, order: Sequence[SortKey], used: set[str], names: Names) -> Node:
    """A sort puts nulls last, so the other way round takes a key of its own."""
    plan, columns = as_columns(plan, [key.tree for key in order], names)
    downs: dict[exp.Expr, bool] = {}
    for name, key in zip(columns, order, strict=True):
        value: exp.Expr = column(name)
        if key.nulls_first:
            downs.setdefault(negated(is_null(value)), False)
        downs.setdefault(value, key.descending)
    plan, keys = as_columns(plan, list(downs), names)
    return sorted_by(keeping(plan, {*used, *keys}), SortOrder(tuple(keys), descending=tuple(downs.values())))
