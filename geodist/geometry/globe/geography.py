"""PostGIS's geography, in which an edge is the shortest way over the globe.

Such edges are cut until straight lines in longitude and latitude follow them, which all other code then understands.
As in PostGIS, they are great circles, except that lengths and areas go by the geodesics of the ellipsoid.
"""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.geometry import wkb
from geodist.geometry.buffers import byte_buffers
from geodist.geometry.cut import single_parts
from geodist.geometry.extents import Extent, extent_of
from geodist.geometry.functions.constructors import FLAVOUR, POINT, vertices_of, written_paths
from geodist.geometry.functions.edits import MOST_VERTICES
from geodist.geometry.functions.signatures import Flat
from geodist.geometry.functions.vertices import Vertices, edited
from geodist.geometry.globe.antimeridian import may_wrap, require_lonlat, wrapped
from geodist.geometry.globe.local_planes import WGS84
from geodist.geometry.joins.predicates import Mask
from geodist.geometry.units import LONGEST_DEGREE, Distance
from geodist.geometry.wkb import Objects
from geodist.kernels.index.boxes import Boxes
from geodist.kernels.jit import Floats, Longs
from geodist.kernels.sizes import AREA, measure_rows
from geodist.kernels.wkb import decode

TOUCHING = Distance(1e-5, True)  # What is this near intersects, however its longitude is spelled.
_LEAST_STRAY, _STRAY = 0.01, 1e-7  # How far the lines may be from an edge: in metres, or as a share of its length.
_RADIUS = 6371008.771415  # The mean one.
_MOST_ADDED = MOST_VERTICES  # To the rows of one block.


def may_bend(boxes: Boxes) -> Mask:
    """Whether a row may be another as geography than as geometry."""
    latitudes = np.maximum(abs(boxes.ymin), abs(boxes.ymax))
    return np.asarray(may_wrap(boxes) | _is_wide(boxes.xmax - boxes.xmin, boxes.ymax - boxes.ymin, latitudes))


def stays_as_it_is(extent: Extent, longest_side: float) -> bool:
    """Whether no row in this extent, with a box up to that size, can be another as geography."""
    if extent is None:
        return True
    longitude, latitude = np.abs(extent).reshape(2, 2).max(axis=0)
    return bool(longitude <= 180 and not _is_wide(longest_side, longest_side, latitude))


def _is_wide(width: Any, height: Any, latitude: Any) -> Any:
    """Whether an edge in a box of this size, up to that latitude, may stray from the straight line."""
    strays = _stray(np.hypot(width, height) * LONGEST_DEGREE, width, latitude) > _LEAST_STRAY
    return strays | (width > 179)  # Even the equator is then no longer the shortest way.


def _stray(metres: Any, degrees_east: Any, latitude: Any) -> Any:
    return metres * np.radians(degrees_east) * np.sin(np.radians(latitude)) / 4


def straightened(geometries: Objects) -> Objects:
    """Geometry that covers the same places as this geography. A row that needs no change stays the same object."""
    dense = wkb.to_objects(edited(geometries, lambda old: _halved(_along_meridians(old), on_sphere=True)))
    return wrapped(np.where(shapely.equals_exact(dense, geometries), geometries, dense))


def segmentized(geometries: Objects, length: Distance) -> pa.Array:
    longest = np.broadcast_to(length.amount * (1 if length.on_globe else LONGEST_DEGREE), len(geometries))
    return edited(geometries, partial(_halved, on_sphere=True, longest=longest))


def _along_meridians(old: Vertices) -> Vertices:
    """A pole is a line on the map, along which a path runs from the meridian of its arrival to the next one."""
    xyzm, paths = old.xyzm, old.paths
    over = np.flatnonzero((abs(np.diff(xyzm[:, 0])) == 180) & (np.diff(paths) == 0))
    over = over[xyzm[over, 1] != -xyzm[over + 1, 1]]
    poles = (xyzm[over] + xyzm[over + 1]) / 2
    poles[:, 1] = np.copysign(90, poles[:, 1])
    xyzm, paths = np.insert(xyzm, over + 1, poles, axis=0), np.insert(paths, over + 1, paths[over])
    at = np.flatnonzero(abs(xyzm[:, 1]) == 90)
    first, last, is_ring = (
        np.searchsorted(paths, paths[at]),
        np.searchsorted(paths, paths[at], "right") - 1,
        old.least > 2,
    )
    before = np.where(at > first, at - 1, last - 1 if is_ring else at)
    after = np.where(at < last, at + 1, before if is_ring else at)  # A ring ends where it arrives.
    arrivals = xyzm[at]
    arrivals[:, 0], xyzm[at, 0] = (xyzm[np.where(abs(xyzm[i, 1]) == 90, at, i), 0] for i in (before, after))
    is_new = arrivals[:, 0] != xyzm[at, 0]
    at, arrivals = at[is_new], arrivals[is_new]
    return old._replace(xyzm=np.insert(xyzm, at, arrivals, axis=0), paths=np.insert(paths, at, paths[at]))


def _halved(old: Vertices, on_sphere: bool, longest: Floats | None = None) -> Vertices:
    """Halves edges until none strays, or none is too long. Two polygons that share an edge get the same vertices."""
    xyzm, paths = old.xyzm, old.paths
    xyzm[:, 0] -= 360 * np.round(xyzm[:, 0] / 360) * (abs(xyzm[:, 0]) > 180)
    edges = np.flatnonzero(np.diff(paths) == 0)
    starts, ends, places, share = xyzm[edges], xyzm[edges + 1], np.zeros(len(edges)), 0.5
    metres = _arcs(starts, ends)
    if (metres > _RADIUS * (np.pi - 1e-9)).any():
        raise ValueError("an edge joins two opposite places on the globe, so it has no shortest way. Add a vertex")
    limits = np.maximum(_STRAY * metres, _LEAST_STRAY) if longest is None else longest[old.rows[paths[edges]]]
    found = [(xyzm, np.arange(len(paths)), np.zeros(len(paths)))]
    while len(edges):
        east = abs((ends[:, 0] - starts[:, 0] + 180) % 360 - 180)
        # An edge that spans many degrees can rise far above both its ends.
        highest = np.minimum(np.maximum(abs(starts[:, 1]), abs(ends[:, 1])) / np.cos(np.radians(east / 2)), 90)
        # A stray falls with the square of the length.
        pieces = np.sqrt(_stray(metres, east, highest) / limits) if longest is None else metres / limits
        cut = pieces > 1
        if pieces[cut].sum() > _MOST_ADDED:
            raise ValueError(f"the edges would need more than {_MOST_ADDED:,} vertices. Store the table in more slots")
        starts, ends, edges = starts[cut], ends[cut], edges[cut]
        places, metres, limits = places[cut], metres[cut], limits[cut]
        middles = _middles(starts, ends, on_sphere)
        found.append((middles, edges, places + share))
        starts, ends, places = np.r_[starts, middles], np.r_[middles, ends], np.r_[places, places + share]
        edges, metres, limits, share = np.tile(edges, 2), np.tile(metres / 2, 2), np.tile(limits, 2), share / 2
    xyzm, sources, places = (np.concatenate(each) for each in zip(*found, strict=True))
    order = np.lexsort((places, sources))
    return old._replace(xyzm=xyzm[order], paths=paths[sources[order]])


def _middles(starts: Floats, ends: Floats, on_sphere: bool) -> Floats:
    middles = (starts + ends) / 2
    if on_sphere:
        middles[:, :2] = _places(_directions(starts) + _directions(ends))
    else:
        azimuths, _, metres = WGS84.inv(*starts.T[:2], *ends.T[:2])
        middles[:, 0], middles[:, 1], _ = WGS84.fwd(starts[:, 0], starts[:, 1], azimuths, metres / 2)
    return middles


def _directions(places: Floats) -> Floats:
    """From the centre of the globe."""
    longitudes, latitudes = np.radians(places[:, :2]).T
    radii = np.cos(latitudes)
    return np.column_stack([radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)])


def _places(directions: Floats) -> Floats:
    x, y, z = directions.T
    return np.column_stack([np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))])


def _arcs(starts: Floats, ends: Floats) -> Floats:
    a, b = _directions(starts), _directions(ends)
    return np.asarray(2 * _RADIUS * np.arctan2(np.linalg.norm(a - b, axis=1), np.linalg.norm(a + b, axis=1)))


def distances_on_sphere(a: Flat, b: Flat) -> Floats:
    """From a point to the nearest vertex, or to the nearest edge that it lies abreast of."""
    is_first, is_second = (side.type_codes() % FLAVOUR == POINT for side in (a, b))
    if not (is_first | is_second).all():
        raise ValueError("on a sphere, one of the two must be a point")
    for side in (a, b):
        require_lonlat(extent_of(side.boxes()))
    places = np.where(is_first[:, None], np.column_stack(a.boxes()[:2]), np.column_stack(b.boxes()[:2]))
    others, metres = np.where(is_first, b.objects(), a.objects()), np.full(len(a), np.nan)
    xy, rows = shapely.get_coordinates(others, return_index=True)
    np.fmin.at(metres, rows, _arcs(places[rows], xy))
    for dimension in (1, 2):
        *ends, rows = _edges(others, dimension)
        start, end, place = map(_directions, (*ends, places[rows]))
        normal = np.cross(start, end - start)
        abreast = ((np.cross(start, place) * normal).sum(1) > 0) & ((np.cross(place, end) * normal).sum(1) > 0)
        sines = abs((place * normal).sum(1))[abreast] / np.linalg.norm(normal[abreast], axis=1)
        np.fmin.at(metres, rows[abreast], _RADIUS * np.arcsin(np.minimum(sines, 1)))
    return np.where(a.relates(b, "intersects"), 0, metres)


def areas(geometry: Flat, on_globe: bool) -> Floats:
    found = geometry.areas(on_globe)
    if len(rows := np.flatnonzero(may_bend(geometry.boxes()))):
        dense = edited(wkb.to_objects(geometry.array().take(rows)), partial(_halved, on_sphere=False))
        sizes = np.empty(len(rows))
        measure_rows(True, AREA, decode(*byte_buffers(dense))[1], np.arange(len(rows), dtype=np.int32), sizes)
        found[rows] = sizes
    return found


def lengths(dimension: int, geometry: Flat, on_globe: bool) -> Floats:
    """Of its lines (1), or of the rings of its polygons (2)."""
    found = geometry.lengths(on_globe) if dimension == 1 else geometry.perimeters(on_globe)
    if len(rows := np.flatnonzero(may_bend(boxes := geometry.boxes()))):
        starts, ends, owners = _edges(wkb.to_objects(geometry.array().take(rows)), dimension)
        # A polygon that was cut at the antimeridian goes on across it.
        is_cut = ((boxes.xmin == -180) & (boxes.xmax == 180))[rows[owners]] & (dimension == 2)
        is_seam = is_cut & (abs(starts[:, 0]) == 180) & (starts[:, 0] == ends[:, 0])
        found[rows] = np.bincount(owners, WGS84.inv(*starts.T, *ends.T)[2] * ~is_seam, len(rows))
    return found


def _edges(geometries: Objects, dimension: int) -> tuple[Floats, Floats, Longs]:
    """The start, the end and the row of each edge of lines or of polygons."""
    parts, owners = single_parts(geometries)
    paths, sources = parts, np.arange(len(parts))
    if dimension == 2:
        paths, sources = shapely.get_rings(parts, return_index=True)
    xy, numbers = shapely.get_coordinates(paths, return_index=True)
    edges = np.flatnonzero((np.diff(numbers) == 0) & (shapely.get_dimensions(parts) == dimension)[sources[numbers[1:]]])
    return xy[edges], xy[edges + 1], owners[sources[numbers[edges]]]


def centroids(geometry: Flat) -> pa.Array:
    """The place above the centre of mass of its polygons, or else of its lines, or else of its points."""
    require_lonlat(extent_of(geometry.boxes()))
    geometries = geometry.objects()
    parts, owners = single_parts(geometries)
    xyzm, rows = vertices_of(geometries)
    sums = np.zeros((3, len(geometries), 3))
    np.add.at(sums[0], rows, _directions(xyzm))
    starts, ends, rows = _edges(geometries, 1)
    a, b = _directions(starts), _directions(ends)
    np.add.at(sums[1], rows, (a + b) * np.tan(_arcs(starts, ends) / (2 * _RADIUS))[:, None])
    rings, sources = shapely.get_rings(parts, return_index=True)
    moments = _moments(rings) * np.where(np.diff(sources, prepend=-1) != 0, 1, -1)[:, None]
    np.add.at(sums[2], owners[sources], moments)
    highest = 2 - np.flip(sums.any(axis=2), axis=0).argmax(axis=0)
    solid = np.flatnonzero(~shapely.is_empty(geometries))
    points = written_paths(POINT, _places(sums[highest[solid], solid]), solid, np.zeros(len(geometries), np.int64))
    return pc.fill_null(points, shapely.Point().wkb)


def _moments(rings: Objects) -> Floats:
    """For each ring, the integral of the direction over the area inside it."""
    xy, numbers = shapely.get_coordinates(rings, return_index=True)
    edges, directions = np.flatnonzero(np.diff(numbers) == 0), _directions(xy)
    firsts = directions[np.searchsorted(numbers, numbers[edges])]
    a, b, arcs = directions[edges], directions[edges + 1], _arcs(xy[edges], xy[edges + 1]) / _RADIUS
    # The flat triangles are taken from the first vertex, as a small ring would otherwise be lost to rounding.
    terms = np.cross(a - firsts, b - firsts) + np.cross(a, b - a) * (1 / np.sinc(arcs / np.pi) - 1)[:, None]
    moments, inside = np.zeros((2, len(rings), 3))
    np.add.at(moments, numbers[edges], terms)
    np.add.at(inside, numbers, directions)
    return np.asarray(moments * np.sign((moments * inside).sum(axis=1))[:, None])
