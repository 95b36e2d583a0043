"""Cuts geometries at a region's edge."""

import numpy as np
import shapely

from geodist.geometry.wkb import Objects

_COLLECTORS = (shapely.multipoints, shapely.multilinestrings, shapely.multipolygons)


def repaired(geometries: Objects) -> tuple[Objects, int]:
    """Valid geometries, and how many were not. Where parts overlap, the overlap stays inside."""
    invalid = ~shapely.is_valid(geometries)
    geometries = geometries.copy()
    geometries[invalid] = shapely.make_valid(geometries[invalid], method="structure")
    return geometries, int(invalid.sum())


def cut(geometries: Objects, region: shapely.Geometry) -> tuple[Objects, int]:
    """The part of each geometry in the region, and how many had to be repaired first.

    A part of lower dimension, such as the line along which a polygon only touches the region, is left out.
    """
    dimensions = shapely.get_dimensions(geometries)
    is_collection = shapely.get_type_id(geometries) == shapely.GeometryType.GEOMETRYCOLLECTION
    geometries, repairs = repaired(geometries)
    inside = shapely.intersection(geometries, region)

    mixed = shapely.get_type_id(inside) == shapely.GeometryType.GEOMETRYCOLLECTION
    stray = ~is_collection & (mixed | (shapely.get_dimensions(inside) < dimensions))
    parts, owners = shapely.get_parts(inside[stray], return_index=True)
    rows = np.flatnonzero(stray)[owners]
    inside[stray] = shapely.GeometryCollection()
    for dimension, collect in enumerate(_COLLECTORS):
        wanted = (dimensions[rows] == dimension) & (shapely.get_dimensions(parts) == dimension)
        if wanted.any():
            collect(parts[wanted], indices=rows[wanted], out=inside)
    return inside, repairs
