"""Reads geometry from text."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.geometry.buffers import byte_buffers
from geodist.geometry.curves import as_lines
from geodist.geometry.stated import EWKT_PREFIX, from_hexadecimal
from geodist.geometry.wkb import Objects, from_objects
from geodist.kernels.wkb import MAX_NESTING

_CURVE = r"(?i)CURVE|CIRCULARSTRING|MULTISURFACE"
_SHORT_PATH = r"(?i)(?:LINESTRING|POLYGON)(?s:.*)\([^(),]+(?:,[^(),]+)?\)"
_WHOLE = r"(?i)(?:\)|EMPTY)$"
_MORE_AFTER_IT = r"\)\s*[^\s,)]"


def parsed(parse: Callable[[Objects], Objects], texts: Objects, *_: object) -> Objects:
    """GEOS parses by recursion, so it must not see brackets that are nested without end."""
    data, offsets, _present = byte_buffers(pa.array(texts, pa.large_string()))
    steps = np.isin(data, list(b"([{")).view(np.int8) - np.isin(data, list(b")]}")).view(np.int8)
    brackets = np.flatnonzero(steps)
    depths = np.r_[0, steps[brackets].cumsum()]
    firsts = np.searchsorted(brackets, offsets)
    if (depths[1:] - np.repeat(depths[firsts[:-1]], np.diff(firsts))).max(initial=0) > 3 * MAX_NESTING:
        raise ValueError(f"the text nests collections more than {MAX_NESTING} deep")
    return parse(texts)


def from_text(given: pa.Array | Objects, *_: object) -> pa.Array:
    """WKT, EWKT or hexadecimal WKB."""
    texts = given if isinstance(given, pa.Array) else pa.array(given, pa.large_string())
    if pc.match_substring(texts, "=").true_count:
        texts = pc.replace_substring_regex(texts, EWKT_PREFIX, "")
    binary = from_hexadecimal(texts)
    return pc.coalesce(binary, _from_wkt(pc.if_else(binary.is_valid(), None, texts)))


def _from_wkt(texts: pa.Array) -> pa.Array:
    """Raises ValueError. GDAL reads the curves and the lines of one point that GEOS refuses."""

    def through_geos(texts: pa.Array, on_invalid: str) -> pa.Array:
        parse = partial(shapely.from_wkt, on_invalid=on_invalid)
        return from_objects(parsed(parse, texts.to_numpy(zero_copy_only=False)))

    try:
        return through_geos(texts, "raise")
    except (shapely.errors.GEOSException, NotImplementedError) as error:
        cause = str(error).strip()
    is_curve = pc.match_substring_regex(texts, _CURVE)
    shapes = through_geos(pc.if_else(is_curve, None, texts), "fix")
    is_left = pc.and_(shapes.is_null(), texts.is_valid())
    if len(left := texts.filter(is_left)):
        # GDAL would pass over anything that follows a geometry.
        patterns = (f"{_CURVE}|{_SHORT_PATH}", _WHOLE, _MORE_AFTER_IT)
        is_odd, is_whole, has_more = (pc.match_substring_regex(left, pattern) for pattern in patterns)
        if is_odd.false_count or is_whole.false_count or has_more.true_count:
            raise ValueError(f"{left[0].as_py():.80} ({cause})")
        if (lines := as_lines(left)).null_count:
            raise ValueError(f"{left[0].as_py():.80} is malformed, or is an arc with M values, which is not supported")
        shapes = pc.replace_with_mask(shapes, is_left, lines)
    return shapes
