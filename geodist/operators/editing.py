"""What tasks do to change a stored table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa

from geodist.batches.batch import Batch, Values
from geodist.batches.blocks import MemoryBlock
from geodist.batches.context import Context
from geodist.errors import GeodistError, explained
from geodist.expressions import engine
from geodist.expressions.nodes import Computed
from geodist.geometry.buffers import single
from geodist.geometry.schema import Schema
from geodist.kernels.keys.buckets import Buckets
from geodist.operators.base import Operator, Step
from geodist.partitioning.base import Partitioning, RowSource
from geodist.storage.slot_files import SlotFile, check_size, read_columns
from geodist.storage.stores.base import Store
from geodist.values.arrays import converted
from geodist.values.types import type_name

FILE_NUMBERS = 1 << 32  # A stored row's number is this times its file's place, plus its own place in the file.

Part = Literal["untouched", "before", "after"]


@dataclass(frozen=True)
class ByFile(Partitioning):
    """Sends the edit of a row to the file that holds the row. It is never stored."""

    kind: ClassVar[str] = "by_file"
    number: str
    slots: int | None

    def __post_init__(self) -> None:
        """A table may have more files than slots."""

    def route(self, rows: RowSource, schema: Schema, first_row: int) -> Buckets:
        return self.at_home(np.asarray(rows.array(self.number)) // FILE_NUMBERS)

    def can_split(self, slot: int) -> bool:
        return False


@dataclass(eq=False)
class Edited:
    """The rows of a file that no edit names, or those that one does, with their old or their new values."""

    file: Operator
    edits: Operator
    number: str
    part: Part

    def batches(self, context: Context) -> Iterator[Batch]:
        [rows], [edits] = self.file.batches(context), self.edits.batches(context)
        positions = (np.asarray(edits.array(self.number)) % FILE_NUMBERS).astype(np.int32)
        is_edited = np.zeros(rows.length, np.bool_)
        is_edited[positions] = True
        if self.part == "after":
            if np.count_nonzero(is_edited) < len(positions):
                raise GeodistError("The update gives one row several new values, as FROM has several partners for it.")
            yield rows.take(positions).beside(edits)
        elif (kept := rows.where(is_edited == (self.part == "before"))).length:
            yield kept


@dataclass(eq=False)
class KeepByBucket(Step):
    """The rows that a partitioning routes to any of some buckets, or the others."""

    partitioning: Partitioning
    schema: Schema
    buckets: Sequence[int]
    is_wanted: bool

    def apply(self, batch: Batch, context: Context) -> Batch:
        rows, starts = self.partitioning.route(batch, self.schema, 0)
        is_listed = np.isin(np.arange(len(starts) - 1), self.buckets)
        is_there = np.zeros(batch.length, np.bool_)
        is_there[rows[np.repeat(is_listed, np.diff(starts))]] = True
        return batch.where(is_there == self.is_wanted)


@dataclass(frozen=True)
class SlotsWithCopies:
    partitioning: Partitioning
    schema: Schema

    def __call__(self, batches: Iterator[Batch]) -> set[int]:
        sizes = (np.diff(self.partitioning.route(batch, self.schema, 0).starts) for batch in batches)
        return {slot for each in sizes for slot in np.flatnonzero(each[1::2]).tolist()}


@dataclass(eq=False)
class ReadLastTime:
    """A file that is being replaced, and so is not made resident."""

    store: Store
    file: SlotFile
    schema: Schema

    def batches(self, context: Context) -> Iterator[Batch]:
        store, path = self.store, f"{self.store.root}/{self.file.path}"
        check_size(path, self.file, store)
        columns = read_columns(path, self.file, dict(enumerate(self.schema.columns)), store)
        yield Batch.of(MemoryBlock(columns), columns, self.file.rows)


@dataclass(frozen=True, eq=False)
class AsStored(Computed):
    """Its one input in the type of a stored column. No value may change, except by `sql`, which converts `v`."""

    sql: str | None = None

    def evaluate(self, batch: Batch) -> Values:
        [input], kind = self.inputs.values(), self.result.type
        values = input.evaluate(batch)
        if input.result.type == kind:
            return values
        array = values.array()
        problem = f"A value does not fit in the column {self.result.name!r}, which is {type_name(kind)}"
        if self.sql and array.null_count < len(array):
            array = single(engine.run(f"SELECT {self.sql} FROM rows", {"v": array}, len(array), {}, problem)[0])
        with explained(problem, pa.ArrowException):
            return Values.of(converted(array, kind))
