"""What rows count for against the memory limit, and how many fit one batch."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from geodist.batches.batch import ROW_OVERHEAD
from geodist.settings import settings

T = TypeVar("T")


def weight(rows: int, size: int) -> int:
    return size + ROW_OVERHEAD * rows


def bounded(parts: Iterable[tuple[T, int, int]], batch_bytes: int) -> Iterator[list[T]]:
    """Runs of parts, given with their rows and bytes, that are small enough for one batch."""
    group: list[T] = []
    rows = size = 0
    for part, part_rows, part_bytes in parts:
        rows, size = rows + part_rows, size + part_bytes
        is_large = size > settings.partition_bytes or rows > settings.partition_rows
        if group and (is_large or weight(rows, size) > 2 * batch_bytes):
            yield group
            group, rows, size = [], part_rows, part_bytes
        group.append(part)
    if group:
        yield group
