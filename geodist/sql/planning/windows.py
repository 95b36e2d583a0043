"""Plans window functions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlglot import exp

from geodist.expressions import engine
from geodist.expressions.binding.scalars import Bindings
from geodist.expressions.nodes import Sql
from geodist.expressions.syntax import function_name, to_sql
from geodist.logical.nodes import Node, Window
from geodist.logical.sorted_inputs import in_input_order
from geodist.sql.planning.steps import as_columns, simplified
from geodist.sql.query import Names, SortKey, column

_PICKING = {"lag", "lead", "first_value", "last_value", "nth_value"}


def row_number(keys: Sequence[str], order: Sequence[SortKey]) -> exp.Expr:
    ordered = [exp.Ordered(this=key.tree.copy(), desc=key.descending, nulls_first=key.nulls_first) for key in order]
    return exp.Window(
        this=exp.RowNumber(),
        partition_by=[column(key) for key in keys],
        order=exp.Order(expressions=ordered) if ordered else None,
        over="OVER",
    )


def windowed(plan: Node, windows: Mapping[str, exp.Expr], names: Names) -> Node:
    """Adds a column for each. Those with the same keys share a step."""
    plan, windows = in_input_order(plan, windows)
    by_keys: dict[frozenset[exp.Expr], list[str]] = defaultdict(list)
    for name, window in windows.items():
        by_keys[frozenset(_keys(window))].append(name)
    for shared in by_keys.values():
        plan, keys = as_columns(plan, _keys(windows[shared[0]]), names)
        calls = {name: _bound(windows[name], keys, plan, f"w{i}") for i, name in enumerate(shared)}
        plan = Window(plan, tuple(dict.fromkeys(keys)), calls)
    return plan


def _keys(window: exp.Expr) -> list[exp.Expr]:
    return [key.unnest() for key in window.args.get("partition_by") or []]


def _bound(window: exp.Expr, keys: list[str], plan: Node, prefix: str) -> Sql:
    scope, text = Bindings(plan.schema, prefix=prefix), to_sql(window)
    window = simplified(window, plan.schema).copy()
    window.set("partition_by", [column(key) for key in keys])
    sql = to_sql(scope.rewrite(window))
    [described] = engine.describe(
        f"SELECT {sql} FROM rows", scope.types, scope.params, f"Cannot compute {text[:200]!r}"
    )
    function = window.this.this if isinstance(window.this, exp.IgnoreNulls | exp.RespectNulls) else window.this
    # These pick one of their inputs, as a CASE does, and so give geometry if they take it.
    result = scope.result(exp.Case() if function_name(function) in _PICKING else function, text, described.type)
    return Sql(result, scope.inputs, sql, scope.params, scope.guards)
