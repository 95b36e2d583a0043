"""Operators that keep, drop or change the rows of one input."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.errors import explained
from geodist.geometry import wkb
from geodist.geometry.cut import cut
from geodist.geometry.predicates import Mask
from geodist.kernels.jit import Box
from geodist.kernels.tree import search
from geodist.operators.base import Context, Operator
from geodist.operators.batch import Batch, MemoryBlock, Values
from geodist.operators.pairs import Matchable, matching_positions

if TYPE_CHECKING:
    from geodist.operators.conditions import Condition


class Step(ABC):
    """Turns one batch into another."""

    @abstractmethod
    def apply(self, batch: Batch, context: Context) -> Batch: ...


@dataclass(eq=False)
class Apply:
    child: Operator
    step: Step

    def batches(self, context: Context) -> Iterator[Batch]:
        for batch in self.child.batches(context):
            if (result := self.step.apply(batch, context)).length:
                yield result


@dataclass(eq=False)
class KeepColumns(Step):
    sources: Mapping[str, str]

    def apply(self, batch: Batch, context: Context) -> Batch:
        return batch.renamed(self.sources)


@dataclass(eq=False)
class KeepWhere(Step):
    condition: "Condition"

    def apply(self, batch: Batch, context: Context) -> Batch:
        return batch.where(self.condition.evaluate(batch))


@dataclass(eq=False)
class KeepInBox(Step):
    column: str
    box: Box
    within: bool

    def apply(self, batch: Batch, context: Context) -> Batch:
        block, name, rows = batch.columns[self.column]
        shapes = block.shapes(name)
        found = search(shapes.row_tree, shapes.boxes, self.box, self.within)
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
        block = MemoryBlock({self.column: pc.replace_with_mask(column, pa.array(on_edge), wkb.from_objects(pieces))})
        kept = np.ones(batch.length, np.bool_)
        kept[on_edge] = ~shapely.is_empty(pieces)
        return Batch(batch.length, {**batch.columns, self.column: Values(block, self.column, None)}).where(kept)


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


def _matches(batch: Batch, column: str, geometry: bytes, predicate: str, context: Context) -> Mask:
    block = context.reused.get(geometry, lambda: MemoryBlock({column: wkb.from_bytes(geometry)}), lambda _: 0)
    [name] = block.columns
    mask = np.zeros(batch.length, np.bool_)
    for positions, _ in matching_positions(
        Matchable(batch.columns[column]), Matchable(Values(block, name, None)), predicate
    ):
        mask[positions] = True
    return mask
