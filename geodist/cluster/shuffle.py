"""Moves rows between slots through scratch files.

Each input piece writes its rows grouped by slot, and each slot reads its segments of those files. That takes
inputs + outputs tasks, holds one piece in memory for each thread, and loses nothing with a worker.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from geodist.cluster.job import Job
from geodist.geometry.extents import union
from geodist.geometry.schema import Schema
from geodist.operators.scans import Gather
from geodist.operators.sinks import SPILL_ROWS, Spill, Spilled
from geodist.partitioning.base import Partitioning, Sample, default_slots
from geodist.plan.layout import Layout, Piece

# A slot that holds more, as when half of all rows lie at one point, is cut into several pieces.
PIECE_BYTES = 128 << 20
PIECE_ROWS = 4 * SPILL_ROWS


@dataclass
class Shuffle:
    job: Job

    @property
    def workers(self) -> int:
        return len(self.job.workers)

    def store(self, layout: Layout, schema: Schema) -> Layout:
        [spilled] = self._spill([(layout, schema)], None)
        return _unpartitioned(spilled, schema.geometry)

    def repartition(self, inputs: Sequence[tuple[Layout, Schema]], partitioning: Partitioning) -> list[Layout]:
        schemas = [schema for _, schema in inputs]
        if not partitioning.is_fitted:
            # Sources are read once: the rows wait in scratch files until all of them have been seen.
            tables = self._spill(inputs, None)
            samples = [part.sample for table in tables for part in table if part.sample]
            slots = default_slots(max(sum(part.bytes for part in table) for table in tables), self.job.threads)
            partitioning = partitioning.fitted(slots, Sample(*np.concatenate([np.empty((3, 0)), *samples], axis=1)))
            inputs = [(_unpartitioned(table, None), schema) for table, schema in zip(tables, schemas, strict=True)]
        tables = self._spill(inputs, partitioning)
        return [_by_slot(table, schema, partitioning) for table, schema in zip(tables, schemas, strict=True)]

    def _spill(self, inputs: Sequence[tuple[Layout, Schema]], partitioning: Partitioning | None) -> list[list[Spilled]]:
        work = [
            (piece.operator, Spill(schema, self.job.scratch, partitioning))
            for layout, schema in inputs
            for piece in layout.home
        ]
        results = iter(self.job.run_each("partition" if partitioning else "read", work))
        return [[part for _ in layout.home for part in next(results)] for layout, _ in inputs]


def _unpartitioned(parts: list[Spilled], sort_by: str | None) -> Layout:
    pieces = [_piece([part], number, False, sort_by) for number, part in enumerate(parts)]
    return Layout(pieces, len(pieces), None, True, "Stored")


def _by_slot(parts: list[Spilled], schema: Schema, partitioning: Partitioning) -> Layout:
    buckets = defaultdict(list)
    for part in parts:
        buckets[part.bucket].append(part)
    pieces = [
        _piece(group, bucket // 2, bool(bucket % 2), schema.geometry)
        for bucket in sorted(buckets)
        for group in _bounded(buckets[bucket])
    ]
    return Layout(pieces, partitioning.slot_count, partitioning, True, "Repartitioned")


def _piece(parts: list[Spilled], slot: int, copies: bool, sort_by: str | None) -> Piece:
    segments = [part.segment for part in parts]
    rows, size = sum(segment.rows for segment in segments), sum(part.bytes for part in parts)
    return Piece(Gather(segments, sort_by), slot, copies, rows, size, union(part.extent for part in parts))


def _bounded(parts: list[Spilled]) -> Iterator[list[Spilled]]:
    group: list[Spilled] = []
    rows = size = 0
    for part in parts:
        if group and (size + part.bytes > PIECE_BYTES or rows + part.segment.rows > PIECE_ROWS):
            yield group
            group, rows, size = [], 0, 0
        group.append(part)
        rows, size = rows + part.segment.rows, size + part.bytes
    yield group
