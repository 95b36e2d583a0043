"""Columns of bounding boxes. A null or empty geometry has a NaN box, which overlaps nothing."""

from typing import NamedTuple

import numpy as np

from geodist.kernels.jit import Box, Floats, inline
from geodist.kernels.lanes import LANES, lanes, mask

INFINITY = float("inf")
NO_BOX = (INFINITY, INFINITY, -INFINITY, -INFINITY)


class Boxes(NamedTuple):
    xmin: Floats
    ymin: Floats
    xmax: Floats
    ymax: Floats


@inline
def box_at(boxes: Boxes, row: int) -> Box:
    return boxes.xmin[row], boxes.ymin[row], boxes.xmax[row], boxes.ymax[row]


@inline
def overlap(a: Box, b: Box) -> bool:
    return (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3])


@inline
def encloses(outer: Box, inner: Box) -> bool:
    return (outer[0] <= inner[0]) & (inner[2] <= outer[2]) & (outer[1] <= inner[1]) & (inner[3] <= outer[3])


@inline
def grown(box: Box, other: Box) -> Box:
    """The box around both. NaNs in `other` are passed over."""
    return (
        other[0] if other[0] < box[0] else box[0],
        other[1] if other[1] < box[1] else box[1],
        other[2] if other[2] > box[2] else box[2],
        other[3] if other[3] > box[3] else box[3],
    )


@inline
def padded(box: Box, margin: float) -> Box:
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


@inline
def overlapping(boxes: Boxes, first: int, box: Box) -> int:
    """A bit for each of eight boxes that overlaps the given one."""
    across = (lanes(boxes.xmin, first) <= box[2]) & (lanes(boxes.xmax, first) >= box[0])
    return mask(across & (lanes(boxes.ymin, first) <= box[3]) & (lanes(boxes.ymax, first) >= box[1]))


@inline
def store_box(boxes: Boxes, row: int, box: Box) -> None:
    boxes.xmin[row], boxes.ymin[row], boxes.xmax[row], boxes.ymax[row] = box


def blank_boxes(count: int) -> Boxes:
    """With room for lanes to read past the end."""
    return Boxes(*(np.full(count + LANES, np.nan)[:count] for _ in range(4)))
