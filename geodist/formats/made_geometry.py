"""Geometry made from plain columns: WKB, WKT, or x and y."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.errors import GeodistError, explained
from geodist.formats.cells import TEXT, cell_values, has_cells, with_types
from geodist.formats.options import ReadOptions
from geodist.formats.source import Chunk, Place, Source, conform, geometry, unique_names
from geodist.geometry.buffers import byte_buffers
from geodist.geometry.constructors import parsed, points
from geodist.geometry.crs import Crs, crs_name, parse_crs, same_crs, to_pyproj
from geodist.geometry.schema import Column, Schema
from geodist.geometry.wkb import WKB, from_objects
from geodist.kernels.jit import Floats

_HEX = r"^0[01](?:[0-9A-Fa-f]{2})+$"
# As PostGIS writes it: before WKT, or after the type in hexadecimal WKB of either byte order.
_SRID = r"(?i)^(?:SRID=(?P<decimal>\d{1,9});|01.{6}[26AE]0(?P<little>[0-9A-F]{8})|00[26AE]0.{6}(?P<big>[0-9A-F]{8}))"
_GEOMETRY_TEXT = re.compile(
    r"SRID=|(?:MULTI)?(?:POINT|LINESTRING|POLYGON)|GEOMETRYCOLLECTION|0[01][0-9A-F]{16}", re.IGNORECASE
)
_PARSE_ERRORS = (shapely.errors.GEOSException, ValueError, NotImplementedError)
_GEOMETRY_NAMES = ("geometry", "geom", "wkt", "thegeom", "wktgeom", "geomwkt", "geometrywkt", "wkbgeometry", "shape")
_LONGITUDES = ("longitude", "lon", "lng", "long", "decimallongitude", "stoplon", "längengrad")
_LATITUDES = ("latitude", "lat", "decimallatitude", "stoplat", "breitengrad")


@dataclass(frozen=True)
class ParsedChunk:
    chunk: Chunk
    texts: tuple[Column, ...]  # Each with the CRS that its geometry will have.

    @property
    def place(self) -> Place:
        return self.chunk.place

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for table in self.chunk.read(names):
            for column in (column for column in self.texts if column.name in table.column_names):
                where, texts = f"The column {column.name!r} of {self.place.origin}", cell_values(conform(table, column))
                for srid in _srids(texts):
                    if (crs := _crs_of({srid})) is not None and not same_crs(crs, column.crs):
                        fix = "Give geometry=[] to keep it as text" if column.crs else f"Declare it with crs={srid}"
                        raise GeodistError(f"{where} has the SRID {srid}, but {crs_name(column.crs)}. {fix}.")
                with explained(f"{where} has text that is not WKT", *_PARSE_ERRORS):
                    shapes = _from_text(texts)
                table = table.set_column(table.column_names.index(column.name), column.name, shapes)
            yield table


@dataclass(frozen=True)
class PointChunk:
    chunk: Chunk
    name: str
    x: Column
    y: Column
    in_degrees: bool

    @property
    def place(self) -> Place:
        return self.chunk.place

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        others = [name for name in names if name != self.name]
        for table in self.chunk.read(list(dict.fromkeys([*others, self.x.name, self.y.name]))):
            x, y = self._coordinates(table, self.x, 360), self._coordinates(table, self.y, 90)
            shapes, missing = points(x, y), np.isnan(x) | np.isnan(y)
            yield table.append_column(self.name, pc.if_else(missing, None, shapes) if missing.any() else shapes)

    def _coordinates(self, table: pa.Table, column: Column, most_degrees: int) -> Floats:
        values, where = conform(table, column), f"The column {column.name!r} of {self.place.origin}"
        if column.type == TEXT:
            values = pc.replace_substring(cell_values(values), ",", ".")
        hint = "Mend it, name other columns with x= and y=, or give geometry=[] for a table without geometry"
        with explained(f"{where} has a value that is no coordinate. {hint}", pa.ArrowException):
            numbers: Floats = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if self.in_degrees and (beyond := abs(numbers) > most_degrees).any():
            raise GeodistError(
                f"{where} has {numbers[beyond][0]}, which is beyond {most_degrees} degrees. "
                "Check that x= is the longitude and y= the latitude, or name the coordinates' system with crs=."
            )
        return numbers


def finished(source: Source, options: ReadOptions) -> Source:
    """With the types, geometry and CRS that the options ask for. Only in cells is geometry looked for unasked."""
    crs, names = parse_crs(options.crs), options.geometry
    pair = None if options.x is None or options.y is None else (options.x, options.y)
    if has_cells(source) and pair is None and names is None and not (names := _usual_geometry(source, options)):
        pair = _usual_pair(source, _LONGITUDES, _LATITUDES)
        plain = _usual_pair(source, ("x", "easting"), ("y", "northing"))
        # Longitude and latitude are not what a projected CRS is declared for.
        if plain and crs is not None and (pair is None or not _is_geographic(crs)):
            pair = plain
    is_lonlat = pair is not None and _squashed(pair[0]) in _LONGITUDES and _squashed(pair[1]) in _LATITUDES
    points_crs = crs or (parse_crs("EPSG:4326") if is_lonlat else None)
    if has_cells(source):
        source = with_types(source, options, pair or (), _is_geographic(points_crs))
    if pair is not None:
        source = _with_points(source, *pair, points_crs)
    elif names:
        source = _with_geometry(source, names, crs)
    return source.with_crs(crs)


def _is_geographic(crs: Crs) -> bool:
    system = to_pyproj(crs)
    return system is not None and system.is_geographic and system.axis_info[0].unit_name == "degree"


def _squashed(name: str) -> str:
    """`Lat`, `LAT_deg` and `lat (WGS 84)` are all `lat`."""
    return re.sub(r"(?:deg(?:rees)?|dd|wgs84)$", "", re.sub(r"[\W_]", "", name.lower()))


def _usual_pair(source: Source, xs: Sequence[str], ys: Sequence[str]) -> tuple[str, str] | None:
    x, y = ([name for name in source.schema.names if _squashed(name) in usual] for usual in (xs, ys))
    if len(x) * len(y) > 1:
        raise GeodistError(f"{source.origin} has the columns {', '.join(x + y)}. Choose two with x= and y=.")
    return (x[0], y[0]) if x and y else None


def _usual_geometry(source: Source, options: ReadOptions) -> list[str]:
    texts = {*(options.as_text or ()), *options.known_texts}
    usual = [name for name in source.schema.names if _squashed(name) in _GEOMETRY_NAMES and name not in texts]
    return [name for name in usual if _GEOMETRY_TEXT.match(_first_text(source, name))]


def _first_text(source: Source, name: str) -> str:
    tables = (table for chunk in source.chunks for table in chunk.read([name]) if name in table.column_names)
    texts = (cell_values(conform(table, source.schema[name])).drop_null() for table in tables)
    return next((text[0].as_py() for text in texts if len(text)), "")


def _srids(texts: pa.Array) -> set[int]:
    found = pc.extract_regex(pc.utf8_slice_codeunits(texts, 0, 18), _SRID).drop_null()
    decimal, little, big = (filter(None, field.unique().to_pylist()) for field in found.flatten())
    swapped = (bytes.fromhex(digits)[::-1].hex() for digits in little)
    return {*map(int, decimal), *(int(digits, 16) for digits in (*swapped, *big))} - {0}


def _crs_of(srids: set[int]) -> Crs:
    """A database may have SRIDs of its own, which leave the CRS to `crs=`."""
    with suppress(GeodistError):
        return parse_crs(min(srids, default=None))
    return None


def _with_points(source: Source, x: str, y: str, crs: Crs) -> Source:
    [name] = unique_names(["geometry"], source.schema.names)
    parts = name, source.schema[x], source.schema[y], _is_geographic(crs)
    schema = Schema((*source.schema.columns, geometry(name, crs)), name)
    return replace(source, schema=schema, chunks=tuple(PointChunk(chunk, *parts) for chunk in source.chunks))


def _with_geometry(source: Source, names: Sequence[str], crs: Crs) -> Source:
    """Take columns of WKB, WKT or hexadecimal WKB as geometry. The first is the one that spatial operations use."""
    plain = [column for name in names if not (column := source.schema[name]).is_geometry]
    for column in plain:
        if column.type not in (WKB, TEXT, pa.null()):
            raise GeodistError(f"The column {column.name!r} of {source.origin} holds {column.type}, not WKB or WKT.")
    texts = tuple(column for column in plain if column.type == TEXT)
    # Other sources may lie where only a worker can read them.
    own = {c.name: _crs_of(_srids(pa.array([_first_text(source, c.name)]))) for c in texts if has_cells(source)}
    columns = tuple(geometry(c.name, own.get(c.name)) if c in plain else c for c in source.schema.columns)
    texts = tuple(replace(column, crs=own.get(column.name) or crs) for column in texts)
    # A chunk narrows itself by the geometry that its file names, so with another it is wrapped even if all is WKB.
    is_same = not texts and names[0] == source.schema.geometry
    chunks = source.chunks if is_same else tuple(ParsedChunk(chunk, texts) for chunk in source.chunks)
    return Source(source.origin, Schema(columns, names[0]), chunks)


def _from_text(texts: pa.Array) -> pa.Array:
    if pc.starts_with(texts, "SRID=", ignore_case=True).true_count:
        texts = pc.replace_substring_regex(texts, r"^(?i:SRID)=\d+;", "")
    is_hex = pc.match_substring_regex(texts, _HEX).fill_null(False)
    known_text = pc.if_else(is_hex, None, texts)
    shapes = from_objects(parsed(shapely.from_wkt, known_text.to_numpy(zero_copy_only=False)))
    if not is_hex.true_count:
        return shapes
    digits, offsets, _ = byte_buffers(texts.filter(is_hex).view(WKB))
    data = bytes.fromhex(digits[offsets[0] : offsets[-1]].tobytes().decode())
    buffers = [None, pa.py_buffer(np.asarray((offsets - offsets[0]) // 2)), pa.py_buffer(data)]
    return pc.replace_with_mask(shapes, is_hex, pa.Array.from_buffers(WKB, is_hex.true_count, buffers))
