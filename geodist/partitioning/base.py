"""What every partitioning can do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from math import ceil
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np
import pyarrow as pa

from geodist.errors import GeodistError
from geodist.geometry.schema import Schema
from geodist.kernels.index.boxes import Boxes
from geodist.kernels.index.hilbert import hilbert_order
from geodist.kernels.jit import Ints
from geodist.kernels.keys.buckets import Buckets, group_rows
from geodist.settings import settings

MAX_SLOTS = 65_536
MOST_ROWS = 2**63 - 1
SAMPLE_ROWS = 4096  # From each batch.


class RowSource(Protocol):
    @property
    def length(self) -> int: ...

    def array(self, name: str) -> pa.Array: ...

    def boxes(self, name: str) -> Boxes: ...


class Partitioning(ABC):
    """Subclasses are frozen dataclasses.

    One is made ready in two steps: it gets a slot count, and then, if it depends on the data, is fitted to samples.
    """

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]

    kind: ClassVar[str]
    slots: int | None

    def __post_init__(self) -> None:
        if self.slots is not None:
            object.__setattr__(self, "slots", whole_number("The slot count", self.slots, MAX_SLOTS))

    @property
    def slot_count(self) -> int:
        assert self.slots is not None
        return self.slots

    def with_default_slots(self, slots: int) -> Self:
        return self if self.slots else replace(self, slots=slots)

    @property
    def needs_sample(self) -> bool:
        return False

    @property
    def is_ready(self) -> bool:
        return self.slots is not None and not self.needs_sample

    def sample(self, rows: RowSource, schema: Schema) -> Any:
        """What `fitted` needs to know of one batch."""
        return None

    def fitted(self, samples: Sequence[Any]) -> Self:
        return self

    def needs(self, schema: Schema) -> tuple[str, ...]:
        """The columns that decide a row's slot. Refuses a table that this cannot partition."""
        return ()

    def renamed(self, names: Mapping[str, str], keeps_geometry: bool) -> Self | None:
        """The partitioning once only these columns remain, each under its new name."""
        return self

    def matches(self, other: "Partitioning") -> bool:
        """Whether slot i of one table corresponds to slot i of another."""
        return self.is_ready and self == other

    @abstractmethod
    def route(self, rows: RowSource, schema: Schema, first_row: int) -> Buckets:
        """Bucket 2s has the home rows of slot s, and bucket 2s + 1 its copies."""

    def at_home(self, slots: np.typing.NDArray[np.integer]) -> Buckets:
        return group_rows(2 * slots.astype(np.int32), 2 * self.slot_count)

    def arrange(self, rows: RowSource, schema: Schema) -> Ints | None:
        """The order of rows within a slot's file."""
        return None if schema.geometry is None else hilbert_order(rows.boxes(schema.geometry))

    def can_split(self, slot: int) -> bool:
        """Whether a large slot may be cut into partitions that are each arranged by themselves."""
        return True

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **{field.name: getattr(self, field.name) for field in fields(self)}}


def check_partitioning(value: object) -> Partitioning:
    if not isinstance(value, Partitioning):
        raise GeodistError(f"Expected a partitioning such as gd.AdaptiveGrid() or gd.Hash('id'), not {value!r}.")
    return value


def default_slots(table_bytes: int, threads: int) -> int:
    """Slots of a size that is cheap to handle, and as many for each thread."""
    for_threads = min(4 * threads, table_bytes // settings.smallest_slot_bytes)
    slots = max(1, for_threads, ceil(table_bytes / settings.slot_bytes))
    return min(slots if slots < threads else slots + -slots % threads, MAX_SLOTS)


def whole_number(what: str, value: object, most: int, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise GeodistError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)
