"""On which side of a line a point lies, or that floating point cannot tell."""

from geodist.kernels.jit import inline
from geodist.kernels.memory import wide

RIGHT, COLLINEAR, LEFT, UNCLEAR = -1, 0, 1, 2

_ROUNDING = 1e-15
UNDERFLOW = 1e-280


@inline
def side(ax: float, ay: float, bx: float, by: float, x: float, y: float) -> int:
    """The side of the line from a to b on which (x, y) lies."""
    first, second = (ax - x) * (by - y), (ay - y) * (bx - x)
    # The first term covers this arithmetic. The second keeps a few ulps of distance from the line, because GEOS rounds
    # each crossing to a vertex, and one that falls on an existing vertex changes the topology that it sees.
    margin = abs(first) + abs(second) + 2 * (abs(x) + abs(y)) * (abs(bx - ax) + abs(by - ay))
    if abs(first - second) > _ROUNDING * margin + UNDERFLOW:
        return 2 * wide(first > second) - 1
    both_zero = (ax == x or by == y) and (ay == y or bx == x)
    return wide(COLLINEAR if both_zero else UNCLEAR)
