"""The nearest rows of one geometry column to those of another. GEOS settles what the kernel leaves unsure."""

from typing import NamedTuple

import numpy as np

from geodist.geometry.extents import Extent
from geodist.geometry.joins.distances import are_within, distances
from geodist.geometry.joins.pairs import ShapeColumn, holds
from geodist.kernels.distance.between import box_gap, gap_for, new_stack
from geodist.kernels.distance.nearest import Build, Neighbours, Probes, find_nearest, new_scratch, offer_pairs
from geodist.kernels.jit import Ints, Longs

MAX_K = 1_000_000


class Search(NamedTuple):
    k: int
    on_globe: bool
    limit: float
    most_degrees: float  # A second limit, in the plane, for a search on the globe.
    exclusive: bool


def improve(
    search: Search,
    heaps: Neighbours,
    ours: ShapeColumn,
    rows: Ints,
    ranges: tuple[Ints, Ints],
    theirs: ShapeColumn,
    ranks: Longs,
    source: int,
) -> None:
    """Offer each of our rows the rows in its range of theirs."""
    on_globe, build, probes = search.on_globe, Build(theirs.shapes, ranks, source), Probes(ours.shapes, rows, *ranges)
    scratch, done = new_scratch(len(ranks), search.k, new_stack()), 0
    while done < len(rows):
        done, count = find_nearest(on_globe, search.exclusive, search.most_degrees, build, probes, heaps, scratch, done)
        if count:
            unsure, partners = scratch.unsure_probes[:count], scratch.unsure_rows[:count]
            pairs = ours, rows[unsure], theirs, partners
            apart = distances(on_globe, *pairs)
            if search.exclusive:
                apart[holds("equals", *pairs)] = np.inf
            if search.most_degrees < np.inf:
                apart[~are_within(False, *pairs, np.array([search.most_degrees]))] = np.inf
            offer_pairs(heaps, unsure, apart, build, partners)


def gap_between(on_globe: bool, a: Extent, b: Extent) -> tuple[float, float]:
    """For ordering extents by nearness: their gap, and then how little they overlap."""
    assert a is not None and b is not None
    overlap = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return (0.0 if np.isinf(b).any() else box_gap(on_globe, a, b)), -overlap if overlap == overlap else 0.0


def may_be_within(on_globe: bool, gap: float, distance: float) -> bool:
    return gap <= gap_for(on_globe, distance)
