"""The CRS that EWKB, EWKT, GeoJSON or a shapely object states for itself."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.errors import GeodistError
from geodist.geometry.buffers import byte_buffers
from geodist.geometry.crs import Crs, parse_crs
from geodist.geometry.wkb import WKB, Objects

EWKT_PREFIX = r"(?i)^\s*SRID=(?P<name>-?\d+)\s*;"
_GEOJSON = r'"crs"\s*:\s*\{[^}]*?"(?:name|code|href)"\s*:\s*"?(?P<name>[^"},]+)'
_HAS_SRID = 0x20


def stated_names(values: pa.Array) -> pa.Array:
    """For each row the name or the code of its CRS, as text, or null."""
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        names = pa.nulls(len(values), values.type)
        for sign, pattern in [("=", EWKT_PREFIX), ('"crs"', _GEOJSON)]:
            if pc.match_substring(values, sign).true_count:
                names = pc.coalesce(names, pc.struct_field(pc.extract_regex(values, pattern), 0))
        codes = _srids(from_hexadecimal(values))
        return pc.coalesce(pc.if_else(pc.match_substring_regex(names, r"^(0+|-\d+)$"), None, names), codes)
    return _srids(values.cast(WKB))


def crs_of_srid(srid: int) -> Crs:
    """A database may have SRIDs of its own, which leave the CRS to `crs=`."""
    for authority in ("EPSG", "ESRI"):
        with suppress(GeodistError):
            return parse_crs(f"{authority}:{srid}")
    return None


def crs_of_objects(geometries: Objects, origin: str) -> Crs:
    """shapely keeps the SRID of the EWKB that it reads."""
    srids = shapely.get_srid(geometries)
    first, *others = np.unique(srids[srids > 0]).tolist() or [None]
    if others:
        raise GeodistError(f"The rows of {origin} have different SRIDs, such as {first} and {others[0]}.")
    return None if first is None else crs_of_srid(first)


def _srids(column: pa.Array) -> pa.Array:
    data, offsets, present = byte_buffers(column)
    rows, codes = np.flatnonzero((np.diff(offsets) > 9) & (present != 0)), np.zeros(len(column), np.int32)
    starts = offsets[rows]
    is_little = data[starts] == 1
    has_srid = (data[starts + np.where(is_little, 4, 1)] & _HAS_SRID != 0) & (data[starts] <= 1)
    digits = data[starts[has_srid, None] + np.arange(5, 9)]
    codes[rows[has_srid]] = np.where(is_little[has_srid], digits.view("<i4")[:, 0], digits.view(">i4")[:, 0])
    return pa.array(codes, mask=codes <= 0).cast(pa.large_string())


def from_hexadecimal(texts: pa.Array) -> pa.Array:
    """The WKB of those texts that spell some out, as PostGIS prints geometry. Null for the others."""
    if not pc.starts_with(texts, "0").true_count:
        return pa.nulls(len(texts), WKB)
    is_hex = pc.match_substring_regex(texts, r"^0[01]([0-9A-Fa-f]{2})+$").fill_null(False)
    digits, offsets, _ = byte_buffers(pc.if_else(is_hex, texts, "").cast(WKB))
    buffers = pa.py_buffer(offsets // 2), pa.py_buffer(bytes.fromhex(digits[: offsets[-1]].tobytes().decode()))
    return pc.if_else(is_hex, pa.Array.from_buffers(WKB, len(texts), [None, *buffers]), None)
