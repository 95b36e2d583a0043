"""Rows as they pass between operators: row numbers into blocks, so a column is read only when something needs it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from geodist.geometry import wkb
from geodist.geometry.extents import take_boxes
from geodist.geometry.schema import Schema
from geodist.kernels.boxes import Boxes
from geodist.kernels.jit import Ints
from geodist.kernels.shapes import Shapes, size_in_bytes
from geodist.storage.cache import resident
from geodist.storage.slot_files import SlotFile, read_column


class Block(ABC):
    """Whole columns of equal length."""

    @abstractmethod
    def column(self, name: str) -> pa.Array: ...

    @abstractmethod
    def shapes(self, name: str) -> Shapes: ...

    def boxes(self, name: str) -> Boxes:
        return self.shapes(name).boxes


@dataclass(eq=False)
class FileBlock(Block):
    path: str
    file: SlotFile
    schema: Schema

    def column(self, name: str) -> pa.Array:
        return resident.get((self.path, name, "arrow"), lambda: self._read(name), pa.Array.get_total_buffer_size)

    def shapes(self, name: str) -> Shapes:
        def decode() -> Shapes:
            # Most joins never need the WKB again, so it is not made resident for their sake.
            column = resident.peek((self.path, name, "arrow"))
            return wkb.to_shapes(self._read(name) if column is None else column, self.path)

        return resident.get((self.path, name, "shapes"), decode, size_in_bytes)

    def _read(self, name: str) -> pa.Array:
        return read_column(self.path, self.file, self.schema[name])


@dataclass(eq=False)
class MemoryBlock(Block):
    columns: dict[str, pa.Array]
    known_boxes: dict[str, Boxes] = field(default_factory=dict)
    known_shapes: dict[str, Shapes] = field(default_factory=dict)

    def column(self, name: str) -> pa.Array:
        return self.columns[name]

    def shapes(self, name: str) -> Shapes:
        if name not in self.known_shapes:
            self.known_shapes[name] = wkb.to_shapes(self.columns[name], "a scratch file")
        return self.known_shapes[name]

    def boxes(self, name: str) -> Boxes:
        if name not in self.known_boxes:
            self.known_boxes[name] = wkb.survey(self.columns[name]).boxes
        return self.known_boxes[name]


class Values(NamedTuple):
    """One column of a batch."""

    block: Block
    name: str
    rows: Ints | None  # None for all rows of the block, in order. After a join, rows may repeat.

    def array(self) -> pa.Array:
        whole = self.block.column(self.name)
        return whole if self.rows is None else whole.take(self.rows)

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

    def take(self, positions: Ints) -> "Batch":
        selections = {id(values.rows): values.rows for values in self.columns.values()}
        taken = {key: positions if rows is None else rows[positions] for key, rows in selections.items()}
        columns = {name: values._replace(rows=taken[id(values.rows)]) for name, values in self.columns.items()}
        return Batch(len(positions), columns)

    def where(self, mask: np.typing.NDArray[np.bool_]) -> "Batch":
        return self if mask.all() else self.take(np.flatnonzero(mask).astype(np.int32))

    def renamed(self, sources: Mapping[str, str]) -> "Batch":
        """Only the given columns, each from its source."""
        return Batch(self.length, {name: self.columns[source] for name, source in sources.items()})

    def split(self, schema: Schema, most_rows: int, most_bytes: int) -> Iterator["Batch"]:
        """Parts of bounded size. A join may have repeated a huge geometry in every row."""
        sizes = np.full(self.length, max(1, most_bytes // most_rows))
        for column in schema.columns:
            block, name, rows = self.columns[column.name]
            if column.is_geometry and rows is not None:
                offsets = wkb.byte_offsets(block.column(name))
                sizes += offsets[rows + 1] - offsets[rows]
        starts = np.flatnonzero(np.diff(np.cumsum(sizes) // most_bytes)) + 1
        if len(starts) == 0:
            yield self
        else:
            yield from map(self.take, np.split(np.arange(self.length, dtype=np.int32), starts))

    def to_arrow(self, schema: Schema) -> pa.Table:
        return pa.Table.from_arrays([self.columns[name].array() for name in schema.names], schema=schema.arrow)
