"""Places along lines, and the nearest places of two geometries. On the globe, both go by metres."""

from typing import Any, NamedTuple

import numpy as np
import shapely

from geodist.geometry.accessors import point_side
from geodist.geometry.antimeridian import require_lonlat, turns, wrapped
from geodist.geometry.constructors import lines_from
from geodist.geometry.edits import densified, edges_of, subdivided
from geodist.geometry.extents import extent_of
from geodist.geometry.local_planes import LocalPlanes, courses
from geodist.geometry.signatures import Flat
from geodist.geometry.wkb import Objects
from geodist.kernels.jit import Floats, Longs

_STEP_DEGREES = 0.01  # Along an edge this short, metres and degrees keep in proportion.


class _Ruler(NamedTuple):
    """The vertices of lines, each with the fraction of its line that comes before it."""

    vertices: Floats
    owners: Longs
    fractions: Floats
    is_given: Any  # False for those that were added to measure by.

    def at(self, fractions: Floats) -> Floats:
        """A vertex for each line."""
        rows = np.arange(len(fractions))
        after = np.searchsorted(self.owners + 1j * self.fractions, rows + 1j * fractions, side="right")
        after = np.minimum(after, np.searchsorted(self.owners, rows, side="right") - 1)
        start, span = self.fractions[after - 1], self.fractions[after] - self.fractions[after - 1]
        share = np.divide(fractions - start, span, out=np.ones(len(rows)), where=span > 0)[:, None]
        a, b = self.vertices[after - 1], self.vertices[after]
        return np.where(share == 1, b, a + share * (b - a))


def interpolated(lines: Flat, fractions: Floats, on_globe: bool) -> Objects:
    return substrings(lines, fractions, fractions, on_globe)


def substrings(lines: Flat, starts: Floats, ends: Floats, on_globe: bool) -> Objects:
    if not ((starts >= 0) & (starts <= ends) & (ends <= 1)).all():
        raise ValueError("fractions of a line lie from 0 to 1, the start before the end")
    objects = _single_lines(lines, on_globe)
    solid, results = ~shapely.is_empty(objects), np.full(len(objects), None)
    ruler, starts, ends = _ruler(objects[solid], on_globe), starts[solid], ends[solid]
    inner = ruler.is_given & (ruler.fractions > starts[ruler.owners]) & (ruler.fractions < ends[ruler.owners])
    rows = np.arange(len(starts))
    owners = np.concatenate([rows, ruler.owners[inner], rows])
    order = np.argsort(owners, kind="stable")
    vertices = np.concatenate([ruler.at(starts), ruler.vertices[inner], ruler.at(ends)])[order]
    if on_globe:
        vertices[:, 0] -= 360 * np.round(vertices[:, 0] / 360) * (abs(vertices[:, 0]) > 180)
    parts = lines_from(vertices, owners[order], len(rows))
    results[solid] = np.where(starts == ends, shapely.get_point(parts, 0), parts)
    return results


def located(lines: Flat, points: Flat, on_globe: bool) -> Floats:
    objects, places = _single_lines(lines, on_globe), points.objects()
    if (shapely.get_type_id(places) != shapely.GeometryType.POINT).any():
        raise ValueError("the second geometry must be a point")
    solid, results = ~shapely.is_empty(objects) & ~shapely.is_empty(places), np.full(len(objects), np.nan)
    objects, places = objects[solid], places[solid]
    if not on_globe:
        results[solid] = np.nan_to_num(shapely.line_locate_point(objects, places, normalized=True))
    elif solid.any():
        require_lonlat(extent_of(points.boxes()))
        ruler, planes = _ruler(objects, True), LocalPlanes(*shapely.get_coordinates(places).T)
        x, y = planes.to_plane(ruler.vertices[:, 0], ruler.vertices[:, 1], ruler.owners)
        edges = np.flatnonzero(np.diff(ruler.owners) == 0)
        x, y, dx, dy = x[edges], y[edges], np.diff(x)[edges], np.diff(y)[edges]
        shares = np.clip(-(x * dx + y * dy) / np.maximum(dx * dx + dy * dy, 1e-300), 0, 1)
        order = np.lexsort((np.hypot(x + shares * dx, y + shares * dy), ruler.owners[edges]))
        best = order[np.searchsorted(ruler.owners[edges], np.arange(len(objects)))]
        results[solid] = ruler.fractions[edges[best]] + shares[best] * np.diff(ruler.fractions)[edges[best]]
    return results


def shortest_lines(a: Flat, b: Flat, on_globe: bool) -> Objects:
    first, second = a.objects(), b.objects()
    if not on_globe:
        return np.asarray(shapely.shortest_line(first, second))
    for side in (a, b):
        require_lonlat(extent_of(side.boxes()))
    to_point, from_point = (shapely.get_type_id(side) == shapely.GeometryType.POINT for side in (second, first))
    if not (to_point | from_point).all():
        raise ValueError("on longitude and latitude, one of the two must be a point. Use ST_Transform first")
    points, others = np.where(to_point, second, first), wrapped(np.where(to_point, first, second))
    lines = np.asarray(shapely.shortest_line(others, points))
    apart = (shapely.length(lines) > 0) & (shapely.get_type_id(others) != shapely.GeometryType.POINT)
    centres = shapely.get_coordinates(points[apart])
    planes = LocalPlanes(*centres.T)
    outlines = np.where(np.isin(shapely.get_type_id(others), (3, 6)), shapely.boundary(others), others)[apart]
    nearest = shapely.shortest_line(planes.enter(densified(outlines, _STEP_DEGREES)), shapely.Point(0, 0))
    ends = shapely.get_coordinates(planes.leave(shapely.get_point(nearest, 0)))
    lines[apart] = shapely.linestrings(np.stack([ends, centres], axis=1))
    return np.where(to_point, lines, shapely.reverse(lines))


def closest_points(a: Flat, b: Flat, on_globe: bool) -> Objects:
    return np.asarray(shapely.get_point(shortest_lines(a, b, on_globe), 0))


def azimuths(a: Flat, b: Flat, on_globe: bool) -> Floats:
    x0, y0, x1, y1 = (point_side(number, side) for side in (a, b) for number in (0, 1))
    for side in (a, b) * on_globe:
        require_lonlat(extent_of(side.boxes()))
    angles, lengths = (
        courses(x0, y0, x1, y1) if on_globe else (np.arctan2(x1 - x0, y1 - y0), np.hypot(x1 - x0, y1 - y0))
    )
    return np.where(lengths > 0, angles % (2 * np.pi), np.nan)


def _single_lines(lines: Flat, on_globe: bool) -> Objects:
    objects = lines.objects()
    if on_globe:
        require_lonlat(extent_of(lines.boxes()))
    is_single = (shapely.get_dimensions(objects) == 1) & (shapely.get_num_geometries(objects) == 1)
    objects = np.where(is_single, shapely.get_geometry(objects, 0), objects)
    if ((shapely.get_type_id(objects) != shapely.GeometryType.LINESTRING) & ~shapely.is_empty(objects)).any():
        raise ValueError("the geometry must be a single line. ST_LineMerge or ST_Dump may give one")
    return objects


def _ruler(lines: Objects, on_globe: bool) -> _Ruler:
    vertices, owners = shapely.get_coordinates(lines, include_z=True, return_index=True)
    is_given = np.ones(len(owners), np.bool_)
    if on_globe:
        vertices, owners, is_given = _in_short_steps(vertices, owners)
    x, y = vertices[:, 0], vertices[:, 1]
    steps = np.zeros(len(owners))
    steps[1:] = courses(x[:-1], y[:-1], x[1:], y[1:])[1] if on_globe else np.hypot(np.diff(x), np.diff(y))
    steps[1:][np.diff(owners) != 0] = 0
    # Summed by doubling within each line, so that no rounding depends on the lines before it.
    places = np.arange(len(owners)) - np.searchsorted(owners, owners)
    for power in range(int(places.max(initial=0)).bit_length()):
        later = np.flatnonzero(places >> power)
        steps[later] += steps[later - (1 << power)]
    np.maximum.accumulate(keys := owners + 1j * steps, out=keys)
    totals = keys.imag[np.searchsorted(owners, owners, side="right") - 1]
    return _Ruler(vertices, owners, np.divide(keys.imag, totals, out=np.zeros(len(totals)), where=totals > 0), is_given)


def _in_short_steps(vertices: Floats, owners: Longs) -> tuple[Floats, Longs, Any]:
    """Longitudes run on across the antimeridian."""
    edges = edges_of(vertices, owners)
    turned = turns(edges[:, 0])
    edges[:, 0] += 360 * turned
    crossed = turned.cumsum() - turned
    vertices[:, 0] += 360 * (crossed - crossed[np.searchsorted(owners, owners)])
    dense, sources = subdivided(vertices, edges, abs(edges[:, :2]).max(axis=1) / _STEP_DEGREES)
    return dense, owners[sources], np.diff(sources, prepend=-1) != 0
