"""Data from outside, cut into chunks that tasks read side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from geodist.errors import GeodistError, explained, unknown
from geodist.formats.options import Reading
from geodist.geometry.buffers import single
from geodist.geometry.crs import Crs, crs_name, require_same_crs, same_crs
from geodist.geometry.schema import Column, Schema
from geodist.geometry.wkb import WKB
from geodist.kernels.jit import Box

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
