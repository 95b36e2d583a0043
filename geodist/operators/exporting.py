"""What a task does with its rows in an export."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa

from geodist.errors import explained
from geodist.formats.writers.contents import Contents, contents_of
from geodist.formats.writers.parquet import Part, write_parquet
from geodist.geometry.schema import Schema
from geodist.operators.batch import Batch, resized
from geodist.operators.sinks import spill_bytes
from geodist.storage.spill import Segment, spill
from geodist.storage.store import Scratch


def bounded_tables(batches: Iterator[Batch], schema: Schema, size: int) -> Iterator[pa.Table]:
    return (batch.to_arrow(schema) for batch in resized(batches, schema, size))


@dataclass(frozen=True)
class WritePart:
    """Writes a piece as Parquet, unless it has no rows. Each attempt at a task has a file of its own."""

    schema: Schema
    scratch: Scratch
    compression: str
    batch_bytes: int

    def __call__(self, batches: Iterator[Batch]) -> Part | None:
        if (first := next(batches, None)) is None:
            return None
        path = f"{self.scratch.path}/{uuid.uuid4().hex}"
        tables = bounded_tables(chain([first], batches), self.schema, spill_bytes(self.batch_bytes))
        with (
            explained(f"A worker cannot write in {self.scratch.path}", OSError, pa.ArrowException),
            self.scratch.store.writing(path) as file,
        ):
            return Part(path, write_parquet(file, tables, self.schema, self.compression))


@dataclass(frozen=True)
class Stage:
    """Keeps a piece in scratch files, and tells what each holds."""

    schema: Schema
    scratch: Scratch
    batch_bytes: int

    def __call__(self, batches: Iterator[Batch]) -> list[tuple[Segment, Contents]]:
        tables = bounded_tables(batches, self.schema, spill_bytes(self.batch_bytes))
        return [(spill(table, self.scratch), contents_of(table, self.schema)) for table in tables]
