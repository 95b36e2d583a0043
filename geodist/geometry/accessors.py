"""Parts and properties of geometry, where PostGIS's meaning differs from shapely's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from geodist.geometry.constructors import FLAVOUR, POINT
from geodist.geometry.crs import Crs, to_pyproj
from geodist.geometry.cut import parts_of_dimension, single_parts
from geodist.geometry.predicates import Mask
from geodist.geometry.signatures import Flat
from geodist.geometry.type_names import TYPE_NAMES
from geodist.geometry.wkb import Objects
from geodist.kernels.jit import Floats, Longs

_MOST = 2**31 - 1


def side(number: int, geometry: Flat) -> Floats:
    return geometry.boxes()[number]


def point_side(number: int, geometry: Flat) -> Floats:
    return np.where(geometry.type_codes() % FLAVOUR == POINT, side(number, geometry), np.nan)


def ordinate(get: Callable[[Objects], Floats], geometries: Objects) -> Floats:
    return get(np.where(shapely.is_empty(geometries), np.array(None), geometries))


def type_names(geometry: Flat) -> pa.Array:
    return pa.array([f"ST_{name}" for name in TYPE_NAMES], pa.large_string()).take(geometry.type_codes() % FLAVOUR - 1)


def srid(geometry: Flat, crs: Crs) -> Longs:
    system = to_pyproj(crs)
    is_crs84 = system is not None and system.equals("EPSG:4326", ignore_axis_order=True)
    return np.full(len(geometry), 4326 if is_crs84 else (system and system.to_epsg()) or 0)


def is_closed(geometries: Objects) -> Mask:
    parts, owners = single_parts(geometries)
    is_open = (shapely.get_dimensions(parts) == 1) & ~shapely.is_closed(parts)
    return np.asarray((np.bincount(owners, is_open, len(geometries)) == 0) & ~shapely.is_empty(geometries))


def count_in(kind: int, count: Callable[[Objects], Any], geometries: Objects) -> Floats:
    return np.where(shapely.get_type_id(geometries) == kind, count(geometries), np.nan)


def ring_counts(geometries: Objects) -> Floats:
    parts, owners = single_parts(geometries)
    rings = (shapely.get_dimensions(parts) == 2) + shapely.get_num_interior_rings(parts)
    return np.asarray(np.bincount(owners, rings, len(geometries)), np.float64)


def nth(get: Callable[..., Objects], geometries: Objects, numbers: Longs) -> Objects:
    return get(geometries, np.where(numbers > 0, np.minimum(numbers, _MOST) - 1, _MOST).astype(np.intc))


def nth_point(lines: Objects, numbers: Longs) -> Objects:
    return nth(shapely.get_point, lines, np.where(numbers < 0, numbers + shapely.get_num_points(lines) + 1, numbers))


def vertices(geometries: Objects) -> Objects:
    coordinates, owners = shapely.get_coordinates(geometries, include_z=True, return_index=True)
    points = shapely.points(coordinates)
    points = np.where(np.isnan(coordinates[:, 2]), shapely.force_2d(points), points)
    made = np.full(len(geometries), shapely.MultiPoint())
    return np.asarray(shapely.multipoints(points, indices=owners, out=made)) if len(points) else made


def extracted(geometries: Objects, kind: int | None = None) -> Objects:
    if kind not in (None, 1, 2, 3):
        raise ValueError(f"the type is 1 for points, 2 for lines or 3 for polygons, not {kind}")
    highest = shapely.get_dimensions(geometries)
    return parts_of_dimension(geometries, highest if kind is None else np.full(len(geometries), kind - 1))
