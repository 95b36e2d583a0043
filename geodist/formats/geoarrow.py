"""Geometry columns in Arrow data from outside."""

import json
from functools import lru_cache

import pyarrow as pa

from geodist.geometry.crs import Crs, parse_crs
from geodist.geometry.wkb import from_objects

_PREFIX = "geoarrow."


def geometry_columns(fields: pa.Schema) -> dict[str, tuple[str, Crs]]:
    """The encoding and CRS of each GeoArrow column."""
    found = {}
    for field in fields:
        # Whether the type or the field holds these depends on whether some library has registered the extension.
        if isinstance(field.type, pa.ExtensionType):
            name, details = field.type.extension_name, field.type.__arrow_ext_serialize__()
        else:
            metadata = field.metadata or {}
            name = metadata.get(b"ARROW:extension:name", b"").decode()
            details = metadata.get(b"ARROW:extension:metadata")
        if name.startswith(_PREFIX):
            found[field.name] = name.removeprefix(_PREFIX), stated_crs(json.loads(details or "{}").get("crs"))
    return found


def stated_crs(crs: object) -> Crs:
    """From JSON metadata. PROJ takes 15 ms over a description, which each file of a data set repeats."""
    return _parsed_crs(json.dumps(crs))


@lru_cache(maxsize=64)
def _parsed_crs(text: str) -> Crs:
    return parse_crs(json.loads(text))


def to_wkb(table: pa.Table, encodings: dict[str, str]) -> pa.Table:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for name in encodings.keys() & columns.keys():
        values = columns[name]
        if isinstance(values.type, pa.ExtensionType):
            values = pa.chunked_array([chunk.storage for chunk in values.chunks], values.type.storage_type)
        if encodings[name] != "wkb":
            import geopandas

            field = pa.field(name, values.type, metadata={"ARROW:extension:name": _PREFIX + encodings[name]})
            frame = geopandas.GeoDataFrame.from_arrow(pa.table([values], pa.schema([field])))
            values = from_objects(frame.geometry.to_numpy())
        columns[name] = values
    return pa.table(columns)
