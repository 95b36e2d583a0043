"""Turns one match with a group of rows into a pair for each row of the group."""

from collections.abc import Iterator

import numpy as np

from geodist.cancelling import until_cancelled
from geodist.kernels.jit import Ints, Longs
from geodist.kernels.keys.buckets import Buckets
from geodist.settings import settings


def sizes_of(groups: Buckets, matched: Ints) -> Longs:
    return groups.starts[matched + 1] - groups.starts[matched]


def expand(groups: Buckets, matched: Ints, partners: Ints) -> Iterator[tuple[Ints, Ints]]:
    """The rows of each matched group, none of which is empty, each beside that match's partner. Batches are bounded."""
    stops = np.cumsum(sizes_of(groups, matched))
    if stops[-1] == len(matched):
        yield groups.rows[groups.starts[matched]], partners
        return
    for first in until_cancelled(range(0, stops[-1], settings.batch_pairs)):
        stop = min(first + settings.batch_pairs, stops[-1])
        low, high = np.searchsorted(stops, [first, stop - 1], side="right")
        matches = np.repeat(np.arange(low, high + 1), np.diff(np.minimum(stops[low : high + 1], stop), prepend=first))
        yield (
            groups.rows[groups.starts[matched[matches] + 1] - stops[matches] + np.arange(first, stop)],
            partners[matches],
        )
