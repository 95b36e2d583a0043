"""The pairs of two geometry columns that satisfy a predicate."""

from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from geodist.cancelling import stop_if_cancelled
from geodist.errors import explained
from geodist.geometry.cut import without_empty_parts
from geodist.geometry.extents import Extent
from geodist.geometry.joins.predicates import Mask, Repeated, converse, decide, kernel_test
from geodist.geometry.wkb import to_objects
from geodist.kernels.index.shapes import IRREGULAR, Shapes
from geodist.kernels.index.tiling import ONE_CELL
from geodist.kernels.index.tree import FANOUT
from geodist.kernels.jit import Flags, Ints
from geodist.kernels.predicates.join import (
    KINDS,
    QUEUE,
    UNSURE,
    YES,
    Owner,
    Progress,
    Side,
    Test,
    find_pairs,
    judge_pairs,
    start_join,
)
from geodist.kernels.predicates.relate import RELATIONS
from geodist.settings import settings

_CROWD = 16  # Candidates for each row.


class ShapeColumn(NamedTuple):
    shapes: Shapes
    wkb: Callable[[Ints], pa.Array]  # Of some shapes; asked only for unsure pairs.
    wanted: Flags
    wanted_count: int
    once: bool = False  # Whether one partner is enough for a row. Those that have one may be struck from `wanted`.
    is_screened: bool = False  # Whether the caller tests the pairs further, and so strikes the rows itself.

    @property
    def extent(self) -> Extent:
        xmin, ymin, xmax, ymax = (float(side[-FANOUT]) for side in self.shapes.row_tree.nodes)
        return (xmin, ymin, xmax, ymax) if xmin <= xmax else None

    def objects(self, rows: Ints) -> Repeated:
        distinct, positions = np.unique(rows, return_inverse=True)
        objects, odd = to_objects(self.wkb(distinct)), self.shapes.kinds[distinct] == IRREGULAR
        if odd.any():
            objects[odd] = without_empty_parts(objects[odd])
        return Repeated(objects, positions)


_ANYONE = Owner(ONE_CELL, -1)
_ALWAYS = Test(np.full(KINDS * KINDS * RELATIONS, YES, np.uint8), 0)


def matching_pairs(
    left: ShapeColumn, right: ShapeColumn, predicate: str, owner: Owner | None = None
) -> Iterator[tuple[Ints, Ints]]:
    """Row numbers, left and right, in batches of bounded size. With an owner, only the pairs that its slot reports."""
    if not left.wanted_count or not right.wanted_count:
        return
    if owner is None or _only_points(left.shapes) or _only_points(right.shapes):
        owner = _ANYONE  # A point has no copies, so no other slot sees its pairs.
    # Each probe row costs a walk down the other side's tree, so the side with fewer rows probes.
    left_probes = left.wanted_count < right.wanted_count
    if not (yield from _probed(left, right, predicate, owner, left_probes)):
        yield from _probed(left, right, predicate, owner, not left_probes)


def _probed(
    left: ShapeColumn, right: ShapeColumn, predicate: str, owner: Owner, left_probes: bool
) -> Generator[tuple[Ints, Ints], None, bool]:
    """Returns whether it got to the end. Only a probing row stops at its first partner, so in a crowd it gives up."""
    build, probe = (right, left) if left_probes else (left, right)
    test, progress = kernel_test(converse(predicate) if left_probes else predicate), start_join()
    for build_rows, probe_rows, unsure_count in _batches(_side(build), _side(probe), test, owner, progress):
        left_rows, right_rows = (probe_rows, build_rows) if left_probes else (build_rows, probe_rows)
        if unsure_count:
            keep = build_rows >= 0
            unsure = np.flatnonzero(~keep)
            build_rows[unsure] = ~build_rows[unsure]
            keep[unsure] = _settle(predicate, left, left_rows[unsure], right, right_rows[unsure])
            left_rows, right_rows = left_rows[keep], right_rows[keep]
        if len(left_rows):
            yield left_rows, right_rows
        if build.once and progress.visits[0] > _CROWD * (len(build.wanted) + len(probe.wanted)):
            return bool(progress.next_probe[0] < 0)
    return True


def _side(rows: ShapeColumn) -> Side:
    return Side(rows.shapes, rows.wanted, len(rows.wanted), rows.once and not rows.is_screened, dwindles=rows.once)


def _settle(predicate: str, a: ShapeColumn, rows_a: Ints, b: ShapeColumn, rows_b: Ints) -> Mask:
    """Asks GEOS. A row that needs only one partner tries one first, and the others only if that fails."""
    side, rows = (a, rows_a) if a.once else (b, rows_b)
    if not side.once or side.is_screened:
        return _decide(predicate, a, rows_a, b, rows_b)
    found, is_first = np.zeros(len(rows), np.bool_), np.zeros(len(rows), np.bool_)
    is_first[np.unique(rows, return_index=True)[1]] = True
    for turn in (is_first, ~is_first):
        if (asked := turn & (side.wanted[rows] != 0)).any():
            found[asked] = _decide(predicate, a, rows_a[asked], b, rows_b[asked])
            side.wanted[rows[found]] = 0
    return found


def overlapping_pairs(
    boxes: Shapes, wanted: Flags, other: ShapeColumn, must_probe: bool, margin: float = 0.0
) -> Iterator[tuple[Ints, Ints]]:
    """The pairs whose boxes overlap. Only a side that probes saves work by striking rows from `wanted` meanwhile.

    With a margin the boxes always probe, since real shapes would pass over the nodes that they do not touch.
    """
    if not len(wanted) or not other.wanted_count:
        return
    order = -1 if must_probe or margin or len(wanted) < other.wanted_count else 1
    sides = Side(boxes, wanted, len(wanted), False, dwindles=must_probe), _side(other._replace(once=False))
    build, probe = sides[::order]
    for build_rows, probe_rows, _ in _batches(build, probe._replace(margin=margin), _ALWAYS, _ANYONE, start_join()):
        if len(build_rows):
            yield (build_rows, probe_rows) if order == 1 else (probe_rows, build_rows)


def verdicts(predicate: str, a: ShapeColumn, rows_a: Ints, b: ShapeColumn, rows_b: Ints) -> Flags:
    """The kernel's NO, YES or UNSURE for given pairs. It is fastest when b is the larger."""
    found = np.empty(len(rows_a), np.uint8)
    judge_pairs(a.shapes, rows_a, b.shapes, rows_b, kernel_test(predicate), found)
    return found


def holds(predicate: str, a: ShapeColumn, rows_a: Ints, b: ShapeColumn, rows_b: Ints) -> Mask:
    """For given pairs. Null and empty geometries match nothing."""
    found = verdicts(predicate, a, rows_a, b, rows_b)
    if (unsure := found == UNSURE).any():
        found[unsure] = _decide(predicate, a, rows_a[unsure], b, rows_b[unsure])
    return found.view(np.bool_)


def _batches(
    build: Side, probe: Side, test: Test, owner: Owner, progress: Progress
) -> Iterator[tuple[Ints, Ints, int]]:
    """A batch may be empty."""
    size = settings.spatial_batch_pairs
    while progress.next_probe[0] >= 0:
        stop_if_cancelled()
        build_rows, probe_rows = np.empty(size, np.int32), np.empty(size, np.int32)
        count, unsure_count = find_pairs(build, probe, test, owner, progress, build_rows, probe_rows)
        yield build_rows[:count], (rows := probe_rows[:count]), unsure_count
        if probe.dwindles and count:
            # The caller strikes rows only between batches, so a large one would be spent on a few rows of a crowd.
            is_wasteful = count > _CROWD * (np.ptp(rows) + 1) and not probe.wanted[rows].all()
            size = QUEUE + 1 if is_wasteful else min(2 * size, settings.spatial_batch_pairs)


def _decide(predicate: str, a: ShapeColumn, rows_a: Ints, b: ShapeColumn, rows_b: Ints) -> Mask:
    with explained(f"GEOS could not decide {predicate!r} for a pair of rows", shapely.errors.GEOSException):
        return decide(predicate, a.objects(rows_a), b.objects(rows_b))


def _only_points(shapes: Shapes) -> bool:
    return shapes.boxes.xmin is shapes.boxes.xmax
