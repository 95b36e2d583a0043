"""Groups rows by a small number."""

from typing import NamedTuple

import numpy as np

from geodist.kernels.jit import Ints, Longs, kernel


class Buckets(NamedTuple):
    rows: Ints  # Bucket after bucket, each in its first order.
    starts: Longs  # One for each bucket, and the end.


def group_rows(buckets: Ints, count: int) -> Buckets:
    """A counting sort. Each bucket is below `count`; rows with a negative one are left out."""
    starts = np.bincount(buckets + 1, minlength=count + 1)
    starts[0] = 0
    grouped = Buckets(np.empty(starts.sum(), np.int32), starts.cumsum())
    _scatter(buckets, grouped.starts.copy(), grouped.rows)
    return grouped


@kernel
def _scatter(buckets: Ints, cursors: Longs, rows: Ints) -> None:
    for row, bucket in enumerate(buckets):
        if bucket >= 0:
            rows[cursors[bucket]] = row
            cursors[bucket] += 1
