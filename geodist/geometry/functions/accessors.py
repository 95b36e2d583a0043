"""Parts and properties of geometry, where PostGIS's meaning differs from shapely's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.geometry.crs import Crs, epsg_code
from geodist.geometry.cut import gathered, lone_parts_unwrapped, parts_of_dimension, single_parts
from geodist.geometry.functions.constructors import (
    COLLECTION,
    FLAVOUR,
    MULTI,
    POINT,
    POLYGON,
    flavours_of,
    joined,
    records,
    vertices_of,
    written_paths,
)
from geodist.geometry.functions.edits import with_vertices
from geodist.geometry.functions.signatures import Flat
from geodist.geometry.joins.predicates import Mask
from geodist.geometry.type_names import TYPE_NAMES
from geodist.geometry.wkb import Objects
from geodist.kernels.jit import Floats, Longs

_MOST = 2**31 - 1
_EMPTY_SINGLES = np.array([shapely.Point(), shapely.LineString(), shapely.Polygon()])


def side(number: int, geometry: Flat) -> Floats:
    return geometry.boxes()[number]


def point_side(number: int, geometry: Flat) -> Floats:
    return np.where(geometry.type_codes() % FLAVOUR == POINT, side(number, geometry), np.nan)


def ordinate(get: Callable[[Objects], Floats], geometries: Objects) -> Floats:
    return get(np.where(shapely.is_empty(geometries), np.array(None), geometries))


def type_names(geometry: Flat) -> pa.Array:
    return pa.array([f"ST_{name}" for name in TYPE_NAMES], pa.large_string()).take(geometry.type_codes() % FLAVOUR - 1)


def srid(geometry: Flat, crs: Crs) -> Longs:
    return np.full(len(geometry), epsg_code(crs))


def is_closed(geometries: Objects) -> Mask:
    is_open = np.zeros(len(geometries), np.bool_)
    is_open[_loose_ends(geometries)[1]] = True
    return np.asarray(~is_open & ~shapely.is_empty(geometries))


def _loose_ends(geometries: Objects) -> tuple[Objects, Longs]:
    """Both ends of each line that is not closed, in Z too, and the position of its geometry."""
    parts, owners = single_parts(geometries)
    is_line = shapely.get_dimensions(parts) == 1
    ends = shapely.get_point(parts[is_line, None], [0, -1])
    xyz = np.nan_to_num(shapely.get_coordinates(ends, include_z=True)).reshape(-1, 2, 3)
    is_open = (xyz[:, 0] != xyz[:, 1]).any(axis=1)
    return ends[is_open].ravel(), owners[is_line][is_open].repeat(2)


def is_simple(geometries: Objects) -> Mask:
    """A collection is if each of its members is."""
    is_mixed, simple = shapely.get_type_id(geometries) == COLLECTION, np.asarray(shapely.is_simple(geometries))
    if is_mixed.any():
        parts, owners = shapely.get_parts(geometries[is_mixed], return_index=True)
        simple[is_mixed] = np.bincount(owners, ~is_simple(parts), is_mixed.sum()) == 0
    return simple


def boundaries(geometries: Objects) -> Objects:
    """That of a collection is those of its members."""
    found, is_mixed = lone_parts_unwrapped(shapely.boundary(geometries)), shapely.get_type_id(geometries) == COLLECTION
    rising = np.flatnonzero(shapely.is_closed(geometries) & shapely.has_z(geometries))
    ends, owners = _loose_ends(geometries[rising])
    found[rising] = gathered(ends, owners, len(rising))
    if is_mixed.any():
        members, owners = shapely.get_parts(geometries[is_mixed], return_index=True)
        parts, sources = single_parts(boundaries(members))
        found[is_mixed] = gathered(parts, owners[sources], is_mixed.sum())
    return found


def count_in(kind: int, count: Callable[[Objects], Any], geometries: Objects) -> Floats:
    return np.where(shapely.get_type_id(geometries) == kind, count(geometries), np.nan)


def ring_counts(geometries: Objects) -> Floats:
    parts, owners = single_parts(geometries)
    rings = (shapely.get_dimensions(parts) == 2) + shapely.get_num_interior_rings(parts)
    return np.asarray(np.bincount(owners, rings, len(geometries)), np.float64)


def nth(get: Callable[..., Objects], geometries: Objects, numbers: Longs) -> Objects:
    return get(
        geometries,
        np.where((numbers > 0) & ~shapely.is_empty(geometries), np.minimum(numbers, _MOST) - 1, _MOST).astype(np.intc),
    )


def nth_point(lines: Objects, numbers: Longs) -> Objects:
    return nth(shapely.get_point, lines, np.where(numbers < 0, numbers + shapely.get_num_points(lines) + 1, numbers))


def first_vertices(geometries: Objects) -> pa.Array:
    xyzm, owners = vertices_of(geometries)
    is_first = np.diff(owners, prepend=-1) != 0
    return written_paths(POINT, xyzm[is_first], owners[is_first], flavours_of(geometries))


def vertices(geometries: Objects) -> pa.Array:
    (xyzm, owners), flavours = vertices_of(geometries), flavours_of(geometries)
    points = written_paths(POINT, xyzm, np.arange(len(owners)), flavours[owners])
    codes = POINT + MULTI + FLAVOUR * flavours
    return pc.coalesce(joined(codes, points, owners), records(codes, np.zeros(len(codes), np.uint32)))


def extracted(geometries: Objects, kind: int = 0) -> Objects:
    if kind not in (0, 1, 2, 3):
        raise ValueError(f"the type is 1 for points, 2 for lines or 3 for polygons, not {kind}")
    dimensions = np.full(len(geometries), kind - 1) if kind else shapely.get_dimensions(geometries)
    found = parts_of_dimension(geometries, dimensions)
    singles = np.where(shapely.is_empty(found), _EMPTY_SINGLES[dimensions], geometries)
    return np.where(shapely.get_type_id(geometries) <= POLYGON, singles, found)


def or_null(results: Objects, geometries: Objects) -> Objects:
    """Null where nothing was made of something."""
    return np.where(shapely.is_empty(results) & ~shapely.is_empty(geometries), np.array(None), results)


def points_on_surface(geometries: Objects) -> Objects:
    """One that is picked from points keeps its Z."""
    found = np.asarray(shapely.point_on_surface(geometries))
    rows = np.flatnonzero(shapely.has_z(geometries) & (shapely.get_dimensions(geometries) == 0))
    points, owners = single_parts(geometries[rows])
    is_picked = shapely.intersects(points, found[rows[owners]])
    picked, firsts = np.unique(owners[is_picked], return_index=True)
    found[rows[picked]] = points[is_picked][firsts]
    return found


def wkt(geometries: Objects, decimals: int = -1) -> Objects:
    decimals = max(-1, min(decimals, 20))
    if decimals >= 0:  # GEOS gives a small number more decimals than were asked for.
        geometries = with_vertices(geometries, lambda xyz, _: np.where(abs(xyz) < 1, xyz.round(decimals) + 0.0, xyz))
    return np.asarray(shapely.to_wkt(geometries, rounding_precision=decimals))


def geojson(geometries: Objects, crs: Crs) -> pa.Array:
    """A reader takes GeoJSON that names no CRS for longitude and latitude."""
    texts = pc.replace_substring(pa.array(shapely.to_geojson(geometries), pa.large_string()), ":[[]]}", ":[]}")
    if (code := epsg_code(crs)) in (0, 4326, 4979):
        return texts
    member = f',"crs":{{"type":"name","properties":{{"name":"EPSG:{code}"}}}},'
    return pc.replace_substring(texts, ",", member, max_replacements=1)
