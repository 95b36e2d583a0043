"""Partitionings that go by a row's position in its input, and not by its values."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from geodist.geometry.schema import Schema
from geodist.kernels.keys.buckets import Buckets
from geodist.kernels.keys.encoding import hashes
from geodist.partitioning.base import Partitioning, RowSource, whole_number
from geodist.partitioning.keys import encode


@dataclass(frozen=True)
class RoundRobin(Partitioning):
    """Give the rows to the slots in turn.

    Args:
        slots: The number of slots. By default, geodist chooses it.

    >>> places.repartition(gd.RoundRobin(4)).slots.map(len).collect()
    [1, 1, 1, 1]
    """

    kind: ClassVar[str] = "round_robin"
    slots: int | None = None

    def route(self, rows: RowSource, schema: Schema, first_row: int) -> Buckets:
        return self.at_home(np.arange(first_row, first_row + rows.length) % self.slot_count)


@dataclass(frozen=True)
class Random(Partitioning):
    """Give each row to a slot by chance.

    Args:
        slots: The number of slots. By default, geodist chooses it.
        seed: The same input and seed give the same slots.

    >>> shuffled = db.create_table("shuffled", places, partition=gd.Random(2, seed=7))
    """

    kind: ClassVar[str] = "random"
    slots: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "seed", whole_number("The seed", self.seed, 2**63 - 1, least=0))

    def route(self, rows: RowSource, schema: Schema, first_row: int) -> Buckets:
        positions = pa.array(np.arange(first_row, first_row + rows.length))
        return self.at_home(hashes(encode([pa.repeat(self.seed, rows.length), positions])) % self.slot_count)
