"""Whole columns of equal length, with the indexes made from them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import pyarrow as pa

from geodist.geometry import wkb
from geodist.geometry.index import SpatialIndex, build_index
from geodist.geometry.schema import Schema
from geodist.kernels.boxes import Boxes
from geodist.storage.cache import resident, size_in_bytes
from geodist.storage.slot_files import SlotFile, read_column, read_ranges
from geodist.storage.store import Store

T = TypeVar("T")

_READ_PASSES = 2  # The memory that reading a column takes, in multiples of its size.


class Block(ABC):
    @abstractmethod
    def column(self, name: str) -> pa.Array: ...

    @abstractmethod
    def derive(self, key: tuple[str, ...], compute: Callable[[], T]) -> T:
        """Compute something from the columns, unless it is kept from before."""

    @abstractmethod
    def index(self, name: str) -> SpatialIndex: ...

    def boxes(self, name: str) -> Boxes:
        return self.derive(("boxes", name), lambda: wkb.survey(self.column(name)).boxes)

    def value_range(self, name: str) -> tuple[Any, Any] | None:
        """The least and greatest value of a column, if that is known without reading it."""
        return None


@dataclass(eq=False)
class FileBlock(Block):
    """One or more slot files. What is read or derived stays resident."""

    paths: tuple[str, ...]
    files: Sequence[SlotFile]
    schema: Schema
    ordered: str | None  # The geometry column by which each file is in Hilbert order.
    store: Store
    in_use: dict[tuple[str, ...], Any] | None = field(default=None, kw_only=True)

    def for_batch(self) -> "FileBlock":
        """A copy that holds on to what it has given. Or else a small cache has it read again for each run of rows."""
        return replace(self, in_use={})

    def column(self, name: str) -> pa.Array:
        return self.derive(("arrow", name), lambda: self._read(name))

    def derive(self, key: tuple[str, ...], compute: Callable[[], T]) -> T:
        in_use = {} if self.in_use is None else self.in_use
        if key not in in_use:
            in_use[key] = resident.get((self.paths, key), compute, size_in_bytes)
        return cast("T", in_use[key])

    def index(self, name: str) -> SpatialIndex:
        def decode() -> SpatialIndex:
            # Most joins never need the WKB again, so it is not made resident for their sake.
            column = resident.peek((self.paths, ("arrow", name)))
            return build_index(self._read(name) if column is None else column, self.paths[0], name == self.ordered)

        return self.derive(("index", name), decode)

    def boxes(self, name: str) -> Boxes:
        return self.index(name).shapes.boxes if name == self.ordered else super().boxes(name)

    def value_range(self, name: str) -> tuple[Any, Any] | None:
        return (
            self.derive(("ranges",), lambda: read_ranges(self.paths[0], self.files[0], self.store)).get(name)
            if len(self.paths) == 1
            else None
        )

    def _read(self, name: str) -> pa.Array:
        column, position = self.schema[name], self.schema.names.index(name)
        resident.make_room(_READ_PASSES * sum(file.column_bytes[position] for file in self.files))
        parts = [
            resident.peek(((path,), ("arrow", name))) or read_column(path, file, column, position, self.store)
            for path, file in zip(self.paths, self.files, strict=True)
        ]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


@dataclass(eq=False)
class MemoryBlock(Block):
    columns: dict[str, pa.Array]
    derived: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def column(self, name: str) -> pa.Array:
        return self.columns[name]

    def derive(self, key: tuple[str, ...], compute: Callable[[], T]) -> T:
        if key not in self.derived:
            self.derived[key] = compute()
        return cast("T", self.derived[key])

    def index(self, name: str) -> SpatialIndex:
        return self.derive(("index", name), lambda: build_index(self.columns[name], "a computed column", False))
