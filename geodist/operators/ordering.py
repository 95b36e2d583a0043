"""Operators that order rows, or pick them by position."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
import pyarrow as pa

from geodist.batches.batch import Batch, Values, concatenated
from geodist.batches.context import Context
from geodist.geometry.schema import Schema
from geodist.operators.base import Apply, Operator, Step
from geodist.operators.columns import Cast, Compute
from geodist.partitioning.base import Partitioning
from geodist.partitioning.keyed import SortOrder


@dataclass(eq=False)
class Arrange(Step):
    """Puts a batch in the order of a slot, as a new block whose indexes follow that order."""

    partitioning: Partitioning
    schema: Schema

    def apply(self, batch: Batch, context: Context) -> Batch:
        order = self.partitioning.arrange(batch, self.schema)
        return batch if order is None else Batch.from_arrow(batch.take(order).to_arrow(self.schema))


@dataclass(eq=False)
class Top:
    """The first rows in an order. It holds no more than those and one batch."""

    child: Operator
    order: SortOrder
    schema: Schema
    count: int

    def batches(self, context: Context) -> Iterator[Batch]:
        best: list[Batch] = []
        for batch in self.child.batches(context):
            best.append(self._top(batch))
            if sum(held.length for held in best) > 4 * self.count:
                best = [self._top(concatenated(best, self.schema))]
        if best:
            yield self._top(concatenated(best, self.schema))

    def _top(self, batch: Batch) -> Batch:
        return batch.take(self.order.first(batch, self.count))


@dataclass(eq=False)
class Pick:
    """`count` of an input's `total` rows: the first ones, or by chance if there is a seed."""

    child: Operator
    count: int
    total: int
    seed: int | None = None

    def batches(self, context: Context) -> Iterator[Batch]:
        chance = None if self.seed is None else np.random.default_rng(self.seed)
        chosen = None if chance is None else np.sort(chance.choice(self.total, self.count, replace=False))
        start = picked = 0
        for batch in self.child.batches(context):
            stop = (
                min(start + batch.length, self.count) if chosen is None else chosen.searchsorted(start + batch.length)
            )
            if stop > picked and not batch.columns:
                yield Batch(int(stop - picked), {})
            elif stop > picked:
                positions = np.arange(picked, stop) if chosen is None else chosen[picked:stop]
                yield batch.take((positions - start).astype(np.int32))
            start, picked = start + batch.length, int(stop)
            if picked == self.count:
                return


@dataclass(eq=False)
class _Thin(Step):
    share: float

    def apply(self, batch: Batch, context: Context) -> Batch:
        chosen = np.random.default_rng(0).choice(batch.length, ceil(batch.length * self.share), replace=False)
        return batch.take(np.sort(chosen).astype(np.int32))


def thinned(operator: Operator, share: float) -> Operator:
    """About that share of the rows, drawn before their columns are computed."""
    if isinstance(operator, Apply) and isinstance(operator.step, Compute | Cast):
        return Apply(thinned(operator.child, share), operator.step)
    return Apply(operator, _Thin(share))


@dataclass(eq=False)
class Skip:
    child: Operator
    count: int

    def batches(self, context: Context) -> Iterator[Batch]:
        surplus = self.count
        for batch in self.child.batches(context):
            if batch.length > surplus:
                yield batch.take(np.arange(surplus, batch.length, dtype=np.int32)) if surplus else batch
            surplus = max(surplus - batch.length, 0)


@dataclass(eq=False)
class Number:
    """Adds a column that counts the rows, from `first` on."""

    child: Operator
    name: str
    first: int

    def batches(self, context: Context) -> Iterator[Batch]:
        start = self.first
        for batch in self.child.batches(context):
            numbers = Values.of(pa.array(np.arange(start, start + batch.length)))
            yield batch.beside(Batch(batch.length, {self.name: numbers}))
            start += batch.length
