"""Geometry made from plain columns: WKB, WKT, or x and y."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodist.errors import GeodistError
from geodist.formats.geometry_text import stated_srids, wkb_from_text
from geodist.formats.options import ReadOptions
from geodist.formats.parquet.reader import ParquetChunk
from geodist.formats.source import (
    Chunk,
    Place,
    Source,
    conform,
    converted,
    first_values,
    geometry,
    has_column,
    unique_names,
)
from geodist.formats.spilled import SpilledChunk
from geodist.formats.type_inference import TEXT, cell_values, has_cells, with_types
from geodist.geometry.crs import Crs, crs_name, parse_crs, same_crs, to_pyproj
from geodist.geometry.functions.constructors import points
from geodist.geometry.schema import Column, Schema
from geodist.geometry.stated import crs_of_srid
from geodist.geometry.wkb import WKB, is_no_data
from geodist.kernels.jit import Floats

_GEOMETRY_TEXT = re.compile(
    r"SRID=|(?:MULTI)?(?:POINT|LINESTRING|POLYGON)|GEOMETRYCOLLECTION|0[01][0-9A-F]{16}"
    r"|CIRCULARSTRING|COMPOUNDCURVE|CURVEPOLYGON|MULTICURVE|MULTISURFACE",
    re.IGNORECASE,
)
_GEOMETRY_NAMES = ("geometry", "geom", "wkt", "thegeom", "wktgeom", "geomwkt", "geometrywkt", "wkbgeometry", "shape")
_LONGITUDES = ("longitude", "lon", "lng", "long", "decimallongitude", "stoplon", "längengrad")
_AXES_IN_WGS84 = re.compile(r"x(wgs84|4326) y\1|(wgs84)x \2y")
_LATITUDES = ("latitude", "lat", "decimallatitude", "stoplat", "breitengrad")
# Within the name of a column that the user chose. A short form counts as a word, or at the end.
_LONGITUDE_WORD = re.compile(r"longitud|l(?:ä|ae)nge|经度|経度|долгота|\b(?:lon|lng|long)\b|(?:lon|lng|long)$")
_LATITUDE_WORD = re.compile(r"latitud|breite|纬度|緯度|широта|\b(?:lat|lati|latt)\b|lat$")


@dataclass(frozen=True)
class ParsedChunk:
    chunk: Chunk
    columns: tuple[Column, ...]  # Of text or WKB, each with the CRS that its geometry will have.

    @property
    def place(self) -> Place:
        return self.chunk.place

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        first_row = self.place.first_row
        for table in self.chunk.read(names):
            for column in (column for column in self.columns if has_column(table, column.name)):
                where, values = f"the column {column.name!r} of {self.place.origin}", _cleaned(conform(table, column))
                for srid, row in stated_srids(values).items():
                    if (crs := crs_of_srid(srid)) is not None and not same_crs(crs, column.crs):
                        fix = "Give geometry=[] to keep it as it is" if column.crs else f"Declare it with crs={srid}"
                        raise GeodistError(
                            f"Row {first_row + row} of {where} has the SRID {srid}, but {crs_name(column.crs)}. {fix}."
                        )
                if column.type == TEXT:
                    shapes = wkb_from_text(values, where, first_row)
                    table = table.set_column(table.column_names.index(column.name), column.name, shapes)
            yield table
            first_row += table.num_rows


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
        others, first_row = [name for name in names if name != self.name], self.place.first_row
        for table in self.chunk.read(list(dict.fromkeys([*others, self.x.name, self.y.name]))):
            x, y = self._coordinates(table, self.x, 360, first_row), self._coordinates(table, self.y, 90, first_row)
            shapes, missing = points(x, y), np.isnan(x) | np.isnan(y)
            yield table.append_column(self.name, pc.if_else(missing, None, shapes) if missing.any() else shapes)
            first_row += table.num_rows

    def _coordinates(self, table: pa.Table, column: Column, most_degrees: int, first_row: int) -> Floats:
        values, where = conform(table, column), f"the column {column.name!r} of {self.place.origin}"
        if column.type == TEXT:
            values = pc.replace_substring(cell_values(values), ",", ".")
        hint = "Mend it, name other columns with x= and y=, or give geometry=[] for a table without geometry"
        problem = f"has a value that is no coordinate. {hint}"
        floats = converted(lambda some: some.cast(pa.float64()), values, where, first_row, problem)
        numbers: Floats = floats.to_numpy(zero_copy_only=False)
        if (numbers < -1e38).any():
            numbers = np.where(is_no_data(numbers), np.nan, numbers)
        if self.in_degrees and (beyond := abs(numbers) > most_degrees).any():
            raise GeodistError(
                f"Row {first_row + beyond.argmax()} of {where} has {numbers[beyond][0]}, "
                f"which is beyond {most_degrees} degrees. "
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
    points_crs = crs or (parse_crs("EPSG:4326") if pair and _is_lonlat(*pair) else None)
    if pair and crs is None and points_crs is None and _is_lonlat(*pair[::-1]):
        raise GeodistError(f"x= is the longitude and y= the latitude, so give x={pair[1]!r} and y={pair[0]!r}.")
    if has_cells(source):
        source = with_types(source, options, pair or (), _is_geographic(points_crs))
    if pair is not None:
        source = _with_points(source, *pair, points_crs)
    elif names:
        source = _with_geometry(source, names, crs)
    elif _has_srid(source):
        source = _with_geometry(source, [source.schema.require_geometry("An SRID")], crs)
    return source.with_crs(crs)


def _is_geographic(crs: Crs) -> bool:
    system = to_pyproj(crs)
    return system is not None and system.is_geographic and system.axis_info[0].unit_name == "degree"


def _squashed(name: str) -> str:
    """`Lat`, `LAT_deg` and `lat (WGS 84)` are all `lat`."""
    return re.sub(r"(?:deg(?:rees)?|dd|wgs84)$", "", re.sub(r"[\W_]", "", name.lower()))


def _is_lonlat(x: str, y: str) -> bool:
    """As for `pickup_longitude`, `startLng`, `lon1`, `INTPTLON` and `X_WGS84`."""
    if _AXES_IN_WGS84.fullmatch(" ".join(re.sub(r"[\W_]", "", name.lower()) for name in (x, y))):
        return True
    x, y = (" ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower() for name in (x, y))
    is_usual = _squashed(x) in _LONGITUDES and _squashed(y) in _LATITUDES
    return is_usual or bool(_LONGITUDE_WORD.search(x) and _LATITUDE_WORD.search(y))


def _usual_pair(source: Source, xs: Sequence[str], ys: Sequence[str]) -> tuple[str, str] | None:
    x, y = ([name for name in source.schema.names if _squashed(name) in usual] for usual in (xs, ys))
    if len(x) * len(y) > 1:
        raise GeodistError(f"{source.origin} has the columns {', '.join(x + y)}. Choose two with x= and y=.")
    return (x[0], y[0]) if x and y else None


def _usual_geometry(source: Source, options: ReadOptions) -> list[str]:
    texts = {*(options.as_text or ()), *options.known_texts}
    usual = [name for name in source.schema.names if _squashed(name) in _GEOMETRY_NAMES and name not in texts]
    firsts = {name: first_values(source, name, cell_values)[:1].to_pylist() for name in usual}
    return [name for name, first in firsts.items() if first and _GEOMETRY_TEXT.match(first[0])]


def _cleaned(values: pa.Array) -> pa.Array:
    return cell_values(values) if values.type == TEXT else values


def _has_srid(source: Source) -> bool:
    """GDAL writes none, and a look at its first rows would cost as much as a whole chunk."""
    unplaced = [column for column in source.schema.columns if column.is_geometry and column.crs is None]
    is_arrow = all(isinstance(chunk, SpilledChunk | ParquetChunk) for chunk in source.chunks)
    return is_arrow and any(_stated_crs(source, column) for column in unplaced)


def _stated_crs(source: Source, column: Column) -> Crs:
    """The SRID in the first value, which all others must share."""
    return next(map(crs_of_srid, stated_srids(first_values(source, column.name, _cleaned)[:1])), None)


def _with_points(source: Source, x: str, y: str, crs: Crs) -> Source:
    for column in (source.schema[x], source.schema[y]):
        tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
        if column.type != TEXT and not any(test(column.type) for test in tests):
            raise GeodistError(f"The column {column.name!r} of {source.origin} holds {column.type}, not coordinates.")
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
    unplaced = [c for c in source.schema.columns if (c.is_geometry or c in plain) and c.crs is None]
    own = {c.name: None if c.type == pa.null() else _stated_crs(source, c) for c in unplaced}
    columns = tuple(geometry(c.name, own[c.name]) if c.name in own else c for c in source.schema.columns)
    checked = tuple(replace(c, crs=own[c.name] or crs) for c in unplaced if c.type != pa.null())
    # A chunk narrows itself by the geometry that its file names, so with another it is wrapped even if all is WKB.
    is_same = not checked and names[0] == source.schema.geometry
    chunks = source.chunks if is_same else tuple(ParsedChunk(chunk, checked) for chunk in source.chunks)
    return Source(source.origin, Schema(columns, names[0]), chunks)
