"""Boxes, circles and hulls around geometry."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.geometry import wkb
from geodist.geometry.buffers import byte_buffers
from geodist.geometry.crs import Crs
from geodist.geometry.cut import repaired, single_parts
from geodist.geometry.functions.constructors import FLAVOUR, POLYGON, flavours_of, records, vertices_of, written_paths
from geodist.geometry.functions.signatures import Flat
from geodist.geometry.globe.antimeridian import is_geographic, kept_on_the_map, may_wrap
from geodist.geometry.union import united
from geodist.geometry.wkb import WKB, Objects
from geodist.kernels.hull import wrap_rows
from geodist.kernels.index.shapes import IRREGULAR
from geodist.kernels.jit import Floats
from geodist.kernels.wkb import decode

_CIRCLE_SEGMENTS = 4 * 48
_IS_HIGH = np.array([[0, 0, 0, 0], [0, 1, 0, 0], [1, 1, 1, 1], [1, 0, 1, 1], [0, 0, 0, 0]], np.bool_)  # A box's ring.


def rectangles(xmin: Floats, ymin: Floats, xmax: Floats, ymax: Floats, *_: object, crs: Crs = None) -> Objects:
    """Clockwise from (xmin, ymin). Only one whose xmin is east of its xmax may be measured across the antimeridian."""
    boxes = np.asarray(shapely.box(xmin, ymin, xmax, ymax, ccw=False))
    return np.where(xmin < xmax, kept_on_the_map(boxes, crs), boxes)


def envelopes(geometries: Objects) -> Objects:
    """A box of no area is a line or a point."""
    xmin, ymin, xmax, ymax = (bounds := shapely.bounds(geometries)).T
    boxes = np.where(np.isnan(xmin), geometries, rectangles(xmin, ymin, xmax, ymax))
    is_line, is_point = (xmin == xmax) | (ymin == ymax), (xmin == xmax) & (ymin == ymax)
    boxes[is_line] = shapely.linestrings(bounds[is_line].reshape(-1, 2, 2))
    boxes[is_point] = shapely.points(bounds[is_point, :2])
    return boxes


def expanded(geometries: Objects, margin: Any) -> Objects:
    """Z and M grow too, from their least on the left to their most on the right."""
    (xyzm, owners), margins = vertices_of(geometries), np.broadcast_to(margin, len(geometries))
    rows, firsts = np.unique(owners, return_index=True)
    low, high = (
        np.fmin.reduceat(xyzm, firsts) - margins[rows, None],
        np.fmax.reduceat(xyzm, firsts) + margins[rows, None],
    )
    is_left = (low <= high)[:, :2].all(axis=1)
    corners = np.where(_IS_HIGH, high[is_left, None], low[is_left, None]).reshape(-1, 4)
    boxes = written_paths(POLYGON, corners, rows[is_left].repeat(len(_IS_HIGH)), flavours_of(geometries))
    return wkb.to_objects(boxes.fill_null(shapely.Polygon().wkb))


def bounding_circles(geometries: Objects) -> Objects:
    """The edges lie outside the circle, where GEOS's cut through it and through the geometry."""
    circles = np.asarray(shapely.minimum_bounding_circle(geometries))
    is_round = shapely.area(circles) > 0
    corners = shapely.bounds(circles[is_round]).reshape(-1, 2, 2)
    radii = shapely.minimum_bounding_radius(geometries[is_round]) / np.cos(np.pi / _CIRCLE_SEGMENTS)
    radii += 8 * np.spacing(abs(corners).max(axis=(1, 2)))  # More than the rounding.
    angles = 2 * np.pi * (np.arange(_CIRCLE_SEGMENTS + 1) % _CIRCLE_SEGMENTS) / _CIRCLE_SEGMENTS
    rings = corners.mean(axis=1)[:, None] + radii[:, None, None] * np.c_[np.sin(angles), np.cos(angles)]
    circles[is_round], circles[~is_round] = shapely.polygons(rings), envelopes(geometries[~is_round])
    return circles


def concave_hulls(geometries: Objects, ratio: float, holes: bool = False) -> Objects:
    """GEOS's hull goes by the vertices alone and would cut into polygons, so there the narrow gaps are filled."""
    if not 0 <= ratio <= 1:
        raise ValueError(f"the ratio lies from 0 to 1, not {ratio}")
    areas = repaired(np.where(np.isin(shapely.get_type_id(geometries), (3, 6)), geometries, np.array(None)))[0]
    is_area = shapely.area(areas) > 0
    hulls = np.asarray(shapely.concave_hull(np.where(is_area, np.array(None), geometries), ratio, allow_holes=holes))
    areas = areas[is_area]
    shells, rows = _filled(areas), np.arange(len(areas))
    gaps = shapely.difference(shapely.convex_hull(shells), shells)
    triangles, owners = single_parts(shapely.constrained_delaunay_triangles(gaps))
    sides = np.linalg.norm(np.diff(shapely.get_coordinates(triangles).reshape(-1, 4, 2), axis=1), axis=2)
    widths, least, most = sides.max(axis=1), np.full(len(areas), np.inf), np.zeros(len(areas))
    np.minimum.at(least, owners, widths)
    np.maximum.at(most, owners, widths)
    is_narrow = (widths - least[owners] <= ratio * (most - least)[owners]) & (ratio > 0)
    outlines = united(np.r_[shells, triangles[is_narrow]], np.r_[rows, owners[is_narrow]], len(areas))
    hulls[is_area] = shapely.difference(outlines if holes else _filled(outlines), shapely.difference(shells, areas))
    return hulls


def _filled(areas: Objects) -> Objects:
    parts, owners = single_parts(areas)
    return united(shapely.polygons(shapely.get_exterior_ring(parts)), owners.astype(np.int32), len(areas))


def convex_hulls(geometry: Flat, crs: Crs) -> pa.Array:
    column = geometry.array()
    found, paths = decode(*byte_buffers(column))
    sizes, rings = np.empty(len(column), np.int32), np.empty(2 * (len(paths.x) + len(column)))
    wrap_rows(paths, sizes, rings)
    offsets = np.r_[0, sizes.cumsum(dtype=np.int64) * 16]
    bodies = pa.Array.from_buffers(WKB, len(column), [None, pa.py_buffer(offsets), pa.py_buffer(rings)])
    heads = records(POLYGON, np.ones(len(column), np.uint32), sizes)
    hulls = pc.binary_join_element_wise(heads, bodies, pa.scalar(b"", WKB))
    is_hard = (sizes == 0) | (found.type_codes > FLAVOUR) | (found.kinds == IRREGULAR)
    if is_geographic(crs):
        is_hard |= may_wrap(found.boxes)
    if not is_hard.any():
        return hulls
    others = kept_on_the_map(shapely.convex_hull(wkb.to_objects(column.filter(is_hard))), crs)
    return pc.replace_with_mask(hulls, pa.array(is_hard), wkb.from_objects(others))
