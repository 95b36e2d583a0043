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
    """Rows that stay on the workers until they are fetched. `table.cursor` gives one.

    It gives each row once, in order. After the last row it closes, and gives empty results. A loop over it gives the
    remaining rows as frames, none of them empty.

    >>> sum(len(frame) for frame in places.cursor())
    4
    """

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
        """The next rows, as a (Geo)DataFrame. It has fewer than you ask for only at the end.

        Args:
            n: The number of rows. By default, all that remain.

        >>> places.sort("id").cursor().fetch(2)["name"].tolist()
        ['Bakery', 'Library']
        """
        return self._reader.fetch(MOST_ROWS if n is None else row_count("The number of rows", n))

    def fetch_group(self, by: Names) -> "pd.DataFrame":
        """The next rows up to a change of value, as a (Geo)DataFrame. Nulls count as equal.

        Args:
            by: The column or columns to watch.

        >>> places.sort(["kind", "id"]).cursor().fetch_group("kind")["name"].tolist()
        ['Library', 'School']
        """
        return self._reader.fetch_group(sort_order(by))

    def skip(self, n: int) -> int:
        """Pass over some rows, and return how many there were.

        Args:
            n: The number of rows.

        >>> places.cursor().skip(10)
        4
        """
        return self._reader.skip(row_count("The number of rows", n))

    def batches(self) -> pa.RecordBatchReader:
        """The remaining rows, as Arrow record batches. It waits for the first rows, whose types hold for all.

        >>> places.cursor().batches().read_all().num_rows
        4
        """
        return self._reader.batches()

    def close(self) -> None:
        """Free what the workers hold for the cursor, as the end of a `with` block does.

        >>> places.cursor().close()
        """
        self._reader.close()

    @property
    def closed(self) -> bool:
        """Whether the cursor was closed, has given its last row, or has timed out.

        >>> places.cursor().closed
        False
        """
        return self._reader.closed


def concat_cursors(cursors: Iterable[Cursor]) -> Cursor:
    """Make one cursor that gives the rows of several in turn.

    Args:
        cursors: A list of cursors with the same columns. The result takes them over, and closes them.

    >>> len(gd.concat_cursors([places.cursor(), places.cursor()]).fetch())
    8
    """
    return Cursor(PageReader(Concatenated(_readers(cursors))))


def merge_cursors(cursors: Iterable[Cursor], by: Names, descending: bool | Sequence[bool] = False) -> Cursor:
    """Merge sorted cursors into one sorted cursor. Ties keep the cursors' order, and a row out of order is an error.

    Args:
        cursors: A list of cursors with the same columns. The result takes them over, and closes them.
        by, descending: The order that each of them has, as in `table.sort`.

    >>> cursors = [places.filter("kind = ?", [kind]).sort("id").cursor() for kind in ("shop", "public")]
    >>> gd.merge_cursors(cursors, by="id").fetch()["id"].tolist()
    [1, 2, 3, 4]
    """
    return Cursor(PageReader(Merged(_readers(cursors), sort_order(by, descending))))


def _readers(cursors: object) -> list[PageReader]:
    listed = list(cursors) if isinstance(cursors, Iterable) and not isinstance(cursors, Cursor) else [None]
    if not all(isinstance(cursor, Cursor) for cursor in listed):
        raise GeodistError("Expected a list of cursors, from Table.cursor or from a generator function in db.call.")
    if len(set(listed)) < len(listed):
        raise GeodistError("A cursor gives its rows only once, so it cannot be listed twice.")
    return [cursor._reader for cursor in listed if cursor]
