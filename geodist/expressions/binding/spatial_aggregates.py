"""Spells the aggregates of geometry with DuckDB's own, except for the union, which has a plan of its own."""

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions import engine
from geodist.expressions.binding.calls import is_list_of_bytes
from geodist.expressions.binding.placing import Unitless
from geodist.expressions.binding.scalars import bind
from geodist.expressions.nodes import Expression
from geodist.expressions.syntax import SPATIAL_AGGREGATES, arguments_of, call, function_name, to_sql
from geodist.geometry.schema import Schema


def is_spatial_aggregate(node: exp.Expr) -> bool:
    """Not so the functions of the same names that take two geometries or a list."""
    if function_name(node) not in SPATIAL_AGGREGATES or len(arguments := arguments_of(node)) != 1:
        return False
    names = engine.function_names().aggregates
    holds_aggregate = any(isinstance(n, exp.AggFunc) or function_name(n) in names for n in arguments[0].walk())
    return not holds_aggregate and not _is_list(arguments[0].unnest())


def _is_list(tree: exp.Expr) -> bool:
    """By its spelling, since aggregates are found before types are known."""
    return isinstance(tree, exp.Array) or (isinstance(tree, exp.Bracket) and isinstance(tree.expressions[0], exp.Slice))


def spelled_out(tree: exp.Expr, schema: Schema) -> exp.Paren:
    """A copy in brackets. A union's FILTER has moved into its argument."""
    holder = exp.Paren(this=tree.copy())
    for node in list(holder.find_all(exp.Anonymous)):
        kind = SPATIAL_AGGREGATES.get(node.name.lower())
        if kind is None or len(node.expressions) != 1:
            continue
        whole = node.parent if isinstance(node.parent, exp.Filter) and node.arg_key == "this" else node
        argument, where = node.expressions[0], None if whole is node else whole.expression
        listed = argument.this if isinstance(argument, exp.Filter) else argument
        if isinstance(listed, exp.ArrayAgg) and whole is node and kind != "line":
            argument, where = listed.this, None if listed is argument else argument.expression
        elif not is_spatial_aggregate(node):
            continue
        spelled = _spelled(kind, node.name, argument, where, schema)
        spelled.meta.update(node.meta)
        whole.replace(spelled)
    return holder


def united_geometry(union: exp.Expr, schema: Schema) -> Expression:
    return bind(union.expressions[0], schema)


def _spelled(kind: str, name: str, argument: exp.Expr, where: exp.Expr | None, schema: Schema) -> exp.Expr:
    geometry = argument.this if isinstance(argument, exp.Order) else argument
    geometry = geometry.expressions[0] if isinstance(geometry, exp.Distinct) else geometry
    column = bind(geometry, schema).result
    if not column.is_geometry:
        hint = f" For the list in each row, write {name}(list[:])." if is_list_of_bytes(column.type) else ""
        raise GeodistError(f"{name} aggregates geometry, and {to_sql(geometry)[:200]!r} is {column.type}.{hint}")

    def over_rows(function: str, value: exp.Expr) -> exp.Expr:
        node = call(function, value)
        return node if where is None else exp.Filter(this=node, expression=where.copy())

    if kind == "union":
        return call("ST_Union", geometry if where is None else exp.case().when(where.this, geometry))
    if kind == "extent" and isinstance(column, Unitless):  # Numbers would not keep the mark.
        made = call("ST_Envelope", call("ST_Collect", over_rows("list", geometry)))
    elif kind == "extent":
        sides = (over_rows(side[1:].lower(), call(f"ST_{side}", geometry)) for side in ("XMin", "YMin", "XMax", "YMax"))
        made = call("ST_Envelope", call("ST_MakeEnvelope", *sides))  # A box of no width is a line or a point.
    elif isinstance(argument, exp.Order):
        made = call("ST_MakeLine" if kind == "line" else "ST_Collect", over_rows("list", argument))
    elif kind == "line":
        raise GeodistError("A table has no order, so ST_MakeLine needs one, as in ST_MakeLine(geometry ORDER BY time).")
    else:
        made = call("ST_Collect", call("list_sort", over_rows("list", argument)))
    crs = exp.Placeholder(this="crs")
    crs.meta["value"] = column.crs or 0
    return call("ST_SetSRID", made, crs)
