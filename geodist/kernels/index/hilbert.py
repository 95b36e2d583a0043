"""The order of boxes along a Hilbert curve through their centres."""

import numpy as np

from geodist.kernels.index.boxes import NO_BOX, Boxes, box_at, grown
from geodist.kernels.jit import Ints, Longs, inline, kernel
from geodist.kernels.memory import unchecked, wide

_BITS = 20  # For each axis; the row number takes the rest of an int64.
_STEP = 4
_ROW_BITS = 63 - 2 * _BITS
MAX_ROWS = 1 << _ROW_BITS


def _steps() -> Longs:
    """For a state and four bits each of x and y: eight bits of the curve, then the next state.

    A state says whether the axes are swapped (1) and whether both are mirrored (2).
    """
    entry = np.arange(4 << 2 * _STEP)
    swapped, mirrored, digits = entry >> 2 * _STEP & 1, entry >> 2 * _STEP + 1, np.zeros_like(entry)
    for bit in reversed(range(_STEP)):
        x, y = (entry >> _STEP + bit & 1) ^ mirrored, (entry >> bit & 1) ^ mirrored
        x, y = np.where(swapped, y, x), np.where(swapped, x, y)
        digits = digits << 2 | (3 * x) ^ y
        swapped, mirrored = swapped ^ (1 - y), mirrored ^ (x & (1 - y))
    return digits << 2 | mirrored << 1 | swapped


_STEPS = _steps()


def hilbert_order(boxes: Boxes) -> Ints:
    """Takes up to MAX_ROWS boxes. Rows with no box come last."""
    keys = np.empty(len(boxes.xmin), np.int64)
    _keys(boxes, _STEPS, keys)
    keys.sort()  # With the row number in the low bits, this is several times faster than argsort.
    return (keys & (MAX_ROWS - 1)).astype(np.int32)


@inline
def _half_centre(boxes: Boxes, row: int) -> tuple[float, float]:
    """Halved, so that no difference overflows."""
    xmin, ymin, xmax, ymax = box_at(boxes, row)
    return xmin / 4 + xmax / 4, ymin / 4 + ymax / 4


@kernel
def _keys(boxes: Boxes, steps: Longs, keys: Longs) -> None:
    extent = NO_BOX
    for row in range(len(keys)):
        x, y = _half_centre(unchecked(boxes), row)
        extent = grown(extent, (x, y, x, y))
    scale = ((1 << _BITS) - 1) / max(extent[2] - extent[0], extent[3] - extent[1], 1e-290)
    mask = (1 << _STEP) - 1
    for row in range(len(keys)):
        x, y = _half_centre(unchecked(boxes), row)
        key = wide((1 << 2 * _BITS) - 1)
        if x == x:
            column, line = wide((x - extent[0]) * scale), wide((y - extent[1]) * scale)
            key = state = 0
            for shift in range(_BITS - _STEP, -1, -_STEP):
                step = steps[(state << _STEP | column >> shift & mask) << _STEP | line >> shift & mask]
                key, state = key << 2 * _STEP | step >> 2, step & 3
        keys[row] = key << _ROW_BITS | row
