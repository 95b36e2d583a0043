"""What a task makes of a piece's batches."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from geodist.errors import explained
from geodist.geometry.extents import Extent, extent_of, take_boxes, union
from geodist.geometry.schema import Schema
from geodist.kernels.boxes import Boxes
from geodist.kernels.jit import Longs
from geodist.operators.batch import Batch, concatenated, resized, row_bytes, runs
from geodist.operators.blocks import MemoryBlock
from geodist.partitioning.base import Partitioning
from geodist.storage.slot_files import SlotFile, encode, write_synced
from geodist.storage.spill import Segment, spill

T = TypeVar("T")
Sink = Callable[[Iterator[Batch]], T]

SPILL_BYTES = 32 << 20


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
    """Writes rows to scratch files: grouped by slot if there is a partitioning, and otherwise as they come."""

    schema: Schema
    folder: Path
    partitioning: Partitioning | None
    first_row: int

    def __call__(self, batches: Iterator[Batch]) -> list[Spilled]:
        spilled: list[Spilled] = []
        geometry, first_row = self.schema.geometry, self.first_row
        for batch in resized(batches, self.schema, SPILL_BYTES):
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
            for start, stop in (
                runs(row_bytes(batch, self.schema)[rows], 2 * SPILL_BYTES) if has_copies else [(0, len(rows))]
            ):
                run = rows[start:stop]
                spilled += self._write(
                    batch.take(run), boxes and take_boxes(boxes, run), starts.clip(start, stop) - start
                )
        return spilled

    def _write(self, batch: Batch, boxes: Boxes | None, starts: Longs) -> Iterator[Spilled]:
        table = batch.to_arrow(self.schema)
        path = spill(table, self.folder).path
        for bucket in np.flatnonzero(np.diff(starts)).tolist():
            start, stop = starts[bucket : bucket + 2].tolist()
            extent = None if boxes is None else extent_of(take_boxes(boxes, slice(start, stop)))
            yield Spilled(Segment(path, start, stop - start), bucket, table[start:stop].nbytes, extent)


@dataclass(frozen=True)
class WriteSlotFile:
    """Writes a piece under the scratch folder, unless it has no rows."""

    schema: Schema
    scratch: Path
    path: str
    slot: int
    copies: bool

    def __call__(self, batches: Iterator[Batch]) -> SlotFile | None:
        if not (held := list(batches)):
            return None
        table = concatenated(held, self.schema).to_arrow(self.schema)
        file, content = encode(table, self.schema, self.path, self.slot, self.copies)
        # A second attempt at this task replaces the file, whole, with the same bytes.
        draft = self.scratch / uuid.uuid4().hex
        with explained(f"Cannot write {self.scratch / self.path}", OSError):
            write_synced(draft, content)
            draft.replace(self.scratch / self.path)
        return file
