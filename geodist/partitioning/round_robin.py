"""The partitioning of tables that have no geometry."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from geodist.geometry.schema import Schema
from geodist.kernels.boxes import Boxes
from geodist.kernels.jit import Ints, Longs
from geodist.partitioning.base import Partitioning


@dataclass(frozen=True)
class RoundRobin(Partitioning):
    """Rows are dealt to the slots in turn."""

    kind: ClassVar[str] = "round_robin"
    slots: int | None = None

    def check(self, schema: Schema) -> None:
        """Any table will do."""

    def route(self, rows: int, boxes: Boxes | None, turn: int) -> tuple[Ints, Longs]:
        buckets = 2 * (np.arange(turn, turn + rows) % self.slot_count)
        starts = np.bincount(buckets + 1, minlength=2 * self.slot_count + 1).cumsum()
        return np.argsort(buckets, kind="stable").astype(np.int32), starts
