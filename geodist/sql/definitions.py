"""Reads the columns and the partitioning in CREATE TABLE."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from sqlglot import exp

from geodist.errors import GeodistError, explained, unknown
from geodist.expressions import engine
from geodist.expressions.binding.scalars import resolve
from geodist.expressions.syntax import to_sql
from geodist.geometry.crs import parse_crs
from geodist.geometry.schema import Column, Schema
from geodist.geometry.wkb import WKB
from geodist.logical.nodes import Scan
from geodist.partitioning.base import Partitioning
from geodist.partitioning.keyed import KeyPartitioning
from geodist.sql.parsing import PARTITIONING_MARK, allow_only, unsupported
from geodist.sql.planning.steps import value_of
from geodist.storage.manifest import PARTITIONINGS

_SAME_AS = "same_as"


def declared_schema(definitions: Sequence[exp.Expr]) -> Schema:
    columns = tuple(map(_column, definitions))
    if repeated := [name for name, count in Counter(column.name.lower() for column in columns).items() if count > 1]:
        raise GeodistError(f"The column name {repeated[0]!r} appears more than once.")
    return Schema(columns, next((column.name for column in columns if column.is_geometry), None))


def declared_partitioning(tree: exp.Expr, schema: Schema, scan: Callable[[str], Scan]) -> Partitioning:
    """A call such as hash(id, slots => 8), whose arguments are those of the class in Python."""
    if not isinstance(tree, exp.Anonymous):
        raise GeodistError("PARTITION BY takes a call such as hash(id) or adaptive_grid().")
    name = tree.name.removeprefix(PARTITIONING_MARK).lower()
    names = [argument.name for argument in tree.expressions if isinstance(argument, exp.Column)]
    if name == _SAME_AS:
        if not names or len(names) < len(tree.expressions):
            raise GeodistError("same_as takes a table, and then the key columns if they have other names here.")
        shared, keys = scan(names[0]).partitioning, [resolve(key, schema).name for key in names[1:]]
        if keys and not isinstance(shared, KeyPartitioning):
            raise GeodistError(f"The table {names[0]!r} has {shared}, which has no key columns.")
        return shared.with_key(*keys) if keys and isinstance(shared, KeyPartitioning) else shared
    if name not in PARTITIONINGS:
        raise unknown("partitioning", name, [*PARTITIONINGS, _SAME_AS])

    def value(argument: exp.Expr) -> Any:
        return resolve(argument.name, schema).name if isinstance(argument, exp.Column) else value_of(argument)

    values = [value(each) for each in tree.expressions if not isinstance(each, exp.Kwarg)]
    options = {each.name.lower(): value(each.expression) for each in tree.expressions if isinstance(each, exp.Kwarg)}
    values = [values[: len(names)], *values[len(names) :]] if names else values
    with explained(f"Wrong arguments for {name}", TypeError):
        return PARTITIONINGS[name](*values, **options)


def _column(definition: exp.Expr) -> Column:
    if not isinstance(definition, exp.ColumnDef) or definition.kind is None:
        raise unsupported(f"{to_sql(definition)[:100]} among the columns", "Each has a name and a type.")
    allow_only(definition, "this", "kind")
    name, kind = definition.name, definition.kind
    if not kind.is_type("geometry"):
        sql = f"SELECT CAST(NULL AS {to_sql(kind)})"
        return Column(name, engine.describe(sql, {}, {}, f"Cannot make the column {name!r}")[0].type)
    details = [detail.this for detail in kind.expressions if detail.name.lower() != "geometry"]
    if len(details) > 1 or not all(isinstance(detail, exp.Literal) for detail in details):
        raise unsupported(f"The type {to_sql(kind)}", "A column holds any kind of geometry, as in GEOMETRY(4326).")
    return Column(name, WKB, is_geometry=True, crs=parse_crs(details[0].to_py()) if details else None)
