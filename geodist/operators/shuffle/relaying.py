"""Routes rows in two rounds: to a group of buckets, and from there to their own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pyarrow as pa

from geodist.batches.batch import Batch, resized
from geodist.batches.context import Context
from geodist.geometry.schema import Column, Schema
from geodist.kernels.keys.buckets import Buckets, group_rows
from geodist.operators.base import Operator
from geodist.operators.sinks import spill_bytes
from geodist.partitioning.base import Partitioning, RowSource

_BUCKET = "__geodist_bucket"


def with_buckets(schema: Schema) -> Schema:
    return replace(schema, columns=(*schema.columns, Column(_BUCKET, pa.int32())))


@dataclass(eq=False)
class NoteBuckets:
    """Each row, and each of its copies, with the number of its bucket."""

    operator: Operator
    schema: Schema
    partitioning: Partitioning
    first_row: int
    batch_bytes: int

    def batches(self, context: Context) -> Iterator[Batch]:
        first_row = self.first_row
        for batch in resized(self.operator.batches(context), self.schema, spill_bytes(self.batch_bytes)):
            batch = Batch.from_arrow(batch.to_arrow(self.schema))  # Spares the cache an index of no later use.
            rows, starts = self.partitioning.route(batch, self.schema, first_row)
            first_row += batch.length
            buckets = np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
            yield batch.take(rows).beside(Batch.from_arrow(pa.table({_BUCKET: buckets})))


@dataclass(frozen=True)
class ByNotedBucket(Partitioning):
    kind: ClassVar[str] = "noted"
    slots: int
    together: int  # So many buckets in a row go to one.

    def route(self, rows: RowSource, schema: Schema, first_row: int) -> Buckets:
        return group_rows(rows.array(_BUCKET).to_numpy() // self.together, 2 * self.slots)
