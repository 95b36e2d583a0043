"""Matches the rows of two batches by their geometry, on the indexes of the blocks that they come from."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from geodist.batches.batch import Values
from geodist.batches.repeats import expand
from geodist.geometry.joins.pairs import ShapeColumn, matching_pairs
from geodist.kernels.index.shapes import all_alike
from geodist.kernels.jit import Floats, Ints, Longs
from geodist.kernels.keys.buckets import group_rows
from geodist.kernels.predicates.join import Owner

Pairs = Iterator[tuple[Ints, Ints]]


class Matchable:
    """A batch's geometry. Each row of its block is tested once, however often an earlier join has repeated it."""

    def __init__(self, values: Values, once: bool = False) -> None:
        block, name, rows = values
        index = block.index(name)
        size = len(index.shapes.kinds)
        self._positions = None
        self._values = values
        if rows is None:
            self._position_of, wanted = index.rows, np.ones(size, np.uint8) if once else all_alike(size, 1)
        else:
            shapes = rows if index.ranks is None else index.ranks[rows]
            self._position_of, wanted = np.empty(size, np.int32), np.zeros(size, np.uint8)
            self._position_of[shapes], wanted[shapes] = np.arange(len(shapes), dtype=np.int32), 1
        count = size if rows is None else int(np.count_nonzero(wanted))
        if rows is not None and count < len(rows):
            self._positions = group_rows(shapes, size)
        self.input = ShapeColumn(
            index.shapes, lambda shapes: block.column(name).take(index.rows_of(shapes)), wanted, count, once
        )

    @property
    def has_repeats(self) -> bool:
        return self._positions is not None

    def greatest(self, values: Floats) -> Floats:
        """For each shape, from a value for each of the batch's rows. NaN counts as none."""
        if self._positions is None:
            return values if self._position_of is None else values.take(self._position_of, mode="clip")
        return np.fmax.reduceat(np.append(values[self._positions.rows], np.nan), self._positions.starts[:-1])

    def strike(self, positions: Ints) -> None:
        """These distinct rows have just found their first partner. A shape is struck once all of its rows have."""
        block, name, rows = self._values
        ranks, numbers = block.index(name).ranks, positions if rows is None else rows[positions]
        shapes = numbers if ranks is None else ranks[numbers]
        np.subtract.at(self._unmatched, shapes, 1)
        self.input.wanted[shapes] = self._unmatched[shapes] > 0

    @cached_property
    def _unmatched(self) -> Longs:
        """How many rows of each shape have no partner yet."""
        if self._positions is None:
            return np.ones(len(self.input.wanted), np.int64)
        return np.diff(self._positions.starts)

    def expand(self, shapes: Ints, partners: Ints) -> Pairs:
        """Turn numbers of shapes into positions in the batch, keeping each beside its partner."""
        if self._positions is not None:
            return expand(self._positions, shapes, partners)
        return iter([(shapes if self._position_of is None else self._position_of[shapes], partners)])


def matching_positions(left: Matchable, right: Matchable, predicate: str, owner: Owner | None = None) -> Pairs:
    return as_positions(left, right, matching_pairs(left.input, right.input, predicate, owner))


def as_positions(left: Matchable, right: Matchable, pairs: Pairs) -> Pairs:
    for left_shapes, right_shapes in pairs:
        for left_positions, partners in left.expand(left_shapes, right_shapes):
            for right_positions, repeated in right.expand(partners, left_positions):
                yield repeated, right_positions
