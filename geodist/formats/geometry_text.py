"""Geometry as PostGIS and others write it into a plain column: WKT, hexadecimal WKB, and the SRID within those."""

from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.formats.source import converted
from geodist.geometry.curves import as_lines
from geodist.geometry.functions.constructors import parsed
from geodist.geometry.stated import EWKT_PREFIX, from_hexadecimal, stated_names
from geodist.geometry.wkb import from_objects

_CURVE = r"(?i)CURVE|CIRCULARSTRING|MULTISURFACE"
_SHORT_PATH = r"(?i)(?:LINESTRING|POLYGON)(?s:.*)\([^(),]+(?:,[^(),]+)?\)"
_WHOLE = r"(?i)(?:\)|EMPTY)$"
_MORE_AFTER_IT = r"\)\s*[^\s,)]"


def stated_srids(values: pa.Array) -> dict[int, int]:
    """Takes text or WKB. Gives each SRID that occurs, with its first row."""
    names = stated_names(values)
    return {int(name): pc.index(names, name).as_py() for name in names.unique().to_pylist() if name and name.isdigit()}


def wkb_from_text(texts: pa.Array, origin: str, first_row: int) -> pa.Array:
    if pc.match_substring(texts, "=").true_count:
        texts = pc.replace_substring_regex(texts, EWKT_PREFIX, "")
    binary = from_hexadecimal(texts)
    rest = pc.if_else(binary.is_valid(), None, texts)
    return pc.coalesce(binary, converted(_from_wkt, rest, origin, first_row, "has text that is not WKT"))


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
