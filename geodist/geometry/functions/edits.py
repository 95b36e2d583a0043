"""Changes to geometry that take more than one call of shapely."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from geodist.geometry import wkb
from geodist.geometry.cut import (
    lone_parts_unwrapped,
    of_dimension,
    parts_of_dimension,
    repaired,
    without_empty_parts,
)
from geodist.geometry.functions.vertices import Vertices, edges_of, edited, reduced, subdivided
from geodist.geometry.globe.antimeridian import wrapped
from geodist.geometry.units import LONGEST_DEGREE, Distance
from geodist.geometry.wkb import Objects
from geodist.kernels.jit import Floats, Longs
from geodist.kernels.thinning import thin_paths, thin_points

MOST_VERTICES = 10_000_000  # That one geometry may be given.


def with_vertices(geometries: Objects, move: Callable[[Floats, Longs], Any]) -> Objects:
    """`move` takes x, y and z of some vertices and their rows, and gives new ones. M stays."""

    def edit(old: Vertices) -> Vertices:
        old.xyzm[:, :3] = move(old.xyzm[:, :3], old.rows[old.paths])
        return old

    has_m = shapely.has_m(geometries)
    result = np.where(has_m, np.array(None), geometries)
    shapely.set_coordinates(result, move(*shapely.get_coordinates(result, include_z=True, return_index=True)))
    if has_m.any():
        result[has_m] = wkb.to_objects(edited(geometries[has_m], edit, np.flatnonzero(has_m)))
    return result


def moved(geometries: Objects, move: Callable[[Floats, Floats, Longs], tuple[Any, Any]]) -> Objects:
    """`move` takes the x, the y and the row of some vertices. Z and M stay."""
    return with_vertices(geometries, lambda xyz, rows: np.column_stack([*move(xyz[:, 0], xyz[:, 1], rows), xyz[:, 2]]))


def affine(geometries: Objects, *terms: Any) -> Objects:
    a, b, d, e, dx, dy = (np.broadcast_to(term, len(geometries)) for term in terms)
    return moved(geometries, lambda x, y, i: (a[i] * x + b[i] * y + dx[i], d[i] * x + e[i] * y + dy[i]))


def rotated(geometries: Objects, angle: Floats, x: Any = 0.0, y: Any = 0.0) -> Objects:
    cos, sin = np.cos(angle), np.sin(angle)
    return affine(geometries, cos, -sin, sin, cos, x - cos * x + sin * y, y - sin * x - cos * y)


def with_z(geometries: Objects, z: Any = 0.0) -> Objects:
    has_m, plain = shapely.has_m(geometries), geometries.copy()
    plain[has_m] = reduced(geometries[has_m], keeps_z=True)
    return np.asarray(shapely.force_3d(plain, z))


def overlaid(operation: Callable[..., Objects], *sides: Objects) -> Objects:
    """An invalid geometry is repaired for the operation, as GEOS would refuse it."""
    return on_solid_parts(operation, *(repaired(side)[0] for side in sides))


def combined(operation: Callable[..., Objects], a: Objects, b: Objects) -> Objects:
    """For the set operations in which an empty geometry leaves the other just as it is."""
    return np.where(shapely.is_empty(b), a, np.where(shapely.is_empty(a), b, overlaid(operation, a, b)))


def subtracted(operation: Callable[..., Objects], a: Objects, b: Objects) -> Objects:
    return np.where(shapely.is_empty(b), a, overlaid(operation, a, b))


def on_solid_parts(operation: Callable[..., Objects], *arguments: Any) -> Objects:
    return operation(*(without_empty_parts(each) if isinstance(each, np.ndarray) else each for each in arguments))


def rounded(geometries: Objects, grid: Distance) -> Objects:
    found = overlaid(lambda valid: shapely.set_precision(valid, grid.amount), geometries)
    is_mixed = shapely.get_type_id(geometries) == shapely.GeometryType.GEOMETRYCOLLECTION
    return np.where(is_mixed, found, lone_parts_unwrapped(of_dimension(found, geometries)))


def snapped(a: Objects, b: Objects, tolerance: Distance) -> pa.Array:
    """`a` keeps its Z, even if `b` has none to give to a new vertex."""
    found = shapely.snap(a, b, tolerance.amount)
    rows = np.flatnonzero(shapely.has_m(found) | shapely.has_z(found))
    found[rows] = reduced(found[rows], keeps_z=shapely.has_z(a[rows]))
    return wkb.from_objects(found)


def noded(lines: Objects) -> Objects:
    return lone_parts_unwrapped(shapely.node(shapely.remove_repeated_points(lines)))


def merged_lines(geometries: Objects, directed: bool = False) -> Objects:
    """GEOS would take the rings of polygons for lines."""
    has_area, lines = shapely.get_dimensions(geometries) == 2, geometries.copy()
    lines[has_area] = parts_of_dimension(geometries[has_area], np.ones(has_area.sum(), np.int64))
    return np.asarray(shapely.line_merge(lines, directed=directed))


def _at_most(distance: Distance, length: int) -> Floats:
    """For each row, a distance in the unit of the coordinates that is nowhere longer than the given one."""
    return np.broadcast_to(distance.amount / LONGEST_DEGREE if distance.on_globe else distance.amount, length)


def simplified(geometries: Objects, tolerance: Distance) -> pa.Array:
    """Each path by itself. GEOS would mend a polygon afterwards, by dropping some of it."""
    tolerances = _at_most(tolerance, len(geometries))

    def edit(old: Vertices) -> Vertices:
        if old.least == 1:
            return old
        numbered = shapely.linestrings(np.c_[old.xyzm[:, :2], np.arange(len(old.paths))], indices=old.paths)
        lines = shapely.simplify(numbered, tolerances[old.rows], preserve_topology=False)
        lines[(shapely.length(lines) == 0) & (shapely.get_num_points(numbered) > 2)] = None
        return old.where(shapely.get_coordinates(lines, include_z=True)[:, 2].astype(np.int64))

    return edited(geometries, edit)


def simplified_safely(geometries: Objects, tolerance: Distance) -> Objects:
    return np.asarray(shapely.simplify(geometries, _at_most(tolerance, len(geometries)), preserve_topology=True))


def without_repeats(geometries: Objects, tolerance: Distance | None = None) -> pa.Array:
    tolerances = np.array(_at_most(tolerance or Distance(0.0, False), len(geometries)))

    def edit(old: Vertices) -> Vertices:
        if old.least > 1:
            return _thinned(old, tolerances[old.rows])
        x, y, owners = old.xyzm[:, 0], old.xyzm[:, 1], old.rows[old.paths]
        order, kept = np.lexsort((y, x, owners)), np.ones(len(x), np.uint8)
        thin_points(x[order], y[order], owners[order], tolerances, kept)
        return old.where(np.sort(order[kept != 0]))

    return edited(geometries, edit)


def _thinned(old: Vertices, tolerances: Floats) -> Vertices:
    kept = np.array(np.diff(np.nan_to_num(old.xyzm[:, 2:]), axis=0, prepend=0).any(axis=1), np.uint8)
    starts = np.searchsorted(old.paths, np.arange(len(old.rows) + 1))
    thin_paths(old.xyzm[:, 0].copy(), old.xyzm[:, 1].copy(), starts, old.least, tolerances, kept)
    return old.where(kept != 0)


def segmentized(geometries: Objects, length: Distance) -> pa.Array:
    return _densified(wrapped(geometries) if length.on_globe else geometries, _at_most(length, len(geometries)))


def densified(geometries: Objects, step: Any) -> Objects:
    long, dense = shapely.length(geometries) > step, geometries.copy()
    dense[long] = wkb.to_objects(_densified(geometries[long], np.broadcast_to(step, len(long))[long]))
    return dense


def _densified(geometries: Objects, steps: Floats) -> pa.Array:
    if np.any(shapely.length(geometries) > steps * MOST_VERTICES) or np.any(steps <= 0):
        raise ValueError(f"edges that short would give a geometry more than {MOST_VERTICES:,} vertices")

    def edit(old: Vertices) -> Vertices:
        old = _thinned(old, np.zeros(len(old.rows)))
        edges = edges_of(old.xyzm, old.paths)
        xyzm, sources = subdivided(old.xyzm, edges, np.hypot(*edges.T[:2]) / steps[old.rows[old.paths]])
        return old._replace(xyzm=xyzm, paths=old.paths[sources])

    return edited(geometries, edit)


def split(geometries: Objects, blades: Objects) -> Objects:
    """shapely splits no collection, so those are split part by part."""
    is_mixed = shapely.get_type_id(geometries) == shapely.GeometryType.GEOMETRYCOLLECTION
    result = np.full(len(geometries), shapely.GeometryCollection())
    result[~is_mixed] = shapely.split(geometries[~is_mixed], shapely.force_2d(blades[~is_mixed]))
    parts, owners = shapely.get_parts(np.where(is_mixed, geometries, np.array(None)), return_index=True)
    if len(parts):
        pieces, sources = shapely.get_parts(split(parts, blades[owners]), return_index=True)
        shapely.geometrycollections(pieces, indices=owners[sources], out=result)
    return result


def with_amount(operation: Callable[..., Objects], *arguments: Any) -> Objects:
    """Calls an operation whose last argument is a distance in the plane."""
    return operation(*arguments[:-1], arguments[-1].amount)
