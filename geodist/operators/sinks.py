"""What a task makes of a piece's batches. A sink also gets the piece's number in its stage."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from geodist.errors import explained
from geodist.geometry import wkb
from geodist.geometry.extents import Extent, extent_of, take_boxes, union
from geodist.geometry.schema import Schema
from geodist.kernels.boxes import Boxes
from geodist.operators.batch import Batch
from geodist.partitioning.base import Partitioning, Sample
from geodist.storage.slot_files import checksum, encode, write_synced
from geodist.storage.spill import Segment, spill

T = TypeVar("T")
Sink = Callable[[Iterator[Batch], int], T]

SPILL_BYTES = 32 << 20
SPILL_ROWS = 1 << 20
_SAMPLE_POINTS = 4096


def count_rows(batches: Iterator[Batch], piece: int) -> int:
    return sum(batch.length for batch in batches)


@dataclass(frozen=True)
class Bounds:
    column: str

    def __call__(self, batches: Iterator[Batch], piece: int) -> Extent:
        return union(extent_of(batch.columns[self.column].boxes()) for batch in batches)


@dataclass(frozen=True)
class Collect:
    schema: Schema

    def __call__(self, batches: Iterator[Batch], piece: int) -> list[pa.Table]:
        return [batch.to_arrow(self.schema) for batch in batches]


class Spilled(NamedTuple):
    segment: Segment
    bucket: int
    bytes: int
    extent: Extent
    sample: Sample | None = None


@dataclass(frozen=True)
class Spill:
    """Writes rows to scratch files: grouped by slot if there is a partitioning, and otherwise as they come."""

    schema: Schema
    folder: Path
    partitioning: Partitioning | None

    def __call__(self, batches: Iterator[Batch], piece: int) -> list[Spilled]:
        spilled: list[Spilled] = []
        for table, boxes in self._tables(batches):
            if self.partitioning is None:
                extent = boxes and extent_of(boxes)
                sample = boxes and _sample(boxes, wkb.single(table[self.schema.geometry]))
                spilled.append(Spilled(spill(table, self.folder), 0, table.nbytes, extent, sample))
                continue
            rows, starts = self.partitioning.route(table.num_rows, boxes, piece)
            table, boxes = table.take(rows), boxes and take_boxes(boxes, rows)
            path = spill(table, self.folder).path
            for bucket in np.flatnonzero(np.diff(starts)).tolist():
                start, stop = starts[bucket : bucket + 2].tolist()
                extent = boxes and extent_of(take_boxes(boxes, slice(start, stop)))
                spilled.append(Spilled(Segment(path, start, stop - start), bucket, table[start:stop].nbytes, extent))
        return spilled

    def _tables(self, batches: Iterator[Batch]) -> Iterator[tuple[pa.Table, Boxes | None]]:
        """Small batches are joined, so that files are few."""
        tables: list[pa.Table] = []
        boxes: list[Boxes] = []
        size = rows = 0

        def joined() -> tuple[pa.Table, Boxes | None]:
            sides = boxes[0] if len(boxes) == 1 else [np.concatenate(side) for side in zip(*boxes, strict=True)]
            return pa.concat_tables(tables), Boxes(*sides) if boxes else None

        for batch in batches:
            for part in batch.split(self.schema, SPILL_ROWS, 2 * SPILL_BYTES):
                tables.append(part.to_arrow(self.schema))
                if self.schema.geometry is not None:
                    boxes.append(part.columns[self.schema.geometry].boxes())
                size, rows = size + tables[-1].nbytes, rows + part.length
                if size >= SPILL_BYTES or rows >= SPILL_ROWS:
                    yield joined()
                    tables, boxes, size, rows = [], [], 0, 0
        if tables:
            yield joined()


@dataclass(frozen=True)
class WriteSlotFile:
    """Writes a piece of one batch as a slot file, and gives its size and checksum."""

    schema: Schema
    target: Path
    scratch: Path

    def __call__(self, batches: Iterator[Batch], piece: int) -> tuple[int, int]:
        [batch] = batches
        content = encode(batch.to_arrow(self.schema), self.schema)
        # A second attempt at this task replaces the file, whole, with the same bytes.
        draft = self.scratch / uuid.uuid4().hex
        with explained(f"Cannot write {self.target}", OSError):
            write_synced(draft, content)
            draft.replace(self.target)
        return content.size, checksum(content)


def _sample(boxes: Boxes, column: pa.Array) -> Sample:
    """Rows at even steps through the column's bytes, so that a row's chance goes with its vertices."""
    offsets = wkb.byte_offsets(column)
    marks, step = np.linspace(offsets[0], offsets[-1], _SAMPLE_POINTS, endpoint=False, retstep=True)
    rows = np.minimum(np.searchsorted(offsets, marks, side="right") - 1, len(column) - 1)
    rows = rows[~np.isnan(boxes.xmin[rows])]
    return Sample(boxes.xmin[rows], boxes.ymin[rows], np.full(len(rows), step))
