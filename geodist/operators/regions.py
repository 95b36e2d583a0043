"""Steps that keep or cut rows by where they lie."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.errors import explained
from geodist.geometry import wkb
from geodist.geometry.cut import cut
from geodist.geometry.extents import extent_of, meeting
from geodist.geometry.predicates import Mask
from geodist.geometry.schema import Schema
from geodist.kernels.jit import Box
from geodist.operators.base import Context, Step
from geodist.operators.batch import Batch, Values
from geodist.operators.blocks import MemoryBlock
from geodist.operators.pairs import Matchable, matching_positions
from geodist.partitioning.base import Partitioning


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
        return batch.where(_matches(batch, self.column, self.geometry, self.predicate, context))


@dataclass(eq=False)
class CutAt(Step):
    column: str
    region: bytes
    table: str

    def apply(self, batch: Batch, context: Context) -> Batch:
        on_edge = ~_matches(batch, self.column, self.region, "covered_by", context)
        if not on_edge.any():
            return batch
        column = batch.columns[self.column].array()
        with explained(f"GEOS could not cut a geometry of {self.table!r}", shapely.errors.GEOSException):
            pieces, repaired = cut(wkb.to_objects(column.filter(on_edge)), shapely.from_wkb(self.region))
        context.tallies[self.table, "repaired"] += repaired
        values = Values.of(pc.replace_with_mask(column, pa.array(on_edge), wkb.from_objects(pieces)))
        kept = np.ones(batch.length, np.bool_)
        kept[on_edge] = ~shapely.is_empty(pieces)
        return batch.beside(Batch(batch.length, {self.column: values})).where(kept)


@dataclass(eq=False)
class CountRead(Step):
    """Counts rows for a load's report, and drops those that have no geometry."""

    column: str
    table: str

    def apply(self, batch: Batch, context: Context) -> Batch:
        kept = batch.where(~np.isnan(batch.columns[self.column].boxes().xmin))
        context.tallies[self.table, "read"] += batch.length
        context.tallies[self.table, "no_geometry"] += batch.length - kept.length
        return kept


@dataclass(eq=False)
class KeepUnlessHomeIn(Step):
    partitioning: Partitioning
    schema: Schema
    slot: int

    def apply(self, batch: Batch, context: Context) -> Batch:
        rows, starts = self.partitioning.route(batch, self.schema, 0)
        kept = np.ones(batch.length, np.bool_)
        kept[rows[starts[2 * self.slot] : starts[2 * self.slot + 1]]] = False
        return batch.where(kept)


def _matches(batch: Batch, column: str, geometry: bytes, predicate: str, context: Context) -> Mask:
    other = context.reused.get(geometry, lambda: Matchable(Values.of(wkb.from_bytes(geometry))), lambda _: 0)
    values, near = batch.columns[column], None
    if isinstance(values.block, MemoryBlock) and values.rows is None:
        # No later query uses this block's index, so it is made only of the rows near the geometry.
        near = np.flatnonzero(meeting(values.boxes(), extent_of(other.input.shapes.boxes))).astype(np.int32)
        values = Values.of(values.array().take(near))
    mask = np.zeros(batch.length, np.bool_)
    for positions, _ in matching_positions(Matchable(values), other, predicate):
        mask[positions if near is None else near[positions]] = True
    return mask
