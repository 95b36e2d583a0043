"""Data from outside, cut into chunks that tasks read side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from geodist.errors import GeodistError, explained
from geodist.geometry.buffers import single
from geodist.geometry.crs import Crs, crs_name, require_same_crs, same_crs
from geodist.geometry.schema import Column, Schema
from geodist.geometry.wkb import WKB
from geodist.partitioning.keys import kind_of

CHUNK_BYTES = 64 << 20


@dataclass(frozen=True)
class Place:
    """Where a chunk lies in its source, and about how large it is."""

    origin: str
    first_row: int
    rows: int
    bytes: int


class Chunk(Protocol):
    @property
    def place(self) -> Place: ...

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Those of the columns that the chunk has. Geometry is WKB, not yet checked."""


@dataclass(frozen=True)
class Source:
    origin: str
    schema: Schema
    chunks: tuple[Chunk, ...]

    def with_crs(self, crs: Crs) -> "Source":
        """Declare the CRS of geometry that came without one."""
        if crs is None:
            return self
        self.schema.require_geometry("crs=")
        if self.schema.crs is not None and not same_crs(self.schema.crs, crs):
            raise GeodistError(
                f"CRS mismatch: {self.origin} has {crs_name(self.schema.crs)}, and crs= says {crs_name(crs)}. "
                "crs= only declares a missing CRS; it does not reproject."
            )
        columns = tuple(replace(c, crs=c.crs or crs) if c.is_geometry else c for c in self.schema.columns)
        return replace(self, schema=replace(self.schema, columns=columns))

    def shaped_as(self, schema: Schema, owner: str) -> "Source":
        """The same rows, to be read with the columns and types of a table."""
        if odd := sorted(set(self.schema.names) ^ set(schema.names)):
            raise GeodistError(f"Only one of {self.origin} and {owner} has the columns {', '.join(odd)}.")
        for wanted in schema.columns:
            given = self.schema[wanted.name]
            kinds = {kind_of(given.type), kind_of(wanted.type)} - {"null"}
            if self.chunks and (len(kinds) > 1 or given.is_geometry != wanted.is_geometry):
                raise GeodistError(f"The column {wanted.name!r} is {wanted.type} in {owner}, and not {given.type}.")
            if self.chunks:
                require_same_crs(wanted.crs, given.crs, owner, self.origin)
        return replace(self, schema=schema)


def attribute(field: pa.Field) -> Column:
    """Text and bytes each get one type, whose offsets cannot overflow however many rows are gathered."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if kind in (pa.string(), pa.string_view()):
        kind = pa.large_string()
    elif kind in (pa.binary(), pa.binary_view()):
        kind = pa.large_binary()
    with explained(f"The column {field.name!r} has the type {kind}, which geodist cannot store", pa.ArrowException):
        pa.nulls(1, kind).take(pa.nulls(1, pa.int8()))
    return Column(field.name, kind)


def geometry(name: str, crs: Crs) -> Column:
    return Column(name, WKB, is_geometry=True, crs=crs)


def concatenate(sources: Sequence[Source]) -> Source:
    """One source from several files. A column that a file lacks is null in its rows."""
    first = sources[0]
    for other in sources[1:]:
        if first.schema.geometry != other.schema.geometry:
            raise GeodistError(f"{first.origin} and {other.origin} have different geometry columns.")
        require_same_crs(first.schema.crs, other.schema.crs, first.origin, other.origin)
    origin = first.origin if len(sources) == 1 else f"{first.origin} and {len(sources) - 1} more"
    with explained(f"The columns of {origin} do not agree", pa.ArrowException):
        fields = pa.unify_schemas([source.schema.arrow for source in sources], promote_options="permissive")
    geometries = {c.name: c for source in reversed(sources) for c in source.schema.columns if c.is_geometry}
    columns = tuple(geometries.get(field.name) or attribute(field) for field in fields)
    return Source(origin, Schema(columns, first.schema.geometry), tuple(c for s in sources for c in s.chunks))


def conform(table: pa.Table, column: Column) -> pa.Array:
    """A column of a chunk as one array of the source's type."""
    if column.name not in table.column_names:
        return pa.nulls(table.num_rows, column.type)
    values = table[column.name]
    if values.type == column.type:
        return single(values)
    cast = single(values.cast(column.type))
    # Arrow narrows floats and drops the time of day without a word.
    if any(test(values.type) for test in (pa.types.is_floating, pa.types.is_timestamp)):
        before, after = (np.asarray(each.drop_null()) for each in (values, cast.cast(values.type)))
        if not np.array_equal(before, after, equal_nan=True):
            raise pa.ArrowInvalid(f"some values would change in {column.type}")
    return cast
