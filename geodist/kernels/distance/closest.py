"""The closest place to a point on a run of edges, in the plane or on the globe.

On the globe an edge is a straight line in longitude and latitude, as it is for the predicates.
"""

from math import ceil, sqrt

from geodist.kernels.distance.ellipsoid import RADIANS, RADIUS, Chord, Parallel, chord, parallel_at
from geodist.kernels.index.boxes import INFINITY
from geodist.kernels.index.shapes import Paths, span
from geodist.kernels.jit import Box, inline, routine
from geodist.kernels.memory import wide

Closest = tuple[float, Box]  # A squared distance or chord. On the globe also its two ends.

# A metric is given as a **stretch**: the length of a unit of x, in units of y. These two stand for more.
PLANE, GLOBE = 1.0, 0.0

_STRIDE = 4.0  # Degrees. Over so short a stretch an edge has one closest place.
_SHORT_EDGE = 0.1  # Degrees.
_GOOD_ENOUGH = 1e-9  # The share of a squared chord that a further step might save.
_SETTLED = 1e-11  # Degrees.


@inline
def _in_plane(stretch: float, x: float, y: float, paths: Paths, first: int, last: int, best: float) -> float:
    """The arithmetic is in the order of GEOS's, so that distances and their ties are the same to the last bit."""
    for edge in range(first, max(last, first + 1)):
        end = min(edge + 1, last)
        ax, ay, bx, by = paths.x[edge], paths.y[edge], paths.x[end], paths.y[end]
        dx, dy, px, py = (bx - ax) * stretch, by - ay, (x - ax) * stretch, y - ay
        along, length = px * dx + py * dy, dx * dx + dy * dy
        if (along > 0) & (along < length):
            best = min(best, (abs((px * dy - py * dx) / length) * sqrt(length)) ** 2)
        else:
            best = min(best, px * px + py * py if along <= 0 else ((x - bx) * stretch) ** 2 + (y - by) ** 2)
    return best


@routine
def _along_edge(x: float, y: float, origin: Parallel, edge: Box, best: Closest) -> Closest:
    """Finds each place where the chord stops shrinking, by false position."""
    ax, ay, dx, dy = edge[0], edge[1], edge[2] - edge[0], edge[3] - edge[1]
    size = max(abs(dx), abs(dy))
    strides = wide(ceil(size / _STRIDE))
    before = 0.0
    for stride in range(strides + 1):
        low, high = (stride - 1) / strides, stride / strides
        at, falling, rising = high, before, 0.0
        for step in range(30):
            ends = (x, y, edge[2], edge[3]) if at == 1 else (x, y, ax + at * dx, ay + at * dy)
            there = chord(origin, ends[2] - x, ends[3])
            if there.squared < best[0]:
                best = there.squared, ends
            slope = _slope(there, dx, dy)
            if step == 0:
                before = slope
            if slope < 0:
                low, falling = at, slope
            else:
                high, rising = at, slope
            previous, at = at, low + (high - low) * falling / (falling - rising)
            if not falling < 0 < rising or abs(at - previous) * size < _SETTLED:
                break
    return best


@inline
def _slope(at: Chord, dx: float, dy: float) -> float:
    return at.east * at.x_scale * dx + at.north * at.y_scale * dy


@routine
def _on_edge(x: float, y: float, origin: Parallel, edge: Box, best: Closest) -> Closest:
    """On a short edge, one step in the tangent plane is close enough."""
    ax, ay, dx, dy = edge[0], edge[1], edge[2] - edge[0], edge[3] - edge[1]
    start = chord(origin, ax - x, ay)
    length = (start.x_scale * dx) ** 2 + (start.y_scale * dy) ** 2
    share = -_slope(start, dx, dy) / length
    if 0 < share < 1 and max(abs(dx), abs(dy)) < _SHORT_EDGE:
        ends = x, y, ax + share * dx, ay + share * dy
        there = chord(origin, ends[2] - x, ends[3])
        if _slope(there, dx, dy) ** 2 < length * (_GOOD_ENOUGH * there.squared + 1e-12):
            return (there.squared, ends) if there.squared < best[0] else best
    return _along_edge(x, y, origin, edge, best)


@inline
def _in_tangent_plane(paths: Paths, vertex: int, edge: int, base: Chord) -> tuple[float, bool]:
    """The squared chord to an edge if it lay in the plane at a vertex, and whether its end is the closer."""
    x, y, end = paths.x, paths.y, edge + 1
    ax, ay = (x[edge] - x[vertex]) * base.x_scale, (y[edge] - y[vertex]) * base.y_scale
    dx, dy = (x[end] - x[edge]) * base.x_scale, (y[end] - y[edge]) * base.y_scale
    along, length = -(ax + base.east) * dx - (ay + base.north) * dy, dx * dx + dy * dy
    gain = 0.0 if along <= 0 else 2 * along - length if along >= length else along * along / length
    return base.squared + ax * (ax + 2 * base.east) + ay * (ay + 2 * base.north) - gain, 2 * along > length


@inline
def _lie_behind(paths: Paths, first: int, last: int, vertex: int, base: Chord, lead: float) -> bool:
    """Whether all other vertices lie farther along the chord to this one, by more than `lead` over its length."""
    east, north, behind = base.east * base.x_scale, base.north * base.y_scale, True
    for other in range(first, last + 1):
        dx, dy = paths.x[other] - paths.x[vertex], paths.y[other] - paths.y[vertex]
        behind &= (dx * east + dy * north > lead) | ((dx == 0) & (dy == 0))
    return behind


@inline
def _on_globe(x: float, y: float, origin: Parallel, paths: Paths, first: int, last: int, best: Closest) -> Closest:
    """The tangent plane at a near vertex rules out most edges. The result does not depend on which that is."""
    near, least, size = first, INFINITY, 0.0
    for vertex in range(first, last + 1):
        apart = ((paths.x[vertex] - x) * origin.cosine) ** 2 + (paths.y[vertex] - y) ** 2
        near, least = vertex if apart < least else near, min(apart, least)
        size = max(size, 2 * (abs(paths.x[vertex] - paths.x[first]) + abs(paths.y[vertex] - paths.y[first])))
    known_at = near
    known = base = chord(origin, paths.x[near] - x, paths.y[near])
    if base.squared < best[0]:
        best = base.squared, (x, y, paths.x[near], paths.y[near])
    error = 0.51 * RADIUS * (size * RADIANS) ** 2 + 1e-7 * (RADIUS * RADIANS * size + 1)
    most = (sqrt(best[0]) * (1 + 1e-12) + error) ** 2
    is_far = size < min(sqrt(least), _SHORT_EDGE)
    if is_far and _lie_behind(paths, first, last, near, base, max(most - base.squared, 0.0) / 2):
        return best
    for edge in range(first, last):
        squared, ends_closer = _in_tangent_plane(paths, near, edge, base)
        if squared > most:
            continue
        end = edge + 1
        vertex, dx, dy = end if ends_closer else edge, paths.x[end] - paths.x[edge], paths.y[end] - paths.y[edge]
        if vertex != known_at:
            known_at, known = vertex, chord(origin, paths.x[vertex] - x, paths.y[vertex])
        if known.squared < best[0]:
            best = known.squared, (x, y, paths.x[vertex], paths.y[vertex])
        if _slope(known, dx, dy) * (-1 if ends_closer else 1) < 0 or max(abs(dx), abs(dy)) > _SHORT_EDGE:
            best = _on_edge(x, y, origin, (paths.x[edge], paths.y[edge], paths.x[end], paths.y[end]), best)
    return best


@inline
def origin_at(stretch: float, y: float) -> Parallel:
    return parallel_at(y) if stretch == GLOBE else Parallel(0.0, 0.0, 0.0, 0.0, 0.0)


@inline
def closest(
    stretch: float, x: float, y: float, origin: Parallel, paths: Paths, run: tuple[int, int, int], best: Closest
) -> Closest:
    """Improve on `best` with the edges and lone points that start at some vertices: their path, first and stop."""
    path, vertex, stop = run
    while vertex < stop:
        start, after = span(paths.starts, path)
        last = min(stop, after - 1)
        if vertex < last or start == last:
            if stretch == GLOBE:
                best = _on_globe(x, y, origin, paths, vertex, last, best)
            else:
                best = _in_plane(stretch, x, y, paths, vertex, last, best[0]), best[1]
        path, vertex = path + 1, after
    return best
