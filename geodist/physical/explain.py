"""Lowers a plan without running any of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from geodist.geometry.extents import union
from geodist.geometry.schema import Schema
from geodist.partitioning.base import Partitioning
from geodist.physical.plan import Exchange, Layout, slots_for
from geodist.physical.planning import lay_out
from geodist.plan.nodes import Node


def explain(plan: Node, exchange: Exchange) -> str:
    """Only the exchange's sizes are used."""
    imagined = _Imagined(exchange.workers, exchange.threads, exchange.memory_limit, exchange.batch_bytes)
    return lay_out(plan, imagined, ordered=True).explain()


@dataclass
class _Imagined:
    """An exchange whose every slot may hold rows from anywhere in its input."""

    workers: int
    threads: int
    memory_limit: int
    batch_bytes: int

    def store(self, layout: Layout, schema: Schema) -> Layout:
        return replace(layout.becoming(layout.home, "Store for all workers"), is_stored=True, partitioning=None)

    def repartition(self, inputs: Sequence[tuple[Layout, Schema]], partitioning: Partitioning) -> list[Layout]:
        sized = partitioning.with_default_slots(slots_for((layout for layout, _ in inputs), self))
        return [self._spread(layout, sized.fitted([]) if sized.needs_sample else sized) for layout, _ in inputs]

    def count(self, layout: Layout, enough: int | None) -> list[int]:
        return [piece.rows for piece in layout.home]

    def _spread(self, layout: Layout, partitioning: Partitioning) -> Layout:
        slots, extent = partitioning.slot_count, union(piece.extent for piece in layout.home)
        size = layout.bytes // slots
        pieces = [
            piece._replace(slot=slot, bytes=size, extent=extent) for piece in layout.home[:1] for slot in range(slots)
        ]
        return Layout(pieces, slots, partitioning, True, f"Repartition to {partitioning}", (layout,))
