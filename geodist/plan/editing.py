"""Plans that pick the rows of a stored table to change, and that give rows the shape of such a table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from geodist.errors import GeodistError
from geodist.geometry.crs import require_same_crs
from geodist.geometry.schema import Column, Schema
from geodist.operators import engine
from geodist.operators.editing import FILE_NUMBERS, AsStored
from geodist.operators.expressions import Constant, Expression, Reference
from geodist.partitioning.base import Partitioning
from geodist.partitioning.keys import kind_of
from geodist.plan.nodes import Node, Project, Read, Rows, Scan
from geodist.plan.numbering import Lowered, with_numbers
from geodist.plan.scanning import lower_scan

# The kinds of value that SQL assigns to one another's columns, as in SET day = '2020-01-31'.
_ASSIGNABLE = {("text", "date"), ("text", "instant"), ("text", "time"), ("date", "instant"), ("instant", "date")}


@dataclass(frozen=True, eq=False)
class NumberedScan(Lowered):
    """A table's home rows, each with a number that tells its file and its place there."""

    @property
    def partitioning(self) -> Partitioning | None:
        return self.layout.partitioning

    @property
    def number(self) -> str:
        return self.columns.names[-1]


def numbered(scan: Scan) -> NumberedScan:
    number, schema = "#row", scan.schema
    while number in map(str.lower, schema.names):
        number += "#"
    layout = with_numbers(lower_scan(scan, frozenset(schema.names)), number, FILE_NUMBERS)
    columns = replace(schema, columns=(*schema.columns, Column(number, pa.int64())))
    return NumberedScan(columns, layout)


def shaped_as(rows: Node, table: Scan) -> Node:
    """Data for a table, which has the same columns in any order. None of its values changes."""
    origin = rows.source.origin if isinstance(rows, Read) else "the data"
    if odd := sorted(set(rows.schema.names) ^ set(table.schema.names)):
        raise GeodistError(f"Only one of {origin} and the table {table.name!r} has the columns {', '.join(odd)}.")
    outputs = {
        column.name: _stored(rows, Reference(rows.schema[column.name]), column, table.name, origin)
        for column in table.schema.columns
    }
    return Project(rows, outputs, table.schema.geometry)


def assigned(rows: Node, values: Mapping[str, Expression], table: Scan) -> dict[str, Expression]:
    """Values of SQL for some of a table's columns. They are converted, and a geometry made of numbers takes its CRS."""
    scanned = (column for node in rows.walk() if isinstance(node, Scan) for column in node.schema.columns)
    lacks_crs = any(column.is_geometry and column.crs is None for column in scanned)
    outputs = {}
    for name, value in values.items():
        column, given = table.schema[name], value.result
        is_rounded = pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)
        kinds = kind_of(given.type), kind_of(column.type)
        if given.is_geometry and column.is_geometry and given.crs is None and not lacks_crs:
            outputs[name] = AsStored(column, {"": value})
        elif given.type != column.type and (kinds in _ASSIGNABLE or (is_rounded and kinds[0] == "number")):
            [described] = engine.describe("SELECT v FROM rows", {"v": column.type}, {}, f"Cannot set {name!r}")
            outputs[name] = AsStored(column, {"": value}, described.sql_type)
        else:
            outputs[name] = _stored(rows, value, column, table.name, "the new value")
    return dict(outputs)


def _stored(rows: Node, value: Expression, column: Column, table: str, origin: str) -> AsStored:
    given = value.result
    if not _has_no_value(rows, value):
        if given.is_geometry != column.is_geometry or not _is_alike(given.type, column.type):
            ours, theirs = ("geometry" if each.is_geometry else each.type for each in (column, given))
            hint = " It was stored with no value and so no type. Replace the table by one that casts it." * (
                ours == pa.null()
            )
            raise GeodistError(f"The column {column.name!r} is {ours} in the table {table!r}, and not {theirs}.{hint}")
        if column.is_geometry:
            require_same_crs(column.crs, given.crs, f"the table {table!r}", origin)
    return AsStored(column, {"": value})


def _is_alike(given: pa.DataType, wanted: pa.DataType) -> bool:
    """Arrow's cast would drop a struct's surplus fields, and turn numbers into text."""
    if pa.types.is_null(given):
        return True
    if kind_of(given) != kind_of(wanted) or given.num_fields != wanted.num_fields:
        return False
    fields = [(given.field(i), wanted.field(i)) for i in range(given.num_fields)]
    if pa.types.is_struct(wanted) and any(ours.name != theirs.name for ours, theirs in fields):
        return False
    return all(_is_alike(ours.type, theirs.type) for ours, theirs in fields)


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
