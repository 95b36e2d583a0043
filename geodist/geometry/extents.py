"""Single boxes. The extent of nothing is None."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from geodist.errors import GeodistError
from geodist.kernels.index.boxes import Boxes
from geodist.kernels.jit import Box, Ints

Extent = Box | None


def parse_box(value: object) -> Box:
    try:
        xmin, ymin, xmax, ymax = np.asarray(value, dtype=np.float64).reshape(4).tolist()
    except (TypeError, ValueError):
        raise GeodistError(f"A box is four numbers (xmin, ymin, xmax, ymax), not {value!r}.") from None
    if not (xmin <= xmax and ymin <= ymax):
        raise GeodistError(f"A box is (xmin, ymin, xmax, ymax), each minimum at most its maximum, not {value!r}.")
    return xmin, ymin, xmax, ymax


def take_boxes(boxes: Boxes, rows: Ints | slice) -> Boxes:
    return Boxes(*(side[rows] for side in boxes))


def extent_of(boxes: Boxes) -> Extent:
    xmin, ymin = (float(np.fmin.reduce(side, initial=np.inf)) for side in boxes[:2])
    xmax, ymax = (float(np.fmax.reduce(side, initial=-np.inf)) for side in boxes[2:])
    return (xmin, ymin, xmax, ymax) if xmin <= xmax else None


def union(extents: Iterable[Extent]) -> Extent:
    sides = list(zip(*filter(None, extents), strict=True))
    return (min(sides[0]), min(sides[1]), max(sides[2]), max(sides[3])) if sides else None


def meet(a: Extent, b: Extent) -> bool:
    return a is not None and b is not None and a[0] <= b[2] and b[0] <= a[2] and a[1] <= b[3] and b[1] <= a[3]


def meeting(boxes: Boxes, extent: Extent) -> NDArray[np.bool_]:
    xmin, ymin, xmax, ymax = extent or (np.nan,) * 4
    return (boxes.xmin <= xmax) & (xmin <= boxes.xmax) & (boxes.ymin <= ymax) & (ymin <= boxes.ymax)
