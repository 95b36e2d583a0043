"""Counts and times the rows that pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter_ns

from geodist.batches.batch import Batch
from geodist.batches.context import Context
from geodist.geometry.schema import Schema
from geodist.operators.base import Operator


@dataclass(eq=False)
class Measure:
    child: Operator
    label: str

    def batches(self, context: Context) -> Iterator[Batch]:
        metrics, started = context.metrics, perf_counter_ns()
        metrics[self.label, "runs"] += 1
        for batch in self.child.batches(context):
            metrics[self.label, "rows"] += batch.length
            metrics[self.label, "nanoseconds"] += perf_counter_ns() - started
            yield batch
            started = perf_counter_ns()
        metrics[self.label, "nanoseconds"] += perf_counter_ns() - started


@dataclass(frozen=True)
class Discard:
    """A sink that takes every value, as a real result does, and keeps only the count of rows."""

    schema: Schema

    def __call__(self, batches: Iterator[Batch]) -> int:
        return sum(batch.to_arrow(self.schema).num_rows for batch in batches)
