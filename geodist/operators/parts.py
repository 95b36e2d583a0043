"""Gives each part of a multi-geometry a row of its own."""

from dataclasses import dataclass

import numpy as np

from geodist.batches.batch import Batch, Values
from geodist.batches.context import Context
from geodist.geometry import wkb
from geodist.geometry.cut import single_parts
from geodist.operators.base import Step


@dataclass(eq=False)
class SplitParts(Step):
    column: str

    def apply(self, batch: Batch, context: Context) -> Batch:
        parts, rows = single_parts(wkb.to_objects(batch.array(self.column)))
        split = Batch(len(parts), {self.column: Values.of(wkb.from_objects(parts))})
        return batch.take(rows.astype(np.int32)).beside(split)
