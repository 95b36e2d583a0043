"""Groups rows by a small number."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from geodist.kernels.jit import Flags, Ints, Longs, kernel
from geodist.kernels.memory import unchecked


class Buckets(NamedTuple):
    rows: Ints  # Bucket after bucket, each in its first order.
    starts: Longs  # One for each bucket, and the end.


def group_rows(buckets: Ints, count: int) -> Buckets:
    """A counting sort. Each bucket is below `count`; rows with a negative one are left out."""
    _count(buckets, starts := np.zeros(count + 1, np.int64))
    grouped = Buckets(np.empty(starts.sum(), np.int32), starts.cumsum())
    _scatter(buckets, grouped.starts.copy(), grouped.rows)
    return grouped


def rows_with(buckets: Ints, wanted: NDArray[np.bool_]) -> Ints:
    """The rows, in order, whose bucket is wanted."""
    rows = np.empty(len(buckets), np.int32)
    return rows[: _select(buckets, wanted.astype(np.uint8), rows)]


@kernel
def _select(buckets: Ints, wanted: Flags, rows: Ints) -> int:
    count = 0
    for row in range(len(buckets)):
        unchecked(rows)[count] = row
        count += unchecked(wanted)[buckets[row]]
    return count


@kernel
def _count(buckets: Ints, after: Longs) -> None:
    for bucket in buckets:
        after[bucket + 1] += bucket >= 0


@kernel
def _scatter(buckets: Ints, cursors: Longs, rows: Ints) -> None:
    for row, bucket in enumerate(buckets):
        if bucket >= 0:
            rows[cursors[bucket]] = row
            cursors[bucket] += 1
