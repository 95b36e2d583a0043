"""Matches the rows of two batches by their geometry, on the indexes of the blocks that they come from."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from geodist.geometry.join import BATCH_PAIRS, JoinInput, matching_pairs
from geodist.kernels.jit import Ints
from geodist.kernels.join import Owner
from geodist.operators.batch import Values


class Matchable:
    """A batch's geometry. Each row of its block is tested once, however often an earlier join has repeated it."""

    def __init__(self, values: Values) -> None:
        self.rows = values.rows
        self._values = values

    @cached_property
    def repeats(self) -> Ints:
        """How often each row of the block is in the batch."""
        assert self.rows is not None
        return np.bincount(self.rows, minlength=len(self._values.block.boxes(self._values.name).xmin)).astype(np.int32)

    @cached_property
    def positions(self) -> tuple[Ints, Ints]:
        """The batch's positions grouped by row of the block, and where each row's group starts."""
        assert self.rows is not None
        return np.argsort(self.rows, kind="stable").astype(np.int32), np.cumsum(self.repeats) - self.repeats

    def join_input(self) -> JoinInput:
        block, name, _ = self._values
        shapes = block.shapes(name)
        wanted = np.ones(len(shapes.kinds), np.uint8) if self.rows is None else (self.repeats > 0).view(np.uint8)
        count = len(wanted) if self.rows is None else int(np.count_nonzero(wanted))
        return JoinInput(shapes, lambda: block.column(name), wanted, count)

    def expand(self, rows: Ints, partners: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Turn rows of the block into positions in the batch, keeping each beside its partner."""
        if self.rows is None:
            yield rows, partners
            return
        positions, starts = self.positions
        repeats = self.repeats[rows]
        stops = np.cumsum(repeats, dtype=np.int64)
        if stops[-1] == len(rows):
            yield positions[starts[rows]], partners
            return
        for first in range(0, stops[-1], BATCH_PAIRS):
            outputs = np.arange(first, min(first + BATCH_PAIRS, stops[-1]))
            pairs = np.searchsorted(stops, outputs, side="right")
            yield positions[starts[rows[pairs]] + stops[pairs] - 1 - outputs], partners[pairs]


def matching_positions(
    left: Matchable, right: Matchable, predicate: str, owner: Owner | None = None
) -> Iterator[tuple[Ints, Ints]]:
    for left_rows, right_rows in matching_pairs(left.join_input(), right.join_input(), predicate, owner):
        for left_positions, partners in left.expand(left_rows, right_rows):
            for right_positions, repeated in right.expand(partners, left_positions):
                yield repeated, right_positions
