"""What must be known of all rows before GDAL can write the first."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from geodist.geometry.buffers import single
from geodist.geometry.extents import extent_of
from geodist.geometry.globe.antimeridian import can_be_lonlat
from geodist.geometry.schema import Column, Schema
from geodist.geometry.type_names import type_names
from geodist.geometry.wkb import survey
from geodist.kernels.index.shapes import EMPTY

_DIGITS_IN_A_FLOAT = 15
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # Of the years 1 and 9999, counted from 1970.


@dataclass
class Contents:
    rows: int = 0
    geometry_types: set[str] = field(default_factory=set)
    lacks_geometry: bool = False  # Whether some is null or empty.
    may_be_lonlat: bool = True
    misfits: set[str] = field(default_factory=set)  # Columns with values that `gdal_type` would change.
    widths: dict[str, int] = field(default_factory=dict)  # The longest text of each column, in bytes.

    def add(self, other: "Contents") -> None:
        self.rows += other.rows
        self.geometry_types |= other.geometry_types
        self.lacks_geometry |= other.lacks_geometry
        self.may_be_lonlat &= other.may_be_lonlat
        self.misfits |= other.misfits
        self.widths |= {name: max(width, self.widths.get(name, 0)) for name, width in other.widths.items()}


def contents_of(table: pa.Table, schema: Schema) -> Contents:
    contents = Contents(table.num_rows)
    if schema.geometry is not None:
        found = survey(single(table[schema.geometry]))
        contents.geometry_types, contents.lacks_geometry = type_names(found), bool((found.kinds == EMPTY).any())
        contents.may_be_lonlat = can_be_lonlat(extent_of(found.boxes))
    for column in schema.columns:
        values = table[column.name]
        if column.type == pa.large_string():
            contents.widths[column.name] = pc.max(pc.binary_length(values)).as_py() or 0
        elif (kind := gdal_type(column)) is not None and not _fits(values, kind):
            contents.misfits.add(column.name)
    return contents


def gdal_type(column: Column) -> pa.DataType | None:
    """The nearest type that GDAL has, or None if the values must become text."""
    kind = column.type
    if column.is_geometry:
        return None
    if pa.types.is_integer(kind):
        return pa.int32() if kind.bit_width < 32 or kind == pa.int32() else pa.int64()
    if pa.types.is_decimal(kind) or pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("ms", kind.tz and "UTC")
    if pa.types.is_date(kind):
        return pa.date32()
    return kind if kind in (pa.bool_(), pa.large_string(), pa.large_binary()) else None


def _fits(values: pa.ChunkedArray, kind: pa.DataType) -> bool:
    try:
        if pa.types.is_temporal(kind):  # The formats have years of four digits.
            ticks = values.cast(kind).cast(pa.int32() if kind == pa.date32() else pa.int64()).drop_null().to_numpy()
            days = ticks if kind == pa.date32() else ticks // 86_400_000
            return bool(((days >= _FIRST_DAY) & (days <= _LAST_DAY)).all())
        if pa.types.is_decimal(values.type):
            values.cast(pa.decimal128(_DIGITS_IN_A_FLOAT, values.type.scale))
        else:
            values.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True
