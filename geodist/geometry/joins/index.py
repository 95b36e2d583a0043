"""A geometry column's spatial index."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from geodist.geometry import wkb
from geodist.kernels.index.hilbert import hilbert_order
from geodist.kernels.index.shapes import Shapes
from geodist.kernels.index.tree import search
from geodist.kernels.jit import Box, Ints


class SpatialIndex(NamedTuple):
    """The trees need neighbours side by side, so shapes are in Hilbert order even where the column's rows are not."""

    shapes: Shapes
    rows: Ints | None  # The row of each shape, if that is not its own number.
    ranks: Ints | None  # The shape of each row.

    def rows_of(self, shapes: Ints) -> Ints:
        return shapes if self.rows is None else self.rows[shapes]

    def search(self, window: Box, within: bool) -> Ints:
        """The rows, in order, whose box meets the window or lies within it."""
        found = search(self.shapes.row_tree, self.shapes.boxes, window, within)
        return found if self.rows is None else np.sort(self.rows[found])


def build_index(column: pa.Array, origin: str, is_ordered: bool) -> SpatialIndex:
    if is_ordered or len(column) == 1:
        return SpatialIndex(wkb.to_shapes(column, origin), None, None)
    rows = hilbert_order(wkb.survey(column).boxes)
    ranks = np.empty_like(rows)
    ranks[rows] = np.arange(len(rows))
    return SpatialIndex(wkb.to_shapes(column.take(rows), origin), rows, ranks)
