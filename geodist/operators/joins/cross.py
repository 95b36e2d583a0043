"""Pairs every row with every other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from geodist.batches.batch import Batch
from geodist.batches.context import Context
from geodist.cancelling import until_cancelled
from geodist.operators.base import Build, Operator
from geodist.operators.shuffle.exchange import resolved
from geodist.settings import settings


@dataclass(eq=False)
class JoinAll:
    probe: Operator
    build: Sequence[Build]
    probe_outputs: Mapping[str, str]
    build_outputs: Mapping[str, str]

    def batches(self, context: Context) -> Iterator[Batch]:
        for batch in self.probe.batches(context):
            probing = batch.renamed(self.probe_outputs)
            for build in resolved(self.build, context):
                for built in build.load(context, lambda batch: batch.renamed(self.build_outputs)):
                    yield from _pairs(probing, built)


def _pairs(probing: Batch, built: Batch) -> Iterator[Batch]:
    if built.length == 1:
        # Our columns stay whole, and so keep their indexes.
        yield probing.beside(built.take(np.zeros(probing.length, np.int32)))
        return
    total = probing.length * built.length
    for start in until_cancelled(range(0, total, settings.batch_pairs)):
        stop = min(start + settings.batch_pairs, total)
        if probing.columns or built.columns:
            rows, partners = np.divmod(np.arange(start, stop), built.length)
            yield probing.take(rows.astype(np.int32)).beside(built.take(partners.astype(np.int32)))
        else:
            yield Batch(stop - start, {})
