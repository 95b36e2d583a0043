"""Cursors: rows that stay on the workers until they are fetched."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from geodist.api.checks import row_count, sort_order
from geodist.errors import GeodistError
from geodist.execution.cursors.combined import Concatenated, Merged
from geodist.execution.cursors.reader import FRAME_ROWS, PageReader
from geodist.partitioning.base import MOST_ROWS
from geodist.partitioning.keyed import Names

if TYPE_CHECKING:
    import pandas as pd


class Cursor:
    def __init__(self, reader: PageReader) -> None:
        self._reader = reader

    def __repr__(self) -> str:
        return f"<geodist.Cursor, {'closed' if self.closed else 'open'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator["pd.DataFrame"]:
        while page := self._reader.next_page(FRAME_ROWS):
            yield self._reader.frame([page])

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.batches().__arrow_c_stream__(requested_schema)

    def fetch(self, n: int | None = None) -> "pd.DataFrame":
        return self._reader.fetch(MOST_ROWS if n is None else row_count("The number of rows", n))

    def fetch_group(self, by: Names) -> "pd.DataFrame":
        return self._reader.fetch_group(sort_order(by))

    def skip(self, n: int) -> int:
        return self._reader.skip(row_count("The number of rows", n))

    def batches(self) -> pa.RecordBatchReader:
        return self._reader.batches()

    def close(self) -> None:
        self._reader.close()

    @property
    def closed(self) -> bool:
        return self._reader.closed


def concat_cursors(cursors: Iterable[Cursor]) -> Cursor:
    return Cursor(PageReader(Concatenated(_readers(cursors))))


def merge_cursors(cursors: Iterable[Cursor], by: Names, descending: bool | Sequence[bool] = False) -> Cursor:
    return Cursor(PageReader(Merged(_readers(cursors), sort_order(by, descending))))


def _readers(cursors: object) -> list[PageReader]:
    listed = list(cursors) if isinstance(cursors, Iterable) and not isinstance(cursors, Cursor) else [None]
    if not all(isinstance(cursor, Cursor) for cursor in listed):
        raise GeodistError("Expected a list of cursors, from Table.cursor or from a generator function in db.call.")
    if len(set(listed)) < len(listed):
        raise GeodistError("A cursor gives its rows only once, so it cannot be listed twice.")
    return [cursor._reader for cursor in listed if cursor]
