"""Facts about how two rows lie to each other, from which every predicate is read."""

from geodist.kernels.index.boxes import box_at, encloses, grown, overlap
from geodist.kernels.index.shapes import AREAS, IRREGULAR, LINES, POINTS, Shapes, span
from geodist.kernels.index.tree import next_near
from geodist.kernels.jit import Box, inline, routine
from geodist.kernels.lanes import leading_zeros, trailing_zeros
from geodist.kernels.memory import wide
from geodist.kernels.predicates.edges import FEW_EDGES, SCAN_EDGES, scan_beside, scan_edges
from geodist.kernels.predicates.locate import INSIDE, ON_EDGE, OUTSIDE, UNDECIDED, locate, next_path
from geodist.kernels.predicates.orientation import COLLINEAR, UNCLEAR, side

# Some point of a is outside b, in b's interior, or (for points alone) on an edge of b. Then the same for b.
A_OUT, A_IN, A_ON = 1, 2, 4
B_SHIFT = 3
B_OUT, B_IN, B_ON = A_OUT << B_SHIFT, A_IN << B_SHIFT, A_ON << B_SHIFT
CROSSED = 64  # Two edges cross, clear of their ends.
TOUCHED = 128  # Two edges meet in some other way.
DOUBT = 256  # Some test was too close to call.
RELATIONS = 512

MEETS = A_IN | A_ON | B_IN | B_ON | CROSSED | TOUCHED

Span = tuple[int, int]  # First and stop of some edges.

_LEEWAY = 1e-14  # Of the coordinates' size. Edges that are farther apart are so for `side` too.


@inline
def _edge_contact(a: Box, b: Box) -> int:
    """Each edge is x, y, x, y of its ends. Their boxes overlap."""
    if a[:2] == b[:2] or a[:2] == b[2:] or a[2:] == b[:2] or a[2:] == b[2:]:
        return wide(TOUCHED)
    b0, b1 = side(a[0], a[1], a[2], a[3], b[0], b[1]), side(a[0], a[1], a[2], a[3], b[2], b[3])
    if b0 * b1 == 1:
        return wide(0)
    a0, a1 = side(b[0], b[1], b[2], b[3], a[0], a[1]), side(b[0], b[1], b[2], b[3], a[2], a[3])
    if a0 * a1 == 1:
        return wide(0)
    if max(a0, a1, b0, b1) == UNCLEAR:
        return wide(DOUBT)
    return wide(TOUCHED if a0 * a1 * b0 * b1 == COLLINEAR else CROSSED)


@inline
def _edge(shapes: Shapes, edge: int) -> tuple[Box, Box]:
    """An edge's ends and its box."""
    x, y = shapes.paths.x, shapes.paths.y
    ax, ay, bx, by = x[edge], y[edge], x[edge + 1], y[edge + 1]
    return (ax, ay, bx, by), (min(ax, bx), min(ay, by), max(ax, bx), max(ay, by))


@inline
def _near_edges(shapes: Shapes, edge: int, stop: int, box: Box) -> tuple[int, int]:
    """The next run of edges that is worth a look, and a bit for each of them whose box meets this one."""
    if stop - edge > 2 * SCAN_EDGES:
        edge = next_near(shapes.edge_tree, edge, stop, box)
    return edge, scan_edges(shapes.paths, edge, min(edge + SCAN_EDGES, stop), box)[0]


@inline
def _contact_with_few(a: Shapes, first: int, near: int, b: Shapes, few: Span, leeway: float, enough: int) -> int:
    """Of a's edges that have a bit, with a few of b's. Repeated vertices make edges of no length, which meet none."""
    found = wide(0)
    while near:
        ours, box = _edge(a, first + trailing_zeros(near))
        near &= near - 1
        close = scan_beside(b.paths, few[0], few[1], ours, leeway)
        while close:
            theirs, their_box = _edge(b, few[0] + trailing_zeros(close))
            close &= close - 1
            if overlap(box, their_box) and ours[:2] != ours[2:] and theirs[:2] != theirs[2:]:
                found |= _edge_contact(ours, theirs)
                if found & enough:
                    return found
    return found


@inline
def _contact_with_row(a: Shapes, row: int, b: Shapes, few: Span, leeway: float, enough: int) -> int:
    found, box = wide(0), _edge(b, few[0])[1]
    for vertex in range(few[0] + 2, few[1] + 1):
        box = grown(box, (b.paths.x[vertex], b.paths.y[vertex], b.paths.x[vertex], b.paths.y[vertex]))
    path, path_stop = span(a.paths.row_starts, row)
    while path < path_stop and not found & enough:
        edge, vertex_stop = span(a.paths.starts, path)
        while edge < vertex_stop - 1:
            first, near = _near_edges(a, edge, vertex_stop - 1, box)
            found |= _contact_with_few(a, first, near, b, few, leeway, enough)
            edge = first + SCAN_EDGES
        path = next_path(a, path + 1, path_stop, box)
    return found


@routine
def _contact(a: Shapes, row_a: int, b: Shapes, row_b: int, enough: int) -> int:
    """How the edges of two rows meet. Those of b that are near a go to it a few at a time, unless a has only a few."""
    found = wide(0)
    box_a = box_at(a.boxes, row_a)
    leeway = _LEEWAY * (_magnitude(box_a) + _magnitude(box_at(b.boxes, row_b)))
    path, path_stop = span(a.paths.row_starts, row_a)
    start, after = span(a.paths.starts, path)
    is_short = (path_stop - path == 1) & (after - 1 - start <= FEW_EDGES)
    path, path_stop = span(b.paths.row_starts, row_b)
    while path < path_stop:
        edge, vertex_stop = span(b.paths.starts, path)
        while edge < vertex_stop - 1:
            first, near = _near_edges(b, edge, vertex_stop - 1, box_a)
            if is_short:
                found |= _contact_with_few(b, first, near, a, (start, after - 1), leeway, enough)
                near = wide(0)
            while near and not found & enough:
                low = trailing_zeros(near)
                group = near >> low & (1 << FEW_EDGES) - 1
                near ^= group << low
                few = first + low, first + low + 64 - leading_zeros(group)
                found |= _contact_with_row(a, row_a, b, few, leeway, enough)
            if found & enough:
                return found
            edge = first + SCAN_EDGES
        path = next_path(b, path + 1, path_stop, box_a)
    return found


@inline
def _magnitude(box: Box) -> float:
    return max(-box[0], box[2]) + max(-box[1], box[3])


@inline
def _fact(place: int, is_point: bool, shift: int) -> int:
    if place == ON_EDGE:
        return A_ON << shift if is_point else TOUCHED
    return A_OUT << shift if place == OUTSIDE else A_IN << shift if place == INSIDE else DOUBT


@routine
def _place_paths(a: Shapes, row_a: int, b: Shapes, row_b: int, shift: int, enough: int) -> int:
    """Where the first vertex of each of a's paths lies. A path that meets no edge of b lies all in one place."""
    found = wide(0)
    box_b = box_at(b.boxes, row_b)
    path, stop = span(a.paths.row_starts, row_a)
    # Paths that are skipped lie outside b's box, which the caller has noted.
    while not found & enough and path < stop:
        x, y = a.paths.x[a.paths.starts[path]], a.paths.y[a.paths.starts[path]]
        place = locate(b, row_b, (x, y, x, y)) if overlap((x, y, x, y), box_b) else OUTSIDE
        found |= _fact(place, a.kinds[row_a] == POINTS, shift)
        path = next_path(a, path + 1, stop, box_b)
    return found


@routine
def _place_vertices(a: Shapes, row_a: int, b: Shapes, row_b: int, shift: int, found: int, enough: int) -> int:
    """Add whether any vertex of a lies inside the area b, and any outside. That settles most pairs whose edges meet."""
    path, stop = span(a.paths.row_starts, row_a)
    both = (A_IN | A_OUT) << shift
    for vertex in range(wide(a.paths.starts[path]), wide(a.paths.starts[stop])):
        if found & both == both or found & both & enough:
            break
        x, y = a.paths.x[vertex], a.paths.y[vertex]
        place = locate(b, row_b, (x, y, x, y))
        found |= _fact(place, False, shift) if place <= INSIDE else 0
    return found


@inline
def relate(a: Shapes, row_a: int, b: Shapes, row_b: int, enough: int) -> int:
    """The facts about two rows whose boxes overlap. The search ends at any fact in `enough`.

    It is fastest when b is the larger.
    """
    kind_a, kind_b = a.kinds[row_a], b.kinds[row_b]
    if max(kind_a, kind_b) == IRREGULAR:
        return wide(DOUBT)
    box_a, box_b = box_at(a.boxes, row_a), box_at(b.boxes, row_b)
    x, y = box_a[:2]
    if (kind_a == POINTS) & (kind_b == AREAS) & (box_a[2:] == (x, y)):
        # Spelled out for one point, so that the compiler drops what only a box needs.
        return B_OUT | _fact(locate(b, row_b, (x, y, x, y)), True, wide(0))
    found = (0 if encloses(box_b, box_a) else A_OUT) | (0 if encloses(box_a, box_b) else B_OUT)
    if found & enough:
        return found

    # Most pairs are settled by a's box alone. Against a line, the search for contact does the same work.
    place = locate(b, row_b, box_a) if kind_a == POINTS or kind_b != LINES else UNDECIDED
    if place <= ON_EDGE:
        # Two equal points, or equal sets of them, leave nothing of b outside.
        return found | _fact(place, kind_a == POINTS, wide(0)) | (0 if kind_b == POINTS else B_OUT)

    if kind_a == POINTS or kind_b == AREAS:
        found |= _place_paths(a, row_a, b, row_b, wide(0), enough)
    if not found & enough and (kind_b == POINTS or kind_a == AREAS):
        found |= _place_paths(b, row_b, a, row_a, wide(B_SHIFT), enough)
    if not found & enough and min(kind_a, kind_b) != POINTS:
        # With an area, the edges have nothing more to tell after one crossing.
        found |= _contact(a, row_a, b, row_b, enough | (CROSSED if max(kind_a, kind_b) == AREAS else 0))
        if found & (CROSSED | TOUCHED) and not enough & CROSSED:
            if kind_b == AREAS and not enough & B_OUT:
                found = _place_vertices(a, row_a, b, row_b, wide(0), found, enough)
            elif kind_a == AREAS:
                found = _place_vertices(b, row_b, a, row_a, wide(B_SHIFT), found, enough)
    return found


@routine
def relation_of(a: Shapes, row_a: int, b: Shapes, row_b: int, enough: int) -> int:
    """The same as a call, for kernels that seldom need it."""
    return relate(a, row_a, b, row_b, enough)
