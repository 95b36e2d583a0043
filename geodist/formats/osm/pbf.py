"""Reads an .osm.pbf file through GDAL into the tables of Geofabrik's shapefile layout."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodist.formats.archives import new_folder
from geodist.formats.gdal.streams import GEOMETRY, checked_batches, open_stream
from geodist.formats.options import Reading
from geodist.formats.osm.classes import CLASSES, OsmClass
from geodist.formats.source import Source, attribute, geometry
from geodist.formats.spilled import SpilledChunk, spilled_chunks
from geodist.geometry.crs import parse_crs
from geodist.geometry.schema import Schema
from geodist.settings import settings
from geodist.storage.stores.base import Scratch

_POINTS = ("natural", "places", "pofw", "pois", "traffic", "transport")
# The layer of GDAL's that each table comes from.
TABLES = (
    dict.fromkeys(_POINTS, "points")
    | dict.fromkeys(("railways", "roads", "waterways"), "lines")
    | dict.fromkeys(("buildings", "landuse", "water", *(f"{name}_a" for name in _POINTS)), "multipolygons")
)
_ATTRIBUTES = {
    "buildings": ("name", "type"),
    "places": ("population", "name"),
    "railways": ("name", "layer", "bridge", "tunnel"),
    "roads": ("name", "ref", "oneway", "maxspeed", "layer", "bridge", "tunnel"),
    "waterways": ("width", "name"),
}
# A closed way with one of these tags is an area.
_AREA_TAGS = (
    "aeroway,amenity,building,historic,landuse,leisure,man_made,natural,place,shop,tourism,highway=services,"
    "railway=station,railway=halt,waterway=riverbank,waterway=dock,waterway=dam,waterway=weir"
)
_ONE_POLYGON = bytes([1, 6, 0, 0, 0, 1, 0, 0, 0])
_KILOMETRES_IN_A_MILE = 1.609344
_BATCH_ROWS = 1 << 15


def open_pbf(path: Path, origin: str, tables: Sequence[str], reading: Reading) -> dict[str, Source]:
    """GDAL needs all nodes to make a way, so tasks share the work by kind of geometry and not by range."""
    reading.options.refuse(origin, "encoding")
    config = new_folder(reading.disk) / "osmconf.ini"
    config.write_text(_settings(), "utf-8")
    layers = [layer for layer in ("multipolygons", "lines", "points") if layer in map(TABLES.get, tables)]
    calls = [
        partial(_read, path, origin, layer, [t for t in tables if TABLES[t] == layer], config, reading.scratch)
        for layer in layers
    ]
    sources = {name: source for found in reading.run_all(calls) for name, source in found.items()}
    return {name: sources[name] for name in tables}


def _settings() -> str:
    classes = [each for keys in CLASSES.values() for listed in keys.values() for each in listed]
    tags = {key for keys in CLASSES.values() for key in keys} | {key for each in classes for key in each.further}
    tags |= {"name", "junction", *(name for names in _ATTRIBUTES.values() for name in names)} - {"type"}
    section = f"osm_id=yes\nother_tags=no\nattributes={','.join(sorted(tags))}\n"
    layers = ("points", "lines", "multipolygons", "multilinestrings", "other_relations")
    general = f"closed_ways_are_polygons={_AREA_TAGS}\nattribute_name_laundering=no\n"
    return general + "".join(f"[{layer}]\n{section}" for layer in layers)


def _read(path: Path, origin: str, layer: str, tables: list[str], config: Path, scratch: Scratch) -> dict[str, Source]:
    held: dict[str, list[pa.Table]] = defaultdict(list)
    chunks: dict[str, list[SpilledChunk]] = defaultdict(list)

    def put_away(table: str) -> None:
        first_row = sum(chunk.place.rows for chunk in chunks[table])
        rows = pa.concat_tables(held.pop(table)).combine_chunks()
        chunks[table] += spilled_chunks([rows], {}, f"the {table} of {origin}", first_row, scratch)

    with open_stream(path, origin, layer=layer, batch_size=_BATCH_ROWS, CONFIG_FILE=str(config)) as (_, reader):
        none = pa.RecordBatch.from_pylist([], reader.schema)
        for batch in checked_batches(reader):
            for table in tables:
                held[table].append(_rows(batch, table))
                if sum(rows.nbytes for rows in held[table]) > settings.chunk_bytes // 4:
                    put_away(table)
    for table in list(held):
        put_away(table)
    crs, sources = parse_crs("EPSG:4326"), {}
    for table in tables:
        columns = (*map(attribute, list(_rows(none, table).schema)[:-1]), geometry(GEOMETRY, crs))
        sources[table] = Source(origin, Schema(columns, GEOMETRY), tuple(chunks[table]))
    return sources


def _rows(batch: pa.RecordBatch, table: str) -> pa.Table:
    family = table.removesuffix("_a")
    classes = [each for listed in CLASSES[family].values() for each in listed]
    codes = np.array([each.code for each in classes], np.int32)
    rows, chosen, first = [], [], 0
    for key, listed in CLASSES[family].items():
        numbers = _classify(batch, key, listed)
        rows.append(np.flatnonzero(numbers >= 0))
        chosen.append(first + numbers[rows[-1]])
        first += len(listed)
    # Two keys may lead to one class, as landuse=forest and natural=wood do.
    _, distinct = np.unique(np.concatenate(rows) << 16 | codes[np.concatenate(chosen)], return_index=True)
    found, numbers = batch.take(np.concatenate(rows)[distinct]), np.concatenate(chosen)[distinct]
    ids = [found[name] for name in ("osm_id", "osm_way_id") if name in found.schema.names]
    shapes = found.columns[-1]
    shapes = (shapes.storage if isinstance(shapes, pa.ExtensionArray) else shapes).cast(pa.large_binary())
    # GDAL makes a multipolygon of every area.
    shapes = pc.if_else(
        pc.starts_with(shapes, _ONE_POLYGON), pc.binary_replace_slice(shapes, 0, len(_ONE_POLYGON), b""), shapes
    )
    columns = {"osm_id": pc.coalesce(*ids), "code": codes[numbers]}
    columns["fclass"] = pa.array([each.name for each in classes]).take(numbers)
    columns |= {name: _COMPUTED[name](found) for name in _ATTRIBUTES.get(family, ("name",))}
    return pa.table(columns | {GEOMETRY: shapes})


def _classify(batch: pa.RecordBatch, key: str, classes: list[OsmClass]) -> np.ndarray:
    """For each row, the number of its class, or -1."""
    values = batch[key].dictionary_encode()
    words, positions = values.dictionary.to_pylist(), values.indices.fill_null(len(values.dictionary)).to_numpy()
    plain = {each.value: number for number, each in enumerate(classes) if not each.further}
    numbers = np.array([*(-1 if word == "no" else plain.get(word, plain.get("*", -1)) for word in words), -1])[
        positions
    ]
    for number, each in enumerate(classes):
        if each.further and each.value in words:
            tags = {key: each.value} | each.further
            fits = reduce(pc.and_, (_is(batch, tag, value) for tag, value in tags.items()))
            numbers[fits.to_numpy(zero_copy_only=False)] = number
    return np.asarray(numbers)


def _is(rows: pa.RecordBatch, tag: str, *values: str) -> pa.Array:
    return pc.is_in(rows[tag], pa.array(values))


def _whole(tag: str, kind: pa.DataType, rows: pa.RecordBatch) -> pa.Array:
    """The number that the tag starts with, or 0."""
    digits = pc.extract_regex(rows[tag], r"^\s*(?P<number>-?\d{1,9}(?:\.\d+)?)(?:\D|$)")
    numbers = pc.struct_field(digits, "number").cast(pa.float64()).fill_null(0)
    if tag == "maxspeed":
        in_miles = pc.ends_with(rows[tag], "mph").fill_null(False)
        return pc.floor(pc.if_else(in_miles, pc.multiply(numbers, _KILOMETRES_IN_A_MILE), numbers)).cast(kind)
    return pc.round(numbers, round_mode="half_up").cast(kind)


def _flag(tag: str, rows: pa.RecordBatch) -> pa.Array:
    return pc.if_else(pc.and_(rows[tag].is_valid(), pc.invert(_is(rows, tag, "no", "false", "0"))), "T", "F")


def _oneway(rows: pa.RecordBatch) -> pa.Array:
    """F runs only with the line's direction, T only against it, and B both ways."""
    is_implied = pc.and_(rows["oneway"].is_null(), _is(rows, "junction", "roundabout"))
    is_forward = pc.or_(_is(rows, "oneway", "yes", "true", "1"), is_implied)
    return pc.if_else(is_forward, "F", pc.if_else(_is(rows, "oneway", "-1", "reverse"), "T", "B"))


_COMPUTED: dict[str, Callable[[pa.RecordBatch], pa.Array]] = {
    "name": lambda rows: rows["name"],
    "ref": lambda rows: rows["ref"],
    "type": lambda rows: pc.if_else(_is(rows, "building", "yes"), None, rows["building"]),
    "oneway": _oneway,
    **{tag: partial(_flag, tag) for tag in ("bridge", "tunnel")},
    **{tag: partial(_whole, tag, pa.int32()) for tag in ("maxspeed", "width")},
    **{tag: partial(_whole, tag, pa.int64()) for tag in ("layer", "population")},
}
