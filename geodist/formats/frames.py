"""Frames and Arrow data in the user's process."""

from typing import Any

import geopandas
import pandas as pd
import pyarrow as pa
import shapely

from geodist.errors import GeodistError, explained
from geodist.formats.geoarrow import geometry_columns, to_wkb
from geodist.formats.source import Source, attribute, conform, geometry, unique_names, with_enums
from geodist.formats.spilled import chunked, spilled_chunks
from geodist.geometry.buffers import single
from geodist.geometry.crs import parse_crs, to_pyproj
from geodist.geometry.schema import ACTIVE_GEOMETRY, Column, Schema
from geodist.geometry.stated import crs_of_objects
from geodist.geometry.wkb import from_objects, to_objects
from geodist.storage.stores.base import Scratch
from geodist.values.arrays import converted, exported
from geodist.values.python import as_array
from geodist.values.types import kept_type

_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def open_frame(data: Any, scratch: Scratch, origin: str = "the data") -> Source:
    """The rows go to the workers through the scratch folder, as a task graph is no place for data."""
    with explained("Cannot read the Arrow data", pa.ArrowException, OSError):
        reader, schema, encodings = _open_reader(data, origin)
        chunks = tuple(spilled_chunks(chunked(reader), encodings, origin, 0, scratch))
        return with_enums(Source(origin, schema, chunks), reader.schema)


def frame_tables(data: Any, origin: str) -> tuple[Schema, list[pa.Table]]:
    """A frame or Arrow data as one or more tables of bounded size, which share no memory that the user can change."""
    with explained(f"Cannot read {origin}", pa.ArrowException, OSError):
        reader, schema, encodings = _open_reader(data, origin)
        tables = [to_wkb(table, encodings) for table in chunked(reader)]
        copies = [[pa.concat_arrays([conform(table, column)]) for column in schema.columns] for table in tables]
    return schema, [pa.Table.from_arrays(copy, schema=schema.arrow) for copy in copies] or [schema.arrow.empty_table()]


def to_frame(table: pa.Table, schema: Schema, is_part: bool = False) -> pd.DataFrame:
    """A GeoDataFrame if the schema has geometry."""
    return from_series({c.name: to_series(table[c.name], c, is_part) for c in schema.columns}, schema)


def to_series(values: pa.ChunkedArray, column: Column, is_part: bool = False) -> pd.Series:
    """Integers and booleans get pandas' nullable types if they have nulls, or if another part of their table may."""
    values = exported(values)
    has_nulls = values.null_count or (is_part and column.may_be_null)
    if column.is_geometry:
        return geopandas.GeoSeries(to_objects(single(values)), crs=to_pyproj(column.crs))
    if has_nulls and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)):
        nullable = pd.array(pa.array([], values.type).to_numpy(zero_copy_only=False)).dtype
        return values.to_pandas(types_mapper={values.type: nullable}.get)
    with explained(f"pandas cannot hold the column {column.name!r}. Cast it, or use to_arrow", *_CONVERSION_ERRORS):
        return values.to_pandas(integer_object_nulls=True)


def from_series(columns: dict[str, pd.Series], schema: Schema) -> pd.DataFrame:
    frame = pd.DataFrame(columns, copy=True)  # Arrow's buffers are read-only, and may be resident.
    return frame if schema.geometry is None else geopandas.GeoDataFrame(frame, geometry=schema.geometry)


def _open_reader(data: Any, origin: str) -> tuple[pa.RecordBatchReader, Schema, dict[str, str]]:
    """The rows, their schema and the encoding of each geometry column."""
    primary = None
    if isinstance(data, geopandas.GeoSeries):
        data = data.to_frame(data.name or "geometry")
    elif isinstance(data, pd.Series):
        data = data.to_frame("value" if data.name is None else data.name)
    if isinstance(data, pd.DataFrame):
        primary = data.active_geometry_name if isinstance(data, geopandas.GeoDataFrame) else primary
        data = _frame_to_arrow(data)
    if not hasattr(data, "__arrow_c_stream__"):
        raise GeodistError(
            f"Cannot make a table from {origin}: its type is {type(data).__name__}, not a (Geo)DataFrame or Arrow data."
        )
    reader = data.to_reader() if isinstance(data, pa.Table) else pa.RecordBatchReader.from_stream(data)
    reader = _in_kept_types(reader)
    geometries = geometry_columns(reader.schema)
    metadata = reader.schema.metadata or {}
    usual = "" if b"geo" in metadata else "geometry"  # GeoParquet's primary column comes first among the geometries.
    primary = metadata.get(ACTIVE_GEOMETRY, str(usual if primary is None else primary).encode()).decode()
    columns = [geometry(f.name, geometries[f.name][1]) if f.name in geometries else attribute(f) for f in reader.schema]
    schema = Schema(tuple(columns), primary if primary in geometries else next(iter(geometries), None))
    return reader, schema, {name: encoding for name, (encoding, _) in geometries.items()}


def _in_kept_types(reader: pa.RecordBatchReader) -> pa.RecordBatchReader:
    kept = pa.schema([field.with_type(kept_type(field.type)) for field in reader.schema], reader.schema.metadata)
    if kept == reader.schema:
        return reader
    batches = (pa.record_batch(list(map(converted, batch.columns, kept.types)), kept) for batch in reader)
    return pa.RecordBatchReader.from_batches(kept, batches)


def _frame_to_arrow(frame: pd.DataFrame) -> pa.Table:
    columns, arrays = [], []
    for label, values in [*_index_columns(frame), *frame.items()]:
        if _holds_geometry(values):
            with explained(f"The column {label!r} has geometry among other values", TypeError):
                shapes = geopandas.array.from_shapely(values.array) if values.dtype == object else values.array
            arrays.append(from_objects(objects := shapes.to_numpy()))
            crs = parse_crs(shapes.crs) or crs_of_objects(objects, f"the column {label!r}")
            columns.append(geometry(str(label), crs))
        else:
            with explained(f"The column {label!r} has no Arrow type", *_CONVERSION_ERRORS):
                arrays.append(as_array(_plain(values), from_pandas=True))
            columns.append(attribute(pa.field(str(label), arrays[-1].type)))
    fields = Schema(tuple(columns), None).geoarrow
    return pa.table(arrays, schema=pa.schema(map(pa.Field.with_type, fields, (array.type for array in arrays))))


def _index_columns(frame: pd.DataFrame) -> list[tuple[str, pd.Series]]:
    """A table has no index. Its levels become columns, unless they are unnamed numbers of rows or repeat a column."""
    names, levels = [], []
    for number, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(number)
        if name is None and level.inferred_type in ("integer", "empty"):
            continue
        values = level.to_series(index=frame.index)
        if name not in frame or not values.equals(frame[name]):
            names.append("index" if name is None else str(name))
            levels.append(values.astype("string") if level.inferred_type.startswith("mixed") else values)
    return list(zip(unique_names(names, list(map(str, frame.columns))), levels, strict=True)) if names else []


def _holds_geometry(values: pd.Series) -> bool:
    """A merge or `apply` can leave shapely's objects in a plain column."""
    if values.dtype == object:
        first = next((value for value in values.to_numpy() if value is not None and type(value) is not float), None)
        return isinstance(first, shapely.Geometry)
    return isinstance(values.dtype, geopandas.array.GeometryDtype)


def _plain(values: pd.Series) -> pd.Series:
    if isinstance(values.dtype, pd.SparseDtype):
        return values.sparse.to_dense()
    if isinstance(values.dtype, pd.CategoricalDtype) and isinstance(values.dtype.categories, pd.IntervalIndex):
        return values.cat.rename_categories(str)  # The bins of pd.cut, by their labels.
    return values
