"""Lowers a plan without running any of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from geodist.geometry.extents import union
from geodist.geometry.schema import Schema
from geodist.partitioning.base import Partitioning, default_slots
from geodist.plan.layout import Layout
from geodist.plan.lowering import lower
from geodist.plan.nodes import Node
from geodist.plan.rules import optimize


def explain(plan: Node, workers: int, threads: int) -> str:
    return lower(optimize(plan, True), frozenset(plan.schema.names), _Imagined(workers, threads)).explain()


@dataclass
class _Imagined:
    """An exchange whose every slot may hold rows from anywhere in its input."""

    workers: int
    threads: int

    def store(self, layout: Layout, schema: Schema) -> Layout:
        return replace(layout.becoming(layout.home, "Store for all workers"), is_stored=True, partitioning=None)

    def repartition(self, inputs: Sequence[tuple[Layout, Schema]], partitioning: Partitioning) -> list[Layout]:
        sized = partitioning.with_default_slots(default_slots(max(layout.bytes for layout, _ in inputs), self.threads))
        return [self._spread(layout, sized.fitted([]) if sized.needs_sample else sized) for layout, _ in inputs]

    def count(self, layout: Layout, enough: int | None) -> list[int]:
        return [piece.rows for piece in layout.home]

    def _spread(self, layout: Layout, partitioning: Partitioning) -> Layout:
        slots, extent = partitioning.slot_count, union(piece.extent for piece in layout.home)
        pieces = [
            piece._replace(slot=slot, bytes=layout.bytes // slots, extent=extent)
            for piece in layout.home[:1]
            for slot in range(slots)
        ]
        return Layout(pieces, slots, partitioning, True, f"Repartition to {partitioning}", (layout,))
