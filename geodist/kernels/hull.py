"""Convex hulls of small rows, by gift wrapping. They run as GEOS's do: clockwise from the lowest, leftmost vertex."""

from geodist.kernels.index.shapes import Paths
from geodist.kernels.jit import Floats, Ints, inline, kernel
from geodist.kernels.memory import unchecked, wide
from geodist.kernels.predicates.orientation import COLLINEAR, LEFT, UNCLEAR, side

_MOST_VERTICES = 64  # Wrapping takes quadratic time.


@inline
def _next_corner(x: Floats, y: Floats, first: int, stop: int, corner: int) -> int:
    """Negative if that is too close to call."""
    best, cx, cy = corner, x[corner], y[corner]
    for vertex in range(first, stop):
        if (x[best], y[best]) == (cx, cy):
            best = vertex
        turn = side(cx, cy, x[best], y[best], x[vertex], y[vertex])
        if turn == UNCLEAR:
            return wide(-1)
        is_farther = abs(x[vertex] - cx) + abs(y[vertex] - cy) > abs(x[best] - cx) + abs(y[best] - cy)
        best = vertex if (turn == LEFT) | ((turn == COLLINEAR) & is_farther) else best
    return best


@kernel
def wrap_rows(all_paths: Paths, sizes: Ints, rings: Floats) -> None:
    """Fill `rings` with x and y in turn, for closed rings of these sizes. A row of size 0 is left to GEOS."""
    paths, end = unchecked(all_paths), wide(0)
    x, y = paths.x, paths.y
    for row in range(len(sizes)):
        first, stop = wide(paths.starts[paths.row_starts[row]]), wide(paths.starts[paths.row_starts[row + 1]])
        sizes[row] = 0
        if not 3 <= stop - first <= _MOST_VERTICES:
            continue
        lowest = first
        for vertex in range(first, stop):
            lowest = vertex if (y[vertex], x[vertex]) < (y[lowest], x[lowest]) else lowest
        corner = lowest
        for count in range(1, stop - first + 2):
            rings[end + 2 * count - 2], rings[end + 2 * count - 1] = x[corner], y[corner]
            if count > 1 and (x[corner], y[corner]) == (x[lowest], y[lowest]):
                sizes[row] = count if count > 3 else 0
                break
            corner = _next_corner(x, y, first, stop, corner)
            if corner < 0:
                break
        end += 2 * sizes[row]
