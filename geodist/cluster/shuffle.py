"""Moves rows between slots through scratch files.

Each input piece writes its rows grouped by slot, and each slot reads its segments of those files. That takes
inputs + outputs tasks, holds one piece in memory for each thread, and loses nothing with a worker.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from geodist.cluster.job import Job, draining
from geodist.geometry.extents import union
from geodist.geometry.schema import Schema
from geodist.operators.scans import Gather
from geodist.operators.sinks import Count, Sample, Spill, Spilled
from geodist.partitioning.base import Partitioning, default_slots
from geodist.plan.layout import Layout, Piece, bounded

Inputs = Sequence[tuple[Layout, Schema]]


@dataclass
class Shuffle:
    job: Job

    @property
    def workers(self) -> int:
        return len(self.job.workers)

    @property
    def threads(self) -> int:
        return self.job.threads

    def count(self, layout: Layout, enough: int | None) -> list[int]:
        if layout.is_exact:
            return [piece.rows for piece in layout.home]
        return self.job.drain("count", layout, Count(enough))

    def store(self, layout: Layout, schema: Schema) -> Layout:
        return _as_they_came(*self._spill([(layout, schema)], None))

    def repartition(self, inputs: Inputs, partitioning: Partitioning) -> list[Layout]:
        if not partitioning.is_ready:
            if not all(layout.is_stored and layout.is_exact for layout, _ in inputs):
                # Inputs are computed once: the rows wait in scratch files until all of them have been seen.
                stored = map(_as_they_came, self._spill(inputs, None))
                inputs = [(layout, schema) for layout, (_, schema) in zip(stored, inputs, strict=True)]
            partitioning = self._fit(inputs, partitioning)
        return [_by_slot(parts, partitioning) for parts in self._spill(inputs, partitioning)]

    def _fit(self, inputs: Inputs, partitioning: Partitioning) -> Partitioning:
        sized = partitioning.with_default_slots(default_slots(max(layout.bytes for layout, _ in inputs), self.threads))
        if not sized.needs_sample:
            return sized
        work = [draining(piece, layout, Sample(schema, sized)) for layout, schema in inputs for piece in layout.home]
        return sized.fitted([sample for samples in self.job.run("sample", work) for sample in samples])

    def _spill(self, inputs: Inputs, partitioning: Partitioning | None) -> list[list[Spilled]]:
        work = [
            draining(piece, layout, Spill(schema, self.job.scratch, partitioning, first_row))
            for layout, schema in inputs
            for piece, first_row in zip(layout.home, accumulate((p.rows for p in layout.home), initial=0), strict=False)
        ]
        results = iter(self.job.run("partition" if partitioning else "read", work))
        return [[part for _ in layout.home for part in next(results)] for layout, _ in inputs]


def _as_they_came(parts: list[Spilled]) -> Layout:
    pieces = [_piece([part], number, False) for number, part in enumerate(parts)]
    return Layout(pieces, max(len(pieces), 1), None, True, "Stored", is_exact=True)


def _by_slot(parts: list[Spilled], partitioning: Partitioning) -> Layout:
    buckets = defaultdict(list)
    for part in parts:
        buckets[part.bucket].append(part)
    pieces = []
    for bucket, held in sorted(buckets.items()):
        slot, copies = divmod(bucket, 2)
        sized = ((part, part.segment.rows, part.bytes) for part in held)
        pieces += [_piece(g, slot, bool(copies)) for g in (bounded(sized) if partitioning.can_split(slot) else [held])]
    return Layout(pieces, partitioning.slot_count, partitioning, True, "Repartitioned", is_exact=True)


def _piece(parts: list[Spilled], slot: int, copies: bool) -> Piece:
    segments = [part.segment for part in parts]
    rows, size = sum(segment.rows for segment in segments), sum(part.bytes for part in parts)
    return Piece(Gather(segments), slot, copies, rows, size, union(part.extent for part in parts))
