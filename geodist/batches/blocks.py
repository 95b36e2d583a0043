"""Whole columns of equal length, with the indexes made from them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import pyarrow as pa

from geodist.geometry import wkb
from geodist.geometry.joins.index import SpatialIndex, build_index
from geodist.geometry.schema import Schema
from geodist.kernels.index.boxes import Boxes
from geodist.storage.cache import resident, size_in_bytes
from geodist.storage.slot_files import SlotFile, read_columns, read_ranges
from geodist.storage.stores.base import Store

T = TypeVar("T")

_READ_PASSES = 2  # The memory that reading a column takes, in multiples of its size.
_NARROW_COLUMNS = 32  # Up to here, parsing a file's footer for each column costs little.
_FOOTERS_FOR_A_READ = 64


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
    wanted: Collection[str] = field(default=(), kw_only=True)  # The columns that a batch is likely to ask for.
    read_ahead: dict[tuple[str, str], pa.Array] = field(default_factory=dict, kw_only=True)  # By path and column.

    def for_batch(self, wanted: Collection[str]) -> "FileBlock":
        """A copy that holds on to what it has given. Or else a small cache has it read again for each run of rows."""
        return replace(self, in_use={}, wanted=wanted, read_ahead={})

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
        position = self._positions[name]
        size = sum(file.column_bytes[position] for file in self.files)
        resident.make_room_for_file(self.paths[0], _READ_PASSES * size)
        parts = [
            resident.peek(((path,), ("arrow", name))) or self._read_part(path, file, name)
            for path, file in zip(self.paths, self.files, strict=True)
        ]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)

    def _read_part(self, path: str, file: SlotFile, name: str) -> pa.Array:
        if (path, name) not in self.read_ahead:
            columns = {self._positions[each]: self.schema[each] for each in (name, *self._companions(path, file, name))}
            for each, values in read_columns(path, file, columns, self.store).items():
                self.read_ahead[path, each] = values
        return self.read_ahead.pop((path, name))

    def _companions(self, path: str, file: SlotFile, name: str) -> Iterator[str]:
        """The columns to read with this one, so that a wide file's footer is parsed a few times, and not for each."""
        if len(self._positions) <= _NARROW_COLUMNS:
            return
        room = _FOOTERS_FOR_A_READ * (file.file_bytes - file.part_ends[-2]) - file.column_bytes[self._positions[name]]
        for other in self.wanted:
            size = file.column_bytes[self._positions[other]]
            is_known = (path, other) in self.read_ahead or ("arrow", other) in (self.in_use or ())
            if size <= room and other != name and not is_known and resident.peek(((path,), ("arrow", other))) is None:
                room -= size
                yield other

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.schema.names)}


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
