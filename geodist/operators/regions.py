"""Steps that keep or cut rows by where they lie."""

from dataclasses import dataclass

import numpy as np

from geodist.batches.batch import Batch
from geodist.batches.context import Context
from geodist.batches.matching import cut_at, indexed, matches
from geodist.geometry.crs import Crs
from geodist.kernels.jit import Box
from geodist.operators.base import Step


@dataclass(eq=False)
class KeepInBox(Step):
    column: str
    box: Box
    within: bool

    def apply(self, batch: Batch, context: Context) -> Batch:
        block, name, rows = batch.columns[self.column]
        found = block.index(name).search(self.box, self.within)
        return batch.take(found) if rows is None else batch.where(np.isin(rows, found, kind="table"))


@dataclass(eq=False)
class KeepMatching(Step):
    column: str
    geometry: bytes
    predicate: str

    def apply(self, batch: Batch, context: Context) -> Batch:
        return batch.where(matches(batch.columns[self.column], indexed(self.geometry, context), self.predicate))


@dataclass(eq=False)
class CutAt(Step):
    column: str
    region: bytes
    crs: Crs
    table: str

    def apply(self, batch: Batch, context: Context) -> Batch:
        values = cut_at(batch.columns[self.column], self.region, self.crs, self.table, context)
        return batch.beside(Batch(batch.length, {self.column: values})).where(~np.isnan(values.boxes().xmin))


@dataclass(eq=False)
class CountRead(Step):
    """Counts rows for a load's report, and drops those that have no geometry."""

    column: str
    table: str

    def apply(self, batch: Batch, context: Context) -> Batch:
        kept = batch.where(~np.isnan(batch.columns[self.column].boxes().xmin))
        context.metrics[self.table, "read"] += batch.length
        context.metrics[self.table, "no_geometry"] += batch.length - kept.length
        return kept
