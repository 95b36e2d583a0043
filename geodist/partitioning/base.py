"""What every partitioning can do."""

from abc import ABC, abstractmethod
from dataclasses import asdict, replace
from math import ceil
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from geodist.errors import GeodistError
from geodist.geometry.schema import Schema
from geodist.kernels.boxes import Boxes
from geodist.kernels.jit import Floats, Ints, Longs

MAX_SLOTS = 65_536
_SLOT_BYTES = 32 << 20
_SMALLEST_USEFUL_SLOT = 2 << 20


class Sample(NamedTuple):
    """Lower left corners of rows, each standing for `weights` bytes of geometry."""

    x: Floats
    y: Floats
    weights: Floats


class Partitioning(ABC):
    """Subclasses are frozen dataclasses. Two tables with equal partitionings are co-partitioned."""

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]

    kind: ClassVar[str]
    slots: int | None

    def __post_init__(self) -> None:
        if self.slots is not None:
            object.__setattr__(self, "slots", whole_number("The slot count", self.slots, MAX_SLOTS))

    @property
    def is_fitted(self) -> bool:
        """Whether it can route rows, or must first see the data."""
        return self.slots is not None

    @property
    def slot_count(self) -> int:
        assert self.slots is not None
        return self.slots

    def fitted(self, default_slots: int, sample: Sample) -> Self:
        return replace(self, slots=self.slots or default_slots)

    @abstractmethod
    def check(self, schema: Schema) -> None:
        """Refuse a table that this cannot partition."""

    @abstractmethod
    def route(self, rows: int, boxes: Boxes | None, turn: int) -> tuple[Ints, Longs]:
        """Row numbers grouped by bucket, and where each bucket starts.

        Bucket 2s has the home rows of slot s, and bucket 2s + 1 its copies. `turn` numbers the batch.
        """

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}


def default_slots(table_bytes: int, threads: int) -> int:
    """Slots of a size that is cheap to handle, and as many for each thread."""
    for_threads = min(4 * threads, table_bytes // _SMALLEST_USEFUL_SLOT)
    slots = max(1, for_threads, ceil(table_bytes / _SLOT_BYTES))
    return min(slots if slots < threads else slots + -slots % threads, MAX_SLOTS)


def whole_number(what: str, value: object, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise GeodistError(f"{what} must be a whole number from 1 to {most:,}, not {value!r}.")
    return int(value)
