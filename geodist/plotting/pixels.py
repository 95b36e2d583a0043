"""Turns a partition's rows into the pixels that they cover."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from geodist.batches.batch import Batch
from geodist.batches.measuring import shapes_of
from geodist.kernels.jit import Box, Flags, Floats, Ints
from geodist.kernels.raster import Canvas, draw_rows


class Pixels(NamedTuple):
    places: Ints
    counts: Ints
    values: Floats
    edges: Flags


@dataclass(frozen=True)
class Draw:
    geometry: str
    column: str | None
    window: Box
    width: int
    height: int
    radius: int

    def __call__(self, batches: Iterator[Batch]) -> Pixels:
        size, drawn = self.width * self.height, 1
        counts, last_rows = np.zeros(size, np.int32), np.zeros(size, np.int32)
        values, edges, crossings = np.full(size, -np.inf), np.zeros(size, np.uint8), np.zeros(size, np.uint8)
        canvas = Canvas(self.window, self.width, self.height, self.radius, counts, values, edges, last_rows, crossings)
        for batch in batches:
            side, rows = shapes_of(batch.columns[self.geometry])
            given = np.zeros(batch.length) if self.column is None else batch.array(self.column).cast(pa.float64())
            draw_rows(side.shapes, rows, np.array(given), drawn, canvas)
            drawn += batch.length
        places = np.flatnonzero(counts).astype(np.int32)
        return Pixels(places, counts[places], values[places], edges[places])
