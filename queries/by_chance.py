"""Queries that work under any partitioning. Secondo runs them on buildings that are dealt out at random."""

import operator
from collections.abc import Iterable

import geodist as gd


def rows_per_slot(table: gd.Table) -> list[int]:
    """Secondo's dloop."""
    return table.slots.map(len).collect()


def rows_in_all_slots(table: gd.Table) -> int:
    """Secondo's dloop, then dtie."""
    return table.slots.map(len).reduce(operator.add)


def schools(buildings: gd.Table) -> gd.Table:
    return buildings.filter("type LIKE '%school%'")


def inside(table: gd.Table, window: Iterable[float]) -> gd.Table:
    """The range query."""
    return table.filter_bbox(window, predicate="within")
