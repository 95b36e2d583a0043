"""Operators that bring rows in."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from geodist.errors import explained
from geodist.formats.source import Chunk, conform
from geodist.geometry import wkb
from geodist.geometry.extents import take_boxes
from geodist.geometry.schema import Schema
from geodist.kernels.hilbert import hilbert_order
from geodist.operators.base import Context
from geodist.operators.batch import Batch, FileBlock, MemoryBlock
from geodist.storage.slot_files import SlotFile, check_size
from geodist.storage.spill import Segment


@dataclass(eq=False)
class ReadSlotFile:
    path: str
    file: SlotFile
    schema: Schema
    names: frozenset[str]

    def batches(self, context: Context) -> Iterator[Batch]:
        check_size(self.path, self.file)
        yield Batch.of(FileBlock(self.path, self.file, self.schema), self.names, self.file.rows)


@dataclass(eq=False)
class ReadChunk:
    chunk: Chunk
    schema: Schema

    def batches(self, context: Context) -> Iterator[Batch]:
        origin, first_row = self.chunk.place.origin, self.chunk.place.first_row

        def name_row(row: int) -> str:
            return f"row {first_row + row} of {origin}"

        for table in self.chunk.read(self.schema.names):
            if table.num_rows == 0:
                continue
            block = MemoryBlock({})
            for column in self.schema.columns:
                with explained(f"Cannot read the column {column.name!r} of {origin}", pa.ArrowException):
                    values = conform(table, column)
                if column.is_geometry:
                    values, found = wkb.standardized(values, name_row)
                    block.known_boxes[column.name] = found.boxes
                block.columns[column.name] = values
            yield Batch.of(block, self.schema.names, table.num_rows)
            first_row += table.num_rows


@dataclass(eq=False)
class Gather:
    """Joins segments of scratch files into one block, in Hilbert order if asked."""

    segments: list[Segment]
    sort_by: str | None

    def batches(self, context: Context) -> Iterator[Batch]:
        table = pa.concat_tables([segment.read() for segment in self.segments])
        block = MemoryBlock({name: wkb.single(table[name]) for name in table.column_names})
        if self.sort_by is not None:
            boxes = block.boxes(self.sort_by)
            order = hilbert_order(boxes)
            block = MemoryBlock(
                {name: values.take(order) for name, values in block.columns.items()},
                {self.sort_by: take_boxes(boxes, order)},
            )
        yield Batch.of(block, block.columns, table.num_rows)
