"""Pairs every row with every other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from geodist.batches.batch import Batch
from geodist.batches.context import Context
from geodist.cancelling import until_cancelled
from geodist.geometry.joins.pairs import BATCH_PAIRS
from geodist.operators.base import Held, Operator
from geodist.operators.shuffle.exchange import resolved


@dataclass(eq=False)
class JoinAll:
    streamed: Operator
    held: Sequence[Held]
    streamed_outputs: Mapping[str, str]
    held_outputs: Mapping[str, str]

    def batches(self, context: Context) -> Iterator[Batch]:
        for batch in self.streamed.batches(context):
            ours = batch.renamed(self.streamed_outputs)
            for held in resolved(self.held, context):
                for theirs in held.load(context, lambda batch: batch.renamed(self.held_outputs)):
                    yield from _pairs(ours, theirs)


def _pairs(ours: Batch, theirs: Batch) -> Iterator[Batch]:
    if theirs.length == 1:
        # Our columns stay whole, and so keep their indexes.
        yield ours.beside(theirs.take(np.zeros(ours.length, np.int32)))
        return
    total = ours.length * theirs.length
    for start in until_cancelled(range(0, total, BATCH_PAIRS)):
        stop = min(start + BATCH_PAIRS, total)
        if ours.columns or theirs.columns:
            rows, partners = np.divmod(np.arange(start, stop), theirs.length)
            yield ours.take(rows.astype(np.int32)).beside(theirs.take(partners.astype(np.int32)))
        else:
            yield Batch(stop - start, {})
