"""Operators that bring rows in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from geodist.batches.batch import Batch, concatenated
from geodist.batches.blocks import FileBlock, MemoryBlock
from geodist.batches.context import Context
from geodist.cancelling import until_cancelled
from geodist.errors import explained
from geodist.formats.source import Chunk, conform, converted
from geodist.geometry import wkb
from geodist.geometry.schema import Schema
from geodist.operators.base import Operator
from geodist.storage.slot_files import check_size
from geodist.storage.spill import Segment, read_all
from geodist.values.types import type_name


@dataclass(eq=False)
class ReadFiles:
    block: FileBlock
    names: frozenset[str]

    def batches(self, context: Context) -> Iterator[Batch]:
        for path, file in zip(self.block.paths, self.block.files, strict=True):
            check_size(path, file, self.block.store)
        yield Batch.of(self.block.for_batch(self.names), self.names, sum(file.rows for file in self.block.files))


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
                problem = f"has a value in {column.name!r} that does not fit in {type_name(column.type)}"
                with explained(f"Cannot read the column {column.name!r} of {origin}", pa.ArrowException):
                    values = converted(partial(conform, column=column), table, origin, first_row, problem)
                if column.is_geometry:
                    values, found = wkb.standardized(values, name_row)
                    block.derived["boxes", column.name] = found.boxes
                block.columns[column.name] = values
            yield Batch.of(block, self.schema.names, table.num_rows)
            first_row += table.num_rows


@dataclass(eq=False)
class ReadSegments:
    """Segments of scratch files, as one batch."""

    segments: list[Segment]

    def batches(self, context: Context) -> Iterator[Batch]:
        yield Batch.from_arrow(pa.concat_tables(read_all(self.segments)))


@dataclass(eq=False)
class Chain:
    operators: Sequence[Operator]

    def batches(self, context: Context) -> Iterator[Batch]:
        for operator in until_cancelled(self.operators):
            yield from operator.batches(context)


@dataclass(eq=False)
class Concatenate:
    operator: Operator
    schema: Schema

    def batches(self, context: Context) -> Iterator[Batch]:
        if batches := list(self.operator.batches(context)):
            yield concatenated(batches, self.schema)


def as_one_batch(operators: Sequence[Operator], schema: Schema) -> Operator:
    """Whole files of one table become one block, so that its indexes stay resident."""
    segments = [read.segments for read in operators if isinstance(read, ReadSegments)]
    if len(segments) == len(operators):
        return ReadSegments([segment for own in segments for segment in own])
    reads = [read for read in operators if isinstance(read, ReadFiles) and read.block.schema is _schema_of(operators)]
    if len(reads) < len(operators):
        return Concatenate(Chain(operators), schema)
    paths = tuple(path for read in reads for path in read.block.paths)
    files = [file for read in reads for file in read.block.files]
    return ReadFiles(replace(reads[0].block, paths=paths, files=files), reads[0].names)


def _schema_of(operators: Sequence[Operator]) -> Schema | None:
    return operators[0].block.schema if isinstance(operators[0], ReadFiles) else None
