"""Gives out the rows of a cursor's pages, in the portions that are asked for."""

import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from geodist.errors import GeodistError
from geodist.execution.cursors.client import CLOSED, CursorClient
from geodist.execution.cursors.pages import conformed, row_keys, united
from geodist.execution.cursors.server import Page
from geodist.geometry.schema import Schema
from geodist.partitioning.base import MOST_ROWS
from geodist.partitioning.keyed import SortOrder

if TYPE_CHECKING:
    import pandas as pd

FRAME_ROWS = 1 << 16
_FIRST_GROUP_ROWS = 256


class PageSource(Protocol):
    """Where a cursor's rows come from: the workers, or other cursors."""

    schema: Schema | None  # If it is known before the first page.

    @property
    def is_drained(self) -> bool: ...

    @property
    def has_ended(self) -> bool:
        """Whether it was closed from outside, as by a time-out."""

    def next_pages(self) -> list[Page]: ...

    def in_use(self) -> AbstractContextManager[object]:
        """Keeps the time-out from running."""

    def close(self) -> None: ...


class PageReader:
    """Rows in order, each given once. It closes when it is drained, and from then on gives empty results."""

    def __init__(self, source: PageSource) -> None:
        self.source = source
        self.schema = source.schema
        self._held: deque[Page] = deque()
        self._held_rows = 0
        self.is_drained = False
        self._ending: str | None = None
        if isinstance(source, CursorClient):
            # The collector may run on any thread, so it only leaves word for the one that watches time-outs.
            weakref.finalize(self, setattr, source, "is_abandoned", True)

    @property
    def closed(self) -> bool:
        return self.is_drained or self._ending is not None or self.source.has_ended

    def fetch(self, count: int) -> "pd.DataFrame":
        with self.reading():
            self._hold(count)
            return self.frame(self._take(count))

    def fetch_group(self, order: SortOrder) -> "pd.DataFrame":
        with self.reading():
            self._hold(1)
        if self._held:
            order.needs(self._held[0].schema)  # A wrong name leaves the cursor open.
        with self.reading():
            group, step, key = [], _FIRST_GROUP_ROWS, None
            while self._hold(1):
                keys = row_keys(self._held[0]._replace(table=self._held[0].table[:step]), order)
                key = keys[0] if key is None else key
                change = pc.index(pc.not_equal(keys, key), True).as_py()
                group += self._take(len(keys) if change < 0 else change)
                if change >= 0:
                    break
                step = min(4 * step, FRAME_ROWS)
            return self.frame(group)

    def skip(self, count: int) -> int:
        missing = count
        with self.reading():
            while missing and self._hold(1):
                missing -= sum(page.table.num_rows for page in self._take(missing))
        return count - missing

    def batches(self) -> pa.RecordBatchReader:
        """It waits for the first rows, whose types hold for all."""
        with self.reading():
            self._hold(1)
        schema = self._held[0].schema if self._held else self.schema
        fields = pa.schema([]) if schema is None else schema.geoarrow

        def batches() -> Iterator[pa.RecordBatch]:
            while schema and (page := self.next_page(MOST_ROWS)):
                with self.reading():
                    table = conformed(page, schema)
                yield from pa.Table.from_arrays(table.columns, schema=fields).to_batches()

        return pa.RecordBatchReader.from_batches(fields, batches())

    def next_page(self, most_rows: int) -> Page | None:
        with self.reading():
            return self._take(min(most_rows, self._held[0].table.num_rows))[0] if self._hold(1) else None

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Any error ends the cursor, so that a reader who carries on cannot miss rows unawares."""
        if self.is_drained:
            yield
            return
        if self._ending is not None:
            raise GeodistError(self._ending)
        try:
            with self.source.in_use():
                yield
        except BaseException as error:
            self.close(str(error) if isinstance(error, GeodistError) else f"The cursor was closed by {error!r}.")
            raise
        if self.source.is_drained and not self._held and self._ending is None:
            self.is_drained = True
            self.source.close()

    def close(self, reason: str = CLOSED) -> None:
        self.source.close()  # First, since it waits for a fetch on another thread.
        self._ending = self._ending or reason
        self._held.clear()
        self._held_rows = 0

    def _hold(self, rows: int) -> bool:
        """Have that many rows here, or all that remain. Returns whether there are any."""
        while self._held_rows < rows and not self.source.is_drained:
            for page in self.source.next_pages():
                self.schema = self.schema or page.schema
                if page.table.num_rows:
                    self._held.append(Page(page.table, self.source.schema or page.schema))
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

    def frame(self, pages: list[Page]) -> "pd.DataFrame":
        import pandas as pd

        from geodist.formats.frames import to_frame

        if pages:
            # Only a table knows whether later rows will have nulls.
            return to_frame(*united(pages), is_part=self.source.schema is not None)
        if self.schema is None:
            return pd.DataFrame()
        return to_frame(self.schema.arrow.empty_table(), self.schema, is_part=self.source.schema is not None)
