"""Distances between the rows of two geometry columns, and the pairs that lie within one."""

from collections.abc import Iterator

import numpy as np
import shapely

from geodist.errors import explained
from geodist.geometry.extents import Extent
from geodist.geometry.joins.pairs import ShapeColumn, overlapping_pairs
from geodist.geometry.joins.predicates import Mask
from geodist.geometry.wkb import Objects
from geodist.kernels.distance.between import SLACK, new_stack, pair_distances, widen_box, widen_boxes
from geodist.kernels.index.boxes import blank_boxes
from geodist.kernels.index.shapes import only_boxes
from geodist.kernels.index.tree import search
from geodist.kernels.jit import Floats, Ints

_LEAST_LIMIT = 1e-3  # Metres.
_CROWD = 16  # Candidates for each row.
_PROBLEM = "GEOS could not measure the distance of a pair of rows"


def distances(on_globe: bool, a: ShapeColumn, rows_a: Ints, b: ShapeColumn, rows_b: Ints) -> Floats:
    """NaN where a row is null or empty."""
    found, unsure = _measure(on_globe, a, rows_a, b, rows_b, np.empty(0))
    if unsure.any():
        with explained(_PROBLEM, shapely.errors.GEOSException):
            planar = shapely.distance(_objects(a, rows_a[unsure]), _objects(b, rows_b[unsure]))
        found[unsure] = np.where(planar > 0, found[unsure], 0) if on_globe else planar
    return found


def are_within(on_globe: bool, a: ShapeColumn, rows_a: Ints, b: ShapeColumn, rows_b: Ints, limits: Floats) -> Mask:
    """There is one limit, or one for each pair."""
    found, unsure = _measure(on_globe, a, rows_a, b, rows_b, np.maximum(limits, _LEAST_LIMIT) if on_globe else limits)
    if on_globe and (limits < _LEAST_LIMIT).any():
        # At a pole or across the antimeridian, rounding would decide the shortcuts of the search for so small a limit.
        near = np.flatnonzero((limits < _LEAST_LIMIT) & (found <= _LEAST_LIMIT))
        found[near] = distances(on_globe, a, rows_a[near], b, rows_b[near])
    within = found <= limits
    unsure &= ~within
    if not on_globe:
        unsure |= abs(found - limits) < SLACK * limits
    if unsure.any():
        planar = 0 if on_globe else np.broadcast_to(limits, len(found))[unsure]
        with explained(_PROBLEM, shapely.errors.GEOSException):
            within[unsure] = shapely.distance(_objects(a, rows_a[unsure]), _objects(b, rows_b[unsure])) <= planar
    return within


def pairs_within(
    on_globe: bool, left: ShapeColumn, right: ShapeColumn, limits: Floats, shrinkings: int = 6
) -> Iterator[tuple[Ints, Ints]]:
    """Row numbers in batches of bounded size. There is one limit, or one for each left row; NaN matches nothing."""
    is_one = len(limits) == 1
    swap = is_one and not left.once and (right.once or right.wanted_count < left.wanted_count)
    wide, other = (right, left) if swap else (left, right)
    if is_one and not (on_globe or wide.once) and wide.wanted_count == len(wide.wanted):
        # All boxes grow alike, so their tree serves as it is.
        as_stored, margin = only_boxes(wide.shapes.boxes, wide.shapes.row_tree), float(limits[0]) * (1 + SLACK)
        for pairs in overlapping_pairs(as_stored, wide.wanted, other, must_probe=False, margin=margin):
            left_rows, right_rows = pairs[::-1] if swap else pairs
            if (kept := are_within(on_globe, left, left_rows, right, right_rows, limits)).any():
                yield left_rows[kept], right_rows[kept]
        return
    window = widened(on_globe, other.extent, float(limits[0] if is_one else np.fmax.reduce(limits, initial=0)))
    if window is None:
        return
    near = search(wide.shapes.row_tree, wide.shapes.boxes, window, False)
    if wide.once or not is_one or wide.wanted_count < len(wide.wanted):
        near = near[(wide.wanted[near] != 0) & ~np.isnan(limits if is_one else limits[near])]
    boxes = blank_boxes(len(near))
    widen_boxes(on_globe, wide.shapes.boxes, near, limits if is_one else limits[near], boxes)
    wanted = np.ones(len(near), np.uint8)
    for numbers, partners in overlapping_pairs(only_boxes(boxes), wanted, other, must_probe=wide.once):
        if wide.once and shrinkings and len(numbers) > _CROWD * (np.count_nonzero(np.diff(np.sort(numbers))) + 1):
            # In a crowd, most rows find their one partner far nearer, among far fewer candidates.
            yield from pairs_within(on_globe, left, right, limits / 4, shrinkings - 1)
            wanted[:], shrinkings = wide.wanted[near], 0
        rows = near[numbers]
        left_rows, right_rows = (partners, rows) if swap else (rows, partners)
        kept = are_within(on_globe, left, left_rows, right, right_rows, limits if is_one else limits[left_rows])
        if wide.once and not wide.is_screened:
            wide.wanted[rows[kept]] = 0
        if kept.any():
            yield left_rows[kept], right_rows[kept]
        if wide.once:
            wanted[numbers] = wide.wanted[rows]


def widened(on_globe: bool, extent: Extent, distance: float) -> Extent:
    """An extent that holds all that is within a distance of this one."""
    return extent and widen_box(on_globe, extent, distance)


def _measure(
    on_globe: bool, a: ShapeColumn, rows_a: Ints, b: ShapeColumn, rows_b: Ints, limits: Floats
) -> tuple[Floats, Mask]:
    found, unsure = np.empty(len(rows_a)), np.empty(len(rows_a), np.uint8)
    pair_distances(on_globe, a.shapes, rows_a, b.shapes, rows_b, limits, new_stack(), found, unsure)
    return found, unsure.view(np.bool_)


def _objects(side: ShapeColumn, rows: Ints) -> Objects:
    return side.objects(rows).all()
