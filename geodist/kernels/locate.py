"""Where a box or a point lies relative to one row.

One walk answers for a point, for a small feature's box and for a whole node of a tree: if no edge comes near the box,
all of it lies where its lower left corner does.
"""

from geodist.kernels.boxes import overlap
from geodist.kernels.jit import Box, inline, routine
from geodist.kernels.memory import wide
from geodist.kernels.orientation import COLLINEAR, LEFT, UNCLEAR, side
from geodist.kernels.shapes import AREAS, POINTS, Shapes, span
from geodist.kernels.tree import FANOUT, climb, next_near, node_box, node_stop, top_level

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
def _locate_in_path(shapes: Shapes, edge: int, stop: int, box: Box) -> int:
    """Count crossings of the ray that runs right from the box's lower left corner."""
    x, y = shapes.paths.x, shapes.paths.y
    xmin, ymin, xmax, ymax = box
    odd = False
    level = top = top_level(stop - edge)
    while edge < stop:
        node = node_box(shapes.edge_tree, level, edge)
        after = min(node_stop(level, edge), stop)
        if not overlap(node, box):
            # A chain wholly to the right crosses the ray an odd number of times if its ends lie on both sides.
            odd ^= (node[0] > xmax) & ((y[edge] > ymin) != (y[after] > ymin))
        elif level > 0:
            level -= 1
            continue
        else:
            for i in range(edge, after):
                ax, ay, bx, by = x[i], y[i], x[i + 1], y[i + 1]
                straddles = (ay > ymin) != (by > ymin)
                to_the_right = (ax > xmax) & (bx > xmax)
                clear = ((ax < xmin) & (bx < xmin)) | ((ay < ymin) & (by < ymin)) | ((ay > ymax) & (by > ymax))
                if not (to_the_right | clear):
                    # These two corners are the farthest to either side of the edge.
                    rising = (bx > ax) == (by > ay)
                    one = side(ax, ay, bx, by, xmin, ymax if rising else ymin)
                    other = side(ax, ay, bx, by, xmax, ymin if rising else ymax)
                    if one != other or one == UNCLEAR:
                        return wide(UNDECIDED)
                    if one == COLLINEAR:
                        return wide(ON_EDGE if xmin == xmax and ymin == ymax else UNDECIDED)
                    to_the_right = (by > ay) == (one == LEFT)
                odd ^= straddles & to_the_right
        edge = after
        level = climb(level, edge, top)
    return wide(INSIDE if odd else OUTSIDE)


@routine
def locate(shapes: Shapes, row: int, box: Box) -> int:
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
            is_hole = shapes.paths.is_hole[path] != 0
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
