"""Cursors: rows that stay on the workers until they are fetched."""

import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from numbers import Real
from typing import TYPE_CHECKING, Self

import pyarrow as pa
import pyarrow.compute as pc

from geodist.api.checks import MOST_ROWS, sort_order
from geodist.errors import GeodistError
from geodist.execution.cursors.client import CursorClient
from geodist.execution.cursors.pages import conformed, row_keys, united
from geodist.execution.cursors.server import Page
from geodist.geometry.schema import Schema
from geodist.partitioning.base import whole_number
from geodist.partitioning.keyed import Names

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_TIMEOUT = 300  # seconds

_FRAME_ROWS = 1 << 16
_FIRST_GROUP_ROWS = 256
_CLOSED = "The cursor is closed."


class Pages(ABC):
    """Where a cursor's rows come from."""

    schema: Schema | None = None  # If it is known before the first page.

    @property
    @abstractmethod
    def is_drained(self) -> bool: ...

    @property
    @abstractmethod
    def has_ended(self) -> bool:
        """Whether it was closed from outside, as by a time-out."""

    @abstractmethod
    def more(self) -> list[Page]: ...

    @abstractmethod
    def in_use(self) -> AbstractContextManager[object]:
        """Keeps the time-out from running."""

    @abstractmethod
    def close(self) -> None: ...


class Remote(Pages):
    def __init__(self, feed: CursorClient, schema: Schema | None) -> None:
        self.schema = schema
        self._feed = feed
        # The collector may run on any thread, so it only leaves word for the one that watches time-outs.
        weakref.finalize(self, setattr, feed, "is_abandoned", True)

    @property
    def is_drained(self) -> bool:
        return self._feed.is_drained

    @property
    def has_ended(self) -> bool:
        return self._feed.ending is not None

    def more(self) -> list[Page]:
        return self._feed.next_pages()

    def in_use(self) -> AbstractContextManager[object]:
        return self._feed.in_use()

    def close(self) -> None:
        self._feed.end(_CLOSED)


class Cursor:
    """Rows in order, each given once. It closes when it is drained, and from then on gives empty results."""

    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self._schema = pages.schema
        self._held: deque[Page] = deque()
        self._held_rows = 0
        self._is_drained = False
        self._ending: str | None = None

    def __repr__(self) -> str:
        return f"<geodist.Cursor, {'closed' if self.closed else 'open'}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        """Whether it was closed, drained or timed out."""
        return self._is_drained or self._ending is not None or self._pages.has_ended

    def close(self) -> None:
        """Free what the workers hold for it."""
        self._end(_CLOSED)

    def fetch(self, n: int | None = None) -> "pd.DataFrame":
        """The next `n` rows, or all that remain, as a (Geo)DataFrame. It has fewer only at the end."""
        count = MOST_ROWS if n is None else whole_number("The number of rows", n, MOST_ROWS, least=0)
        with self._reading():
            self._hold(count)
            return self._frame(self._take(count))

    def fetch_group(self, by: Names) -> "pd.DataFrame":
        """The rows up to the next change of value in these columns. Nulls count as equal."""
        order = sort_order(by)
        with self._reading():
            self._hold(1)
        if self._held:
            order.needs(self._held[0].schema)  # A wrong name leaves the cursor open.
        with self._reading():
            group, step, key = [], _FIRST_GROUP_ROWS, None
            while self._hold(1):
                keys = row_keys(self._held[0]._replace(table=self._held[0].table[:step]), order)
                key = keys[0] if key is None else key
                change = pc.index(pc.not_equal(keys, key), True).as_py()
                group += self._take(len(keys) if change < 0 else change)
                if change >= 0:
                    break
                step = min(4 * step, _FRAME_ROWS)
            return self._frame(group)

    def skip(self, n: int) -> int:
        """Pass over `n` rows. Returns how many there were."""
        wanted = missing = whole_number("The number of rows", n, MOST_ROWS, least=0)
        with self._reading():
            while missing and self._hold(1):
                missing -= sum(page.table.num_rows for page in self._take(missing))
        return wanted - missing

    def __iter__(self) -> Iterator["pd.DataFrame"]:
        """The remaining rows as frames, none of them empty."""
        while page := self._next_page(_FRAME_ROWS):
            yield self._frame([page])

    def batches(self) -> pa.RecordBatchReader:
        """The remaining rows as Arrow record batches. It waits for the first rows, whose types hold for all."""
        with self._reading():
            self._hold(1)
        schema = self._held[0].schema if self._held else self._schema
        fields = pa.schema([]) if schema is None else schema.geoarrow

        def batches() -> Iterator[pa.RecordBatch]:
            while schema and (page := self._next_page(MOST_ROWS)):
                with self._reading():
                    table = conformed(page, schema)
                yield from pa.Table.from_arrays(table.columns, schema=fields).to_batches()

        return pa.RecordBatchReader.from_batches(fields, batches())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.batches().__arrow_c_stream__(requested_schema)

    def _next_page(self, most_rows: int) -> Page | None:
        with self._reading():
            return self._take(min(most_rows, self._held[0].table.num_rows))[0] if self._hold(1) else None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Any error ends the cursor, so that a reader who carries on cannot miss rows unawares."""
        if self._is_drained:
            yield
            return
        if self._ending is not None:
            raise GeodistError(self._ending)
        try:
            with self._pages.in_use():
                yield
        except BaseException as error:
            self._end(str(error) if isinstance(error, GeodistError) else f"The cursor was closed by {error!r}.")
            raise
        if self._pages.is_drained and not self._held and self._ending is None:
            self._is_drained = True
            self._pages.close()

    def _end(self, reason: str) -> None:
        self._pages.close()  # First, since it waits for a fetch on another thread.
        self._ending = self._ending or reason
        self._held.clear()
        self._held_rows = 0

    def _hold(self, rows: int) -> bool:
        """Have that many rows here, or all that remain. Returns whether there are any."""
        while self._held_rows < rows and not self._pages.is_drained:
            for page in self._pages.more():
                self._schema = self._schema or page.schema
                if page.table.num_rows:
                    self._held.append(Page(page.table, self._pages.schema or page.schema))
                    self._held_rows += page.table.num_rows
        return bool(self._held)

    def _take(self, rows: int) -> list[Page]:
        taken = []
        while rows and self._held:
            table, schema = self._held.popleft()
            if table.num_rows > rows:
                self._held.appendleft(Page(table.slice(rows), schema))
                table = table.slice(0, rows)
            taken.append(Page(table, schema))
            rows -= table.num_rows
            self._held_rows -= table.num_rows
        return taken

    def _frame(self, pages: list[Page]) -> "pd.DataFrame":
        import pandas as pd

        from geodist.formats.frames import to_frame

        if pages:
            # Only a table knows whether later rows will have nulls.
            return to_frame(*united(pages), is_part=self._pages.schema is not None)
        if self._schema is None:
            return pd.DataFrame()
        return to_frame(self._schema.arrow.empty_table(), self._schema, is_part=self._pages.schema is not None)


def check_timeout(timeout: object) -> float | None:
    if timeout is None:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, Real) or not float(timeout) > 0:
        raise GeodistError(f"timeout is a number of seconds above 0, or None for never, not {timeout!r}.")
    return float(timeout)
