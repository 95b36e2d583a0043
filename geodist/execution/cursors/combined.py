"""Several cursors as one: in turn, or merged in order."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from geodist.errors import GeodistError
from geodist.execution.cursors.pages import common_schema, conformed, row_keys, united
from geodist.execution.cursors.reader import PageReader
from geodist.execution.cursors.server import Page
from geodist.partitioning.base import MOST_ROWS
from geodist.partitioning.keyed import SortOrder
from geodist.partitioning.keys import require_comparable

_MERGED_ROWS = 1 << 16  # Of each input at a time.


class _Combined:
    def __init__(self, cursors: list[PageReader]) -> None:
        self._cursors = cursors
        known = [schema for cursor in cursors if (schema := cursor.source.schema)]
        self.schema = common_schema(known) if known and len(known) == len(cursors) else None

    @property
    def has_ended(self) -> bool:
        return any(cursor.closed and not cursor.is_drained for cursor in self._cursors)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """An input that is waiting for its turn is not idle."""
        with ExitStack() as stack:
            for cursor in self._cursors:
                stack.enter_context(cursor.reading())
            yield

    def close(self) -> None:
        for cursor in self._cursors:
            cursor.close()

    def _next_of(self, cursor: PageReader, most_rows: int) -> Page | None:
        page = cursor.next_page(most_rows)
        return Page(conformed(page, self.schema), self.schema) if page and self.schema else page

    def _nothing(self) -> list[Page]:
        """No rows, but with the columns that any input has shown."""
        return [Page(c.schema.arrow.empty_table(), c.schema) for c in self._cursors if c.schema][:1]


class Concatenated(_Combined):
    def __init__(self, cursors: list[PageReader]) -> None:
        super().__init__(cursors)
        self._waiting = deque(cursors)

    @property
    def is_drained(self) -> bool:
        return not self._waiting

    def next_pages(self) -> list[Page]:
        page = self._next_of(self._waiting[0], MOST_ROWS)
        if self._waiting[0].is_drained:
            self._waiting.popleft()
        return [page] if page else self._nothing()


@dataclass(eq=False)
class _Input:
    number: int
    cursor: PageReader
    page: Page | None = None  # Read, and not yet merged.
    keys: pa.Array = None
    last_key: bytes = b""
    rows_read: int = 0


class Merged(_Combined):
    def __init__(self, cursors: list[PageReader], order: SortOrder) -> None:
        super().__init__(cursors)
        self._order = order
        self._inputs = [_Input(number, cursor) for number, cursor in enumerate(cursors)]
        self._first = self.schema
        if self.schema:
            order.needs(self.schema)

    @property
    def is_drained(self) -> bool:
        return not self._inputs

    def next_pages(self) -> list[Page]:
        """Everything up to the least of the inputs' last rows, which uses up at least that input's page."""
        self._inputs = [input for input in self._inputs if input.page or self._refill(input)]
        if not self._inputs:
            return self._nothing()
        least = min(self._inputs, key=lambda input: input.last_key)
        bound = pa.scalar(least.last_key, pa.large_binary())
        pages, keys = [], []
        for input in self._inputs:
            assert input.page is not None
            # Later inputs hold back their ties, as that one may have more.
            is_due = (pc.less_equal if input.number <= least.number else pc.less)(input.keys, bound)
            count, (table, schema) = is_due.true_count, input.page
            pages.append(Page(table[:count], schema))
            keys.append(input.keys[:count])
            input.page, input.keys = Page(table[count:], schema) if count < len(table) else None, input.keys[count:]
        self._inputs = [input for input in self._inputs if input.page or not input.cursor.is_drained]
        table, schema = united(pages)
        return [Page(table.take(pc.array_sort_indices(pa.concat_arrays(keys))), schema)]

    def _refill(self, input: _Input) -> bool:
        input.page = self._next_of(input.cursor, _MERGED_ROWS)
        if input.page is None:
            return False
        self._first = self._first or input.page.schema
        for name in self._order.keys:
            column, first = input.page.schema[name], self._first[name]
            require_comparable(first, column)
            if column.type != first.type and (pa.types.is_decimal(column.type) or pa.types.is_decimal(first.type)):
                raise GeodistError(f"The key {name!r} is both {first.type} and {column.type}. Cast it to one of them.")
        keys = input.keys = row_keys(input.page, self._order)
        before = pa.concat_arrays([pa.array([input.last_key], keys.type), keys[:-1]])
        if (row := pc.index(pc.less(keys, before), True).as_py()) >= 0:
            values = ", ".join(repr(input.page.table[name][row].as_py()) for name in self._order.keys)
            raise GeodistError(
                f"Cursor {input.number} of the merge is not sorted by {', '.join(self._order.keys)}: its row "
                f"{input.rows_read + row:,}, with {values}, belongs before the one that it follows. Nulls go last."
            )
        input.last_key, input.rows_read = keys[-1].as_py(), input.rows_read + len(keys)
        return True
