"""Brings geometry on the globe onto the map from -180 to 180 degrees, where boxes and predicates hold for it."""

import numpy as np
import shapely

from geodist.errors import GeodistError
from geodist.geometry.crs import Crs, to_pyproj
from geodist.geometry.cut import repaired, single_parts
from geodist.geometry.extents import Extent
from geodist.geometry.joins.predicates import Mask
from geodist.geometry.wkb import Objects
from geodist.kernels.distance.ellipsoid import SEAM_SLACK
from geodist.kernels.index.boxes import Boxes
from geodist.kernels.jit import Floats

_SEAM = 180 + SEAM_SLACK


def can_be_lonlat(extent: Extent) -> bool:
    """Longitudes may run from 0 to 360, or on past the antimeridian."""
    return extent is None or bool((np.abs(extent) <= np.array([360, 90] * 2) + SEAM_SLACK).all())


def require_lonlat(extent: Extent) -> None:
    if not can_be_lonlat(extent):
        raise GeodistError(
            f"The CRS is in longitude and latitude, but the coordinates span {extent}. "
            "Are x and y swapped, or is the CRS wrong?"
        )


def may_wrap(boxes: Boxes) -> Mask:
    return (boxes.xmax - boxes.xmin > 180) | (boxes.xmin < -_SEAM) | (boxes.xmax > _SEAM)


def wrapped(geometries: Objects) -> Objects:
    """An edge that spans more than 180 and less than 360 degrees goes the short way, and is cut at the antimeridian.

    A ring round the axis is closed through the nearer pole. A geometry that needs none of this stays the same object.
    """
    bounds = shapely.bounds(geometries)
    odd = np.flatnonzero(may_wrap(Boxes(*bounds.T)))
    is_cut, west, east = _jump(geometries[odd]), bounds[odd, 0], bounds[odd, 2]
    shifts = 360 * np.round((west + east) / 720)
    is_cut |= (west - shifts < -_SEAM) | (east - shifts > _SEAM)
    result, moved = geometries.copy(), ~is_cut & (shifts != 0)
    result[odd[moved]] = _shifted(geometries[odd[moved]], -shifts[moved])
    for row in odd[is_cut]:
        result[row] = shapely.union_all([_wrapped_part(part) for part in single_parts(geometries[[row]])[0]])
    return result


def is_geographic(crs: Crs) -> bool:
    system = to_pyproj(crs)
    return system is not None and system.is_geographic


def kept_on_the_map(geometries: Objects, crs: Crs) -> Objects:
    """Splits the long edges of what was made in the plane, so that no measure sends them the other way round."""
    if not is_geographic(crs):
        return geometries
    wide = np.flatnonzero(may_wrap(Boxes(*shapely.bounds(geometries).T)))
    result, jumping = geometries.copy(), wide[_jump(geometries[wide])]
    result[jumping] = shapely.segmentize(geometries[jumping], 180)
    return result


def _jump(geometries: Objects) -> Mask:
    """Whether each has an edge that goes the short way, across the antimeridian."""
    parts, owners = single_parts(geometries)
    rings, ring_owners = shapely.get_rings(parts, return_index=True)
    is_line = shapely.get_dimensions(parts) == 1
    xy, paths = shapely.get_coordinates(np.concatenate([rings, parts[is_line]]), return_index=True)
    jumping = paths[1:][(turns(np.diff(xy[:, 0])) != 0) & (paths[1:] == paths[:-1])]
    return np.isin(np.arange(len(geometries)), np.concatenate([owners[ring_owners], owners[is_line]])[jumping])


def turns(steps: Floats) -> Floats:
    """The whole turns to add to each step in longitude, so that it goes the short way."""
    return np.where((abs(steps) > 180) & (abs(steps) < 360), -np.sign(steps), 0)


def _shifted(geometries: Objects, degrees: Floats) -> Objects:
    offsets = np.repeat(degrees, shapely.get_num_coordinates(geometries))
    return np.asarray(shapely.transform(geometries, lambda xy: xy + np.outer(offsets, (1, 0))))


def _unrolled(path: shapely.Geometry) -> Floats:
    xy: Floats = shapely.get_coordinates(path)
    xy[1:, 0] += 360 * turns(np.diff(xy[:, 0])).cumsum()
    return xy


def _wrapped_part(part: shapely.Geometry) -> shapely.Geometry:
    if not isinstance(part, shapely.Polygon):
        return _folded(part if isinstance(part, shapely.Point) else shapely.LineString(_unrolled(part)))
    shell, *holes = (_folded(_enclosed(_unrolled(ring))) for ring in shapely.get_rings(part))
    return shell.difference(shapely.union_all(holes)) if holes else shell


def _enclosed(ring: Floats) -> shapely.Geometry:
    if abs(turn := ring[-1, 0] - ring[0, 0]) > 180:
        side = np.copysign(1, np.trapezoid(np.sin(np.radians(ring[:, 1])), ring[:, 0]) * turn)
        # From the vertex nearest the pole, the way there crosses no edge.
        top = np.argmax(side * ring[:-1, 1])
        ring[top, 0] = ring[top, 0] + 1024 - 1024  # Rounded so that a whole turn adds exactly, and leaves no gap.
        turn = 360 * np.round(turn / 360)
        ring = np.concatenate([ring[top:-1], ring[: top + 1] + np.array([turn, 0])])
        ring = np.concatenate([ring, [(ring[-1, 0], 90 * side), (ring[0, 0], 90 * side)]])
    return shapely.Polygon(ring)


def _folded(geometry: shapely.Geometry) -> shapely.Geometry:
    west, _, east, _ = geometry.bounds
    shifts = 360 * np.arange(np.floor(west / 360 + 0.5), np.floor(east / 360 + 0.5) + 1)
    [valid], _ = repaired(np.array([geometry]))
    strips = _shifted(shapely.intersection(valid, shapely.box(shifts - 180, -91, shifts + 180, 91)), -shifts)
    parts, _ = single_parts(strips)
    return shapely.union_all(repaired(parts[shapely.get_dimensions(parts) == shapely.get_dimensions(valid)])[0])
