"""Aggregates rows in parts where they lie, and then whole."""

from collections.abc import Iterator
from dataclasses import dataclass

from geodist.batches.batch import Batch, resized
from geodist.batches.context import Context
from geodist.expressions.aggregates import Grouping
from geodist.geometry.schema import Schema
from geodist.operators.base import Operator

_CHUNK_BYTES = 32 << 20


@dataclass(eq=False)
class ExportStates:
    """Folds each batch as it comes, so a join's pairs are never all held."""

    child: Operator
    grouping: Grouping
    batch_bytes: int

    def batches(self, context: Context) -> Iterator[Batch]:
        batches = self.child.batches(context)
        if self.grouping.inputs:
            batches = resized(batches, Schema(self.grouping.inputs, None), min(_CHUNK_BYTES, self.batch_bytes // 2))
        return map(self.grouping.export, batches)


@dataclass(eq=False)
class AggregateSlot:
    """Takes all the rows, or all the states, of some groups."""

    child: Operator
    grouping: Grouping
    from_states: bool

    def batches(self, context: Context) -> Iterator[Batch]:
        batches = list(self.child.batches(context))
        if not batches and self.grouping.keys:
            return
        result = self.grouping.finish(batches) if self.from_states and batches else self.grouping.whole(batches)
        if result.length:
            yield result
