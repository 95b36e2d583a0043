"""Reads the rows that an exchange has brought to a slot."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from geodist.batches.batch import Batch
from geodist.batches.context import Context
from geodist.batches.sizes import bounded
from geodist.operators.base import Build
from geodist.operators.scans import Chain, ReadSegments
from geodist.operators.sinks import Spilled

Buckets = Mapping[int, Sequence[Spilled]]


@dataclass(eq=False)
class ExchangeOutput:
    """Stands for an exchange's rows. Within its graph, tasks get them from their Dask dependencies, by `key`."""

    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    buckets: Buckets | None = None  # Kept for later graphs, once it has run.


@dataclass(eq=False)
class ReadExchange:
    output: ExchangeOutput
    bucket: int
    batch_bytes: int | None  # None if all rows must be in one batch.
    _parts: list[Build] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A task needs only its own bucket."""
        if (buckets := self.output.buckets) is None:
            return vars(self)
        return vars(self) | {"output": replace(self.output, buckets={self.bucket: buckets.get(self.bucket, ())})}

    def batches(self, context: Context) -> Iterator[Batch]:
        return Chain([part.operator for part in self.parts(context)]).batches(context)

    def parts(self, context: Context) -> list[Build]:
        """One batch each."""
        if self._parts is None:
            buckets = context.exchanges[self.output.key] if self.output.buckets is None else self.output.buckets
            self._parts = [
                Build(ReadSegments([each.segment for each in run]), sum(each.bytes for each in run))
                for run in in_batches(buckets.get(self.bucket, ()), self.batch_bytes)
            ]
        return self._parts


def in_batches(spilled: Sequence[Spilled], batch_bytes: int | None) -> list[Sequence[Spilled]]:
    if batch_bytes is None:
        return [spilled] if spilled else []
    return list(bounded(((each, each.segment.rows, each.bytes) for each in spilled), batch_bytes))


def resolved(builds: Sequence[Build], context: Context) -> list[Build]:
    """A join's build side with one batch in each part. How many an exchange gives is known only now."""
    return [
        part
        for build in builds
        for part in (build.operator.parts(context) if isinstance(build.operator, ReadExchange) else [build])
    ]
