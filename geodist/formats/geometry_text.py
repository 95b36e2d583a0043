"""Geometry as PostGIS and others write it into a plain column: WKT, hexadecimal WKB, and the SRID within those."""

from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.formats.source import converted
from geodist.geometry.buffers import byte_buffers
from geodist.geometry.constructors import parsed
from geodist.geometry.curves import as_hexadecimal, as_lines
from geodist.geometry.wkb import WKB, from_objects

_HEX = r"^0[01](?:[0-9A-Fa-f]{2})+$"
# Before WKT, or after the type in hexadecimal WKB of either byte order.
_SRID = r"(?i)^(?:SRID=(?P<decimal>\d{1,9});|01.{6}[26AE]0(?P<little>[0-9A-F]{8})|00[26AE]0.{6}(?P<big>[0-9A-F]{8}))"
_CURVE = r"(?i)CURVE|CIRCULARSTRING|MULTISURFACE"
_SHORT_PATH = r"(?i)(?:LINESTRING|POLYGON)(?s:.*)\([^(),]+(?:,[^(),]+)?\)"
_WHOLE = r"(?i)(?:\)|EMPTY)$"
_MORE_AFTER_IT = r"\)\s*[^\s,)]"


def stated_srids(values: pa.Array) -> dict[int, int]:
    """Takes text or WKB. Gives each SRID that occurs, with its first row."""
    if values.type == WKB:
        data, offsets, _ = byte_buffers(values)
        starts = offsets[:-1][np.diff(offsets) > 9]
        if not (np.where(data[starts], data[starts + 4], data[starts + 1]) & 0x20).any():  # The usual case.
            return {}
        values = as_hexadecimal(pc.binary_slice(values, 0, 9))
    found = pc.extract_regex(pc.utf8_slice_codeunits(values, 0, 18), _SRID)
    srids = {}
    for form, spellings in zip(found.type.names, found.flatten(), strict=True):
        for digits in filter(None, spellings.unique().to_pylist()):
            ordered = bytes.fromhex(digits)[::-1].hex() if form == "little" else digits
            srids[int(ordered, 10 if form == "decimal" else 16)] = pc.index(spellings, digits).as_py()
    return {srid: row for srid, row in sorted(srids.items(), key=lambda item: item[1]) if srid}


def wkb_from_text(texts: pa.Array, origin: str, first_row: int) -> pa.Array:
    if pc.starts_with(texts, "SRID=", ignore_case=True).true_count:
        texts = pc.replace_substring_regex(texts, r"^(?i:SRID)=\d+;", "")
    is_hex = pc.match_substring_regex(texts, _HEX).fill_null(False)
    shapes = converted(_from_wkt, pc.if_else(is_hex, None, texts), origin, first_row, "has text that is not WKT")
    if not is_hex.true_count:
        return shapes
    digits, offsets, _ = byte_buffers(texts.filter(is_hex).view(WKB))
    data = bytes.fromhex(digits[offsets[0] : offsets[-1]].tobytes().decode())
    buffers = [None, pa.py_buffer(np.asarray((offsets - offsets[0]) // 2)), pa.py_buffer(data)]
    return pc.replace_with_mask(shapes, is_hex, pa.Array.from_buffers(WKB, is_hex.true_count, buffers))


def _from_wkt(texts: pa.Array) -> pa.Array:
    """Raises ValueError. GDAL reads the curves and the lines of one point that GEOS refuses."""

    def through_geos(texts: pa.Array, on_invalid: str) -> pa.Array:
        parse = partial(shapely.from_wkt, on_invalid=on_invalid)
        return from_objects(parsed(parse, texts.to_numpy(zero_copy_only=False)))

    with suppress(shapely.errors.GEOSException, NotImplementedError):
        return through_geos(texts, "raise")
    is_curve = pc.match_substring_regex(texts, _CURVE)
    shapes = through_geos(pc.if_else(is_curve, None, texts), "fix")
    is_left = pc.and_(shapes.is_null(), texts.is_valid())
    if len(left := texts.filter(is_left)):
        # GDAL would pass over anything that follows a geometry.
        patterns = (f"{_CURVE}|{_SHORT_PATH}", _WHOLE, _MORE_AFTER_IT)
        is_odd, is_whole, has_more = (pc.match_substring_regex(left, pattern) for pattern in patterns)
        if is_odd.false_count or is_whole.false_count or has_more.true_count:
            raise ValueError(f"{left[0].as_py():.80}")
        if (lines := as_lines(left)).null_count:
            raise ValueError(f"{left[0].as_py():.80} is malformed, or is an arc with M values, which is not supported")
        shapes = pc.replace_with_mask(shapes, is_left, lines)
    return shapes
