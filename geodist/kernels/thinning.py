"""Finds the vertices that repeat an earlier one, to within a tolerance."""

from geodist.kernels.jit import Flags, Floats, Longs, kernel


@kernel
def thin_paths(x: Floats, y: Floats, starts: Longs, least: int, tolerances: Floats, kept: Flags) -> None:
    """A path keeps both its ends and its least number of vertices. `kept` comes in as 1 where Z or M has changed."""
    for path in range(len(tolerances)):
        first, last, tolerance = starts[path], starts[path + 1] - 1, tolerances[path]
        before, spare = first, last + 1 - first - least
        for vertex in range(first, last + 1):
            is_near = (x[vertex] - x[before]) ** 2 + (y[vertex] - y[before]) ** 2 <= tolerance**2
            if vertex == first or spare <= 0 or not is_near or (tolerance == 0 and kept[vertex]):
                kept[vertex], before = True, vertex
            else:
                kept[vertex], spare = vertex == last, spare - 1
                if vertex == last and before != first:
                    kept[before] = False


@kernel
def thin_points(x: Floats, y: Floats, owners: Longs, tolerances: Floats, kept: Flags) -> None:
    """The points are sorted by owner, x and y. `kept` comes in as 1."""
    for point in range(len(x)):
        tolerance = tolerances[owners[point]]
        for other in range(point + 1, len(x) if kept[point] else 0):
            dx, dy = x[other] - x[point], y[other] - y[point]
            if owners[other] != owners[point] or dx > tolerance or (tolerance == 0 and dy != 0):
                break
            if dx * dx + dy * dy <= tolerance**2:
                kept[other] = False
