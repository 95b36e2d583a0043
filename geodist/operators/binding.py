"""Checks a parsed expression against a schema, and finds its type."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from sqlglot import exp

from geodist.errors import GeodistError, unknown
from geodist.geometry import wkb
from geodist.geometry.crs import Crs, parse_crs, require_same_crs
from geodist.geometry.functions import ARROW_TYPES, BOXES, BYTES, FUNCTIONS, GEOMETRY, INTEGER, NUMBER, TEXT
from geodist.geometry.schema import Column, Schema
from geodist.operators import engine
from geodist.operators.batch import Batch
from geodist.operators.expressions import (
    AsGeometry,
    Call,
    Condition,
    Constant,
    Constraint,
    Expression,
    Reference,
    Sql,
)
from geodist.operators.syntax import arguments_of, cannot_fail, conjuncts, function_name, reads_the_clock, to_sql
from geodist.partitioning.keys import kind_of

_PICKING = {"coalesce", "nullif", "any_value", "first", "last", "min", "max", "arg_min", "arg_max", "mode"}
_KEY_KINDS = {NUMBER: "number", INTEGER: "number", TEXT: "text", BYTES: "bytes"}
# For each comparison with the column on its left: whether the other side bounds it from below, and from above.
_BOUNDS: dict[type, tuple[bool, bool]] = {
    exp.EQ: (True, True),
    exp.GT: (True, False),
    exp.GTE: (True, False),
    exp.LT: (False, True),
    exp.LTE: (False, True),
}


@dataclass
class Scope:
    """The inputs and bound values of one piece of SQL that DuckDB will run."""

    schema: Schema
    prefix: str = ""  # Keeps names apart where several share a query.
    inputs: dict[str, Expression] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)

    def rewrite(self, tree: exp.Expr) -> exp.Expr:
        """A copy in which columns, geometry and ST_ functions have become inputs."""
        holder = exp.Paren(this=tree.copy())
        for node in list(holder.walk(prune=_is_outside_duckdb)):
            if isinstance(node, exp.Column):
                identifier = node.parts[0]
                identifier.replace(self.alias(Reference(resolve(identifier.name, self.schema))))
            elif _is_outside_duckdb(node) or (
                node is not holder.this and reads_the_clock(node) and not node.find(exp.Column)
            ):
                # The clock is read once, here, so that all slots see the same time.
                node.replace(exp.Column(this=self.alias(bind(node, self.schema))))
            elif isinstance(node, exp.Placeholder):
                name = f"{self.prefix}p{len(self.params)}_"
                self.params[name] = node.meta["value"]
                node.set("this", name)
        return holder.this  # type: ignore[no-any-return]

    def alias(self, expression: Expression) -> exp.Identifier:
        """Columns keep their names for DuckDB's messages, but it ignores their case and we do not."""
        name = expression.result.name if isinstance(expression, Reference) else "#"
        known = [a for a, e in self.inputs.items() if isinstance(e, Reference) and e.result.name == name != "#"]
        taken = self.prefix or name in ("", "#") or name.lower() in map(str.lower, self.inputs)
        alias = known[0] if known else f"{name} #{self.prefix}.{len(self.inputs)}" if taken else name
        self.inputs[alias] = expression
        return exp.to_identifier(alias, quoted=True)

    @property
    def types(self) -> dict[str, pa.DataType]:
        return {alias: expression.result.type for alias, expression in self.inputs.items()}

    def result(self, tree: exp.Expr, text: str, kind: pa.DataType) -> Column:
        """What only picks one of some geometries, as COALESCE and any_value do, gives geometry."""
        call = tree.this if isinstance(tree, exp.Filter | exp.IgnoreNulls) else tree
        picks = isinstance(call, exp.Case | exp.If) or function_name(call) in _PICKING
        blobs = [expression.result for expression in self.inputs.values() if expression.result.type == wkb.WKB]
        if picks and kind == wkb.WKB and blobs and all(blob.is_geometry for blob in blobs):
            return Column(text, kind, True, _shared_crs(list(self.inputs.values())))
        return Column(text, kind)


def bind(tree: exp.Expr, schema: Schema, text: str | None = None) -> Expression:
    tree = tree.unnest()
    text = text or to_sql(tree)
    if isinstance(tree, exp.Column) and len(tree.parts) == 1:
        return Reference(resolve(tree.name, schema))
    if isinstance(tree, exp.Placeholder) and isinstance(shape := tree.meta["value"], shapely.Geometry):
        value, _ = wkb.standardized(wkb.from_objects(np.array([shape])), lambda _: "a parameter")
        return Constant(Column(text, wkb.WKB, is_geometry=True), value)
    expression = _bind_call(tree, schema, text) if _is_outside_duckdb(tree) else _bind_sql(tree, schema, text)
    return expression if expression.names else Constant(expression.result, expression.evaluate(Batch(1, {})).array())


def bind_condition(tree: exp.Expr, schema: Schema, text: str | None = None) -> Condition:
    expression = bind(tree, schema, text)
    is_null = isinstance(expression, Constant) and expression.value.null_count == 1
    if expression.result.type != pa.bool_() and not is_null:
        raise GeodistError(f"The filter {expression.result.name!r} gives {expression.result.type}, not true or false.")
    constraints = filter(None, (_constraint(part, schema) for part in conjuncts(tree)))
    return Condition(expression, tuple(constraints), cannot_fail(tree))


def resolve(name: str, schema: Schema) -> Column:
    """As in SQL, case does not matter, unless it tells two columns apart."""
    matches = [known for known in schema.names if known.lower() == name.lower()]
    return schema[matches[0] if len(matches) == 1 else name]


def _is_outside_duckdb(node: exp.Expr) -> bool:
    if isinstance(node, exp.Placeholder):
        return isinstance(node.meta["value"], shapely.Geometry)
    return (function_name(node) or "").startswith("st_")


def _bind_sql(tree: exp.Expr, schema: Schema, text: str) -> Expression:
    scope = Scope(schema)
    sql = to_sql(scope.rewrite(tree))
    # A WHERE clause refuses aggregates, whose values would depend on the slots.
    query = f"SELECT {sql} FROM rows WHERE ({sql}) IS NULL"
    [described] = engine.describe(query, scope.types, scope.params, f"Cannot compute {text[:200]!r}")
    result = scope.result(tree, text, described.type)
    expression = Sql(result, scope.inputs, sql, scope.params)
    return AsGeometry(result, {"": expression}) if result.is_geometry else expression


def _bind_call(tree: exp.Expr, schema: Schema, text: str) -> Expression:
    name = function_name(tree) or ""
    if name not in FUNCTIONS:
        raise unknown("function", text.partition("(")[0], [function.name for function in FUNCTIONS.values()])
    function, arguments = FUNCTIONS[name], [bind(argument, schema) for argument in arguments_of(tree)]
    kinds = [GEOMETRY if kind == BOXES else kind for kind in function.arguments]
    if len(arguments) != len(kinds) or not all(map(_accepts, kinds, arguments)):
        given = ", ".join("geometry" if a.result.is_geometry else str(a.result.type) for a in arguments)
        raise GeodistError(f"{function.name} takes ({', '.join(kinds)}), not ({given}).")
    is_geometry, crs = function.result == GEOMETRY, _shared_crs(arguments)
    result = Column(text, ARROW_TYPES[function.result], is_geometry, crs if is_geometry else None)
    if name == "st_setsrid":
        if not isinstance(code := arguments[1], Constant):
            raise GeodistError("ST_SetSRID takes one EPSG code for all rows.")
        result = replace(result, crs=parse_crs(code.value[0].as_py() or None))
    if name in ("st_setsrid", "st_geomfromwkb"):
        return AsGeometry(result, {"": arguments[0]})
    return Call(result, {str(i): argument for i, argument in enumerate(arguments)}, name)


def _accepts(kind: str, argument: Expression) -> bool:
    return argument.result.is_geometry if kind == GEOMETRY else kind_of(argument.result.type) == _KEY_KINDS[kind]


def _shared_crs(expressions: list[Expression]) -> Crs:
    """Geometry that an expression makes or is given has no CRS of its own, and takes on that of the rest."""
    known = [e.result for e in expressions if e.result.is_geometry and (e.result.crs or isinstance(e, Reference))]
    for other in known[1:]:
        require_same_crs(known[0].crs, other.crs, repr(known[0].name), repr(other.name))
    return known[0].crs if known else None


def _constraint(node: exp.Expr, schema: Schema) -> Constraint | None:
    """Only integers, text or dates with their like, where Python compares as DuckDB does."""
    column, operands, (is_low, is_high) = node.this, [], (True, True)
    if type(node) in _BOUNDS:
        operands, (is_low, is_high) = [node.expression], _BOUNDS[type(node)]
        if isinstance(node.expression.unnest(), exp.Column):
            column, operands, is_low, is_high = node.expression, [node.this], is_high, is_low
    elif isinstance(node, exp.In):
        operands = node.expressions or [node.args.get("field")]
    elif isinstance(node, exp.Between) and not node.args.get("symmetric"):
        operands = [node.args["low"], node.args["high"]]
    if not operands or not isinstance(column := column.unnest(), exp.Column) or len(column.parts) > 1:
        return None
    known = resolve(column.name, schema)
    values = [_literal(operand) for operand in operands]
    if isinstance(node, exp.In) and not node.expressions:
        values = values[0] if isinstance(values[0], list) else []
    wanted = int if pa.types.is_integer(known.type) else {pa.large_string(): str, pa.date32(): date}.get(known.type)
    if wanted is date:
        with suppress(TypeError, ValueError):
            values = [date.fromisoformat(value) for value in values]
    if {type(value) for value in values} != {wanted} or (wanted is int and max(map(abs, values)) >= 2**63):
        return None
    listed = tuple(values) if isinstance(node, exp.In | exp.EQ) else None
    return Constraint(known.name, min(values) if is_low else None, max(values) if is_high else None, listed)


def _literal(node: exp.Expr | None) -> Any:
    node = node and node.unnest()
    if isinstance(node, exp.Cast) and node.to.is_type("date") and node.this.is_string:
        with suppress(ValueError):
            return date.fromisoformat(node.this.name)
    if isinstance(node, exp.Placeholder):
        return node.meta["value"]
    return node.to_py() if node and (isinstance(node, exp.Literal) or node.is_int) else None
