"""The distance between two rows, in the plane or on the globe.

A **gap** is a lower bound on the squared distance, or squared chord, between two boxes.
"""

from math import sqrt

import numpy as np

from geodist.kernels.distance.closest import GLOBE, PLANE, Closest, closest, origin_at
from geodist.kernels.distance.ellipsoid import (
    LEAST_DEGREE,
    Parallel,
    geodesic,
    least_chord,
    local_plane,
    longest_chord,
    shortest_chord,
    surroundings,
)
from geodist.kernels.index.boxes import INFINITY, NO_BOX, Boxes, box_at, overlap, padded, store_box
from geodist.kernels.index.shapes import EMPTY, LINES, POINTS, Shapes, span
from geodist.kernels.index.tree import FANOUT, MAX_LEVELS, node_box, node_stop, top_level
from geodist.kernels.jit import Box, Flags, Floats, Ints, inline, kernel, routine
from geodist.kernels.memory import unchecked, wide
from geodist.kernels.predicates.relate import DOUBT, MEETS, relation_of

SLACK = 1e-9  # Relative. More than the rounding in any distance.

_FEW_VERTICES = 3 * FANOUT  # Cheaper to go through than to search.
_ENTRY = 7
_MOST_DRIFT = 0.2
_ROUNDING = 1e-10  # Squared.
_LARGEST = 1e308  # An infinite square would be enough before the search began.

Run = tuple[int, int, int]  # First and stop of some vertices, and the level of the nodes below; -1 if there are none.


def new_stack() -> Floats:
    return np.empty(_ENTRY * 2 * FANOUT * (MAX_LEVELS + 1))


@inline
def gap(stretch: float, a: Box, b: Box) -> float:
    if stretch == GLOBE:
        return least_chord(a, b)
    return (max(b[0] - a[2], a[0] - b[2], 0.0) * stretch) ** 2 + max(b[1] - a[3], a[1] - b[3], 0.0) ** 2


@inline
def widest_gap(on_globe: bool, distance: float) -> float:
    """Boxes with a wider one hold nothing within this distance."""
    return longest_chord(distance * (1 + SLACK)) if on_globe else (distance * (1 + SLACK)) ** 2


@inline
def widened(on_globe: bool, box: Box, distance: float) -> Box:
    margin = distance * (1 + SLACK)
    return surroundings(box, margin) if on_globe else padded(box, margin)


@inline
def _all_vertices(shapes: Shapes, row: int) -> Run:
    path, path_stop = span(shapes.paths.row_starts, row)
    first, stop = wide(shapes.paths.starts[path]), wide(shapes.paths.starts[path_stop])
    return first, stop, top_level(stop - first) if stop - first > _FEW_VERTICES else wide(-1)


@inline
def _path_of(shapes: Shapes, row: int, vertex: int) -> int:
    low, high = span(shapes.paths.row_starts, row)
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if shapes.paths.starts[middle] <= vertex else (low, middle)
    return low


@inline
def _run_box(shapes: Shapes, row: int, run: Run) -> Box:
    box = box_at(shapes.boxes, row)
    if run == _all_vertices(shapes, row):
        return box
    node = node_box(shapes.edge_tree, run[2] + 1, run[0])
    return max(box[0], node[0]), max(box[1], node[1]), min(box[2], node[2]), min(box[3], node[3])


@routine
def _from_vertices(
    stretch: float, a: Shapes, ours: Run, b: Shapes, row: int, theirs: Run, best: Closest, enough: float
) -> Closest:
    box, edges = _run_box(b, row, theirs), (_path_of(b, row, theirs[0]), theirs[0], theirs[1])
    for vertex in range(ours[0], ours[1]):
        x, y = a.paths.x[vertex], a.paths.y[vertex]
        if gap(stretch, (x, y, x, y), box) * (1 - SLACK) <= best[0]:
            best = closest(stretch, x, y, origin_at(stretch, y), b.paths, edges, best)
            if best[0] <= enough:
                break
    return best


@inline
def _push(stack: Floats, at: int, apart: float, ours: Run, theirs: Run) -> None:
    stack[at] = apart
    for i in range(3):
        stack[at + 1 + i], stack[at + 4 + i] = ours[i], theirs[i]


@inline
def _run_at(stack: Floats, at: int) -> Run:
    return wide(stack[at]), wide(stack[at + 1]), wide(stack[at + 2])


@inline
def nearest_on_top(stack: Floats, first: int, stop: int, width: int) -> None:
    """Among some entries, each of which starts with its gap."""
    least = top = stop - width
    for at in range(first, top, width):
        least = at if stack[at] < stack[least] else least
    for i in range(width if least != top else 0):
        stack[least + i], stack[top + i] = stack[top + i], stack[least + i]


@routine
def _search(
    stretch: float, a: Shapes, row_a: int, b: Shapes, row_b: int, best: Closest, enough: float, stack: Floats
) -> Closest:
    """Go down both edge trees, the nearest nodes first. Rows that do not meet are closest at a vertex of one."""
    _push(stack, wide(0), 0.0, _all_vertices(a, row_a), _all_vertices(b, row_b))
    top = wide(_ENTRY)
    while top and best[0] > enough:
        top -= _ENTRY
        if stack[top] > best[0]:
            continue
        ours, theirs = _run_at(stack, top + 1), _run_at(stack, top + 4)
        if max(ours[2], theirs[2]) < 0:
            if a.kinds[row_a] == POINTS or b.kinds[row_b] != POINTS:
                best = _from_vertices(stretch, a, ours, b, row_b, theirs, best, enough)
            if a.kinds[row_a] != POINTS and best[0] > enough:
                best = _from_vertices(stretch, b, theirs, a, row_a, ours, best, enough)
            continue
        box_a, box_b = _run_box(a, row_a, ours), _run_box(b, row_b, theirs)
        is_larger = box_a[2] - box_a[0] + box_a[3] - box_a[1] > box_b[2] - box_b[0] + box_b[3] - box_b[1]
        splits_ours = theirs[2] < 0 or (ours[2] >= 0 and is_larger)
        (vertex, stop, level), first = ours if splits_ours else theirs, top
        while vertex < stop:
            child = vertex, min(node_stop(level, vertex), stop), level - 1
            box = _run_box(a, row_a, child) if splits_ours else _run_box(b, row_b, child)
            apart = gap(stretch, box, box_b if splits_ours else box_a) * (1 - SLACK)
            _push(stack, top, apart, child if splits_ours else ours, theirs if splits_ours else child)
            top += _ENTRY * (apart <= best[0])
            vertex = child[1]
        nearest_on_top(stack, first, top, wide(_ENTRY))
    return best


@inline
def _relation(a: Shapes, row_a: int, b: Shapes, row_b: int, is_smaller: bool) -> int:
    if is_smaller:
        return relation_of(a, row_a, b, row_b, wide(MEETS))
    return relation_of(b, row_b, a, row_a, wide(MEETS))


@inline
def distance(
    stretch: float,
    a: Shapes,
    row_a: int,
    origin: Parallel,
    b: Shapes,
    row_b: int,
    widest: float,
    enough: float,
    stack: Floats,
) -> tuple[float, bool]:
    """The distance of two rows that are not empty, and whether they might meet after all, which GEOS must decide.

    It is infinite if its square is above `widest`. `origin` is the parallel at the bottom of the first row's box.
    The search ends at any square up to `enough`.
    """
    ours, theirs = _all_vertices(a, row_a), _all_vertices(b, row_b)
    box, kinds, relation = box_at(a.boxes, row_a), (a.kinds[row_a], b.kinds[row_b]), wide(0)
    # Points meet a line only where the search finds them on it. Other rows may cross, or hold each other.
    overlaps, is_plain = overlap(box, box_at(b.boxes, row_b)), min(kinds) == POINTS and max(kinds) <= LINES
    is_smaller = ours[1] - ours[0] <= theirs[1] - theirs[0]
    if overlaps and not is_plain and enough == 0:
        relation, overlaps = _relation(a, row_a, b, row_b, is_smaller), False
        if relation & MEETS:
            return 0.0, False
    best = widest + 1e-300, NO_BOX
    if (ours[1] - ours[0] == 1) & (theirs[2] < 0):
        edges = wide(b.paths.row_starts[row_b]), theirs[0], theirs[1]
        found = closest(stretch, box[0], box[1], origin, b.paths, edges, best)
    else:
        found = _search(stretch, a, row_a, b, row_b, best, enough, stack)
    if overlaps and found[0] > enough and (not is_plain or (stretch != PLANE and found[0] < _ROUNDING)):
        relation = _relation(a, row_a, b, row_b, is_smaller)
        if relation & MEETS:
            return 0.0, False
    if found[0] >= best[0]:
        return INFINITY, relation & DOUBT != 0
    return geodesic(found[1], found[0]) if stretch == GLOBE else sqrt(found[0]), relation & DOUBT != 0


@inline
def _flattened(a: Box, b: Box, limit: float, exact: tuple[float, float, float]) -> tuple[float, float, float]:
    """A stretch, and the squares in its plane above and below which the rows are surely beyond or within the limit."""
    rise = limit * (1 / LEAST_DEGREE)
    x_scale, y_scale, drift = local_plane(max(a[1], b[1]) - 2 * rise, min(a[3], b[3]) + 2 * rise)
    round_the_back = 360 - max(a[2], b[2]) + min(a[0], b[0])
    if not (0 < drift < _MOST_DRIFT and round_the_back * x_scale > 2 * limit):
        return exact
    degrees = limit / y_scale
    return x_scale / y_scale, (degrees / (1 - drift)) ** 2, (degrees / (1 + drift)) ** 2


@kernel
def pair_distances(
    on_globe: bool,
    first: Shapes,
    rows_a: Ints,
    second: Shapes,
    rows_b: Ints,
    limits: Floats,
    stack: Floats,
    distances: Floats,
    unsure: Flags,
) -> None:
    """NaN for an empty row. With limits, one or one for each pair, a distance tells only on which side of it it is."""
    a, b = unchecked(first), unchecked(second)
    widest, enough = INFINITY, 0.0
    for i in range(len(distances)):
        row_a, row_b = wide(rows_a[i]), wide(rows_b[i])
        if i < len(limits):
            widest, inside = widest_gap(on_globe, limits[i]), limits[i] * (1 - SLACK)
            enough = shortest_chord(inside) if on_globe else min(inside * inside, _LARGEST)
        distances[i], unsure[i] = np.nan, False
        if max(a.kinds[row_a], b.kinds[row_b]) == EMPTY:
            continue
        box_a, box_b = box_at(a.boxes, row_a), box_at(b.boxes, row_b)
        exact = attempt = GLOBE if on_globe else PLANE, widest, enough
        if on_globe and len(limits):
            attempt = _flattened(box_a, box_b, limits[min(i, len(limits) - 1)], exact)
        while True:
            stretch, apart, is_unsure = attempt[0], INFINITY, False
            if gap(stretch, box_a, box_b) <= attempt[1]:
                origin = origin_at(stretch, box_a[1])
                apart, is_unsure = distance(
                    stretch, a, row_a, origin, b, row_b, attempt[1], attempt[2], unchecked(stack)
                )
            if stretch == exact[0] or apart == INFINITY or apart * apart <= attempt[2]:
                break
            attempt = exact
        distances[i], unsure[i] = apart if stretch == exact[0] or apart == INFINITY else 0.0, is_unsure


@kernel
def widen_boxes(on_globe: bool, boxes: Boxes, rows: Ints, distances: Floats, out: Boxes) -> None:
    """By one distance, or one for each of the rows."""
    for i, row in enumerate(rows):
        box = widened(on_globe, box_at(unchecked(boxes), wide(row)), distances[min(i, len(distances) - 1)])
        store_box(unchecked(out), i, box)


@kernel
def widen_box(on_globe: bool, box: Box, distance: float) -> Box:
    return widened(on_globe, box, distance)


@kernel
def box_gap(on_globe: bool, a: Box, b: Box) -> float:
    return gap(GLOBE if on_globe else PLANE, a, b)


@kernel
def gap_for(on_globe: bool, distance: float) -> float:
    return widest_gap(on_globe, distance)
