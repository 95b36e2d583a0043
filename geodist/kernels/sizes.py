"""Areas and lengths of rows. On the globe they are integrals along edges, each straight on the map."""

from math import ceil, pi, sqrt

from geodist.kernels.distance.ellipsoid import RADIANS, parallel_at, zone_area
from geodist.kernels.index.shapes import AREAS, HOLE, LINES, Paths, span
from geodist.kernels.jit import Floats, Ints, inline, kernel
from geodist.kernels.memory import unchecked, wide

AREA, LENGTH, PERIMETER = range(3)

_STRIDE = 0.25  # Degrees of latitude that two Gauss points cover.
_TINY = 1e-3  # Degrees of latitude that the midpoint alone covers, for a length.
_GAUSS = 0.5 / sqrt(3)


@inline
def _eastwards(degrees: float) -> float:
    """An edge goes the short way round, unless it spans the whole map."""
    return degrees - 360 if 180 < degrees < 360 else degrees + 360 if -360 < degrees < -180 else degrees


@inline
def _sample(rise: float, point: int, points: int) -> float:
    """How far north of an edge's start one of its integration points lies."""
    return rise * (0.5 if points == 1 else (point // 2 + 0.5 + _GAUSS * (2 * (point % 2) - 1)) * 2 / points)


@inline
def _points(rise: float) -> int:
    return 2 * wide(ceil(abs(rise) * (1 / _STRIDE))) if abs(rise) > _TINY else wide(1)


@inline
def _length(on_globe: bool, paths: Paths, first: int, last: int) -> float:
    total = 0.0
    for edge in range(first, last):
        dx, dy = paths.x[edge + 1] - paths.x[edge], paths.y[edge + 1] - paths.y[edge]
        if not on_globe:
            total += sqrt(dx * dx + dy * dy)
            continue
        dx, points = _eastwards(dx), _points(dy)
        for point in range(points):
            at = parallel_at(paths.y[edge] + _sample(dy, point, points))
            total += sqrt((at.radius * dx) ** 2 + (at.meridian_radius * dy) ** 2) * (RADIANS / points)
    return total


@inline
def _area(on_globe: bool, paths: Paths, first: int, last: int) -> float:
    x, y, total = paths.x, paths.y, 0.0
    if not on_globe:
        for vertex in range(first + 1, last):
            total += (x[vertex] - x[first]) * (y[vertex - 1] - y[vertex + 1])
        return abs(total / 2)
    base, turned = zone_area(y[first]), 0.0
    for edge in range(first, last):
        dx, dy = _eastwards(x[edge + 1] - x[edge]) * RADIANS, y[edge + 1] - y[edge]
        points = max(_points(dy), 2)  # A thin sliver's area is all in the curvature.
        for point in range(points):
            total += (zone_area(y[edge] + _sample(dy, point, points)) - base) * (dx / points)
        turned += dx
    # A ring round the axis holds the nearer pole.
    return 2 * pi * zone_area(90.0) - abs(total + base * turned) if abs(turned) > pi else abs(total)


@kernel
def measure_rows(on_globe: bool, what: int, all_paths: Paths, rows: Ints, sizes: Floats) -> None:
    paths = unchecked(all_paths)
    for i, row in enumerate(rows):
        total = 0.0
        for path in range(wide(paths.row_starts[row]), wide(paths.row_starts[row + 1])):
            (first, stop), role = span(paths.starts, path), paths.roles[path]
            if what == AREA and role >= AREAS:
                total += _area(on_globe, paths, first, stop - 1) * (-1 if role == HOLE else 1)
            elif role == LINES if what == LENGTH else what == PERIMETER and role >= AREAS:
                total += _length(on_globe, paths, first, stop - 1)
        sizes[i] = total
