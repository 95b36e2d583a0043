"""Cuts geometries at a region's edge."""

import numpy as np
import shapely
from numpy.typing import NDArray

from geodist.geometry.wkb import Objects, is_valid
from geodist.kernels.jit import Longs

_POLYGON, _COLLECTION = shapely.GeometryType.POLYGON, shapely.GeometryType.GEOMETRYCOLLECTION
_COLLECTORS = (shapely.multipoints, shapely.multilinestrings, shapely.multipolygons)
_EMPTIES = (shapely.MultiPoint(), shapely.MultiLineString(), shapely.MultiPolygon(), shapely.GeometryCollection())


def repaired(geometries: Objects) -> tuple[Objects, int]:
    """Valid geometries, and how many were not. Where parts overlap, the overlap stays inside."""
    invalid = ~is_valid(geometries) & ~shapely.is_missing(geometries)
    geometries = geometries.copy()
    geometries[invalid] = shapely.make_valid(geometries[invalid], method="structure")
    return geometries, int(invalid.sum())


def without_empty_parts(geometries: Objects) -> Objects:
    """GEOS crashes on empty members and holes in several operations. Gives the same array if there are none."""
    kinds, result = shapely.get_type_id(geometries), geometries
    has_parts = (kinds > _POLYGON) | (shapely.get_num_interior_rings(geometries) > 0)
    for kind in np.unique(kinds[has_parts]):
        rows = np.flatnonzero(has_parts & (kinds == kind))
        split = shapely.get_rings if kind == _POLYGON else shapely.get_parts
        given, owners = split(geometries[rows], return_index=True)
        parts = without_empty_parts(given)
        solid = ~shapely.is_empty(parts)
        if parts is not given or not solid.all():
            rebuilt, result = shapely.empty(len(rows), kind), result.copy()
            if solid.any():
                collect = (shapely.polygons, *_COLLECTORS, shapely.geometrycollections)[kind - _POLYGON]
                collect(parts[solid], indices=owners[solid], out=rebuilt)
            result[rows] = rebuilt
    return result


def intersection(a: Objects, b: Objects) -> Objects:
    return np.asarray(shapely.intersection(a, b, out=np.where(shapely.is_empty(a), a, b), where=_can_overlay(a, b)))


def difference(a: Objects, b: Objects) -> Objects:
    rest = np.asarray(shapely.difference(a, b, out=a.copy(), where=_can_overlay(a, b)))
    # With a collection on either side, GEOS leaves the points that lie on the other's lines.
    mixed = _has_collection(a, b)
    rest[mixed] = _without_points_on(rest[mixed], b[mixed])
    return rest


def symmetric_difference(a: Objects, b: Objects) -> Objects:
    """GEOS's own loses the points and lines of a collection."""
    mixed = _has_collection(a, b)
    result = np.asarray(shapely.symmetric_difference(a, b, out=a.copy(), where=~mixed))
    halves = np.c_[difference(a[mixed], b[mixed]), difference(b[mixed], a[mixed])]
    result[mixed] = without_empty_parts(shapely.union_all(halves, axis=1))
    return result


def _without_points_on(geometries: Objects, others: Objects) -> Objects:
    parts, owners = single_parts(geometries)
    dropped = shapely.get_dimensions(parts) == 0
    dropped[dropped] = shapely.intersects(parts[dropped], others[owners[dropped]])
    changed = np.bincount(owners, dropped, len(geometries)) > 0
    kept = changed[owners] & ~dropped
    return np.where(changed, gathered(parts[kept], owners[kept], len(geometries)), geometries)


def gathered(parts: Objects, owners: Longs, length: int) -> Objects:
    """Each owner's points, lines and polygons in the plainest type that holds them."""
    mixed = np.full(length, shapely.GeometryCollection())
    if len(parts):
        shapely.geometrycollections(parts, indices=owners, out=mixed)
    alike = parts_of_dimension(mixed, shapely.get_dimensions(mixed))
    is_alike = shapely.get_num_geometries(alike) == shapely.get_num_geometries(mixed)
    return lone_parts_unwrapped(np.where(is_alike, alike, mixed))


def lone_parts_unwrapped(geometries: Objects) -> Objects:
    return np.where(shapely.get_num_geometries(geometries) == 1, shapely.get_geometry(geometries, 0), geometries)


def _has_collection(a: Objects, b: Objects) -> NDArray[np.bool_]:
    return np.asarray((shapely.get_type_id(a) == _COLLECTION) | (shapely.get_type_id(b) == _COLLECTION))


def _can_overlay(a: Objects, b: Objects) -> NDArray[np.bool_]:
    """GEOS fails on a collection and an empty geometry."""
    return np.asarray(~(_has_collection(a, b) & (shapely.is_empty(a) | shapely.is_empty(b))))


def single_parts(geometries: Objects) -> tuple[Objects, Longs]:
    """The points, lines and polygons in each geometry, however nested, and the position of the geometry."""
    parts, owners = shapely.get_parts(geometries, return_index=True)
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, within = shapely.get_parts(parts, return_index=True)
        owners = owners[within]
    solid = ~shapely.is_empty(parts)
    return parts[solid], owners[solid]


def parts_of_dimension(geometries: Objects, dimensions: Longs) -> Objects:
    """Each geometry's points (0), lines (1) or polygons (2), as a multi-geometry."""
    parts, rows = single_parts(geometries)
    collected = np.array(_EMPTIES)[dimensions]
    for dimension, collect in enumerate(_COLLECTORS):
        wanted = (dimensions[rows] == dimension) & (shapely.get_dimensions(parts) == dimension)
        if wanted.any():
            collect(parts[wanted], indices=rows[wanted], out=collected)
    return collected


def of_dimension(pieces: Objects, sources: Objects) -> Objects:
    """Each piece without its parts of lower dimension than its source, unless that is a collection.

    Such a part is the line along which a polygon only touches another.
    """
    dimensions, kept = shapely.get_dimensions(sources), pieces.copy()
    stray = (shapely.get_type_id(pieces) == _COLLECTION) | (shapely.get_dimensions(pieces) < dimensions)
    stray &= shapely.get_type_id(sources) != _COLLECTION
    kept[stray] = lone_parts_unwrapped(parts_of_dimension(pieces[stray], dimensions[stray]))
    return kept


def cut(geometries: Objects, region: shapely.Geometry, keeps_dimension: bool = True) -> tuple[Objects, int]:
    """The part of each geometry in the region, and how many had to be repaired first."""
    valid, repairs = repaired(geometries)
    inside = intersection(valid, np.array([region]))
    return of_dimension(inside, geometries) if keeps_dimension else inside, repairs
