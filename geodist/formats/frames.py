"""Frames and Arrow data in the user's process."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas
import pandas as pd
import pyarrow as pa

from geodist.errors import GeodistError, explained
from geodist.formats.geoarrow import geometry_columns, to_wkb
from geodist.formats.source import CHUNK_BYTES, Place, Source, attribute, geometry
from geodist.geometry.buffers import single
from geodist.geometry.crs import parse_crs, to_pyproj
from geodist.geometry.schema import ACTIVE_GEOMETRY, Schema
from geodist.geometry.wkb import from_objects, to_objects
from geodist.storage.spill import Segment, spill

_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


@dataclass(frozen=True)
class SpilledChunk:
    segment: Segment
    encodings: dict[str, str]
    place: Place

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        yield to_wkb(self.segment.read().select(names), self.encodings)


def open_frame(data: Any, scratch: Path, origin: str = "the data") -> Source:
    """The rows go to the workers through the scratch folder, as a task graph is no place for data."""
    primary = "geometry"
    if isinstance(data, geopandas.GeoSeries):
        data = data.to_frame(data.name or "geometry")
    if isinstance(data, pd.DataFrame):
        primary = data.active_geometry_name if isinstance(data, geopandas.GeoDataFrame) else primary
        data = _frame_to_arrow(data)
    if not hasattr(data, "__arrow_c_stream__"):
        raise GeodistError(
            f"Cannot make a table from {origin}: its type is {type(data).__name__}, not a (Geo)DataFrame or Arrow data."
        )
    with explained("Cannot read the Arrow data", pa.ArrowException, OSError):
        reader = data.to_reader() if isinstance(data, pa.Table) else pa.RecordBatchReader.from_stream(data)
        geometries = geometry_columns(reader.schema)
        primary = (reader.schema.metadata or {}).get(ACTIVE_GEOMETRY, str(primary).encode()).decode()
        columns = [
            geometry(f.name, geometries[f.name][1]) if f.name in geometries else attribute(f) for f in reader.schema
        ]
        schema = Schema(tuple(columns), primary if primary in geometries else next(iter(geometries), None))
        encodings = {name: encoding for name, (encoding, _) in geometries.items()}
        chunks, first_row = [], 0
        for table in _chunked(reader):
            place = Place(origin, first_row, table.num_rows, table.nbytes)
            chunks.append(SpilledChunk(spill(table.unify_dictionaries(), scratch), encodings, place))
            first_row += table.num_rows
    return Source(origin, schema, tuple(chunks))


def to_frame(table: pa.Table, schema: Schema, is_part: bool = False) -> pd.DataFrame:
    """A GeoDataFrame if the schema has geometry.

    Integers and booleans get pandas' nullable types if they have nulls, or if another part of their table may.
    """
    columns = {}
    for column in schema.columns:
        values = table[column.name]
        has_nulls = values.null_count or (is_part and column.may_be_null)
        if column.is_geometry:
            columns[column.name] = geopandas.GeoSeries(to_objects(single(values)), crs=to_pyproj(column.crs))
        elif has_nulls and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            nullable = pd.array(pa.array([], column.type).to_numpy(zero_copy_only=False)).dtype
            columns[column.name] = values.to_pandas(types_mapper={column.type: nullable}.get)
        else:
            columns[column.name] = values.to_pandas(integer_object_nulls=True)
    frame = pd.DataFrame(columns, copy=True)  # Arrow's buffers are read-only, and may be resident.
    return frame if schema.geometry is None else geopandas.GeoDataFrame(frame, geometry=schema.geometry)


def _frame_to_arrow(frame: pd.DataFrame) -> pa.Table:
    """A table has no index, so named index levels become columns."""
    levels = [(name, frame.index.get_level_values(name)) for name in frame.index.names if name and name not in frame]
    columns, arrays = [], []
    for label, values in [*levels, *frame.items()]:
        if isinstance(values.dtype, geopandas.array.GeometryDtype):
            arrays.append(from_objects(values.to_numpy()))
            columns.append(geometry(str(label), parse_crs(values.array.crs)))
        else:
            with explained(f"The column {label!r} has no Arrow type", *_CONVERSION_ERRORS):
                is_category = isinstance(values.dtype, pd.CategoricalDtype)
                if is_category and isinstance(values.dtype.categories, pd.IntervalIndex):
                    values = values.astype("string")  # The bins of pd.cut, by their labels.
                arrays.append(pa.array(values, from_pandas=True))
            columns.append(attribute(pa.field(str(label), arrays[-1].type)))
    return pa.table(arrays, schema=Schema(tuple(columns), None).geoarrow)


def _chunked(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in reader:
        step = len(batch) * CHUNK_BYTES // (batch.nbytes + 1) + 1
        for start in range(0, len(batch), step):
            held.append(batch.slice(start, step))
            size += held[-1].nbytes
            if size >= CHUNK_BYTES // 2:
                yield pa.Table.from_batches(held)
                held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)
