"""Describes a plan without running any of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from geodist.geometry.extents import union
from geodist.geometry.schema import Schema
from geodist.partitioning.base import Partitioning, Sample, default_slots
from geodist.plan.layout import Layout
from geodist.plan.lowering import lower
from geodist.plan.nodes import Node
from geodist.plan.rules import prepare


def explain(plan: Node, workers: int, threads: int) -> str:
    plan = prepare(plan)
    return lower(plan, frozenset(plan.schema.names), _Imagined(workers, threads)).explain()


@dataclass
class _Imagined:
    """An exchange whose every slot may hold rows from anywhere in its input."""

    workers: int
    threads: int

    def store(self, layout: Layout, schema: Schema) -> Layout:
        return replace(layout, is_stored=True, description="Store for all workers", inputs=(layout,))

    def repartition(self, inputs: Sequence[tuple[Layout, Schema]], partitioning: Partitioning) -> list[Layout]:
        if not partitioning.is_fitted:
            slots = default_slots(max(layout.bytes for layout, _ in inputs), self.threads)
            partitioning = partitioning.fitted(slots, Sample(*np.empty((3, 0))))
        return [self._spread(layout, partitioning) for layout, _ in inputs]

    def _spread(self, layout: Layout, partitioning: Partitioning) -> Layout:
        slots, extent = partitioning.slot_count, union(piece.extent for piece in layout.home)
        pieces = [
            piece._replace(slot=slot, bytes=layout.bytes // slots, extent=extent)
            for piece in layout.home[:1]
            for slot in range(slots)
        ]
        return Layout(pieces, slots, partitioning, True, f"Repartition to {partitioning}", (layout,))
