"""Finds the edges of a path that come near a box, or near another edge."""

from geodist.kernels.index.shapes import Paths
from geodist.kernels.jit import Box, inline
from geodist.kernels.lanes import ALL_LANES, LANES, dot, lanes, masks, ones
from geodist.kernels.memory import wide
from geodist.kernels.predicates.orientation import UNDERFLOW

SCAN_EDGES = 55  # The most that one scan takes; their vertices fill seven sets of lanes.
FEW_EDGES = LANES - 1


@inline
def scan_edges(paths: Paths, first: int, stop: int, box: Box) -> tuple[int, bool]:
    """A bit for each edge whose box meets this one, and whether an odd number of the others cross the ray that runs
    right from the box's top.

    Each vertex is compared with the box's sides. An edge is far if both its ends are beyond the same side.
    """
    left = right = below = above = wide(0)
    for i in range(0, stop - first + 1, LANES):
        x, y = lanes(paths.x, first + i), lanes(paths.y, first + i)
        across, upwards = masks(x < box[0], x > box[2]), masks(y < box[1], y > box[3])
        left, right = left | (across & ALL_LANES) << i, right | (across >> LANES) << i
        below, above = below | (upwards & ALL_LANES) << i, above | (upwards >> LANES) << i
    edges = (1 << (stop - first)) - 1
    to_the_right = right & right >> 1
    far = to_the_right | left & left >> 1 | below & below >> 1 | above & above >> 1
    return edges & ~far, ones(edges & to_the_right & (above ^ above >> 1)) % 2 == 1


@inline
def scan_beside(paths: Paths, first: int, stop: int, ends: Box, leeway: float) -> int:
    """A bit for each of a few edges that may come within `leeway` of the edge with these ends.

    It is the test above, with a box of no width that is turned to lie along that edge.
    """
    ax, ay, bx, by = ends
    dx, dy = bx - ax, by - ay
    x, y, margin = lanes(paths.x, first), lanes(paths.y, first), leeway * (abs(dx) + abs(dy)) + UNDERFLOW
    along, across, line = dot(x, y, dx, dy), dot(x, y, -dy, dx), ay * dx - ax * dy
    beyond = masks(along < ax * dx + ay * dy - margin, along > bx * dx + by * dy + margin)
    aside = masks(across < line - margin, across > line + margin)
    far = beyond & beyond >> 1 | aside & aside >> 1
    return ((1 << (stop - first)) - 1) & ~(far | far >> LANES)
