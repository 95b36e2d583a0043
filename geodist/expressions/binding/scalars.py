"""Checks a parsed expression against a schema, and finds its type."""

from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pyarrow as pa
import shapely
from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions import engine, syntax
from geodist.expressions.binding.calls import bind_call, bind_cast, is_list_of_bytes, placed_together, shared_crs
from geodist.expressions.binding.comparing import read_text_beside_geometry
from geodist.expressions.binding.placing import folded, inheriting
from geodist.expressions.calls import AsGeometry
from geodist.expressions.nanoseconds import AS_NUMBER, FROM_NUMBER, AsNumber, Nanoseconds
from geodist.expressions.nodes import Constant, Expression, Guard, Reference, Sql
from geodist.expressions.syntax import (
    SPATIAL_AGGREGATES,
    arguments_of,
    function_name,
    reads_the_clock,
    to_sql,
)
from geodist.geometry import wkb
from geodist.geometry.schema import Column, Schema
from geodist.geometry.stated import crs_of_objects
from geodist.partitioning.keys import kind_of
from geodist.values.python import is_fine_duration, parameter
from geodist.values.types import NANOSECONDS, UUIDS

_PICKING = {"coalesce", "nullif", "any_value", "first", "last", "min", "max", "arg_min", "arg_max", "mode"}
_OPERATORS: dict[type, str] = {
    exp.ArrayOverlaps: "&&. Use ST_Intersects, with ST_Envelope to compare boxes",
    exp.Distance: "<->. Use ST_Distance, or ST_KNN in a join",
}


@dataclass
class Bindings:
    """The inputs and bound values of one piece of SQL that DuckDB will run."""

    schema: Schema
    prefix: str = ""  # Keeps names apart where several share a query.
    inputs: dict[str, Expression] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    guards: dict[str, Guard] = field(default_factory=dict)
    gives_nanoseconds: bool = False  # The SQL gives a number that stands for a duration.

    def rewrite(self, tree: exp.Expr) -> exp.Expr:
        """A copy in which columns, geometry and ST_ functions have become inputs."""
        holder, calls, marks = exp.Paren(this=tree.copy()), [], []
        if any(map(self._has_nanoseconds, holder.find_all(exp.Column, exp.Placeholder, exp.Anonymous))):
            self.gives_nanoseconds = Nanoseconds(lambda node: bind(node, self.schema).result.type).rewrite(holder)
        read_text_beside_geometry(holder, lambda node: bind(node, self.schema, "a value").result)
        for node in list(holder.walk(prune=_is_outside_duckdb)):
            if isinstance(node, exp.Column):
                identifier = node.parts[0]
                input: Expression = Reference(resolve(identifier.name, self.schema))
                if node.meta.get(AS_NUMBER):
                    input = AsNumber(Column(identifier.name, pa.int64()), {"": input})
                identifier.replace(self.alias(input))
            elif _is_outside_duckdb(node) or (node is not holder.this and reads_the_clock(node)):
                # The clock is read once, here, so that all slots see the same time.
                calls.append(node.replace(exp.Column(this=self.alias(bind(node, self.schema)))))
            elif isinstance(node, exp.Placeholder):
                marks.append(node)
        for mark in marks:
            self._bind_value(mark)
        for column in list(holder.find_all(exp.Column)):
            if column.name in self.inputs and self.inputs[column.name].result.is_geometry:
                self._treat_as_geometry(column)
        self.inputs |= placed_together(self.inputs)
        for call in calls:
            if self.inputs[call.name].names and (guard := _guard(call)):
                self.guards[call.name] = guard
        return holder.this  # type: ignore[no-any-return]

    def _has_nanoseconds(self, node: exp.Expr) -> bool:
        if isinstance(node, exp.Column):
            return bool(resolve(node.parts[0].name, self.schema).type == NANOSECONDS)
        return is_fine_duration(node.meta["value"]) if isinstance(node, exp.Placeholder) else node.name == FROM_NUMBER

    def _bind_value(self, mark: exp.Placeholder) -> None:
        name = f"{self.prefix}p{len(self.params)}_"
        value, sql_type = parameter(mark.meta["value"])
        self.params[name] = value
        mark.set("this", name)
        if sql_type:
            mark.replace(syntax.cast(mark, sql_type))
        elif isinstance(test := mark.parent, exp.In) and mark.arg_key == "field" and isinstance(value, list) and value:
            self._read_text(test, isinstance(value[0], str))

    def _read_text(self, test: exp.In, lists_text: bool) -> None:
        """In `column IN ?`, as with a list that is spelled out, text takes the type of what it meets."""
        column, mark = test.this.unnest(), test.args["field"]
        if not isinstance(column, exp.Column) or len(column.parts) > 1:
            return
        kind = self.inputs[column.name].result.type
        if lists_text and (kind_of(kind) != "text" or kind in UUIDS):
            mark.replace(syntax.call("cast_to_type", mark, exp.Array(expressions=[column.copy()])))
        elif not lists_text and kind == pa.large_string() and mark.meta["value"][0] is not None:
            column.replace(syntax.call("cast_to_type", column, syntax.call("list_extract", mark, exp.convert(1))))

    def _treat_as_geometry(self, column: exp.Column) -> None:
        """Mends what DuckDB would do to it, which sees only bytes."""
        shape, node = self.inputs[column.name], cast(exp.Expr, column)
        while isinstance(node.parent, exp.Paren):
            node = node.parent
        if instead := _OPERATORS.get(type(node.parent)):
            raise GeodistError(f"Geometry has no operator {instead}.")
        if isinstance(node.parent, exp.Cast) and node.parent.to.is_type(*exp.DataType.TEXT_TYPES):
            text = bind_call("ST_AsText", [shape], shape.result.name)
            if isinstance(shape, Reference):  # Other parts may share its alias.
                column.set("this", self.alias(text))
            else:
                self.inputs[column.name] = text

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
        if self.gives_nanoseconds:
            return Column(text, NANOSECONDS)
        call = tree.this if isinstance(tree, exp.Filter | exp.IgnoreNulls) else tree
        picks = isinstance(call, exp.Case | exp.If) or function_name(call) in _PICKING
        sources = list(self.inputs.values())
        if function_name(call) in ("arg_min", "arg_max") and kind == wkb.WKB:
            sources = [bind(arguments_of(call)[0], self.schema)]
        blobs = [source.result for source in sources if source.result.type == wkb.WKB]
        if picks and kind == wkb.WKB and blobs and all(blob.is_geometry for blob in blobs):
            return inheriting(Column(text, kind, True, shared_crs(sources)), sources)
        if isinstance(call, exp.Bracket) and kind == wkb.WKB and not blobs and (crs := shared_crs(sources)):
            return Column(text, kind, True, crs)  # An item of a list of geometries.
        # A list of geometries keeps their CRS for the functions that take one.
        if is_list_of_bytes(kind):
            return inheriting(Column(text, kind, crs=shared_crs(sources)), sources)
        return Column(text, kind)


def bind(tree: exp.Expr, schema: Schema, text: str | None = None) -> Expression:
    tree = tree.unnest()
    text = text or to_sql(tree)
    if isinstance(tree, exp.Column) and len(tree.parts) == 1:
        return Reference(resolve(tree.name, schema))
    if isinstance(tree, exp.Placeholder) and isinstance(shape := tree.meta["value"], shapely.Geometry):
        value, _ = wkb.standardized(wkb.from_objects(shapes := np.array([shape])), lambda _: "a parameter")
        return Constant(Column(text, wkb.WKB, is_geometry=True, crs=crs_of_objects(shapes, "a parameter")), value)
    if _is_cast_to_geometry(tree):
        return folded(bind_cast(bind(tree.this, schema), tree.args["to"].is_type("geography"), text))
    return folded(_bind_call(tree, schema, text) if _is_outside_duckdb(tree) else _bind_sql(tree, schema, text))


def resolve(name: str, schema: Schema) -> Column:
    """As in SQL, case does not matter, unless it tells two columns apart."""
    if name in schema:
        return schema[name]
    matches = [known for known in schema.names if known.lower() == name.lower()]
    return schema[matches[0] if len(matches) == 1 else name]


def _is_outside_duckdb(node: exp.Expr) -> bool:
    if isinstance(node, exp.Placeholder):
        return isinstance(node.meta["value"], shapely.Geometry)
    return _is_cast_to_geometry(node) or (function_name(node) or "").startswith("st_")


def _is_cast_to_geometry(node: exp.Expr) -> bool:
    if not (isinstance(node, exp.Cast) and node.to.is_type("geometry", "geography")):
        return False
    if isinstance(node, exp.TryCast) or node.to.expressions:
        raise GeodistError(f"The cast {to_sql(node)[:200]!r} is not supported. Use ST_GeomFromText or ST_SetSRID.")
    return True


def _bind_sql(tree: exp.Expr, schema: Schema, text: str) -> Expression:
    aggregate = tree.find(exp.AggFunc)
    if aggregate and function_name(aggregate) in engine.function_names().aggregates:
        raise GeodistError(f"{text[:200]!r} is computed for each row, so it cannot hold aggregates. Use agg.")
    scope = Bindings(schema)
    sql = to_sql(scope.rewrite(tree))
    # A WHERE clause refuses aggregates, whose values would depend on the slots.
    query = f"SELECT {sql} FROM rows WHERE ({sql}) IS NULL"
    [described] = engine.describe(query, scope.types, scope.params, f"Cannot compute {text[:200]!r}")
    result = scope.result(tree, text, described.type)
    expression = Sql(result, scope.inputs, sql, scope.params, scope.guards)
    return AsGeometry(result, {"": expression}) if result.is_geometry else expression


def _bind_call(tree: exp.Expr, schema: Schema, text: str) -> Expression:
    name = function_name(tree) or ""
    if name == "st_dump":
        raise GeodistError("ST_Dump gives several rows, so it can only be used in select or assign.")
    arguments = [bind(argument, schema) for argument in arguments_of(tree)]
    if name in SPATIAL_AGGREGATES and len(arguments) == 1 and arguments[0].result.is_geometry:
        raise GeodistError(f"{text[:200]!r} is an aggregate. Use it in agg, and not inside another aggregate.")
    return bind_call(tree.name if isinstance(tree, exp.Anonymous) else name, arguments, text)


def _guard(node: exp.Expr) -> Guard | None:
    """What the CASE, COALESCE and FILTER around a node require of the rows that reach it."""
    guard: exp.Expr = exp.true()
    while (parent := node.parent) is not None:
        tests: list[tuple[exp.Expr, bool]] = []  # In order: a condition, and whether the node is reached if it holds.
        if isinstance(parent, exp.Lambda | exp.Comprehension):
            guard = exp.true()
        elif isinstance(parent, exp.If) and node.arg_key != "this":
            tests = [(_when(parent), node.arg_key == "true")]
        elif isinstance(parent, exp.Case) and node.arg_key != "this":
            tests = [(_when(branch), False) for branch in parent.args["ifs"][: node.index]]
        elif isinstance(parent, exp.Coalesce) and node.arg_key != "this":
            earlier = [parent.this, *parent.expressions[: node.index]]
            tests = [(exp.paren(value).is_(exp.null()).not_(), False) for value in earlier]
        elif isinstance(parent, exp.Filter) and node.arg_key == "this":
            tests = [(parent.expression.this, True)]
        if tests:
            branches = [exp.If(this=test.copy(), true=guard if reached else exp.false()) for test, reached in tests]
            guard = exp.Case(ifs=branches, default=exp.false() if tests[0][1] else guard)
        node = parent
    reads = frozenset(column.parts[0].name for column in guard.find_all(exp.Column))
    return Guard(to_sql(guard), reads) if isinstance(guard, exp.Case) else None


def _when(branch: exp.Expr) -> exp.Expr:
    subject = branch.parent.this if isinstance(branch.parent, exp.Case) and branch.arg_key == "ifs" else None
    return exp.paren(branch.this) if subject is None else exp.paren(subject).eq(exp.paren(branch.this))
