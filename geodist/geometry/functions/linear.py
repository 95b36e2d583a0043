"""Places along lines, and the nearest places of two geometries. On the globe, both go by metres."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.geometry import wkb
from geodist.geometry.cut import single_parts
from geodist.geometry.extents import extent_of
from geodist.geometry.functions.accessors import point_side
from geodist.geometry.functions.constructors import LINE, POINT, collected, flavours_of, vertices_of, written_paths
from geodist.geometry.functions.edits import densified
from geodist.geometry.functions.signatures import Flat, Lists
from geodist.geometry.functions.vertices import edges_of, subdivided
from geodist.geometry.globe.antimeridian import require_lonlat, turns, wrapped
from geodist.geometry.globe.local_planes import LocalPlanes, courses
from geodist.geometry.wkb import Objects
from geodist.kernels.jit import Floats, Longs

_STEP_DEGREES = 0.01  # Along an edge this short, metres and degrees keep in proportion.


class _Ruler(NamedTuple):
    """The vertices of lines, each with the fraction of its line that comes before it."""

    vertices: Floats
    owners: Longs
    fractions: Floats
    is_given: Any  # False for those that were added to measure by.
    lengths: Floats  # Of each line.

    def at(self, fractions: Floats) -> Floats:
        """A vertex for each line."""
        rows = np.arange(len(fractions))
        after = np.searchsorted(self.owners + 1j * self.fractions, rows + 1j * fractions, side="right")
        after = np.minimum(after, np.searchsorted(self.owners, rows, side="right") - 1)
        start, span = self.fractions[after - 1], self.fractions[after] - self.fractions[after - 1]
        share = np.divide(fractions - start, span, out=np.ones(len(rows)), where=span > 0)[:, None]
        a, b = self.vertices[after - 1], self.vertices[after]
        return np.where(share == 1, b, a + share * (b - a))


def interpolated(lines: Flat, fractions: Floats, on_globe: bool) -> pa.Array:
    _check_fractions(fractions, fractions)
    objects = _single_lines(lines, on_globe)
    solid = ~shapely.is_empty(objects)
    places = _on_the_map(_ruler(objects[solid], on_globe).at(fractions[solid]), on_globe)
    points = written_paths(POINT, places, np.flatnonzero(solid), flavours_of(objects))
    return points.fill_null(shapely.Point().wkb)


def substrings(lines: Flat, starts: Floats, ends: Floats, on_globe: bool) -> Objects:
    """The fractions of a multi-line run on through its parts."""
    _check_fractions(starts, ends)
    if on_globe:
        require_lonlat(extent_of(lines.boxes()))
    objects = lines.objects()
    parts, rows = single_parts(objects)
    if (shapely.get_dimensions(parts) != 1).any():
        raise ValueError("the geometry must be a line or a multi-line")
    ruler = _ruler(parts, on_globe)
    lengths = np.maximum(ruler.lengths, 1e-300)
    after = _running_sums(lengths.copy(), rows)
    totals = after[np.searchsorted(rows, rows, side="right") - 1]
    is_lone = np.bincount(rows)[rows] == 1
    low, high = (np.where(is_lone, at[rows], 1 - (after - at[rows] * totals) / lengths) for at in (starts, ends))
    is_met = np.where(low == high, (low > -1e-12) & (high <= 1), (low < 1 - 1e-12) & (high > 1e-12)) | is_lone
    pieces = _stretches(ruler, np.clip(low, 0, 1), np.clip(high, 0, 1), flavours_of(parts), on_globe)
    found = wkb.to_objects(collected(Lists(pieces.filter(is_met), rows[is_met].astype(np.int32), len(objects))))
    return np.where(shapely.get_type_id(objects) == 1, shapely.get_geometry(found, 0), found)


def _check_fractions(starts: Floats, ends: Floats) -> None:
    if not ((starts >= 0) & (starts <= ends) & (ends <= 1)).all():
        raise ValueError("fractions of a line lie from 0 to 1, the start before the end")


def _stretches(ruler: _Ruler, starts: Floats, ends: Floats, flavours: Longs, on_globe: bool) -> pa.Array:
    """A stretch of no length is a point."""
    inner = ruler.is_given & (ruler.fractions > starts[ruler.owners]) & (ruler.fractions < ends[ruler.owners])
    rows, firsts = np.arange(len(starts)), _on_the_map(ruler.at(starts), on_globe)
    owners = np.concatenate([rows, ruler.owners[inner], rows])
    order = np.argsort(owners, kind="stable")
    vertices, owners = np.concatenate([firsts, ruler.vertices[inner], ruler.at(ends)])[order], owners[order]
    is_new = np.diff(np.c_[owners, np.nan_to_num(_on_the_map(vertices, on_globe))], axis=0, prepend=-1).any(axis=1)
    lines = written_paths(LINE, vertices[is_new], owners[is_new], flavours, least=2)
    return pc.coalesce(lines, written_paths(POINT, firsts, rows, flavours))


def _on_the_map(vertices: Floats, on_globe: bool) -> Floats:
    if on_globe:
        vertices[:, 0] -= 360 * np.round(vertices[:, 0] / 360) * (abs(vertices[:, 0]) > 180)
    return vertices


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
    vertices, owners = vertices_of(lines)
    is_given = np.ones(len(owners), np.bool_)
    if on_globe:
        vertices, owners, is_given = _in_short_steps(vertices, owners)
    x, y = vertices[:, 0], vertices[:, 1]
    steps = np.zeros(len(owners))
    steps[1:] = courses(x[:-1], y[:-1], x[1:], y[1:])[1] if on_globe else np.hypot(np.diff(x), np.diff(y))
    steps[1:][np.diff(owners) != 0] = 0
    sums = _running_sums(steps, owners)
    lengths = sums[np.searchsorted(owners, np.arange(len(lines)), side="right") - 1]
    fractions = np.divide(sums, lengths[owners], out=np.zeros(len(sums)), where=lengths[owners] > 0)
    return _Ruler(vertices, owners, fractions, is_given, lengths)


def _running_sums(steps: Floats, owners: Longs) -> Floats:
    """By doubling within each owner, so that no rounding depends on the owners before it."""
    places = np.arange(len(owners)) - np.searchsorted(owners, owners)
    for power in range(int(places.max(initial=0)).bit_length()):
        later = np.flatnonzero(places >> power)
        steps[later] += steps[later - (1 << power)]
    return np.asarray(np.maximum.accumulate(owners + 1j * steps).imag)


def _in_short_steps(vertices: Floats, owners: Longs) -> tuple[Floats, Longs, Any]:
    """Longitudes run on across the antimeridian."""
    edges = edges_of(vertices, owners)
    turned = turns(edges[:, 0])
    edges[:, 0] += 360 * turned
    crossed = turned.cumsum() - turned
    vertices[:, 0] += 360 * (crossed - crossed[np.searchsorted(owners, owners)])
    dense, sources = subdivided(vertices, edges, abs(edges[:, :2]).max(axis=1) / _STEP_DEGREES)
    return dense, owners[sources], np.diff(sources, prepend=-1) != 0
