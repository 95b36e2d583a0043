"""Moves rows between slots through scratch files.

Each input piece writes its rows grouped by slot, and each slot reads its segments of those files. That takes
inputs + outputs tasks, holds one piece in memory for each thread, and loses nothing with a worker. But there are
up to inputs x outputs segments, so a very large shuffle takes two rounds.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from math import ceil, isqrt
from typing import TypeVar

from geodist.execution.job import Job, draining
from geodist.geometry.extents import union
from geodist.geometry.schema import Schema
from geodist.operators.ordering import thinned
from geodist.operators.relaying import ByNotedBucket, NoteBuckets, with_buckets
from geodist.operators.scans import Gather
from geodist.operators.sinks import Count, Sample, Spill, Spilled, spill_bytes
from geodist.partitioning.base import MAX_SLOTS, SAMPLE_ROWS, Partitioning
from geodist.partitioning.keyed import SortOrder
from geodist.physical.plan import Layout, Piece, bounded, slots_for, weight

Inputs = Sequence[tuple[Layout, Schema]]
P = TypeVar("P", bound=Partitioning)

_ONE_PIECE_BYTES = 64 << 10
_CACHED_ROWS = 200_000  # To reorder a longer column misses the processor's cache, and takes several times as long.
_MOST_SMALL_RANGES = 128
_PIECES_FOR_A_TRIAL = 8
_LOPSIDED = 1.5
_MOST_SEGMENTS = 500_000  # The client hears of each, and each is a read of its own.


@dataclass
class Shuffle:
    job: Job

    @property
    def workers(self) -> int:
        return len(self.job.workers)

    @property
    def threads(self) -> int:
        return self.job.threads

    @property
    def memory_limit(self) -> int:
        return min(worker.memory_limit for worker in self.job.workers)

    @property
    def batch_bytes(self) -> int:
        return self.job.batch_bytes

    def count(self, layout: Layout, enough: int | None) -> list[int]:
        if layout.is_exact:
            return [piece.rows for piece in layout.home]
        return self.job.drain("count", layout, Count(enough))

    def store(self, layout: Layout, schema: Schema) -> Layout:
        return _as_they_came(*self._spill([(layout, schema)], None))

    def repartition(self, inputs: Inputs, partitioning: Partitioning) -> list[Layout]:
        if isinstance(partitioning, SortOrder) and not inputs[0][0].is_exact:
            return [self._sort_as_computed(*inputs[0], partitioning)]
        stored = None
        if not partitioning.is_ready:
            if not all(layout.is_stored and layout.is_exact for layout, _ in inputs):
                # Inputs are computed once: the rows wait in scratch files until all of them have been seen.
                stored = self._spill(inputs, None)
                inputs = [(_as_they_came(parts), schema) for parts, (_, schema) in zip(stored, inputs, strict=True)]
            partitioning = self._fit(inputs, partitioning)
        # With one slot there is nothing to route.
        moved = (
            self._route(inputs, partitioning) if partitioning.slot_count > 1 else stored or self._spill(inputs, None)
        )
        return [_by_slot(parts, partitioning, self.batch_bytes) for parts in moved]

    def _sort_as_computed(self, layout: Layout, schema: Schema, order: SortOrder) -> Layout:
        """Ranges are fitted to a few pieces, so that the rows of the others are written only once."""
        home = layout.home
        count = self.threads * max(len(home) // (_PIECES_FOR_A_TRIAL * self.threads), 1)
        tried = {len(home) * (2 * number + 1) // (2 * count) for number in range(count)}
        trial = self.store(replace(layout, pieces=[home[number] for number in sorted(tried)]), schema)
        expected = replace(trial, pieces=trial.home * (len(home) // count))
        ranges = self._fit([(trial, schema)], order.with_default_slots(self._range_count(expected)))
        rows, size = sum(piece.rows for piece in trial.home) // count, trial.bytes // count
        others = [
            piece._replace(rows=max(piece.rows, rows), bytes=max(piece.bytes, size))
            for number, piece in enumerate(home)
            if number not in tried
        ]
        moved = self._route([(trial, schema), (replace(layout, pieces=others), schema)], ranges)
        return self._evened([*chain(*moved)], schema, ranges)

    def _evened(self, parts: list[Spilled], schema: Schema, ranges: SortOrder) -> Layout:
        """Ranges that came out too large are cut, and only their rows move again."""
        layout = _by_slot(parts, ranges, self.batch_bytes)
        even = weight(sum(piece.rows for piece in layout.home), layout.bytes) / self._range_count(layout)
        loads = {p.slot: weight(p.rows, p.bytes) for p in layout.home if not ranges.can_split(p.slot)}
        if not (large := {slot for slot, load in loads.items() if load > _LOPSIDED * even}):
            return layout
        cut = [part for part in parts if part.bucket // 2 in large]
        inputs = [(_by_slot(cut, ByNotedBucket(ranges.slot_count, 1), self.batch_bytes), schema)]
        count = min(ceil(sum(loads[slot] for slot in large) / even), MAX_SLOTS // 2)
        finer, slots = ranges.cut_also_at(self._fit(inputs, replace(ranges, slots=count, bounds=None)))
        kept = [part._replace(bucket=2 * slots[part.bucket // 2]) for part in parts if part.bucket // 2 not in large]
        return _by_slot(kept + self._route(inputs, finer)[0], finer, self.batch_bytes)

    def _range_count(self, layout: Layout) -> int:
        """It leaves room for as many cuts again."""
        small = min(sum(piece.rows for piece in layout.home) // _CACHED_ROWS, _MOST_SMALL_RANGES)
        return min(max(slots_for([layout], self), small), MAX_SLOTS // 2)

    def _fit(self, inputs: Inputs, partitioning: P) -> P:
        layouts = [layout for layout, _ in inputs]
        slots = self._range_count(layouts[0]) if isinstance(partitioning, SortOrder) else slots_for(layouts, self)
        sized = partitioning.with_default_slots(slots)
        if not sized.needs_sample:
            return sized
        if isinstance(sized, SortOrder):
            inputs = [(_drawn_from(layout), schema) for layout, schema in inputs]
        work = [draining(piece, layout, Sample(schema, sized)) for layout, schema in inputs for piece in layout.home]
        return sized.fitted([sample for samples in self.job.run("sample", work) for sample in samples])

    def _route(self, inputs: Inputs, partitioning: Partitioning) -> list[list[Spilled]]:
        slots, size = partitioning.slot_count, spill_bytes(self.batch_bytes)
        pieces = [piece for layout, _ in inputs for piece in layout.home]
        if sum(min(piece.rows, (1 + piece.bytes // size) * slots) for piece in pieces) <= _MOST_SEGMENTS:
            return self._spill(inputs, partitioning)
        noted = []
        for layout, schema in inputs:
            pieces = [
                piece._replace(operator=NoteBuckets(piece.operator, schema, partitioning, first_row, self.batch_bytes))
                for piece, first_row in _with_first_rows(layout)
            ]
            noted.append((replace(layout, pieces=pieces), with_buckets(schema)))
        to_groups, gathered = ByNotedBucket(slots, 2 * isqrt(slots)), []
        for parts, (_, schema) in zip(self._spill(noted, to_groups), noted, strict=True):
            groups = _by_slot(parts, to_groups, self.batch_bytes).pieces
            pieces = [piece._replace(slot=number, copies=False) for number, piece in enumerate(groups)]
            gathered.append((Layout(pieces, max(len(pieces), 1), None, True, "Stored"), schema))
        return self._spill(gathered, ByNotedBucket(slots, 1))

    def _spill(self, inputs: Inputs, partitioning: Partitioning | None) -> list[list[Spilled]]:
        work = [
            draining(piece, layout, Spill(schema, self.job.spiller, partitioning, first_row, self.batch_bytes))
            for layout, schema in inputs
            for piece, first_row in _with_first_rows(layout)
        ]
        name = self.job.label("partition" if partitioning else "read", *(layout for layout, _ in inputs))
        results = iter(self.job.run(name, work))
        return [[part for _ in layout.home for part in next(results)] for layout, _ in inputs]


def _drawn_from(layout: Layout) -> Layout:
    """No more rows than a sample takes."""
    share = SAMPLE_ROWS / max([SAMPLE_ROWS, *(piece.rows for piece in layout.home)])
    return replace(layout, pieces=[piece._replace(operator=thinned(piece.operator, share)) for piece in layout.home])


def _with_first_rows(layout: Layout) -> Iterator[tuple[Piece, int]]:
    return zip(layout.home, accumulate((piece.rows for piece in layout.home), initial=0), strict=False)


def _as_they_came(parts: list[Spilled]) -> Layout:
    is_tiny = parts and sum(part.bytes for part in parts) <= _ONE_PIECE_BYTES
    pieces = [_piece(parts, 0, False)] if is_tiny else [_piece([part], n, False) for n, part in enumerate(parts)]
    return Layout(pieces, max(len(pieces), 1), None, True, "Stored", is_exact=True)


def _by_slot(parts: list[Spilled], partitioning: Partitioning, batch_bytes: int) -> Layout:
    buckets = defaultdict(list)
    for part in parts:
        buckets[part.bucket].append(part)
    pieces = []
    for bucket, held in sorted(buckets.items()):
        slot, copies = divmod(bucket, 2)
        sized = ((part, part.segment.rows, part.bytes) for part in held)
        groups = bounded(sized, batch_bytes) if partitioning.can_split(slot) else [held]
        pieces += [_piece(group, slot, bool(copies)) for group in groups]
    return Layout(pieces, partitioning.slot_count, partitioning, True, "Repartitioned", is_exact=True)


def _piece(parts: list[Spilled], slot: int, copies: bool) -> Piece:
    segments = [part.segment for part in parts]
    rows, size = sum(segment.rows for segment in segments), sum(part.bytes for part in parts)
    return Piece(Gather(segments), slot, copies, rows, size, union(part.extent for part in parts))
