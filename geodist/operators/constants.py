"""Rows that travel with the task."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from geodist.batches.batch import Batch
from geodist.batches.context import Context


@dataclass(eq=False)
class Emit:
    table: pa.Table

    def batches(self, context: Context) -> Iterator[Batch]:
        yield Batch.from_arrow(self.table)
