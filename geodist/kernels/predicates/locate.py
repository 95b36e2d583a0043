"""Where a box or a point lies relative to one row.

One walk answers for a point, for a small feature's box and for a whole node of a tree: if no edge comes near the box,
all of it lies where any of its corners does.
"""

from geodist.kernels.index.boxes import overlap
from geodist.kernels.index.shapes import AREAS, HOLE, POINTS, Shapes, span
from geodist.kernels.index.tree import FANOUT, climb, next_near, node_box, node_stop, top_level
from geodist.kernels.jit import Box, inline, routine
from geodist.kernels.lanes import trailing_zeros
from geodist.kernels.memory import wide
from geodist.kernels.predicates.edges import SCAN_EDGES, scan_edges
from geodist.kernels.predicates.orientation import COLLINEAR, LEFT, side

OUTSIDE, INSIDE = 0, 1
ON_EDGE = 2  # Only for a box that is a point.
UNDECIDED = 3


@inline
def next_path(shapes: Shapes, path: int, stop: int, box: Box) -> int:
    """Skip paths that are far from the box, where enough remain for the look-up to pay."""
    if stop - path > FANOUT and path % FANOUT == 0:
        return next_near(shapes.path_tree, path, stop, box)
    return path


@inline
def _locate_in_run(shapes: Shapes, first: int, stop: int, box: Box) -> int:
    x, y = shapes.paths.x, shapes.paths.y
    xmin, ymin, xmax, ymax = box
    near, odd = scan_edges(shapes.paths, first, stop, box)
    while near:
        edge = first + trailing_zeros(near)
        near &= near - 1
        ax, ay, bx, by = x[edge], y[edge], x[edge + 1], y[edge + 1]
        # These two corners are the farthest to either side of the edge.
        rising, is_point = (bx > ax) == (by > ay), (xmin == xmax) & (ymin == ymax)
        one = side(ax, ay, bx, by, xmin, ymax if rising else ymin)
        other = one if is_point else side(ax, ay, bx, by, xmax, ymin if rising else ymax)
        if one * other != 1:
            return wide(ON_EDGE if is_point and one == COLLINEAR else UNDECIDED)
        odd ^= ((ay > ymax) != (by > ymax)) & ((by > ay) == (one == LEFT))
    return wide(odd)


@inline
def _locate_in_path(shapes: Shapes, edge: int, stop: int, box: Box) -> int:
    """Count the path's crossings with the ray that runs right from the box's top."""
    if stop - edge <= SCAN_EDGES:
        return _locate_in_run(shapes, edge, stop, box)
    y, odd = shapes.paths.y, wide(0)
    level = top = top_level(stop - edge)
    while edge < stop:
        node = node_box(shapes.edge_tree, level, edge)
        after = min(node_stop(level, edge), stop)
        if not overlap(node, box):
            # A chain wholly to the right crosses the ray an odd number of times if its ends lie on both sides.
            odd ^= (node[0] > box[2]) & ((y[edge] > box[3]) != (y[after] > box[3]))
        elif level > 0:
            level -= 1
            continue
        else:
            place = _locate_in_run(shapes, edge, after, box)
            if place > INSIDE:
                return place
            odd ^= place
        edge = after
        level = climb(level, edge, top)
    return odd


@inline
def locate(shapes: Shapes, row: int, box: Box) -> int:
    path, stop = span(shapes.paths.row_starts, row)
    first, after = span(shapes.paths.starts, path)
    # Most areas are one short ring, which is not worth a call.
    if (shapes.kinds[row] == AREAS) & (stop - path == 1) & (after - first <= SCAN_EDGES + 1):
        return _locate_in_run(shapes, first, after - 1, box)
    return _locate_in_paths(shapes, row, box)


@routine
def _locate_in_paths(shapes: Shapes, row: int, box: Box) -> int:
    """A place is inside an area if some shell holds it and none of that shell's holes does.

    GEOS's prepared geometries count crossings over all rings instead. Where that differs, which takes an invalid
    polygon, the place is undecided.
    """
    kind = shapes.kinds[row]
    path, stop = span(shapes.paths.row_starts, row)
    in_this_part = in_earlier_part = odd = False
    while path < stop:
        first, after = span(shapes.paths.starts, path)
        if kind == POINTS:
            x, y = shapes.paths.x[first], shapes.paths.y[first]
            if overlap((x, y, x, y), box):
                return wide(INSIDE if box[0] == box[2] and box[1] == box[3] else UNDECIDED)
        else:
            place = _locate_in_path(shapes, first, after - 1, box)
            is_hole = shapes.paths.roles[path] == HOLE
            if not is_hole:
                in_earlier_part |= in_this_part
            if place >= ON_EDGE:
                # Only invalid polygons have an edge inside another part, or a hole's edge outside their shell.
                return wide(UNDECIDED) if in_earlier_part or (is_hole and not in_this_part) else place
            if kind == AREAS:
                in_this_part = in_this_part and place == OUTSIDE if is_hole else place == INSIDE
                odd ^= place == INSIDE
        path = next_path(shapes, path + 1, stop, box)
    return wide(UNDECIDED if odd != (in_this_part | in_earlier_part) else INSIDE if odd else OUTSIDE)
