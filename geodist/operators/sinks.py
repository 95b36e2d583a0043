"""What a task makes of a partition's batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from geodist.batches.batch import Batch, concatenated, resized, row_bytes, runs
from geodist.batches.blocks import MemoryBlock
from geodist.errors import explained
from geodist.geometry.buffers import bytes_between, single
from geodist.geometry.extents import Extent, extent_of, take_boxes, union
from geodist.geometry.schema import Schema
from geodist.kernels.index.boxes import Boxes
from geodist.kernels.jit import Longs
from geodist.partitioning.base import Partitioning
from geodist.settings import settings
from geodist.storage.slot_files import SlotFile, encode
from geodist.storage.spill import Segment, Spiller, in_memory
from geodist.storage.stores.base import Scratch

T = TypeVar("T")
Sink = Callable[[Iterator[Batch]], T]


def spill_bytes(batch_bytes: int) -> int:
    return min(settings.spill_bytes, batch_bytes // 2)


@dataclass(frozen=True)
class Count:
    enough: int | None = None

    def __call__(self, batches: Iterator[Batch]) -> int:
        count = 0
        for batch in batches:
            count += batch.length
            if self.enough is not None and count >= self.enough:
                break
        return count


@dataclass(frozen=True)
class Bounds:
    column: str

    def __call__(self, batches: Iterator[Batch]) -> Extent:
        return union(extent_of(batch.boxes(self.column)) for batch in batches)


@dataclass(frozen=True)
class Collect:
    schema: Schema

    def __call__(self, batches: Iterator[Batch]) -> list[pa.Table]:
        return [batch.to_arrow(self.schema) for batch in batches]


@dataclass(frozen=True)
class Sample:
    schema: Schema
    partitioning: Partitioning

    def __call__(self, batches: Iterator[Batch]) -> list[Any]:
        return [self.partitioning.sample(batch, self.schema) for batch in batches]


class Spilled(NamedTuple):
    segment: Segment
    bucket: int
    bytes: int
    extent: Extent


@dataclass(frozen=True)
class Spill:
    """Sets rows aside: grouped by slot if there is a partitioning, and otherwise as they come."""

    schema: Schema
    spiller: Spiller
    partitioning: Partitioning | None
    first_row: int
    batch_bytes: int

    def __call__(self, batches: Iterator[Batch]) -> list[Spilled]:
        spilled: list[Spilled] = []
        geometry, first_row, size = self.schema.geometry, self.first_row, spill_bytes(self.batch_bytes)
        for batch in resized(batches, self.schema, size):
            if geometry and not isinstance(batch.columns[geometry].block, MemoryBlock):
                batch = Batch.from_arrow(batch.to_arrow(self.schema))  # Spares the cache an index of no later use.
            boxes = None if geometry is None else batch.boxes(geometry)
            if self.partitioning is None:
                spilled += self._write(batch, boxes, np.array([0, batch.length]))
                continue
            rows, starts = self.partitioning.route(batch, self.schema, first_row)
            first_row += batch.length
            # The copies of large features can far outweigh the batch.
            has_copies = len(rows) > batch.length
            for start, stop in runs(row_bytes(batch, self.schema)[rows], 2 * size) if has_copies else [(0, len(rows))]:
                run = rows[start:stop]
                spilled += self._write(
                    batch.take(run), boxes and take_boxes(boxes, run), starts.clip(start, stop) - start
                )
        return spilled

    def _write(self, batch: Batch, boxes: Boxes | None, starts: Longs) -> Iterator[Spilled]:
        table = batch.to_arrow(self.schema)
        is_inline = table.get_total_buffer_size() <= settings.inline_bytes
        if is_inline and self.partitioning is None:
            yield Spilled(Segment(table, 0, table.num_rows), 0, table.nbytes, boxes and extent_of(boxes))
            return
        buckets = np.flatnonzero(np.diff(starts))
        bounds = np.append(starts[buckets], table.num_rows)
        segments = (in_memory if is_inline else self.spiller)(table, bounds[1:].tolist())
        sizes = np.zeros(len(buckets), np.int64)
        for column in table.columns:
            sizes += bytes_between(single(column), bounds)
        for bucket, segment, size in zip(buckets.tolist(), segments, sizes.tolist(), strict=True):
            extent = None if boxes is None else extent_of(take_boxes(boxes, slice(*starts[bucket : bucket + 2])))
            yield Spilled(segment, bucket, size, extent)


@dataclass(frozen=True)
class WriteSlotFile:
    """Stages a partition as a slot file, unless it has no rows."""

    schema: Schema
    scratch: Scratch
    path: str
    slot: int
    copies: bool

    def __call__(self, batches: Iterator[Batch]) -> tuple[SlotFile, str] | None:
        if not (held := list(batches)):
            return None
        table = concatenated(held, self.schema).to_arrow(self.schema)
        file, content = encode(table, self.schema, self.path, self.slot, self.copies)
        with explained(f"Cannot write {self.scratch.store.root}/{self.path}", OSError):
            return file, self.scratch.store.stage(self.scratch.path, self.path, content)
