"""The spatial join of two indexed geometry columns."""

from typing import NamedTuple

from geodist.kernels.boxes import box_at, encloses, overlap
from geodist.kernels.jit import Flags, Ints, Longs, inline, kernel
from geodist.kernels.locate import INSIDE, OUTSIDE, UNDECIDED, locate
from geodist.kernels.memory import unchecked, wide
from geodist.kernels.relate import A_IN, B_OUT, RELATIONS, relate
from geodist.kernels.shapes import EMPTY, IRREGULAR, POINTS, Shapes
from geodist.kernels.tiling import Cells, in_one_cell, reporting_cell
from geodist.kernels.tree import FANOUT, climb, node_box, node_stop, top_level

NO, YES, UNSURE = 0, 1, 2
KINDS = EMPTY + 1


class Side(NamedTuple):
    shapes: Shapes
    wanted: Flags  # Which rows take part.


class Test(NamedTuple):
    verdicts: Flags  # By build kind, probe kind and relation, with the build row as a and the probe row as b.
    enough: int  # Facts that settle the verdict.


class Pairs(NamedTuple):
    build_rows: Ints  # An unsure pair has ~row here.
    probe_rows: Ints
    resume: Longs  # The probe row and the build row at which the next call starts.


@inline
def _verdict(test: Test, build_kind: int, probe_kind: int, relation: int) -> int:
    return wide(test.verdicts[(build_kind * KINDS + probe_kind) * RELATIONS + relation])


@kernel
def find_pairs(building: Side, probing: Side, testing: Test, tiling: Cells, slot: int, out: Pairs) -> tuple[int, int]:
    """Walk the build side's tree with each probe row, until `out` is full. Returns the pairs and how many are unsure.

    Unless `slot` is negative, only pairs that this slot of the tiling owns are reported.
    """
    build, probe, test = unchecked(building), unchecked(probing), unchecked(testing)
    cells, pairs = unchecked(tiling), unchecked(out)
    a, b = build.shapes, probe.shapes
    size, room = len(building.wanted), len(out.build_rows)
    top = top_level(size)
    count = unsure = wide(0)
    row = out.resume[1]
    for probe_row in range(out.resume[0], len(probing.wanted)):
        box, kind = box_at(b.boxes, probe_row), wide(b.kinds[probe_row])
        if not probe.wanted[probe_row]:
            continue
        contested = slot >= 0 and kind != EMPTY and not in_one_cell(cells, box)
        level = top
        while row < size:
            node = node_box(a.row_tree, level, row)
            place = UNDECIDED if overlap(node, box) else OUTSIDE
            if place == UNDECIDED and kind != IRREGULAR and encloses(box, node):
                place = locate(b, probe_row, node)
            if place > INSIDE and level > 0:
                level -= 1
                continue
            stop = node_stop(level, row)
            if place != OUTSIDE:
                if room - count < FANOUT:
                    out.resume[0], out.resume[1] = probe_row, row
                    return count, unsure
                if stop - row > room - count:
                    stop, level = node_stop(wide(0), row + room - count - FANOUT), 0
                for build_row in range(row, min(stop, size)):
                    other, other_kind = box_at(a.boxes, build_row), wide(a.kinds[build_row])
                    if not (overlap(other, box) & (build.wanted[build_row] != 0)):
                        continue
                    if contested and reporting_cell(cells, other, box) % cells.slots != slot:
                        continue
                    if place == INSIDE and kind != POINTS:
                        relation = wide(A_IN | B_OUT)
                    else:
                        relation = relate(a, build_row, b, probe_row, test.enough)
                    verdict = _verdict(test, other_kind, kind, relation)
                    pairs.build_rows[count] = ~build_row if verdict == UNSURE else build_row
                    pairs.probe_rows[count] = probe_row
                    count += verdict != NO
                    unsure += verdict == UNSURE
            row = stop
            level = climb(level, row, top)
        row = 0
    out.resume[0] = len(probing.wanted)
    return count, unsure
