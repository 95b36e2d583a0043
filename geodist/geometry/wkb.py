"""A geometry column at rest: an Arrow array of ISO well-known binary."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from geodist.errors import GeodistError
from geodist.geometry.buffers import byte_buffers
from geodist.geometry.curves import as_lines
from geodist.kernels import wkb
from geodist.kernels.index.shapes import Shapes, index_shapes
from geodist.kernels.index.tree import MAX_ITEMS
from geodist.kernels.jit import Flags, Floats

WKB = pa.large_binary()
Objects = NDArray[Any]

_FLOAT32_LIMIT = float(np.finfo(np.float32).max)
_FAULTS = {
    wkb.NONSTANDARD: "cannot be repaired into a geometry",
    wkb.TOO_FEW_POINTS: "has a line or ring with too few points",
    wkb.NO_SHELL: "has a polygon with a hole, but no outer ring",
    wkb.NOT_FINITE: "has a coordinate that is NaN or infinite",
    wkb.TOO_DEEP: f"nests collections more than {wkb.MAX_NESTING} deep",
    wkb.UNSUPPORTED: "has an unsupported geometry type, such as a multipatch, an arc with M values or a bad curve",
    wkb.CORRUPT: "is truncated or corrupt WKB",
}


def survey(column: pa.Array) -> wkb.Survey:
    """Each row's box and kind."""
    return wkb.survey(*byte_buffers(column))


def to_shapes(column: pa.Array, origin: str) -> Shapes:
    found, paths = wkb.decode(*byte_buffers(column))
    if len(paths.x) > MAX_ITEMS:
        raise GeodistError(f"{origin} has more than {MAX_ITEMS:,} vertices in one block of rows.")
    _refuse(found.faults, lambda row: f"row {row} of {origin}")
    return index_shapes(found.kinds, found.boxes, paths)


def standardized(column: pa.Array, name_row: Callable[[int], str]) -> tuple[pa.Array, wkb.Survey]:
    """Check geometry from outside, and mend what has one plain meaning.

    Curves become lines, a path of one point repeats it, extended WKB becomes ISO WKB, and open rings are closed.
    """
    found = survey(column)
    if found.faults.any():
        for fault, mend in ((wkb.UNSUPPORTED, as_lines), (wkb.TOO_FEW_POINTS, _padded), (wkb.NONSTANDARD, _rewritten)):
            if (mask := found.faults == fault).any():
                mended = mend(column.filter(mask))
                lost = np.zeros_like(found.faults)
                lost[mask] = mended.is_null().to_numpy(zero_copy_only=False) * fault
                _refuse(lost, name_row)
                column = pc.replace_with_mask(column, mask, mended)
                found = survey(column)
        _refuse(found.faults, name_row)
    if (found.boxes.xmin < -1e38).any():
        nowhere = is_no_data(found.boxes.xmax) & is_no_data(found.boxes.ymax)
        found = survey(column := pc.if_else(nowhere, None, column))
    return column, found


def is_no_data(coordinates: Floats) -> NDArray[np.bool_]:
    """ArcGIS puts a point that has no location at the most negative float."""
    return (np.isfinite(coordinates) & (coordinates < -1.797e308)) | (abs(coordinates + _FLOAT32_LIMIT) < 1e34)


def _padded(column: pa.Array) -> pa.Array:
    """Repeats the last point of each path that is too short for GEOS, until none is."""
    data, offsets, present = byte_buffers(column)
    stops, sizes, counts = wkb.short_paths(data, offsets, present).T
    if not len(stops):
        return column
    data, added = data[: offsets[-1]].copy(), np.r_[0, sizes.cumsum()]
    data[counts] += 1
    points = data[np.repeat(stops - added[1:], sizes) + np.arange(added[-1])]
    buffers = offsets + added[np.searchsorted(stops, offsets, "right")], np.insert(data, stops.repeat(sizes), points)
    return _padded(pa.Array.from_buffers(WKB, len(column), [None, *map(pa.py_buffer, buffers)]))


def _rewritten(column: pa.Array) -> pa.Array:
    return from_objects(shapely.from_wkb(column.to_numpy(zero_copy_only=False), on_invalid="fix"))


def to_objects(column: pa.Array) -> Objects:
    return np.asarray(shapely.from_wkb(column.to_numpy(zero_copy_only=False)))


def is_valid(geometries: Objects) -> NDArray[np.bool_]:
    """`shapely.is_valid` swaps the process's warning filters, and on threads can leave all warnings off for good."""
    return np.asarray(shapely.lib.is_valid(geometries))


def from_objects(geometries: Objects) -> pa.Array:
    return pa.array(shapely.to_wkb(geometries, flavor="iso", output_dimension=4), WKB)


def from_bytes(geometry: bytes | pa.Buffer) -> pa.Array:
    """A column of one row."""
    return pa.Array.from_buffers(WKB, 1, [None, pa.py_buffer(np.array([0, len(geometry)])), pa.py_buffer(geometry)])


def _refuse(faults: Flags, name_row: Callable[[int], str]) -> None:
    if faults.any():
        row = int(np.argmax(faults != wkb.SOUND))
        raise GeodistError(f"The geometry of {name_row(row)} {_FAULTS[faults[row]]}.")
