"""Reads a layer of a GeoPackage, FlatGeobuf, GeoJSON or any other file that GDAL knows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyogrio

from geodist.errors import GeodistError, explained
from geodist.formats.bundle import check_zip, in_utf8
from geodist.formats.cells import TEXT, time_types
from geodist.formats.gdal import GDAL_ERRORS, GEOMETRY, checked_batches, gdal_path, gdal_warnings, open_stream
from geodist.formats.geojson import SEQUENCES, as_collection, check_coordinates, check_members
from geodist.formats.options import Reading
from geodist.formats.source import CHUNK_BYTES, Narrowed, Place, Source, attribute, choose_layer, geometry, unique_names
from geodist.formats.spilled import chunked, spilled_chunks
from geodist.geometry.buffers import single
from geodist.geometry.crs import parse_crs
from geodist.geometry.schema import Schema
from geodist.kernels.jit import Box
from geodist.storage.store import Scratch

# GDAL parses these in full in order to open them, so they are opened once.
_ONE_LAYER = (".geojson", *SEQUENCES)
_JSON = (*_ONE_LAYER, ".json", ".topojson")
_INDEXED = (".gpkg", ".fgb", ".gdb")
SUFFIXES = (*_JSON, *_INDEXED, ".gml", ".kml", ".kmz", ".gpx", ".tab", ".mif", ".sqlite", ".dxf")

# For a geometry that it cannot parse, GDAL warns and gives a null, or leaves out the ring or part.
_BAD_GEOMETRY = re.compile("coord|unsupported geometry type", re.IGNORECASE)
_BAD_PART = re.compile("Invalid coord dimension")
_ROW_NUMBERS = ("", "fid", "ogc_fid")
_SMALLEST_CHUNK_ROWS = 16_384
_BATCH_ROWS = 16_384


@dataclass(frozen=True)
class LayerChunk:
    path: Path
    options: dict[str, Any]
    fields: dict[str, str]  # GDAL's name for each attribute.
    place: Place

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        origin, rows = self.place.origin, 0
        wanted = [field for name, field in self.fields.items() if name in names]
        with open_stream(self.path, origin, columns=wanted, **self.options) as (metadata, reader):
            ours = {field: name for name, field in self.fields.items()}
            labels = [ours.get(field, field) for field in reader.schema.names]
            if metadata["geometry_type"] is not None:
                labels[-1] = GEOMETRY
            for table in chunked(checked_batches(reader)):
                rows += table.num_rows
                yield _plain(table, labels, origin)
        if rows < self.place.rows and "bbox" not in self.options:
            raise GeodistError(f"{origin} is truncated or corrupt: {self.place.rows - rows:,} of its rows are missing.")

    def near(self, box: Box, scratch: Path) -> Narrowed:
        return Narrowed((replace(self, options=self.options | {"bbox": box}),), 0)


def open_layer(path: Path, origin: str, reading: Reading) -> Source:
    suffix, layer = path.suffix.lower(), reading.options.layer
    if suffix in _JSON:
        path = as_collection(in_utf8(path, origin, reading), reading.disk)
    else:
        reading.options.refuse(origin, "encoding")
    if suffix == ".kmz":
        check_zip(path, reading.disk)
    if layer is not None or suffix not in _ONE_LAYER:
        with explained(f"{origin} is corrupt, or in no format that geodist reads", *GDAL_ERRORS), gdal_path(path) as ok:
            layers = list(pyogrio.list_layers(ok)[:, 0])
        # QGIS keeps its styles in a table of the file.
        layer = choose_layer(origin, [name for name in layers if name != "layer_styles" or name == layer], layer)
    if suffix in _INDEXED:
        return _open_indexed(path, origin, layer, reading)
    return _read_now(path, origin, layer, reading.scratch)


def _open_indexed(path: Path, origin: str, layer: str | None, reading: Reading) -> Source:
    with gdal_warnings(), explained(f"{origin} is corrupt or unreadable", *GDAL_ERRORS), gdal_path(path) as readable:
        info = pyogrio.read_info(readable, layer)
    key, rows = info["fid_column"], max(info["features"], 0)
    options = {"layer": layer, "batch_size": _BATCH_ROWS, "return_fids": key.lower() not in _ROW_NUMBERS}
    with open_stream(path, origin, **options) as (metadata, reader):
        schema = _schema(metadata, reader.schema)
        fields = {n: f for n, f in zip(schema.names, reader.schema.names, strict=True) if n != schema.geometry}
    if info["driver"] == "FlatGeobuf" and not info["capabilities"]["fast_spatial_filter"]:
        # Only a file without an index may have null geometries, for which the driver's own Arrow stream gives corrupt
        # offsets. A query that computes a column, even one that is not read, goes through GDAL's general stream.
        quoted = str(layer).replace('"', '\\"')
        options |= {"layer": None, "sql": f'SELECT *, 1 AS geodist_unread FROM "{quoted}"'}
    size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    chunk_bytes = min(CHUNK_BYTES, reading.batch_bytes)
    count = max(ceil(size / chunk_bytes), reading.threads) if info["driver"] == "GPKG" and key else 1
    step = max(ceil(rows / count), _SMALLEST_CHUNK_ROWS)
    conditions = _key_ranges(path, origin, str(layer), key, rows, step) if rows > step else [None]
    chunks = [
        LayerChunk(
            path,
            options | {"where": condition},
            fields,
            Place(origin, i * step, min(step, max(rows - i * step, 0)), size // len(conditions)),
        )
        for i, condition in enumerate(conditions)
    ]
    return Source(origin, schema, tuple(chunks))


def _key_ranges(path: Path, origin: str, layer: str, key: str, rows: int, step: int) -> list[str | None]:
    """Conditions that each hold for `step` rows of a GeoPackage table. The last holds for all that are left."""
    table, column = ('"' + name.replace('"', '""') + '"' for name in (layer, key))

    def first_key(clauses: str) -> int | None:
        with open_stream(path, origin, sql=f"SELECT {column} + 0 AS bound FROM {table} {clauses}") as (_, reader):
            found = reader.read_all()
        return int(found["bound"][0].as_py()) if found.num_rows else None

    least, greatest = (first_key(f"ORDER BY {column} {way} LIMIT 1") or 0 for way in ("ASC", "DESC"))
    if greatest - least + 1 == rows:  # With no gaps, SQLite need not walk through the table.
        bounds = list(range(least, greatest + 1, step))
    else:
        bounds, ahead = [least], f"ORDER BY {column} LIMIT 1 OFFSET {step}"
        while (bound := first_key(f"WHERE {column} >= {bounds[-1]} {ahead}")) is not None:
            bounds.append(bound)
    return [*(f"{column} >= {a} AND {column} < {b}" for a, b in pairwise(bounds)), f"{column} >= {bounds[-1]}"]


def _read_now(path: Path, origin: str, layer: str | None, scratch: Scratch) -> Source:
    options = {"WRITE_GFS": "NO", "DOWNLOAD_SCHEMA": "NO"} if path.suffix.lower() in (".gml", ".xml") else {}
    if is_json := path.suffix.lower() in _JSON:
        # GDAL would take the code 10-11-12 for a date, and the 30th of February for a day in March.
        options["DATE_AS_STRING"] = "YES"
    times: dict[str, list[pa.DataType]] = {}
    with (
        gdal_warnings() as caught,
        open_stream(path, origin, layer=layer, batch_size=_BATCH_ROWS, return_fids=is_json, **options) as opened,
    ):
        metadata, reader = opened
        schema = _schema(metadata, reader.schema, is_json)
        has_ids = False

        def tables() -> Iterator[pa.Table]:
            nonlocal has_ids
            rows = 0
            for table in chunked(checked_batches(reader)):
                signs = _BAD_GEOMETRY if table.columns[-1].null_count else _BAD_PART
                for complaint in filter(signs.search, (str(each.message) for each in caught)):
                    raise GeodistError(f"{origin} has a geometry that cannot be read: {complaint}")
                has_ids |= is_json and not np.array_equal(table.column(0), np.arange(rows, rows + len(table)))
                rows += len(table)
                plain = _plain(table, schema.names, origin)
                for name in (column.name for column in schema.columns if is_json and column.type == TEXT):
                    if len(texts := plain[name].drop_null()):
                        fitting = time_types(single(texts))
                        times[name] = [kind for kind in times.get(name, fitting) if kind in fitting]
                yield plain

        chunks = tuple(spilled_chunks(tables(), {}, origin, 0, scratch))
    if is_json:
        check_members(path, origin, sum(chunk.place.rows for chunk in chunks))
        check_coordinates(path, origin)
    columns = (replace(c, type=times[c.name][0]) if times.get(c.name) else c for c in schema.columns)
    schema = replace(schema, columns=tuple(columns))
    # GDAL takes a feature's numeric id for its row number, and makes up others for those that repeat.
    has_ids &= not any("Several features with id" in str(each.message) for each in caught)
    keeps_first = not is_json or (has_ids and schema.names[0] == "id")
    return Source(origin, schema if keeps_first else schema.select(schema.names[1:]), chunks)


def _schema(metadata: dict[str, Any], fields: pa.Schema, starts_with_id: bool = False) -> Schema:
    has_geometry = metadata["geometry_type"] is not None
    attributes = list(fields)[: -1 if has_geometry else None]
    names = unique_names([field.name for field in attributes[starts_with_id:]], [GEOMETRY] * has_geometry)
    names = unique_names(["id"] * starts_with_id, names) + names
    columns = [attribute(pa.field(name, _storage(field.type))) for name, field in zip(names, attributes, strict=True)]
    if not has_geometry:
        return Schema(tuple(columns), None)
    crs = parse_crs(metadata["crs"])
    # This is how a GeoPackage says that it has no CRS.
    is_undefined = '["undefined ' in (metadata["crs"] or "")[:24].lower()
    return Schema((*columns, geometry(GEOMETRY, None if is_undefined else crs)), GEOMETRY)


def _storage(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _plain(table: pa.Table, names: Sequence[str], origin: str) -> pa.Table:
    plain = pa.Table.from_arrays([column.cast(_storage(column.type)) for column in table.columns], list(names))
    with explained(f"{origin} has text that is not UTF-8. Name its encoding, as in encoding='cp1252'", pa.ArrowInvalid):
        plain.validate(full=True)
    return plain
