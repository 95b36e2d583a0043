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
from geodist.kernels import wkb
from geodist.kernels.jit import Flags
from geodist.kernels.shapes import Shapes, index_shapes
from geodist.kernels.tree import MAX_ITEMS

WKB = pa.large_binary()
Objects = NDArray[Any]

_FAULTS = {
    wkb.NONSTANDARD: "cannot be repaired into a geometry",
    wkb.TOO_FEW_POINTS: "has a line or ring with too few points",
    wkb.NOT_FINITE: "has a coordinate that is NaN or infinite",
    wkb.TOO_DEEP: f"nests collections more than {wkb.MAX_NESTING} deep",
    wkb.UNSUPPORTED: "has an unsupported geometry type, such as a curve, a surface or a multipatch",
    wkb.CORRUPT: "is truncated or corrupt WKB",
}


def survey(column: pa.Array) -> wkb.Survey:
    """Each row's box and kind."""
    return wkb.survey(*byte_buffers(column))


def to_shapes(column: pa.Array, origin: str) -> Shapes:
    found, paths = wkb.decode(*byte_buffers(column))
    if len(paths.x) > MAX_ITEMS:
        raise GeodistError(f"{origin} has more than {MAX_ITEMS:,} vertices in one block of rows.")
    _refuse(found.faults, wkb.SOUND, lambda row: f"row {row} of {origin}")
    return index_shapes(found.kinds, found.boxes, paths)


def standardized(column: pa.Array, name_row: Callable[[int], str]) -> tuple[pa.Array, wkb.Survey]:
    """Check geometry from outside. Extended WKB becomes ISO WKB, and open rings are closed."""
    found = survey(column)
    _refuse(found.faults, wkb.NONSTANDARD, name_row)
    if found.faults.any():
        mask = pa.array(found.faults != wkb.SOUND)
        mended = from_objects(shapely.from_wkb(column.filter(mask).to_numpy(zero_copy_only=False), on_invalid="fix"))
        lost = np.zeros_like(found.faults)
        lost[found.faults != wkb.SOUND] = mended.is_null().to_numpy(zero_copy_only=False) * wkb.NONSTANDARD
        _refuse(lost, wkb.SOUND, name_row)
        column = pc.replace_with_mask(column, mask, mended)
        found = survey(column)
    return column, found


def to_objects(column: pa.Array) -> Objects:
    return np.asarray(shapely.from_wkb(column.to_numpy(zero_copy_only=False)))


def is_valid(geometries: Objects) -> NDArray[np.bool_]:
    """`shapely.is_valid` swaps the process's warning filters, and on threads can leave all warnings off for good."""
    return np.asarray(shapely.lib.is_valid(geometries))


def from_objects(geometries: Objects) -> pa.Array:
    return pa.array(shapely.to_wkb(geometries, flavor="iso", output_dimension=4), WKB)


def from_bytes(geometry: bytes) -> pa.Array:
    """A column of one row."""
    return pa.Array.from_buffers(WKB, 1, [None, pa.py_buffer(np.array([0, len(geometry)])), pa.py_buffer(geometry)])


def _refuse(faults: Flags, tolerated: int, name_row: Callable[[int], str]) -> None:
    if faults.max(initial=0) > tolerated:
        row = int(np.argmax(faults > tolerated))
        raise GeodistError(f"The geometry of {name_row(row)} {_FAULTS[faults[row]]}.")
