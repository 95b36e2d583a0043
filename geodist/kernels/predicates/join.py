"""The spatial join of two indexed geometry columns.

Probe rows go down the build side's tree a few hundred at a time, level by level, so that no step waits for the one
before it and the loop over a node's children has no branch to mispredict. Through the upper levels they travel in
groups of eight neighbours.

Work waits in queues. An entry names a probe row and the first build row of a node of 8^depth rows:

    queue            probe               node depth   its step yields
    above split + 1  a group's first row queue - 1    the node's children that meet the group
    split + 1        a group's first row split        the group's rows that meet the node
    1 to split       a row               queue        the node's children that meet the row
    0                a row               0            a verdict
"""

from typing import NamedTuple

import numpy as np

from geodist.kernels.index.boxes import box_at, encloses, overlap, overlapping, padded
from geodist.kernels.index.shapes import AREAS, EMPTY, LINES, Shapes
from geodist.kernels.index.tiling import Cells, in_one_cell, reporting_cell
from geodist.kernels.index.tree import MAX_LEVELS, SHIFT, node_box, node_of, top_level
from geodist.kernels.jit import Flags, Ints, Longs, inline, kernel
from geodist.kernels.lanes import LANES, first_lanes
from geodist.kernels.memory import unchecked, wide
from geodist.kernels.predicates.locate import INSIDE, OUTSIDE, UNDECIDED, locate
from geodist.kernels.predicates.relate import A_IN, B_OUT, RELATIONS, relate, relation_of

NO, YES, UNSURE = 0, 1, 2
KINDS = EMPTY + 1

_STEP = 256  # Entries taken from a queue at once.
QUEUE = _STEP * LANES
_VISITS_FOR_A_CALL = 1 << 17
_PROBE_SHIFT = 32
_IS_INSIDE = 1 << 31  # The node lies wholly in the probe row's interior.
_IS_CONTESTED = 1 << 30  # The probe row reaches several cells, so other slots may find its pairs too.
_ROW = _IS_CONTESTED - 1


class Side(NamedTuple):
    shapes: Shapes
    wanted: Flags  # Which rows take part.
    size: int
    once: bool  # Whether a row is struck from `wanted` when it has a partner.
    margin: float = 0.0  # By which a probing side's boxes are widened.
    dwindles: bool = False  # Whether it pays to look for groups of a probing side that are no longer wanted.


class Test(NamedTuple):
    verdicts: Flags  # By build kind, probe kind and relation, with the build row as a and the probe row as b.
    enough: int  # Facts that settle the verdict.


class Owner(NamedTuple):
    """Only the pairs that this slot of the tiling owns are reported, unless the slot is negative."""

    cells: Cells
    slot: int


class Progress(NamedTuple):
    queues: Longs
    lengths: Longs
    masks: Longs  # For each entry of a step, which of its eight successors go on.
    next_probe: Longs  # One number; negative at the end.
    visits: Longs  # One number: how many entries have been taken from the queues.


def start_join() -> Progress:
    queues = MAX_LEVELS + 2
    return Progress(np.empty(queues * QUEUE, np.int64), *(np.zeros(size, np.int64) for size in (queues, _STEP, 1, 1)))


@inline
def _is_done(probe: Side, first: int) -> bool:
    """Whether no row of a group is wanted any more."""
    wanted = wide(0)
    for row in range(first, min(first + LANES, probe.size)):
        wanted |= probe.wanted[row]
    return wanted == 0


@inline
def _step_groups(build: Side, probe: Side, progress: Progress, entries: range, depth: int) -> None:
    tree = build.shapes.row_tree
    for i, at in enumerate(entries):
        entry = progress.queues[at]
        group = padded(node_box(probe.shapes.row_tree, wide(0), entry >> _PROBE_SHIFT), probe.margin)
        progress.masks[i] = overlapping(tree.nodes, node_of(tree, depth - 2, entry & _ROW), group)


@inline
def _split_groups(build: Side, probe: Side, progress: Progress, entries: range, depth: int) -> None:
    for i, at in enumerate(entries):
        first, row = progress.queues[at] >> _PROBE_SHIFT, progress.queues[at] & _ROW
        node = padded(node_box(build.shapes.row_tree, depth - 1, row), probe.margin)
        progress.masks[i] = overlapping(probe.shapes.boxes, first, node) & first_lanes(probe.size - first)


@inline
def _step_rows(build: Side, probe: Side, progress: Progress, entries: range, depth: int) -> None:
    tree = build.shapes.row_tree
    children = build.shapes.boxes if depth == 1 else tree.nodes
    for i, at in enumerate(entries):
        entry = progress.queues[at]
        probe_row, row = entry >> _PROBE_SHIFT, entry & _ROW
        box, node = padded(box_at(probe.shapes.boxes, probe_row), probe.margin), node_box(tree, depth - 1, row)
        place = UNDECIDED if probe.wanted[probe_row] else OUTSIDE
        if encloses(box, node) & (place == UNDECIDED) & (LINES <= probe.shapes.kinds[probe_row] <= AREAS):
            place = INSIDE if entry & _IS_INSIDE else locate(probe.shapes, probe_row, node)
            progress.queues[at] |= _IS_INSIDE if place == INSIDE else 0
        near = overlapping(children, row if depth == 1 else node_of(tree, depth - 2, row), box)
        progress.masks[i] = 0 if place == OUTSIDE else near & first_lanes(build.size - row)


@inline
def _step(build: Side, probe: Side, owner: Owner, progress: Progress, queue: int, split: int) -> None:
    """Replace some entries of a queue by their successors, in the empty queue below it."""
    stop = progress.lengths[queue]
    start = progress.lengths[queue] = max(stop - _STEP, 0)
    entries = range(queue * QUEUE + start, queue * QUEUE + stop)
    if queue > split + 1:
        _step_groups(build, probe, progress, entries, queue - 1)
        shift = SHIFT * (queue - 2)
    elif queue == split + 1:
        _split_groups(build, probe, progress, entries, split)
        shift = _PROBE_SHIFT
    else:
        _step_rows(build, probe, progress, entries, queue)
        shift = SHIFT * (queue - 1)
    if probe.dwindles and queue > split:
        for i, at in enumerate(entries):
            if _is_done(probe, progress.queues[at] >> _PROBE_SHIFT):
                progress.masks[i] = 0
    progress.visits[0] += stop - start

    # A loop of its own, because loads wait behind a store whose address is not yet known.
    end = below = (queue - 1) * QUEUE
    for i, at in enumerate(entries):
        entry, successors = progress.queues[at], progress.masks[i]
        for lane in range(LANES):
            progress.queues[end] = entry + (lane << shift)
            end += successors >> lane & 1
    progress.lengths[queue - 1] = end - below
    if queue == split + 1 and owner.slot >= 0:
        for at in range(below, end):
            if not in_one_cell(owner.cells, box_at(probe.shapes.boxes, progress.queues[at] >> _PROBE_SHIFT)):
                progress.queues[at] |= _IS_CONTESTED


@inline
def _verdict(test: Test, kind_a: int, kind_b: int, relation: int) -> int:
    return wide(test.verdicts[(wide(kind_a) * KINDS + wide(kind_b)) * RELATIONS + relation])


@kernel
def judge_pairs(first: Shapes, rows_a: Ints, second: Shapes, rows_b: Ints, test: Test, verdicts: Flags) -> None:
    """The verdict on given pairs. Those whose boxes do not overlap get NO."""
    a, b = unchecked(first), unchecked(second)
    for i in range(len(verdicts)):
        row_a, row_b = wide(rows_a[i]), wide(rows_b[i])
        verdicts[i] = NO
        if overlap(box_at(a.boxes, row_a), box_at(b.boxes, row_b)):
            relation = relation_of(a, row_a, b, row_b, test.enough)
            verdicts[i] = _verdict(unchecked(test), a.kinds[row_a], b.kinds[row_b], relation)


@kernel
def find_pairs(
    building: Side, probing: Side, testing: Test, owning: Owner, state: Progress, rows: Ints, probe_rows: Ints
) -> tuple[int, int]:
    """Fill the last two arrays with pairs. Returns how many there are, and how many are unsure; those have ~row.

    It also returns after a bounded amount of work, so that the caller can give up.
    """
    build, probe, test = unchecked(building), unchecked(probing), unchecked(testing)
    owner, progress = unchecked(owning), unchecked(state)
    a, b = build.shapes, probe.shapes
    root = top_level(build.size) + 1
    # Groups split at nodes of about their own size.
    split = min(top_level(2 * build.size // probe.size) + 1, root)
    count = unsure = wide(0)
    last_visit = progress.visits[0] + _VISITS_FOR_A_CALL
    while count + QUEUE <= len(rows) and progress.visits[0] < last_visit:
        queue = wide(1)
        while queue <= root + 1 and progress.lengths[queue] == 0:
            queue += 1
        if queue <= root + 1:
            _step(build, probe, owner, progress, queue, split)
        elif progress.next_probe[0] < probe.size:
            first = progress.next_probe[0]
            progress.next_probe[0] += _STEP * LANES
            for group in range(first, min(progress.next_probe[0], probe.size), LANES):
                progress.queues[(root + 1) * QUEUE + progress.lengths[root + 1]] = group << _PROBE_SHIFT
                progress.lengths[root + 1] += 1
        else:
            progress.next_probe[0] = -1
            break

        for at in range(progress.lengths[0]):
            entry = progress.queues[at]
            probe_row, row = entry >> _PROBE_SHIFT, entry & _ROW
            if not build.wanted[row] & probe.wanted[probe_row]:
                continue
            if entry & _IS_CONTESTED:
                cell = reporting_cell(owner.cells, box_at(a.boxes, row), box_at(b.boxes, probe_row))
                if cell % owner.cells.slots != owner.slot:
                    continue
            relation = A_IN | B_OUT if entry & _IS_INSIDE else relate(a, row, b, probe_row, test.enough)
            verdict = _verdict(test, a.kinds[row], b.kinds[probe_row], relation)
            unchecked(rows)[count] = ~row if verdict == UNSURE else row
            unchecked(probe_rows)[count] = probe_row
            count += verdict != NO
            unsure += verdict == UNSURE
            if build.once:
                build.wanted[row] = verdict != YES
            if probe.once:
                probe.wanted[probe_row] = verdict != YES
        progress.lengths[0] = 0
    return count, unsure
