"""Data from outside, cut into chunks that tasks read side by side."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
import pyarrow as pa

from geodist.errors import GeodistError, explained, unknown
from geodist.formats.options import Reading
from geodist.geometry.buffers import single
from geodist.geometry.crs import Crs, crs_name, require_same_crs, same_crs
from geodist.geometry.schema import Column, Schema
from geodist.geometry.wkb import WKB
from geodist.kernels.jit import Box
from geodist.values import arrays
from geodist.values.types import enum_of

T = TypeVar("T")


@dataclass(frozen=True)
class Place:
    """Where a chunk lies in its source, and about how large it is."""

    origin: str
    first_row: int
    rows: int
    bytes: int

    def counting_near(self) -> "Place":
        """For a chunk that leaves out rows, so that its own numbers are not the file's."""
        return replace(
            self, origin=f"{self.origin}, counting from row {self.first_row} those near the region", first_row=0
        )


class Chunk(Protocol):
    @property
    def place(self) -> Place: ...

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Those of the columns that the chunk has. Geometry is WKB, not yet checked."""


class Narrowed(NamedTuple):
    chunks: tuple[Chunk, ...]
    passed_over: int  # Rows, where the format tells.


@runtime_checkable
class Narrowable(Protocol):
    def near(self, box: Box, scratch: Path) -> Narrowed:
        """Chunks that are less work to read, and have at least the rows that meet the box."""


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

    def near(self, box: Box, reading: Reading) -> tuple["Source", int]:
        """With fewer of the rows that lie outside the box, and how many fewer."""
        calls = [partial(chunk.near, box, reading.disk) for chunk in self.chunks if isinstance(chunk, Narrowable)]
        if not calls or np.isnan(box).any():
            return self, 0
        results: list[Narrowed] = reading.run_all(calls)
        others = [chunk for chunk in self.chunks if not isinstance(chunk, Narrowable)]
        chunks = (*(chunk for result in results for chunk in result.chunks), *others)
        return replace(self, chunks=chunks), sum(result.passed_over for result in results)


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


def with_enums(source: Source, fields: pa.Schema) -> Source:
    """Ordered categories of text become an ENUM, which sorts as they do, if all rows have the same categories."""
    enums = {}
    for field in fields:
        if getattr(field.type, "ordered", False) and source.schema[field.name].type == pa.large_string():
            tables = (table for chunk in source.chunks for table in chunk.read([field.name]))
            found = {tuple(part.dictionary.to_pylist()) for table in tables for part in table[field.name].chunks}
            if len(found) == 1 and (members := found.pop()) and len(set(members) - {None}) == len(members):
                enums[field.name] = Column(field.name, enum_of(members))
    columns = tuple(enums.get(column.name, column) for column in source.schema.columns)
    return replace(source, schema=replace(source.schema, columns=columns)) if enums else source


def geometry(name: str, crs: Crs) -> Column:
    return Column(name, WKB, is_geometry=True, crs=crs)


def unique_names(names: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    """A name that is repeated gets a `_`, and from its third time on a number too."""
    used, repeats, unique = set(taken), dict.fromkeys(names, 0), []
    for given in names:
        name = given
        while name in used:
            repeats[given] += 1
            name = f"{given}_{repeats[given] if repeats[given] > 1 else ''}"
        used.add(name)
        unique.append(name)
    return unique


def choose_layer(origin: str, layers: Sequence[str], layer: str | None) -> str:
    if layer is not None and layer not in layers:
        raise unknown("layer", layer, layers)
    if layer is None and len(layers) > 1:
        raise GeodistError(f"{origin} holds several layers. Choose one with layer=: {', '.join(layers)}.")
    if not layers:
        raise GeodistError(f"{origin} holds no layer.")
    return layer or layers[0]


def concatenate(sources: Sequence[Source]) -> Source:
    """One source from several files. A column that a file lacks is null in its rows."""
    first = sources[0]
    for other in sources[1:]:
        if first.schema.geometry != other.schema.geometry:
            raise GeodistError(f"{first.origin} and {other.origin} have different geometry columns.")
        require_same_crs(first.schema.crs, other.schema.crs, first.origin, other.origin)
    origin = first.origin if len(sources) == 1 else f"{first.origin} and {len(sources) - 1} more"
    try:
        fields = _unified([source.schema.arrow for source in sources])
    except pa.ArrowException:
        names = dict.fromkeys(name for source in sources for name in source.schema.names)
        fields = pa.schema(_common_field(name, sources) for name in names)
    geometries = {c.name: c for source in reversed(sources) for c in source.schema.columns if c.is_geometry}
    columns = tuple(geometries.get(field.name) or attribute(field) for field in fields)
    return Source(origin, Schema(columns, first.schema.geometry), tuple(c for s in sources for c in s.chunks))


def _unified(schemas: Sequence[pa.Schema]) -> pa.Schema:
    return pa.unify_schemas(schemas, promote_options="permissive")


def _common_field(name: str, sources: Sequence[Source]) -> pa.Field:
    """A column without values has no type to disagree with, and dates that were text may be text again."""
    holders = [source for source in sources if name in source.schema.names]
    with suppress(pa.ArrowException):
        return _unified([source.schema.select([name]).arrow for source in holders]).field(0)
    filled = [(source, values) for source in holders if len(values := first_values(source, name))]
    stated = [source.schema.arrow.field(name) for source, _ in filled] or [holders[0].schema.arrow.field(name)]
    held = [pa.field(name, attribute(pa.field(name, values.type)).type) for _, values in filled]
    for fields in (stated, held):
        with suppress(pa.ArrowException):
            return _unified([pa.schema([field]) for field in fields]).field(0)
    found = {str(source.schema[name].type): source.origin for source, _ in reversed(filled)}
    kinds = " and ".join(f"{kind} in {origin}" for kind, origin in reversed(found.items()))
    raise GeodistError(f"The files do not agree on the column {name!r}: it holds {kinds}.")


def first_values(source: Source, name: str, clean: Callable[[pa.Array], pa.Array] | None = None) -> pa.Array:
    """Those of the first batch that has any, without nulls."""
    for table in (table for chunk in source.chunks for table in chunk.read([name]) if has_column(table, name)):
        values = single(table[name]) if clean is None else clean(conform(table, source.schema[name]))
        if values.null_count < len(values):
            return values.drop_null()
    return pa.nulls(0, source.schema[name].type)


def converted(convert: Callable[[pa.Array], T], values: pa.Array, origin: str, first_row: int, problem: str) -> T:
    """If the conversion fails with a ValueError, as Arrow's do, the error names the first row that it fails for."""

    try:
        return convert(values)
    except ValueError as error:
        cause = error
    start, stop = 0, len(values)
    while stop - start > 1:
        try:
            convert(values[start : (middle := (start + stop) // 2)])
            start = middle
        except ValueError:
            stop = middle
    try:
        convert(values[start:stop])
    except ValueError as error:
        cause = error
    raise GeodistError(f"Row {first_row + start} of {origin} {problem}: {cause}") from cause


def conform(table: pa.Table, column: Column) -> pa.Array:
    """A column of a chunk as one array of the source's type."""
    if not has_column(table, column.name) or table[column.name].null_count == table.num_rows:
        return pa.nulls(table.num_rows, column.type)
    return arrays.converted(single(table[column.name]), column.type)


def has_column(table: pa.Table, name: str) -> bool:
    """`column_names` makes a list of them all, which for each column of a wide table is quadratic."""
    return bool(table.schema.get_all_field_indices(name))
