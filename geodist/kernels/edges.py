"""Finds the edges of a path that come near a box."""

from geodist.kernels.jit import Box, inline
from geodist.kernels.lanes import ALL_LANES, LANES, lanes, masks, ones
from geodist.kernels.memory import wide
from geodist.kernels.shapes import Paths

SCAN_EDGES = 55  # The most that one scan takes; their vertices fill seven sets of lanes.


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
