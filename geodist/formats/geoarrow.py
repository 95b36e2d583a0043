"""Geometry columns in Arrow data from outside."""

import json
import struct
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodist.errors import GeodistError, explained
from geodist.formats.geometry_text import wkb_from_text
from geodist.geometry.buffers import single
from geodist.geometry.crs import Crs, parse_crs
from geodist.geometry.globe.geography import may_bend, straightened
from geodist.geometry.wkb import WKB, from_objects, standardized, survey, to_objects
from geodist.kernels.wkb import TOO_FEW_POINTS

DEFAULT_CRS = "OGC:CRS84"  # Of GeoParquet.
SPHERICAL = " with spherical edges"  # After the name of an encoding.
METADATA_ERRORS = (ValueError, LookupError, TypeError, AttributeError)

_PREFIX = "geoarrow."
_LAYOUTS = ("point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon")  # As WKB numbers them.
_FLAVOURS = {"xy": 0, "xyz": 1000, "xym": 2000, "xyzm": 3000}
_NOTHING = pa.scalar(b"", WKB)


def geometry_columns(fields: pa.Schema) -> dict[str, tuple[str, Crs]]:
    """The encoding and CRS of each column that GeoParquet's metadata or GeoArrow describes, the primary one first."""
    found, curved = {}, set()
    with explained("Cannot understand the metadata of the geometry", *METADATA_ERRORS):
        for field in fields:
            # Whether the type or the field holds these depends on whether some library has registered the extension.
            if isinstance(field.type, pa.ExtensionType):
                name, text = field.type.extension_name, field.type.__arrow_ext_serialize__()
            else:
                metadata = field.metadata or {}
                name = metadata.get(b"ARROW:extension:name", b"").decode()
                text = metadata.get(b"ARROW:extension:metadata")
            if name.startswith(_PREFIX) or name == "ogc.wkb":
                details = json.loads(text or "{}")
                found[field.name] = name.partition(".")[2], stated_crs(details.get("crs"))
                if details.get("edges") not in (None, "planar"):
                    curved.add(field.name)
        geo = geo_metadata(fields)
        for name, details in geo["columns"].items():
            # The metadata of a table outlives changes to its columns, which describe themselves better.
            own = found.get(name, (details["encoding"].lower(), None))
            if name in found or _can_hold(fields.field(name).type, own[0]):
                found[name] = own[0], own[1] or stated_crs(details.get("crs", DEFAULT_CRS))
                if details.get("edges") not in (None, "planar"):
                    curved.add(name)
    for name in curved:
        found[name] = found[name][0] + SPHERICAL, found[name][1]
    return dict(sorted(found.items(), key=lambda item: item[0] != geo.get("primary_column")))


def geo_metadata(fields: pa.Schema) -> dict[str, Any]:
    """GeoParquet's, for the columns that are there."""
    geo: dict[str, Any] = json.loads((fields.metadata or {}).get(b"geo", "{}"))
    return geo | {"columns": {name: each for name, each in geo.get("columns", {}).items() if name in fields.names}}


def _can_hold(kind: pa.DataType, encoding: str) -> bool:
    if encoding == "wkb":
        return kind in (pa.binary(), WKB, pa.binary_view(), pa.null()) or pa.types.is_dictionary(kind)
    return encoding == "wkt" or bool(pa.types.is_nested(kind))


def stated_crs(crs: object) -> Crs:
    """From JSON metadata. PROJ takes 15 ms over a description, which each file of a data set repeats."""
    return _parsed_crs(json.dumps(crs))


@lru_cache(maxsize=64)
def _parsed_crs(text: str) -> Crs:
    return parse_crs(json.loads(text))


def to_wkb(table: pa.Table, encodings: dict[str, str]) -> pa.Table:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for name in encodings.keys() & columns.keys():
        values, encoding = columns[name], encodings[name].removesuffix(SPHERICAL)
        if isinstance(values.type, pa.ExtensionType):
            values = pa.chunked_array([chunk.storage for chunk in values.chunks], values.type.storage_type)
        if encoding == "wkt":
            values = pa.chunked_array(
                [wkb_from_text(single(values).cast(pa.large_string()), f"the column {name!r}", 0)]
            )
        elif encoding != "wkb":
            if encoding not in _LAYOUTS:
                raise GeodistError(f"The column {name!r} is in the encoding {encoding!r}. Convert it to WKB.")
            with explained(f"The column {name!r} does not have GeoArrow's {encoding} layout", *METADATA_ERRORS):
                code = _LAYOUTS.index(encoding) + 1
                values = pa.chunked_array([_encoded(chunk, code, _axes(values.type)) for chunk in values.chunks], WKB)
        columns[name] = values if encoding == encodings[name] else _with_straight_edges(single(values.cast(WKB)), name)
    return pa.table(columns)


def _with_straight_edges(shapes: pa.Array, name: str) -> pa.Array:
    """Long edges get the vertices that make straight lines follow them. Bad rows are left to the later check."""
    found = survey(shapes)
    if not (bends := may_bend(found.boxes) & (found.faults <= TOO_FEW_POINTS)).any():
        return shapes
    bent, _ = standardized(shapes.filter(bends), lambda _: f"a row of the column {name!r}")
    return pc.replace_with_mask(shapes, bends, from_objects(straightened(to_objects(bent))))


def _axes(kind: pa.DataType) -> str:
    """Such as "xym"."""
    if pa.types.is_struct(kind):
        return "".join(kind.names)
    if pa.types.is_fixed_size_list(kind):
        return str(kind.value_field.name) if kind.value_field.name in _FLAVOURS else "xyzm"[: kind.list_size]
    return _axes(kind.value_type)


def _encoded(values: pa.Array, code: int, axes: str) -> pa.Array:
    """WKB is put together from the inside. geopandas would take M values for Z."""
    if code == 1:
        body = _positions(values, axes)
    elif code == 2:
        body = _counted(values, _positions(values.flatten(), axes))
    elif code == 3:
        rings = values.flatten()
        body = _counted(values, _counted(rings, _positions(rings.flatten(), axes)))
    else:
        body = _counted(values, _encoded(values.flatten(), code - 3, axes))
    header = pa.scalar(struct.pack("<BI", 1, code + _FLAVOURS[axes]), WKB)
    return pc.if_else(values.is_valid(), pc.binary_join_element_wise(header, body, _NOTHING), None)


def _positions(values: pa.Array, axes: str) -> pa.Array:
    if pa.types.is_struct(values.type):
        numbers = values.flatten()
    else:
        numbers = [pc.list_element(values, axis) for axis in range(len(axes))]
    return _as_bytes(np.column_stack([axis.to_numpy(zero_copy_only=False) for axis in numbers]).astype("<f8"))


def _counted(lists: pa.Array, items: pa.Array) -> pa.Array:
    counts = pc.list_value_length(lists).fill_null(0).to_numpy()
    joined = pc.binary_join(pa.LargeListArray.from_arrays(np.r_[0, counts.cumsum()], items), _NOTHING)
    return pc.binary_join_element_wise(_as_bytes(counts.astype("<u4")[:, None]), joined, _NOTHING)


def _as_bytes(rows: np.ndarray) -> pa.Array:
    kind = pa.binary(rows.itemsize * rows.shape[1])
    return pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(rows)]).cast(WKB)
