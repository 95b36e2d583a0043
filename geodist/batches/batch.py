"""Rows as they pass between operators: row numbers into blocks, so a column is read only when something needs it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from geodist.batches.blocks import Block, MemoryBlock
from geodist.geometry.buffers import VARYING, WORTH_A_KERNEL, add_value_bytes, single, taken
from geodist.geometry.extents import take_boxes
from geodist.geometry.schema import Schema
from geodist.kernels.index.boxes import Boxes
from geodist.kernels.jit import Ints, Longs

T = TypeVar("T")

ROW_OVERHEAD = 24  # What handling a row costs, however narrow it is.


class Values(NamedTuple):
    """One column of a batch."""

    block: Block
    name: str
    rows: Ints | None  # None for all rows of the block, in order. After a join, rows may repeat.

    @classmethod
    def of(cls, array: pa.Array) -> "Values":
        return cls(MemoryBlock({"": array}), "", None)

    @classmethod
    def repeating(cls, one: pa.Array, length: int) -> "Values":
        return cls.of(one)._replace(rows=np.zeros(length, np.int32))

    def at(self, chosen: Ints | np.typing.NDArray[np.bool_]) -> "Values":
        positions = np.asarray(np.flatnonzero(chosen) if chosen.dtype == np.bool_ else chosen, np.int32)
        return self._replace(rows=positions if self.rows is None else self.rows[positions])

    def array(self) -> pa.Array:
        whole = self.block.column(self.name)
        return whole if self.rows is None else taken(whole, self.rows)

    def boxes(self) -> Boxes:
        whole = self.block.boxes(self.name)
        return whole if self.rows is None else take_boxes(whole, self.rows)


@dataclass(frozen=True)
class Batch:
    length: int
    columns: Mapping[str, Values]

    @classmethod
    def of(cls, block: Block, names: Iterable[str], length: int) -> "Batch":
        return cls(length, {name: Values(block, name, None) for name in names})

    @classmethod
    def from_arrow(cls, table: pa.Table) -> "Batch":
        block = MemoryBlock({name: single(table[name]) for name in table.column_names})
        return cls.of(block, block.columns, table.num_rows)

    def array(self, name: str) -> pa.Array:
        return self.columns[name].array()

    def boxes(self, name: str) -> Boxes:
        return self.columns[name].boxes()

    def derive(self, form: str, names: Sequence[str], compute: Callable[[], T]) -> T:
        """Something computed from these columns. If they are whole columns of one block, the block keeps it."""
        columns = [self.columns[name] for name in names]
        if any(values.rows is not None or values.block is not columns[0].block for values in columns):
            return compute()
        return columns[0].block.derive((form, *(values.name for values in columns)), compute)

    def take(self, positions: Ints) -> "Batch":
        selections = {id(values.rows): values.rows for values in self.columns.values()}
        chosen = {key: positions if rows is None else rows[positions] for key, rows in selections.items()}
        columns = {name: values._replace(rows=chosen[id(values.rows)]) for name, values in self.columns.items()}
        return Batch(len(positions), columns)

    def where(self, mask: np.typing.NDArray[np.bool_]) -> "Batch":
        return self if mask.all() else self.take(np.flatnonzero(mask).astype(np.int32))

    def renamed(self, sources: Mapping[str, str]) -> "Batch":
        """Only the given columns, each from its source."""
        return Batch(self.length, {name: self.columns[source] for name, source in sources.items()})

    def beside(self, other: "Batch") -> "Batch":
        return Batch(self.length, {**self.columns, **other.columns})

    def to_arrow(self, schema: Schema) -> pa.Table:
        if self.length >= WORTH_A_KERNEL:
            return pa.Table.from_arrays([self.array(name) for name in schema.names], schema=schema.arrow)
        # Short columns that share their row numbers are taken in one call.
        groups: dict[int, dict[str, pa.Array]] = defaultdict(dict)
        for name in schema.names:
            block, source, rows = self.columns[name]
            groups[id(rows)][name] = block.column(source)
        for group in groups.values():
            if (rows := self.columns[next(iter(group))].rows) is not None:
                chosen = pa.RecordBatch.from_arrays(list(group.values()), list(group)).take(rows)
                group.update(zip(list(group), chosen.columns, strict=True))
        return pa.Table.from_arrays([groups[id(self.columns[n].rows)][n] for n in schema.names], schema=schema.arrow)


def concatenated(batches: Sequence[Batch], schema: Schema) -> Batch:
    if len(batches) == 1:
        return batches[0]
    return Batch.from_arrow(pa.concat_tables([batch.to_arrow(schema) for batch in batches]))


def resized(batches: Iterable[Batch], schema: Schema, size: int) -> Iterator[Batch]:
    """The same rows in batches of about `size` bytes, and at most a few times that."""
    held: list[Batch] = []
    held_bytes = 0
    for batch in batches:
        sizes = row_bytes(batch, schema)
        for start, stop in runs(sizes, 2 * size):
            if held:  # Its values are taken now, since a few rows of a join would keep whole blocks in memory.
                held[-1] = Batch.from_arrow(held[-1].to_arrow(schema))
            held.append(batch if stop - start == batch.length else batch.take(np.arange(start, stop, dtype=np.int32)))
            held_bytes += int(sizes[start:stop].sum())
            if held_bytes >= size:
                yield concatenated(held, schema)
                held, held_bytes = [], 0
    if held:
        yield concatenated(held, schema)


def row_bytes(batch: Batch, schema: Schema) -> Longs:
    """Found without taking any value, since a join may have repeated a huge one in every row."""
    columns = [batch.columns[name] for name in schema.names]
    wholes = [values.block.column(values.name) for values in columns]
    even = sum(whole.nbytes // max(len(whole), 1) for whole in wholes if whole.type not in VARYING)
    sizes = np.full(batch.length, ROW_OVERHEAD + even)
    for values, whole in zip(columns, wholes, strict=True):
        if whole.type in VARYING:
            add_value_bytes(whole, values.rows, sizes)
    return sizes


def runs(sizes: Longs, most_bytes: int) -> list[tuple[int, int]]:
    """Starts and stops that cut rows of these sizes into runs of about that many bytes."""
    if sizes.sum() <= most_bytes * 3 // 2:
        return [(0, len(sizes))]
    return list(pairwise([0, *(np.flatnonzero(np.diff(np.cumsum(sizes) // most_bytes)) + 1).tolist(), len(sizes)]))
