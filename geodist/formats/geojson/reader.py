"""Reads GeoJSON through GDAL. A file that shows a sign of what GDAL would misread is read from a mended copy."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodist.errors import GeodistError
from geodist.formats.archives import in_utf8
from geodist.formats.gdal.reader import Layer, chosen_layer, opened_layer, typed_source
from geodist.formats.gdal.streams import GEOMETRY
from geodist.formats.geojson.mending import NUL, SEQUENCES, Features, as_collection, mended
from geodist.formats.options import Reading
from geodist.formats.source import Source, geometry
from geodist.formats.type_inference import TEXT, TIMES
from geodist.geometry.buffers import single
from geodist.geometry.crs import Crs, crs_name, horizontal, parse_crs, same_crs, to_pyproj
from geodist.geometry.schema import Column, Schema
from geodist.geometry.wkb import WKB, from_bytes, survey

SUFFIXES = (".geojson", ".json", *SEQUENCES)

_HEAD = 1 << 16
_JSON_FIRST = re.compile(rb"(?:\xef\xbb\xbf)?[\s\x1e]*(?:[\[{]|\Z)")
_GEOJSON_KEYS = re.compile(rb'"type"\s*:\s*"Feature|"coordinates"\s*:')
# TopoJSON, ESRI's JSON and JSON-FG, which are left to GDAL.
_OTHER_JSON = re.compile(
    rb'"type"\s*:\s*"Topology"|"arcs"\s*:\s*\[\s*\[|"geometryType"\s*:\s*"esri'
    rb'|"features"\s*:\s*\[\s*\{\s*"(?:attributes"|geometry"\s*:\s*\{\s*"(?:x|points|paths|rings)")'
)
_STRING = r'"(?:[^"\\]|\\.)*"'
_ID = re.compile(rf'"id"\s*:\s*({_STRING}|[^\sn,}}][^\s,}}]*)'.encode())
_CRS = re.compile(rb'"crs"\s*:\s*("[^"]*"|\{(?:[^{}]|\{[^{}]*\})*\})')
_NUMBER = r"[-+.\deE\s]+"
# A null among the coordinates, a fourth number in a position, and a NUL.
_SIGNS = [rf'"coordinates"\s*:[-+.\deE,\s\[\]]*(?:null|\[(?:{_NUMBER},){{3}})', r"\\u0000"]
_TEXT_OR_FRACTION = re.compile(rf"({_STRING})|-?\d+\.\d+(?:e[-+]?\d+)?")


class _Doubt(Exception):
    """GDAL may have misread the file."""


@dataclass
class _Seen:
    """What the rows tell of the file."""

    row_numbers: list[pa.Array] = field(default_factory=list)
    ids: list[pa.Array] = field(default_factory=list)  # The property of that name, as text.
    in_properties: dict[str, int] = field(default_factory=lambda: {"id": 0, "crs": 0})  # How often each is a key.
    placed: int = 0
    far: int = 0  # Rows that cannot be in degrees, even with x and y swapped.
    is_beyond_degrees: bool = False

    def watch(self, layer: Layer) -> Iterator[pa.Table]:
        nested = [name for name, own in layer.fields.items() if isinstance(own.type, pa.JsonType)]
        for table in layer.tables:
            self.row_numbers += table.column(0).chunks
            if "id" in table.column_names[1:] and not pa.types.is_list(table["id"].type):
                self.ids += table["id"].cast(pa.string()).chunks
            for key in self.in_properties:
                if key in table.column_names[1:]:
                    self.in_properties[key] += pc.count(table[key]).as_py()
                for name in nested:
                    self.in_properties[key] += pc.sum(pc.count_substring(table[name], f'"{key}":')).as_py() or 0
            boxes = survey(single(table[GEOMETRY]).cast(WKB)).boxes
            x, y = np.maximum(-boxes.xmin, boxes.xmax), np.maximum(-boxes.ymin, boxes.ymax)
            self.placed += int((x >= 0).sum())
            self.far += int((np.maximum(x, y) > 360).sum())
            self.is_beyond_degrees |= bool(((x > 360) | (y > 90.001)).any())
            for name in nested:
                table = table.set_column(table.column_names.index(name), name, _as_written(single(table[name])))
            yield table


def is_geojson(path: Path) -> bool:
    """By its content, as it is also published under names such as .csv and .txt."""
    with path.open("rb") as file:
        head = file.read(_HEAD).replace(b"\0", b"").lstrip(b"\xff\xfe")  # It may be in UTF-16.
    if b'"coordRefSys"' in head or (_OTHER_JSON.search(head) and b'"FeatureCollection"' not in head):
        return False
    if path.suffix.lower() in SUFFIXES:
        return _JSON_FIRST.match(head) is not None
    return bool(_JSON_FIRST.match(head) and _GEOJSON_KEYS.search(head))


def open_geojson(path: Path, origin: str, reading: Reading) -> Source:
    path = in_utf8(path, origin, reading)
    if reading.options.layer is not None:
        chosen_layer(path, origin, reading.options.layer)
    path = as_collection(path, reading.disk)
    try:
        source, seen, systems = _read_as_it_is(path, origin, reading)
    except (_Doubt, GeodistError):  # The copy is also the way to an error that names its row.
        path, systems = mended(path, origin, reading.disk)
        source, seen = _read_mended(path, origin, reading)
    crs = _crs(systems, seen, origin, parse_crs(reading.options.crs))
    columns = (*source.schema.columns[:-1], geometry(GEOMETRY, crs))
    return replace(source, schema=Schema(columns, GEOMETRY))


def _read_as_it_is(path: Path, origin: str, reading: Reading) -> tuple[Source, _Seen, dict[str, int]]:
    seen = _Seen()
    with pa.memory_map(str(path)) as file, _opened(path, origin) as layer:
        content = file.read_buffer()
        signs = "|".join([*_SIGNS, *_signs_of_coercion(layer.fields.values())])
        if layer.schema.geometry is None or pc.match_substring_regex(from_bytes(content), signs).true_count:
            raise _Doubt
        source = _source(layer, seen.watch(layer), origin, reading)
    numbers = pa.chunked_array(seen.row_numbers, pa.int64())
    # GDAL passes over members that are not features. Counting keys spares most files a second parse.
    stated = _CRS.findall(content)
    counts = (_count(content, '"geometry"'), _count(content, '"coordinates"'), _count(content, '"properties"'))
    may_have_more = max(*counts[:2], counts[2] - len(stated)) > len(numbers) or not len(numbers)
    if may_have_more and sum(1 for _ in Features(path, origin)) > len(numbers):
        raise _Doubt
    # GDAL follows only a `crs` member of the collection itself.
    systems = dict.fromkeys((each.decode() for each in stated), 0)
    if systems and (len(systems) > 1 or seen.in_properties["crs"]):
        raise _Doubt
    if systems and len(stated) < len(numbers) and not same_crs(_stated_crs(*systems), horizontal(source.schema.crs)):
        raise _Doubt
    row_number, *names = source.schema.names
    if not _ids_are_row_numbers(_ID.findall(content), numbers, seen, row_number == "id"):
        source = replace(source, schema=source.schema.select(names))
    return source, seen, systems


def _read_mended(path: Path, origin: str, reading: Reading) -> tuple[Source, _Seen]:
    def with_nuls(table: pa.Table) -> pa.Table:
        columns = [pc.replace_substring(c, NUL, "\0") if c.type == pa.string() else c for c in table.columns]
        return pa.table(columns, table.column_names)

    seen = _Seen()
    with _opened(path, origin) as layer:
        source = _source(layer, map(with_nuls, seen.watch(layer)), origin, reading)
    # Ids are as wide as they are in a file that needs no mending.
    columns = (Column("id", pa.int64()) if c == Column("id", pa.int32()) else c for c in source.schema.columns[1:])
    return replace(source, schema=Schema(tuple(columns), GEOMETRY)), seen


def _opened(path: Path, origin: str) -> AbstractContextManager[Layer]:
    # GDAL would take the code 10-11-12 for a date, and the 30th of February for a day in March.
    return opened_layer(path, origin, first="id", return_fids=True, DATE_AS_STRING="YES")


def _source(layer: Layer, tables: Iterable[pa.Table], origin: str, reading: Reading) -> Source:
    kinds = {column.name: TIMES for column in layer.schema.columns if column.type == TEXT}
    return typed_source(layer.schema, tables, kinds, {}, origin, reading)


def _count(content: pa.Buffer, key: str) -> int:
    return int(pc.count_substring_regex(from_bytes(content), key)[0].as_py())


def _signs_of_coercion(fields: Iterable[pa.Field]) -> Iterator[str]:
    """Patterns for a property whose value GDAL would change to fit its column, as it makes 1 of true."""
    keys: dict[str, list[str]] = {}
    for own in fields:
        is_list = pa.types.is_list(own.type)
        kind = own.type.value_type if is_list else own.type
        misfit = r"-?\d+[.eE]|-?\d{19}"  # Among text, these would get 17 digits.
        if pa.types.is_floating(kind):
            misfit = r"true|false|-?\d{16,}\s*[,}\]]"
        elif pa.types.is_integer(kind):
            misfit = "true|false"
        if is_list:
            misfit = rf'[^\s\[n]|\[(?:(?:{_STRING}|[^"\]])*,)?\s*(?:{misfit})'
        # Other characters may be written as escapes.
        keys.setdefault(misfit, []).append(re.sub(r"[^\w ]+", '[^"]+', own.name, flags=re.ASCII))
    return (rf'"(?:{"|".join(names)})"\s*:\s*(?:{misfit})' for misfit, names in keys.items())


def _ids_are_row_numbers(ids: list[bytes], numbers: pa.ChunkedArray, seen: _Seen, is_name_free: bool) -> bool:
    """GDAL takes whole ids for its row numbers, but makes up numbers for those that are missing, text or repeated."""
    if len(ids) == seen.in_properties["id"]:
        return False
    keys, rows = pc.ascii_trim(pa.array(ids, pa.binary()).view(pa.string()), '"'), len(numbers)
    if is_name_free and not seen.in_properties["id"] and keys.equals(single(numbers.cast(pa.string()))):
        return True
    if not is_name_free and len(ids) == 2 * rows == 2 * seen.in_properties["id"]:
        # Each feature has both an id and a property of that name. Ids that repeat it or count the rows say nothing.
        counted = pa.array(np.arange(rows)).cast(pa.string())
        others = [keys[start::2] for start in (0, 1) if not keys[start::2].equals(counted)]
        if all(other.equals(single(pa.chunked_array(seen.ids, pa.string()))) for other in others):
            return False
    raise _Doubt


def _as_written(texts: pa.Array) -> pa.Array:
    """In nested values, GDAL spells 1.1 as 1.1000000000000001."""
    spoilt = pc.match_substring_regex(texts, r"(?s)^[\[{].*[.\d]{17}").fill_null(False)
    if not spoilt.true_count:
        return texts
    short = [_TEXT_OR_FRACTION.sub(lambda m: m[1] or repr(float(m[0])), t) for t in texts.filter(spoilt).to_pylist()]
    return pc.replace_with_mask(texts, spoilt, pa.array(short, texts.type))


def _crs(systems: dict[str, int], seen: _Seen, origin: str, declared: Crs) -> Crs:
    """The stated CRS, or else longitude and latitude, unless the coordinates or `crs=` say otherwise."""
    lonlat = parse_crs("EPSG:4326")
    if systems.keys() <= {"null"}:
        system = to_pyproj(declared)
        # For coordinates that may be degrees, a projected crs= is more likely meant as to_crs=, and so is refused.
        if system is not None and (system.is_geographic or seen.is_beyond_degrees or not seen.placed):
            return declared
        return None if 2 * seen.far > seen.placed else lonlat
    first = _stated_crs(next(iter(systems)))
    for text, row in systems.items():
        if (crs := _stated_crs(text)) is None and declared is None:
            raise GeodistError(f"{origin} states a CRS that is unknown: {text:.200}. Declare the CRS with crs=.")
        if not same_crs(crs, first):
            raise GeodistError(f"{origin} starts in {crs_name(first)}, but its row {row} is in {crs_name(crs)}.")
    return first


def _stated_crs(text: str) -> Crs:
    """None if it is unknown. Longitude and latitude are EPSG:4326 with or without heights."""
    lonlat = parse_crs("EPSG:4326")
    with suppress(GeodistError, ValueError, AttributeError):
        name = json.loads(text) or "EPSG:4326"
        if isinstance(name, dict):
            details = name.get("properties") or {}
            name = next(filter(None, map(details.get, ("name", "code", "urn", "href"))), name)
        crs = parse_crs("OGC:CRS84" if name == "CRS84" else name)
        system = to_pyproj(crs)
        return lonlat if system and not system.is_compound and same_crs(horizontal(crs), lonlat) else crs
    return None
