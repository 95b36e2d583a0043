"""Finds the aggregates in expressions, and how each can be computed in parts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
from sqlglot import ParseError, exp

from geodist.errors import GeodistError
from geodist.expressions import engine
from geodist.expressions.aggregates import Aggregate, Parts, Union
from geodist.expressions.binding.scalars import Bindings, bind, resolve
from geodist.expressions.binding.spatial_aggregates import is_spatial_aggregate, spelled_out, united_geometry
from geodist.expressions.nodes import Expression, Reference, Sql
from geodist.expressions.parser import parse_text
from geodist.expressions.syntax import arguments_of, function_name, to_sql
from geodist.geometry.schema import Schema
from geodist.partitioning.keys import key_kind

_WIDER = {"FLOAT": "DOUBLE", "UBIGINT": "HUGEINT"} | dict.fromkeys(
    ["TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT", "UINTEGER"], "BIGINT"
)


def bind_aggregates(
    trees: Mapping[str, exp.Expr], keys: Sequence[str], schema: Schema
) -> tuple[dict[str, Aggregate], dict[str, Expression]]:
    """The aggregates under names of their own, and each output as an expression of those and the keys."""
    aggregates: dict[str, Aggregate] = {}
    outer = {}
    for output, tree in trees.items():
        holder = spelled_out(tree, schema)
        known: dict[exp.Expr, str] = {}
        for node in list(holder.walk(prune=is_aggregate)):
            if is_aggregate(node):
                name = known.setdefault(node.copy(), f"{output} (aggregate {len(aggregates)})")
                if name not in aggregates:
                    aggregates[name] = _bind_aggregate(node, schema, f"a{len(aggregates)}")
                node.replace(exp.column(name, quoted=True))
            elif isinstance(node, exp.Column) and resolve(node.parts[0].name, schema).name not in keys:
                raise GeodistError(
                    f"The column {node.name!r} in {output!r} must be a group key, or inside an aggregate such as min."
                )
        outer[output] = holder
    if not keys and not aggregates:
        raise GeodistError("agg needs at least one aggregate, as in agg(rows='count(*)').")
    for key in keys if any(aggregate.union for aggregate in aggregates.values()) else ():
        key_kind(schema[key])
    columns = [*(schema[key] for key in keys), *(replace(a.result, name=name) for name, a in aggregates.items())]
    grouped = Schema(tuple(columns), None)
    outputs = {name: bind(tree, grouped, to_sql(trees[name])) for name, tree in outer.items()}
    return aggregates, {key: Reference(schema[key]) for key in keys} | outputs


def is_aggregate(node: exp.Expr) -> bool:
    if isinstance(node, exp.Filter | exp.WithinGroup | exp.IgnoreNulls) or is_spatial_aggregate(node):
        return True
    name = function_name(node)
    return isinstance(node, exp.AggFunc) or name in engine.function_names().aggregates


def _bind_aggregate(tree: exp.Expr, schema: Schema, prefix: str) -> Aggregate:
    if is_spatial_aggregate(tree):
        counting = _bind_aggregate(exp.Count(this=exp.Star()), schema, prefix)
        return counting._replace(union=Union(united_geometry(tree, schema), tree.meta.get("what", "ST_Union")))
    scope, text = Bindings(schema, prefix=prefix), to_sql(tree)
    call = scope.rewrite(tree)
    problem = f"Cannot compute {text[:200]!r}"
    [whole] = engine.describe(f"SELECT {to_sql(call)} FROM rows", scope.types, scope.params, problem)
    parts = next(_ways_in_parts(call, scope, whole.sql_type), None)
    result = scope.result(tree, text, whole.type)
    is_plain_list = (
        function_name(call) in ("list", "array_agg")
        and [type(argument) for argument in arguments_of(call)] == [exp.Column]
        and list(scope.types.values()) in ([pa.large_binary()], [pa.large_string()])
    )
    return Aggregate(Sql(result, scope.inputs, to_sql(call), scope.params, scope.guards), parts, None, is_plain_list)


def _ways_in_parts(call: exp.Expr, scope: Bindings, result_type: str) -> Iterator[Parts]:
    """DuckDB exports an aggregate's state, and takes it back given the exact types that the function was bound to.

    It does not tell those, so the likely ones are tried. A state forgets DISTINCT, order and options.
    """
    function = call.this if isinstance(call, exp.Filter) else call
    condition = f" FILTER ({to_sql(call.expression)})" if isinstance(call, exp.Filter) else ""
    name = function_name(function)
    if name is None or function.find(exp.Distinct, exp.Order, exp.Collate):
        return
    # Under an unknown name, the call keeps its arguments just as DuckDB will see them.
    try:
        arguments = parse_text(f"unknown_{to_sql(function)}")[0].expressions
    except ParseError:  # It is nested too deeply to be read again.
        return
    if name == "count" and all(isinstance(argument, exp.Star) for argument in arguments):
        name, arguments = "count_star", []
    if not all(argument.find(exp.Column) for argument in arguments[1:]):
        return

    def describe(sql: str, types: Mapping[str, pa.DataType]) -> list[engine.Described]:
        params = {key: value for key, value in scope.params.items() if f"${key}" in sql}
        return engine.describe(f"SELECT {sql} FROM rows", types, params, "")

    texts = [to_sql(argument) for argument in arguments]
    given = [each.sql_type for each in describe(", ".join(texts), scope.types)] if texts else []
    wider = [_WIDER.get(kind, kind) for kind in given]
    for signature in (given, wider, ["DOUBLE" if kind in ("BIGINT", "HUGEINT") else kind for kind in wider]):
        casts = ", ".join(f"CAST({text} AS {kind})" for text, kind in zip(texts, signature, strict=True))
        export = f"{name}({casts}){condition} EXPORT_STATE"
        listed = ", ".join(to_sql(exp.Literal.string(kind)) for kind in signature)
        finish = f"finalize(combine_aggr(to_aggregate_state({scope.prefix}, '{name}', [{listed}]::VARCHAR[])))"
        with suppress(GeodistError):
            [state] = describe(export, scope.types)
            # A state that lists all values is no smaller than the rows.
            is_list = pa.types.is_large_list(state.type)
            if not is_list and describe(finish, {scope.prefix: state.type})[0].sql_type == result_type:
                yield Parts(export, scope.prefix, state.type, finish)
