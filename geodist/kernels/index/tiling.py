"""Which cell holds a point, and which slots a box reaches."""

from typing import NamedTuple

import numpy as np

from geodist.kernels.index.boxes import Boxes, box_at
from geodist.kernels.jit import Box, Flags, Floats, Ints, Longs, inline, kernel
from geodist.kernels.keys.buckets import Buckets
from geodist.kernels.memory import unchecked, wide

MAX_GRID_ROW = 2**31


class Cells(NamedTuple):
    """A regular grid if it has columns, and otherwise a tree of cuts. A cell's slot is its number modulo `slots`."""

    slots: int
    columns: int
    grid: Box  # x0, y0, width, height
    cuts: Floats
    cuts_y: Flags
    children: Ints  # Below and above each cut: the number of a cut, or ~cell.
    root: int


ONE_CELL = Cells(1, 0, (0.0, 0.0, 1.0, 1.0), np.empty(0), np.empty(0, np.uint8), np.empty(0, np.int32), ~0)


def route(cells: Cells, boxes: Boxes, most_copies: int) -> Buckets | None:
    """Bucket 2s has the home rows of slot s, and bucket 2s + 1 its copies. Rows with no box are at home in slot 0.

    None if there would be too many copies.
    """
    starts = np.zeros(2 * cells.slots + 1, np.int64)
    if not _route(cells, boxes, starts[1:], np.empty(0, np.int32), np.full(cells.slots + 1, -1), most_copies):
        return None
    starts = starts.cumsum()
    rows = np.empty(starts[-1], np.int32)
    _route(cells, boxes, starts.copy(), rows, np.full(cells.slots + 1, -1), most_copies)
    return Buckets(rows, starts)


@inline
def _grid_position(cells: Cells, x: float, y: float) -> tuple[int, int]:
    x0, y0, width, height = cells.grid
    column = min(max((x - x0) / width, 0.0), cells.columns - 1.0)
    return wide(column), wide(min(max((y - y0) / height, 0.0), float(MAX_GRID_ROW)))


@inline
def cell_at(cells: Cells, x: float, y: float) -> int:
    if cells.columns:
        column, row = _grid_position(cells, x, y)
        return row * cells.columns + column
    node = cells.root
    while node >= 0:
        node = wide(cells.children[2 * node + ((y if cells.cuts_y[node] else x) >= cells.cuts[node])])
    return ~node


@inline
def in_one_cell(cells: Cells, box: Box) -> bool:
    return cell_at(cells, box[0], box[1]) == cell_at(cells, box[2], box[3])


@inline
def reporting_cell(cells: Cells, a: Box, b: Box) -> int:
    """The one cell that reports a pair: it holds the lower left corner of the overlap of their boxes."""
    return cell_at(cells, max(a[0], b[0]), max(a[1], b[1]))


@kernel
def reporting_cells(tiling: Cells, a: Boxes, b: Boxes, out: Longs) -> None:
    for i in range(len(out)):
        out[i] = reporting_cell(unchecked(tiling), box_at(unchecked(a), i), box_at(unchecked(b), i))


@inline
def _place(bucket: int, row: int, cursors: Longs, rows: Ints) -> None:
    if len(rows):
        rows[cursors[bucket]] = row
    cursors[bucket] += 1


@kernel
def _route(tiling: Cells, boxes: Boxes, cursors: Longs, rows: Ints, work: Longs, room: int) -> bool:
    """With no room in `rows`, only count. `work` is the last row put in each slot for a grid, or a stack for a tree."""
    cells = unchecked(tiling)
    for row in range(len(boxes.xmin)):
        box = box_at(unchecked(boxes), row)
        has_box = box[0] == box[0]
        home = cell_at(cells, box[0], box[1]) % cells.slots if has_box else 0
        _place(2 * home, row, cursors, rows)
        if not has_box or in_one_cell(cells, box):
            continue
        if cells.columns:
            left, bottom = _grid_position(cells, box[0], box[1])
            right, top = _grid_position(cells, box[2], box[3])
            work[home], unreached = row, cells.slots - 1
            # The pattern of slots repeats after `slots` rows or columns.
            for line in range(bottom, min(top + 1, bottom + cells.slots)):
                for column in range(left, min(right + 1, left + cells.slots)):
                    slot = (line * cells.columns + column) % cells.slots
                    if work[slot] != row:
                        work[slot], unreached = row, unreached - 1
                        _place(2 * slot + 1, row, cursors, rows)
                        room -= 1
                if unreached == 0:
                    break
        else:
            work[0], depth = cells.root, 1
            while depth:
                depth -= 1
                node = work[depth]
                if node >= 0:
                    low, high = (box[1], box[3]) if cells.cuts_y[node] else (box[0], box[2])
                    if low < cells.cuts[node]:
                        work[depth], depth = cells.children[2 * node], depth + 1
                    if high >= cells.cuts[node]:
                        work[depth], depth = cells.children[2 * node + 1], depth + 1
                elif ~node != home:
                    _place(2 * ~node + 1, row, cursors, rows)
                    room -= 1
        if room < 0:
            return False
    return True
