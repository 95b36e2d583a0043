"""Plans that pick the rows of a stored table to change, and that give rows the shape of such a table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from geodist.errors import GeodistError
from geodist.expressions import engine
from geodist.expressions.binding.placing import adopted
from geodist.expressions.nodes import Constant, Expression, Reference
from geodist.geometry.crs import require_same_crs
from geodist.geometry.schema import Column, Schema
from geodist.logical.nodes import Node, Project, Read, Rows, Scan
from geodist.operators.editing import AsStored
from geodist.partitioning.base import Partitioning
from geodist.partitioning.keys import kind_of
from geodist.partitioning.tilings import Tiling
from geodist.storage.manifest import StoredTable
from geodist.storage.stores.base import Store
from geodist.values.types import (
    HUGEINT,
    INTERVAL,
    UHUGEINT,
    children,
    is_list,
    tag_of,
    type_name,
    with_children,
    with_leaves,
)

# The kinds of value that SQL assigns to one another's columns, besides text, as in SET day = '2020-01-31'.
_ASSIGNABLE = {("date", "instant"), ("instant", "date")}
_DIGITS_OF_TEXT = pa.decimal128(38, 18)  # Text goes into a column of integers through this, which keeps a fraction.


class UntypedColumns(GeodistError):
    """Columns that were stored with no value, and the types that their first values ask for."""

    def __init__(self, table: str, columns: Mapping[str, Column]) -> None:
        super().__init__(
            f"The column {min(columns)!r} of the table {table!r} was stored with no value, and so has no type. "
            "Give it its first values with update or append."
        )
        self.table, self.columns = table, columns


@dataclass(frozen=True, eq=False)
class NumberedScan(Node):
    """A table's home rows, each with a number that tells its file and its place there."""

    columns: Schema
    store: Store
    name: str
    table: StoredTable

    def derive_schema(self) -> Schema:
        return self.columns

    @property
    def partitioning(self) -> Partitioning | None:
        return None if isinstance(self.table.partitioning, Tiling) else self.table.partitioning

    @property
    def number(self) -> str:
        return self.columns.names[-1]


def numbered(scan: Scan) -> NumberedScan:
    number, schema = f"{scan.free_prefix}row", scan.schema
    columns = replace(schema, columns=(*schema.columns, Column(number, pa.int64())))
    return NumberedScan(columns, scan.catalog.store, scan.name, scan.table)


def shaped_as(rows: Node, table: Scan) -> Node:
    """Data for a table, which has the same columns in any order. None of its values changes."""
    origin = rows.source.origin if isinstance(rows, Read) else "the data"
    if odd := sorted(set(rows.schema.names) ^ set(table.schema.names)):
        raise GeodistError(f"Only one of {origin} and the table {table.name!r} has the columns {', '.join(odd)}.")
    values = rows.references(table.schema.names)
    require_types(rows, values, table, is_sql=False)
    outputs = {name: _stored(rows, value, table.schema[name], table.name, origin) for name, value in values.items()}
    return Project(rows, outputs, table.schema.geometry)


def assigned(rows: Node, values: Mapping[str, Expression], table: Scan) -> dict[str, Expression]:
    """Values of SQL for some of a table's columns. They are converted, and a geometry made of numbers takes its CRS."""
    require_types(rows, values, table, is_sql=True)
    scanned = (column for node in rows.walk() if isinstance(node, Scan) for column in node.schema.columns)
    lacks_crs = any(column.is_geometry and column.crs is None for column in scanned)
    outputs: dict[str, Expression] = {}
    for name, value in values.items():
        column, given = table.schema[name], value.result
        if given.is_geometry and column.is_geometry and given.crs is None and not lacks_crs:
            outputs[name] = AsStored(column, {"": adopted(value, column.crs)})
        else:
            outputs[name] = _stored(rows, value, column, table.name, "the new value", is_sql=True)
    return outputs


def require_types(rows: Node, values: Mapping[str, Expression], table: Scan, is_sql: bool) -> None:
    """Raises `UntypedColumns` if values go to columns that have no type yet."""
    typed = {}
    for name, value in values.items():
        kind = _first_type(value.result.type, table.schema[name].type, is_sql)
        if kind != table.schema[name].type and not _has_no_value(rows, value):
            typed[name] = replace(value.result, name=name, type=kind, may_be_null=True)
    if typed:
        raise UntypedColumns(table.name, typed)


def _first_type(given: pa.DataType, stored: pa.DataType, is_sql: bool) -> pa.DataType:
    """A number in SQL has the least type that holds it, which later ones would not fit in."""

    def roomy(leaf: pa.DataType) -> pa.DataType:
        is_short_decimal = pa.types.is_decimal(leaf) and leaf.precision <= 15
        return pa.int64() if pa.types.is_signed_integer(leaf) else pa.float64() if is_short_decimal else leaf

    if pa.types.is_null(stored):
        return with_leaves(given, roomy) if is_sql else given
    if not _has_same_shape(given, stored):
        return stored
    return with_children(
        stored, [_first_type(*pair, is_sql) for pair in zip(children(given), children(stored), strict=True)]
    )


def _stored(rows: Node, value: Expression, column: Column, table: str, origin: str, is_sql: bool = False) -> AsStored:
    given = value.result
    if _has_no_value(rows, value):
        return AsStored(column, {"": value})
    cast = _cast_type(given.type, column.type, is_sql) if given.is_geometry == column.is_geometry else None
    if cast is None:
        ours, theirs = ("geometry" if each.is_geometry else type_name(each.type) for each in (column, given))
        raise GeodistError(f"The column {column.name!r} is {ours} in the table {table!r}, and not {theirs}.")
    if column.is_geometry:
        require_same_crs(column.crs, given.crs, f"the table {table!r}", origin)
    return AsStored(column, {"": value}, None if cast == given.type else f"CAST(v AS {engine.sql_type(cast)})")


def _cast_type(given: pa.DataType, wanted: pa.DataType, is_sql: bool) -> pa.DataType | None:
    """The type to which SQL casts a value first, as far as it may change. None if it cannot go into the column."""
    if given == wanted or pa.types.is_null(given):
        return given
    if _has_same_shape(given, wanted):
        inner = [_cast_type(*pair, is_sql) for pair in zip(children(given), children(wanted), strict=True)]
        return None if any(kind is None for kind in inner) else with_children(given, inner)
    kinds = kind_of(given), kind_of(wanted)
    if wanted in (pa.uuid(), pa.json_(), pa.json_(pa.large_string())) or (
        tag_of(wanted) and wanted not in (HUGEINT, INTERVAL)
    ):
        # They are kept as text, which DuckDB checks and spells in its own way.
        return wanted if kinds[0] == "text" or (wanted == UHUGEINT and pa.types.is_integer(given)) else None
    if is_sql and kinds[0] == "text" and kinds[1] not in ("text", "bytes"):
        return _DIGITS_OF_TEXT if pa.types.is_integer(wanted) else wanted
    is_rounded = kinds[0] == "number" and (pa.types.is_floating(wanted) or pa.types.is_decimal(wanted))
    if is_sql and (is_rounded or kinds in _ASSIGNABLE):
        return wanted
    return given if kinds[0] == kinds[1] and not (children(given) or children(wanted)) else None


def _has_same_shape(given: pa.DataType, wanted: pa.DataType) -> bool:
    """Arrow's cast would drop a struct's surplus fields."""
    if pa.types.is_struct(given) and pa.types.is_struct(wanted):
        return bool(given.names == wanted.names)
    return is_list(given) and is_list(wanted)


def _has_no_value(rows: Node, value: Expression) -> bool:
    """The type of a bare NULL, or of an empty frame's column, is made up."""
    if isinstance(value, Constant) or pa.types.is_null(value.result.type):
        return not isinstance(value, Constant) or bool(value.value.null_count)
    if not isinstance(value, Reference):
        return False
    match rows:
        case Project():
            return _has_no_value(rows.input, rows.outputs[value.result.name])
        case Rows():
            return bool(rows.table[value.result.name].null_count == rows.table.num_rows)
    return isinstance(rows, Read) and not rows.source.chunks


def nulls_for(schema: Schema) -> dict[str, Expression]:
    return {column.name: Constant(column, pa.nulls(1, column.type)) for column in schema.columns}
