"""Reads a layer of a GeoPackage, FlatGeobuf or any other file that GDAL knows."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyogrio

from geodist.errors import GeodistError
from geodist.formats.archives import check_zip, in_utf8, new_folder
from geodist.formats.gdal.sqlite_cells import cells_query, declared_type, loose_kinds, misfit_condition
from geodist.formats.gdal.streams import GEOMETRY, checked_batches, gdal_errors, gdal_path, gdal_warnings, open_stream
from geodist.formats.gdal.xml_values import with_mended_values
from geodist.formats.options import ENCODING_HINT, Reading
from geodist.formats.shapefile.dbf_text import recoded
from geodist.formats.source import (
    Narrowed,
    Place,
    Source,
    attribute,
    choose_layer,
    converted,
    geometry,
    unique_names,
)
from geodist.formats.spilled import chunked, spilled_chunks
from geodist.formats.type_inference import TEXT, cell_values, fitting_kinds, kind_type
from geodist.geometry.buffers import single
from geodist.geometry.crs import parse_crs
from geodist.geometry.schema import Schema
from geodist.kernels.jit import Box
from geodist.settings import settings
from geodist.values.types import quoted, text_literal

_INDEXED = (".gpkg", ".fgb", ".gdb", ".sqlite")
_MAPINFO = (".tab", ".mif")
_XML = (".gml", ".xml", ".kml", ".kmz", ".gpx")
SUFFIXES = (*_INDEXED, *_MAPINFO, ".topojson", ".gml", ".kml", ".kmz", ".gpx", ".dxf")

# For a value that it cannot parse, GDAL warns and gives a null or a part of it.
_BAD_VALUE = re.compile(
    "Invalid coord|type of JSON construct|null sub-geometry|Unsupported geometry type|parsed incompletely|overflow"
)
_BAD_GEOMETRY = re.compile("coord", re.IGNORECASE)
_NUMBER_TYPES = (pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64())
_ROW_NUMBERS = ("", "fid", "ogc_fid")
_BATCH_ROWS = 16_384


class Layer(NamedTuple):
    schema: Schema
    fields: dict[str, pa.Field]  # Each attribute as GDAL describes it.
    tables: Iterator[pa.Table]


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
                yield _plain(table, labels, origin, self.place.first_row + rows)
                rows += table.num_rows
        if rows < self.place.rows and "bbox" not in self.options:
            raise GeodistError(f"{origin} is truncated or corrupt: {self.place.rows - rows:,} of its rows are missing.")

    def near(self, box: Box, scratch: Path) -> Narrowed:
        place = self.place.counting_near()
        return Narrowed((replace(self, options=self.options | {"bbox": box}, place=place),), 0)


def open_layer(path: Path, origin: str, reading: Reading) -> Source:
    suffix, options = path.suffix.lower(), reading.options
    codec = None if options.encoding is None else options.codec
    if suffix in (*_XML, ".gdb", ".dxf"):  # These state their encoding.
        options.refuse(origin, "encoding")
    elif codec and suffix in _MAPINFO:
        path = _without_charset(path, origin, reading)
    elif codec and suffix not in _INDEXED:
        path, codec = in_utf8(path, origin, reading), None
    if suffix == ".kmz":
        check_zip(path, reading.disk)
    if suffix in (".kml", ".kmz", ".gpx"):
        path = with_mended_values(path, origin, reading.disk)
    layer = chosen_layer(path, origin, options.layer)
    if suffix in _INDEXED:
        return _open_indexed(path, origin, layer, reading, codec)
    if suffix in (".gml", ".xml"):
        return _open_gml(path, origin, reading, layer=layer, WRITE_GFS="NO", DOWNLOAD_SCHEMA="NO")
    # A MIF file is all text, so its copy is in UTF-8 throughout.
    return _read_now(path, origin, reading, None if suffix == ".mif" else codec, {}, {}, layer=layer)


def chosen_layer(path: Path, origin: str, layer: str | None) -> str:
    with gdal_warnings(), gdal_errors(origin), gdal_path(path) as readable:
        layers = list(pyogrio.list_layers(readable)[:, 0])
    # QGIS keeps its styles in a table of the file.
    return choose_layer(origin, [name for name in layers if name != "layer_styles" or name == layer], layer)


@contextmanager
def opened_layer(
    path: Path, origin: str, codec: str | None = None, first: str | None = None, **options: Any
) -> Iterator[Layer]:
    """`first` is a name for the first column, which yields to the others."""
    with gdal_warnings() as caught, open_stream(path, origin, batch_size=_BATCH_ROWS, **options) as (metadata, reader):
        schema = _schema(metadata, reader.schema, first)

        def tables() -> Iterator[pa.Table]:
            rows = 0
            for table in chunked(checked_batches(reader)):
                for complaint in (str(each.message) for each in caught):
                    if _BAD_VALUE.search(complaint) or (
                        table.columns[-1].null_count and _BAD_GEOMETRY.search(complaint)
                    ):
                        row = _row_of(complaint, path, origin, options) if path.suffix.lower() in _XML else None
                        where = origin if row is None else f"Row {row} of {origin}"
                        raise GeodistError(f"{where} has a value that cannot be read: {complaint}")
                caught.clear()
                yield _plain(table, schema.names, origin, rows, codec)
                rows += len(table)

        fields = zip(schema.names, reader.schema, strict=True)
        yield Layer(schema, {name: field for name, field in fields if name != schema.geometry}, tables())


def _row_of(complaint: str, path: Path, origin: str, options: dict[str, Any]) -> int | None:
    """GDAL does not say, so the rows are read again one by one. None if it complained on opening the file."""
    with gdal_warnings() as caught, open_stream(path, origin, batch_size=1, **options) as (_, reader):
        caught.clear()
        for row, _batch in enumerate(checked_batches(reader)):
            if any(str(each.message) == complaint for each in caught):
                return row
            caught.clear()
    return None


def typed_source(
    schema: Schema,
    tables: Iterable[pa.Table],
    kinds: Mapping[str, Sequence[str]],
    declared: Mapping[str, pa.DataType],
    origin: str,
    reading: Reading,
) -> Source:
    """Keeps the rows in the scratch folder.

    Each column in `kinds` is text. It gets the first kind that fits all its values, or if empty its declared type.
    """
    fitting: dict[str, list[str]] = {}

    def watched(table: pa.Table) -> pa.Table:
        for name in kinds:
            if len(texts := table[name].drop_null()):
                fitting[name] = fitting_kinds(single(texts), fitting.get(name, kinds[name]))
        return table

    chunks = tuple(spilled_chunks(map(watched, tables), {}, origin, 0, reading.scratch))
    types = {name: kind_type(found[0]) if found else TEXT for name, found in fitting.items()}
    types |= dict.fromkeys(kinds.keys() & reading.options.known_texts, TEXT)
    columns = (replace(c, type=types.get(c.name, declared.get(c.name, c.type))) for c in schema.columns)
    return Source(origin, replace(schema, columns=tuple(columns)), chunks)


def _open_gml(path: Path, origin: str, reading: Reading, **options: Any) -> Source:
    """Numbers that a schema declares are read as text and cast later, since GDAL would make 0 of any other text."""
    numbers = {}
    if any(path.with_suffix(suffix).is_file() for suffix in (".xsd", ".gfs")):
        with opened_layer(path, origin, **options) as layer:
            numbers = {name: field for name, field in layer.fields.items() if field.type in _NUMBER_TYPES}
    if numbers:
        fields = [{"name": field.name, "type": "String", "subType": "None"} for field in numbers.values()]
        options["OGR_SCHEMA"] = json.dumps({"layers": [{"name": options["layer"], "fields": fields}]})
    return _read_now(path, origin, reading, None, {}, {name: field.type for name, field in numbers.items()}, **options)


def _read_now(
    path: Path,
    origin: str,
    reading: Reading,
    codec: str | None,
    loose: dict[str, pa.DataType],
    numbers: dict[str, pa.DataType],
    **options: Any,
) -> Source:
    """Times come as text, since GDAL would drop their UTC offsets.

    `loose` and `numbers` have the declared types of other text. The former yield to the values, and the latter do not.
    """
    with opened_layer(path, origin, codec, datetime_as_string=True, **options) as layer:
        declared = {name: loose[field.name] for name, field in layer.fields.items() if field.name in loose}
        for name, field in layer.fields.items():
            if (field.metadata or {}).get(b"GDAL:OGR:type") == b"DateTime":
                declared[name] = kind_type("moment")
        tables: Iterable[pa.Table] = map(partial(_with_bare_numbers, numbers), layer.tables)
        if path.suffix.lower() in (".gpkg", ".gpx"):  # Their standards say that times are in UTC.
            times = [name for name, kind in declared.items() if pa.types.is_timestamp(kind)]
            tables, declared = (
                map(partial(_in_utc, times), tables),
                declared | dict.fromkeys(times, kind_type("instant")),
            )
        kinds = {name: loose_kinds(kind) for name, kind in declared.items()}
        return typed_source(layer.schema, tables, kinds, declared | numbers, origin, reading)


def _with_bare_numbers(names: Iterable[str], table: pa.Table) -> pa.Table:
    for name in names:
        texts = pc.replace_substring_regex(
            cell_values(single(table[name].cast(TEXT))), r"^\+?(.*?)(?:(\d)\.0*)?$", r"\1\2"
        )
        table = table.set_column(table.column_names.index(name), name, texts)
    return table


def _in_utc(names: Sequence[str], table: pa.Table) -> pa.Table:
    for name in names:
        times = pc.replace_substring_regex(table[name], r"^(\d{4}-\d\d-\d\d)$", r"\1T00:00")
        times = pc.replace_substring_regex(times, r"^(\d{4}-\d\d-\d\d[T ][\d:.]+)$", r"\1Z")
        table = table.set_column(table.column_names.index(name), name, times)
    return table


def _without_charset(path: Path, origin: str, reading: Reading) -> Path:
    """MapInfo files whose text parts are in UTF-8, and say nothing that would make GDAL recode them."""
    folder = new_folder(reading.disk)
    for file in path.parent.iterdir():
        if file.stem == path.stem:
            is_text = file.suffix.lower() in (*_MAPINFO, ".mid")
            (folder / file.name).symlink_to(in_utf8(file, origin, reading) if is_text else file)
    header = folder / path.name
    header.write_bytes(re.sub(rb'(?i)(charset\s+"?)[\w-]+', rb"\1Neutral", header.read_bytes(), count=2))
    return header


def _open_indexed(path: Path, origin: str, layer: str, reading: Reading, codec: str | None) -> Source:
    with gdal_warnings(), gdal_errors(origin), gdal_path(path) as readable:
        info = pyogrio.read_info(readable, layer)
    key, rows = info["fid_column"], max(info["features"], 0)
    options: dict[str, Any] = {"layer": layer, "return_fids": key.lower() not in _ROW_NUMBERS}
    with opened_layer(path, origin, **options) as (schema, fields, _):
        pass
    if info["driver"] == "FlatGeobuf" and not info["capabilities"]["fast_spatial_filter"]:
        # Only a file without an index may have null geometries, for which the driver's own Arrow stream gives corrupt
        # offsets. A query that computes a column, even one that is not read, goes through GDAL's general stream.
        escaped = layer.replace('"', '\\"')
        options |= {"layer": None, "sql": f'SELECT *, 1 AS geodist_unread FROM "{escaped}"'}
    size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    chunk_bytes = min(settings.chunk_bytes, reading.batch_bytes)
    is_package = info["driver"] == "GPKG"
    count = max(ceil(size / chunk_bytes), reading.threads) if is_package and key else 1
    step = max(ceil(rows / count), settings.smallest_chunk_rows)
    conditions = _key_ranges(path, origin, layer, key, rows, step) if rows > step else [None]

    near = {}
    if schema.geometry and reading.options.region_box:
        box = reading.options.region_box(schema.crs or parse_crs(reading.options.crs))
        near = {} if np.isnan(box).any() else {"bbox": box}
    attributes = list(fields.values())[options["return_fids"] :]
    names, loose = [field.name for field in attributes], {}
    if is_package or info["driver"] == "SQLite":
        calls = [partial(_loose_columns, path, origin, attributes, each, layer=layer, **near) for each in conditions]
        found = [calls[0]()] if len(calls) == 1 else reading.run_all(calls)
        loose = {field.name: field.type for field in attributes if any(field.name in each for each in found)}
    if is_package:
        others = _other_columns(path, origin, layer, [key, *names, info["geometry_name"]])
        names, loose = [*names, *others], loose | others
    if loose:
        selected = [key if options["return_fids"] else "", *names, info["geometry_name"]]
        options |= {"layer": None, "sql": cells_query(layer, list(filter(None, selected)), loose)}
    if loose or codec or (not is_package and any(pa.types.is_timestamp(field.type) for field in attributes)):
        source = _read_now(path, origin, reading, codec, loose, {}, columns=names, **options, **near)
        # A query need not keep the layer's CRS.
        columns = (schema[c.name] if c.is_geometry else c for c in source.schema.columns)
        return replace(source, schema=replace(schema, columns=tuple(columns)))
    chunks = [
        LayerChunk(
            path,
            options | {"where": condition, "batch_size": _BATCH_ROWS},
            {name: field.name for name, field in fields.items()},
            Place(origin, i * step, min(step, max(rows - i * step, 0)), size // len(conditions)),
        )
        for i, condition in enumerate(conditions)
    ]
    return Source(origin, schema, tuple(chunks))


def _other_columns(path: Path, origin: str, layer: str, known: Sequence[str]) -> dict[str, pa.DataType]:
    """GDAL leaves out a column whose type the GeoPackage standard lacks."""
    sql = f"SELECT name, type FROM pragma_table_info({text_literal(layer)})"
    with open_stream(path, origin, sql=sql) as (_, reader):
        columns = reader.read_all().to_pylist()
    read = {name.lower() for name in known}
    return {each["name"]: declared_type(each["type"]) for each in columns if each["name"].lower() not in read}


def _loose_columns(path: Path, origin: str, fields: list[pa.Field], keys: str | None, **options: Any) -> list[str]:
    """Those that have a value of another type than their own, within a range of keys."""

    def any_row(misfits: list[str]) -> bool:
        where = f"({keys or 1}) AND ({' OR '.join(misfits)})"
        with open_stream(path, origin, columns=[], where=where, batch_size=1, **options) as (_, reader):
            return any(map(len, checked_batches(reader)))

    misfits = [(field.name, condition) for field in fields if (condition := misfit_condition(field))]
    groups = (misfits[start : start + 200] for start in range(0, len(misfits), 200))  # SQLite limits an expression.
    suspects = [group for group in groups if any_row([condition for _, condition in group])]
    return [name for group in suspects for name, condition in group if any_row([condition])]


def _key_ranges(path: Path, origin: str, layer: str, key: str, rows: int, step: int) -> list[str | None]:
    """Conditions that each hold for `step` rows of a GeoPackage table. The last holds for all that are left."""
    table, column = quoted(layer), quoted(key)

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


def _schema(metadata: dict[str, Any], fields: pa.Schema, first: str | None) -> Schema:
    has_geometry = metadata["geometry_type"] is not None
    attributes, firsts = list(fields)[: -1 if has_geometry else None], [first] if first else []
    names = unique_names([field.name for field in attributes[len(firsts) :]], [GEOMETRY] if has_geometry else [])
    names = unique_names(firsts, names) + names
    columns = [attribute(pa.field(name, _storage(field.type))) for name, field in zip(names, attributes, strict=True)]
    if not has_geometry:
        return Schema(tuple(columns), None)
    crs = parse_crs(metadata["crs"])
    # This is how a GeoPackage says that it has no CRS.
    is_undefined = '["undefined ' in (metadata["crs"] or "")[:24].lower()
    return Schema((*columns, geometry(GEOMETRY, None if is_undefined else crs)), GEOMETRY)


def _storage(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _plain(table: pa.Table, names: Sequence[str], origin: str, first_row: int, codec: str | None = None) -> pa.Table:
    columns = [column.cast(_storage(column.type)) for column in table.columns]

    def checked(values: pa.ChunkedArray) -> pa.ChunkedArray:
        if codec and values.type == pa.string():
            return pa.chunked_array([recoded(chunk.view(pa.binary()), codec) for chunk in values.chunks], pa.string())
        values.validate(full=True)
        return values

    problem = f"has text that is not valid {codec or 'utf-8'}. {ENCODING_HINT}"
    return pa.table([converted(checked, column, origin, first_row, problem) for column in columns], list(names))
