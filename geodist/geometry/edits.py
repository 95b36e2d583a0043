"""Changes to geometry that take more than one call of shapely."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely

from geodist.geometry.antimeridian import wrapped
from geodist.geometry.cut import repaired, without_empty_parts
from geodist.geometry.units import LONGEST_DEGREE, Distance
from geodist.geometry.wkb import Objects
from geodist.kernels.jit import Floats, Longs

MOST_VERTICES = 10_000_000  # That one geometry may be given.


def with_vertices(geometries: Objects, vertices: Floats) -> Objects:
    """Takes x, y and z for each vertex. M is dropped first, since shapely would lose Z along with it."""
    plain, measured = geometries.copy(), geometries[has_m := shapely.has_m(geometries)]
    with_z = shapely.from_wkb(shapely.to_wkb(measured, output_dimension=3))
    plain[has_m] = np.where(shapely.has_z(measured), with_z, shapely.force_2d(measured))
    return np.asarray(shapely.set_coordinates(plain, vertices))


def moved(geometries: Objects, move: Callable[[Floats, Floats, Longs], tuple[Any, Any]]) -> Objects:
    """`move` takes the x, the y and the row of all vertices. Z stays."""
    vertices, owners = shapely.get_coordinates(geometries, include_z=True, return_index=True)
    vertices[:, :2] = np.column_stack(move(vertices[:, 0], vertices[:, 1], owners))
    return with_vertices(geometries, vertices)


def affine(geometries: Objects, *terms: Any) -> Objects:
    a, b, d, e, dx, dy = (np.broadcast_to(term, len(geometries)) for term in terms)
    return moved(geometries, lambda x, y, i: (a[i] * x + b[i] * y + dx[i], d[i] * x + e[i] * y + dy[i]))


def rotated(geometries: Objects, angle: Floats, x: Any = 0.0, y: Any = 0.0) -> Objects:
    cos, sin = np.cos(angle), np.sin(angle)
    return affine(geometries, cos, -sin, sin, cos, x - cos * x + sin * y, y - sin * x - cos * y)


def overlaid(operation: Callable[..., Objects], *sides: Objects) -> Objects:
    """An invalid geometry is repaired for the operation, as GEOS would refuse it."""
    return on_solid_parts(operation, *(repaired(side)[0] for side in sides))


def on_solid_parts(operation: Callable[..., Objects], *arguments: Any) -> Objects:
    return operation(*(without_empty_parts(each) if isinstance(each, np.ndarray) else each for each in arguments))


def rounded(geometries: Objects, grid: Distance) -> Objects:
    return overlaid(lambda valid: shapely.set_precision(valid, grid.amount), geometries)


def _at_most(distance: Distance) -> Any:
    """A distance in the unit of the coordinates that is nowhere longer than the given one."""
    return distance.amount / LONGEST_DEGREE if distance.on_globe else distance.amount


def simplified(keeps_topology: bool, geometries: Objects, tolerance: Distance) -> Objects:
    return np.asarray(shapely.simplify(geometries, _at_most(tolerance), preserve_topology=keeps_topology))


def segmentized(geometries: Objects, length: Distance) -> Objects:
    return densified(wrapped(geometries) if length.on_globe else geometries, _at_most(length))


def densified(geometries: Objects, step: Any) -> Objects:
    lengths = shapely.length(geometries)
    if np.any(lengths > step * MOST_VERTICES) or np.any(step <= 0):
        raise ValueError(f"edges that short would give a geometry more than {MOST_VERTICES:,} vertices")
    long, dense = lengths > step, geometries.copy()
    # GEOS would mend an invalid polygon by dropping some of it.
    dense[long] = overlaid(lambda valid: shapely.segmentize(valid, np.broadcast_to(step, len(long))[long]), dense[long])
    return dense


def subdivided(vertices: Floats, edges: Floats, counts: Floats) -> tuple[Floats, Longs]:
    """Cuts the edge that leaves each vertex into that many equal ones. Gives each new vertex's old one too."""
    whole = np.maximum(np.ceil(counts), 1).astype(np.int64)
    sources = np.repeat(np.arange(len(whole)), whole)
    shares = (np.arange(len(sources)) - (whole.cumsum() - whole)[sources]) / whole[sources]
    return vertices[sources] + np.nan_to_num(edges[sources]) * shares[:, None], sources


def edges_of(vertices: Floats, owners: Longs) -> Floats:
    """From each vertex to the next of its path, and nowhere from the last."""
    return np.asarray(np.diff(vertices, axis=0, append=vertices[-1:]) * (np.diff(owners, append=-1) == 0)[:, None])


def with_amount(operation: Callable[..., Objects], *arguments: Any) -> Objects:
    """Calls an operation whose last argument is a distance in the plane."""
    return operation(*arguments[:-1], arguments[-1].amount)


def expanded(geometries: Objects, margin: Any) -> Objects:
    xmin, ymin, xmax, ymax = shapely.bounds(geometries).T
    is_left = np.minimum(xmax - xmin, ymax - ymin) + 2 * margin >= 0
    boxes = shapely.box(xmin - margin, ymin - margin, xmax + margin, ymax + margin)
    return np.where(is_left, boxes, np.array(shapely.Polygon()))
