"""The pairs of two geometry columns that satisfy a predicate."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from geodist.errors import explained
from geodist.geometry.predicates import Repeated, converse, decide, kernel_test
from geodist.geometry.wkb import to_objects
from geodist.kernels.jit import Flags, Ints
from geodist.kernels.join import Owner, Side, find_pairs, start_join
from geodist.kernels.shapes import Shapes
from geodist.kernels.tiling import ONE_CELL

BATCH_PAIRS = 1 << 17


class JoinInput(NamedTuple):
    shapes: Shapes
    wkb: Callable[[Ints], pa.Array]  # Of some shapes; asked only for unsure pairs.
    wanted: Flags
    wanted_count: int


_ANYONE = Owner(ONE_CELL, -1)


def matching_pairs(
    left: JoinInput, right: JoinInput, predicate: str, owner: Owner | None = None
) -> Iterator[tuple[Ints, Ints]]:
    """Row numbers, left and right, in batches of bounded size. With an owner, only the pairs that its slot reports."""
    if not left.wanted_count or not right.wanted_count:
        return
    # Each probe row costs a walk down the other side's tree, so the side with fewer rows probes.
    swap = left.wanted_count < right.wanted_count
    build, probe = (right, left) if swap else (left, right)
    test = kernel_test(converse(predicate) if swap else predicate)
    if owner is None or _only_points(left.shapes) or _only_points(right.shapes):
        owner = _ANYONE  # A point has no copies, so no other slot sees its pairs.
    building, probing = (Side(side.shapes, side.wanted, len(side.wanted)) for side in (build, probe))
    progress = start_join()
    while progress.next_probe[0] >= 0:
        build_rows, probe_rows = np.empty(BATCH_PAIRS, np.int32), np.empty(BATCH_PAIRS, np.int32)
        count, unsure_count = find_pairs(building, probing, test, owner, progress, build_rows, probe_rows)
        build_rows, probe_rows = build_rows[:count], probe_rows[:count]
        left_rows, right_rows = (probe_rows, build_rows) if swap else (build_rows, probe_rows)
        if unsure_count:
            keep = build_rows >= 0
            unsure = np.flatnonzero(~keep)
            build_rows[unsure] = ~build_rows[unsure]
            with explained(f"GEOS could not decide {predicate!r} for a pair of rows", shapely.errors.GEOSException):
                keep[unsure] = decide(predicate, _objects(left, left_rows[unsure]), _objects(right, right_rows[unsure]))
            left_rows, right_rows = left_rows[keep], right_rows[keep]
        if len(left_rows):
            yield left_rows, right_rows


def _only_points(shapes: Shapes) -> bool:
    return shapes.boxes.xmin is shapes.boxes.xmax


def _objects(side: JoinInput, rows: Ints) -> Repeated:
    distinct, positions = np.unique(rows, return_inverse=True)
    return Repeated(to_objects(side.wkb(distinct)), positions)
