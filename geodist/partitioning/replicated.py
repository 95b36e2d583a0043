"""The partitioning of a lookup table."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from geodist.errors import GeodistError
from geodist.geometry.schema import Schema
from geodist.kernels.keys.buckets import Buckets
from geodist.partitioning.base import Partitioning, RowSource


@dataclass(frozen=True, repr=False)
class Replicated(Partitioning):
    """Keep a small table whole in the memory of every worker. Joins with it move no rows.

    Args:
        slots: It is always 1.

    >>> everywhere = db.create_table("everywhere", districts, partition=gd.Replicated())
    """

    kind: ClassVar[str] = "replicated"
    slots: int | None = 1

    def __post_init__(self) -> None:
        if self.slots not in (None, 1):
            raise GeodistError(f"A Replicated table is one slot that every worker holds, not {self.slots!r} slots.")
        object.__setattr__(self, "slots", 1)

    def __repr__(self) -> str:
        return "Replicated()"

    def route(self, rows: RowSource, schema: Schema, first_row: int) -> Buckets:
        return self.at_home(np.zeros(rows.length, np.int32))
