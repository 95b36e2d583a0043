"""Matches the rows of two batches by their geometry, on the indexes of the blocks that they come from."""

from collections.abc import Iterator

import numpy as np

from geodist.geometry.join import JoinInput, matching_pairs
from geodist.kernels.buckets import group_rows
from geodist.kernels.jit import Ints
from geodist.kernels.join import Owner
from geodist.operators.batch import Values
from geodist.operators.repeats import expand


class Matchable:
    """A batch's geometry. Each row of its block is tested once, however often an earlier join has repeated it."""

    def __init__(self, values: Values) -> None:
        block, name, rows = values
        index = block.index(name)
        size = len(index.shapes.kinds)
        if index.ranks is not None:
            rows = index.ranks if rows is None else index.ranks[rows]
        self._positions = None if rows is None else group_rows(rows, size)
        wanted = np.ones(size, np.bool_) if self._positions is None else np.diff(self._positions.starts) > 0
        count = size if rows is None else int(np.count_nonzero(wanted))
        self.input = JoinInput(
            index.shapes, lambda shapes: block.column(name).take(index.rows_of(shapes)), wanted.view(np.uint8), count
        )

    def expand(self, rows: Ints, partners: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Turn numbers of shapes into positions in the batch, keeping each beside its partner."""
        return iter([(rows, partners)]) if self._positions is None else expand(self._positions, rows, partners)


def matching_positions(
    left: Matchable, right: Matchable, predicate: str, owner: Owner | None = None
) -> Iterator[tuple[Ints, Ints]]:
    for left_rows, right_rows in matching_pairs(left.input, right.input, predicate, owner):
        for left_positions, partners in left.expand(left_rows, right_rows):
            for right_positions, repeated in right.expand(partners, left_positions):
                yield repeated, right_positions
