"""The k nearest rows of the build side, for each of some probe rows.

Probes come in Hilbert order, and each starts with the neighbours of the one before. Those nearly always are its own
too, so the walk down the tree starts with a tight bound. Where probes crowd together, one shortlist of rows
replaces their walks.
"""

from typing import NamedTuple

import numpy as np

from geodist.kernels.distance.between import distance, gap, nearest_on_top, widened, widest_gap
from geodist.kernels.distance.closest import GLOBE, PLANE, origin_at
from geodist.kernels.distance.ellipsoid import RADIUS, local_plane
from geodist.kernels.index.boxes import INFINITY, NO_BOX, box_at, encloses, overlap, overlapping
from geodist.kernels.index.shapes import Shapes
from geodist.kernels.index.tree import FANOUT, MAX_LEVELS, SHIFT, next_near, node_of, top_level
from geodist.kernels.jit import Box, Floats, Ints, Longs, inline, kernel, routine
from geodist.kernels.lanes import first_lanes, trailing_zeros
from geodist.kernels.memory import unchecked, wide

_ENTRY = 3  # A gap, the first row of a node, and its depth: it holds 8^depth rows.
_STALE = 1.2  # A window is made anew once the bound has shrunk by this much.
_MOST_DRIFT = 0.2
_CROWDED = 0.05  # A step from one probe to the next, as a share of its window, below which a shortlist pays.
_ROOMY = 1.4
_PAUSE = 64  # Probes, after a shortlist has overflowed.


class Neighbours(NamedTuple):
    """For each probe a heap of k, the worst first. At equal distance the lower rank is the better."""

    k: int
    distances: Floats
    ranks: Longs
    sources: Ints  # Which of several build sides; negative where there is no neighbour yet.
    rows: Ints


class Probes(NamedTuple):
    shapes: Shapes
    rows: Ints
    starts: Ints  # Each probe searches only the build rows from its start to its stop.
    stops: Ints


class Build(NamedTuple):
    shapes: Shapes
    ranks: Longs
    source: int


class Scratch(NamedTuple):
    nodes: Floats
    edges: Floats
    shortlist: Ints  # The rows in a window that serves a crowd of probes.
    last_probe: Ints  # For each build row, one more than the last probe that tried it.
    unsure_probes: Ints
    unsure_rows: Ints


def no_neighbours(probes: int, k: int, limit: float) -> Neighbours:
    size = probes * k
    worst = np.full(size, np.iinfo(np.int64).max)
    return Neighbours(k, np.full(size, limit), worst, np.full(size, -1, np.int32), np.empty(size, np.int32))


def new_scratch(build_rows: int, k: int, edges: Floats) -> Scratch:
    shortlist = np.empty(4 * k + 32, np.int32)
    nodes = np.empty(_ENTRY * (k + len(shortlist) + FANOUT * (MAX_LEVELS + 1)))
    unsure_probes, unsure_rows = (np.empty(build_rows + (1 << 16), np.int32) for _ in range(2))
    return Scratch(nodes, edges, shortlist, np.zeros(build_rows, np.int32), unsure_probes, unsure_rows)


@inline
def _is_worse(heaps: Neighbours, at: int, apart: float, rank: int) -> bool:
    return bool((heaps.distances[at] > apart) | ((heaps.distances[at] == apart) & (heaps.ranks[at] > rank)))


@inline
def _offer(heaps: Neighbours, probe: int, apart: float, build: Build, row: int) -> None:
    root = at = probe * heaps.k
    rank = build.ranks[row]
    if not _is_worse(heaps, at, apart, rank):
        return
    while True:
        child = 2 * at - root + 1
        if child + 1 < root + heaps.k:
            child += _is_worse(heaps, child + 1, heaps.distances[child], heaps.ranks[child])
        if child >= root + heaps.k or not _is_worse(heaps, child, apart, rank):
            break
        heaps.distances[at], heaps.ranks[at] = heaps.distances[child], heaps.ranks[child]
        heaps.sources[at], heaps.rows[at] = heaps.sources[child], heaps.rows[child]
        at = child
    heaps.distances[at], heaps.ranks[at], heaps.sources[at], heaps.rows[at] = apart, rank, build.source, row


@kernel
def offer_pairs(heaps: Neighbours, probes: Ints, distances: Floats, build: Build, rows: Ints) -> None:
    for i in range(len(probes)):
        if distances[i] < INFINITY:
            _offer(unchecked(heaps), wide(probes[i]), distances[i], unchecked(build), wide(rows[i]))


@inline
def _push(stack: Floats, top: int, apart: float, row: int, depth: int) -> None:
    stack[top], stack[top + 1], stack[top + 2] = apart, row, depth


@inline
def _flattened(window: Box, bound: float) -> tuple[float, float, float]:
    """A stretch, a factor that makes its gaps within the window lower bounds, and how far too low they may be."""
    x_scale, y_scale, drift = local_plane(window[1], window[3])
    if window[0] < -180 or not drift < _MOST_DRIFT:
        return GLOBE, 1.0, 0.0
    shortfall = 1 - drift - (bound / RADIUS) ** 2 / 20  # The last is for the chord.
    return x_scale / y_scale, (y_scale * shortfall) ** 2, ((1 + drift) / shortfall) ** 2


@routine
def _list_rows(shapes: Shapes, row: int, stop: int, window: Box, rows: Ints, most: int) -> int:
    """How many meet the window, or -1 if they are too many."""
    count = wide(0)
    while row < stop:
        first = next_near(shapes.row_tree, row, stop, window)
        row = min((first | (FANOUT - 1)) + 1, stop)
        for candidate in range(first, row):
            if overlap(box_at(shapes.boxes, candidate), window):
                if count == most:
                    return wide(-1)
                rows[count], count = candidate, count + 1
    return count


@kernel
def find_nearest(
    on_globe: bool,
    exclusive: bool,
    most_degrees: float,
    building: Build,
    probing: Probes,
    neighbours: Neighbours,
    scratch: Scratch,
    first: int,
) -> tuple[int, int]:
    """Improve the heaps from the first probe on. Returns where to go on, and how many pairs were left unsure.

    With `exclusive`, rows that may be equal are unsure. So are, on the globe, those near `most_degrees` in the plane.
    """
    build, probes, heaps, work = unchecked(building), unchecked(probing), unchecked(neighbours), unchecked(scratch)
    a, b, stack, size = probes.shapes, build.shapes, work.nodes, len(building.ranks)
    stretch = GLOBE if on_globe else PLANE
    root, unsure = top_level(size) + 1, wide(0)
    listed, listed_start, listed_window, next_try, before = wide(0), wide(-1), NO_BOX, first, NO_BOX
    for probe in range(first, len(probing.rows)):
        if unsure + size > len(scratch.unsure_rows):
            return probe, unsure
        ours, start, stop = wide(probes.rows[probe]), wide(probes.starts[probe]), wide(probes.stops[probe])
        box, worst = box_at(a.boxes, ours), probe * heaps.k
        step, before = abs(box[0] - before[0]) + abs(box[1] - before[1]), box
        _push(stack, wide(0), 0.0, wide(0), root)
        top = _ENTRY * wide(start < stop)
        for at in range(max(worst - heaps.k, 0), worst):
            _push(stack, top, 0.0, wide(heaps.rows[at]), wide(0))
            top += _ENTRY * ((heaps.sources[at] == build.source) & (start <= heaps.rows[at] < stop))
        bound, widest, window_bound, window, flat = -1.0, 0.0, -1.0, box, (PLANE, 1.0, 0.0)
        origin = origin_at(stretch, box[1])
        while top:
            top -= _ENTRY
            if heaps.distances[worst] != bound:
                bound = heaps.distances[worst]
                widest = widest_gap(on_globe, bound)
            if stack[top] > widest:
                continue
            row, depth = wide(stack[top + 1]), wide(stack[top + 2])
            if depth == 0:
                if work.last_probe[row] == probe + 1:
                    continue
                work.last_probe[row] = probe + 1
                theirs = box_at(b.boxes, row)
                if most_degrees < INFINITY and gap(PLANE, box, theirs) > widest_gap(False, most_degrees):
                    continue
                apart, is_unsure = distance(stretch, a, ours, origin, b, row, widest, 0.0, work.edges)
                if exclusive and box == theirs:
                    if box[:2] == box[2:]:
                        continue
                    is_unsure = True
                if most_degrees < INFINITY and apart < INFINITY:
                    farthest = max(theirs[2] - box[0], box[2] - theirs[0]), max(theirs[3] - box[1], box[3] - theirs[1])
                    is_unsure |= widest_gap(False, np.hypot(farthest[0], farthest[1])) > most_degrees**2
                if is_unsure:
                    work.unsure_probes[unsure], work.unsure_rows[unsure] = probe, row
                    unsure += 1
                elif apart < INFINITY:
                    _offer(heaps, probe, apart, build, row)
                continue

            if not bound <= window_bound <= _STALE * bound:
                window_bound, window = bound, widened(on_globe, box, bound)
                flat = _flattened(window, bound) if on_globe else flat
            if depth == root:
                is_listed = start == listed_start and encloses(listed_window, window)
                if not is_listed and probe >= next_try and step < _CROWDED * (window[3] - window[1]) < INFINITY:
                    listed_window = widened(on_globe, box, _ROOMY * bound)
                    listed = _list_rows(b, start, stop, listed_window, work.shortlist, len(scratch.shortlist))
                    listed_start, next_try = (start, probe) if listed >= 0 else (wide(-1), probe + _PAUSE)
                    is_listed = listed >= 0 and encloses(listed_window, window)
                if is_listed:
                    for i in range(listed):
                        other = wide(work.shortlist[i])
                        apart = gap(flat[0], box, box_at(b.boxes, other)) * flat[1]
                        _push(stack, top, apart, other, wide(0))
                        top += _ENTRY * ((apart <= widest) & (work.last_probe[other] != probe + 1))
                    continue
            children = b.boxes if depth == 1 else b.row_tree.nodes
            eldest, shift = row if depth == 1 else node_of(b.row_tree, depth - 2, row), SHIFT * (depth - 1)
            near = overlapping(children, eldest, window)
            near &= first_lanes(((stop - 1 - row) >> shift) + 1) & ~first_lanes(max(start - row, 0) >> shift)
            below = top
            while near:
                lane = trailing_zeros(near)
                near &= near - 1
                if depth > 1 or work.last_probe[row + lane] != probe + 1:
                    child = box_at(children, eldest + lane)
                    apart = gap(flat[0], box, child) * flat[1]
                    if on_globe and depth > 1 and apart <= widest < apart * flat[2]:
                        apart = gap(GLOBE, box, child)
                    _push(stack, top, apart, row + (lane << shift), depth - 1)
                    top += _ENTRY * (apart <= widest)
            nearest_on_top(stack, below, top, wide(_ENTRY))
    return len(probing.rows), unsure
