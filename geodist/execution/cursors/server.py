"""The worker's end of a cursor: rows that are made only as they are pulled."""

import contextvars
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from geodist.batches.batch import Batch, row_bytes
from geodist.batches.context import Context
from geodist.errors import GeodistError, NotHere, from_user_code
from geodist.execution.ticker import Ticker
from geodist.geometry.schema import Schema
from geodist.kernels.jit import Longs
from geodist.operators.base import Operator

SHORTEST_LEASE = 2.0  # seconds. The client keeps the exact time-out; a lease is for a client that has died.

_MOST_FRAMES = 256
_PATIENCE = 0.05  # seconds for which a pull goes on collecting a generator's frames.
_WAIT_FOR_CLOSE = 1  # seconds
_REMEMBERED_CLOSES = 4096


class Page(NamedTuple):
    table: pa.Table
    schema: Schema


class Pulled(NamedTuple):
    pages: list[Page]
    is_last: bool
    metrics: Counter[tuple[str, str]]  # Of the whole stream, with its last pull.


class Stream(ABC):
    position = 0  # The rows given so far.

    @abstractmethod
    def pull(self, most_bytes: int) -> Pulled: ...

    @abstractmethod
    def close(self) -> None: ...


class PartitionStream(Stream):
    """An operator's rows from some position on. They come in the same order each time, so any worker can resume."""

    def __init__(self, operator: Operator, schema: Schema, position: int, batch_bytes: int) -> None:
        self.position = self._start = position
        self._schema = schema
        self._context = Context(batch_bytes)
        self._batches = operator.batches(self._context)
        self._batch = Batch(0, {})
        self._ends: Longs | None = None  # The batch's bytes up to each row.

    def pull(self, most_bytes: int) -> Pulled:
        pages = []
        while most_bytes > 0 or self._start == self._batch.length:
            if self._start < self._batch.length:
                table, size = self._cut(most_bytes)
                pages.append(Page(table, self._schema))
                self.position += table.num_rows
                most_bytes -= size
                continue
            self._start -= self._batch.length
            if (batch := next(self._batches, None)) is None:
                return Pulled(pages, True, self._context.metrics)
            self._batch, self._ends = batch, None
        return Pulled(pages, False, Counter())

    def close(self) -> None:
        """It holds only memory, which goes with the last reference."""

    def _cut(self, most_bytes: int) -> tuple[pa.Table, int]:
        batch, start = self._batch, self._start
        if all(batch.columns[name].rows is None for name in self._schema.names):
            # Whole columns are sliced, not copied. They are no larger than a partition, so an average row size will do.
            table = batch.to_arrow(self._schema)
            row_size = table.get_total_buffer_size() // batch.length + 1
            self._start = min(start + most_bytes // row_size + 1, batch.length)
            return table[start : self._start], row_size * (self._start - start)
        if self._ends is None:
            self._ends = np.concatenate([[0], row_bytes(batch, self._schema).cumsum()])
        stop = self._start = min(int(self._ends.searchsorted(self._ends[start] + most_bytes)), batch.length)
        rows = batch if stop - start == batch.length else batch.take(np.arange(start, stop, dtype=np.int32))
        return rows.to_arrow(self._schema), int(self._ends[stop] - self._ends[start])


class GeneratorStream(Stream):
    """A user's generator. It has a thread to itself, as locks and database connections belong to one thread."""

    def __init__(self, generator: Generator[Any, Any, Any], what: str) -> None:
        """Runs to the first yield, since only then is it known whether the data is on this worker."""
        self._generator = generator
        self._what = what
        self._context = contextvars.copy_context()
        self._thread = ThreadPoolExecutor(1, "geodist-generator")
        self._pages = self._converted()
        self._frames_per_pull = 1
        self._failure: GeodistError | None = None
        try:
            self._first: Page | None = self._thread.submit(self._context.run, self._next_page).result()
        except BaseException:
            self.close()
            raise

    def pull(self, most_bytes: int) -> Pulled:
        return self._thread.submit(self._context.run, self._collect, most_bytes).result()

    def close(self) -> None:
        with suppress(RuntimeError):  # Closed already, or Python is exiting.
            closing = self._thread.submit(self._context.run, self._generator.close)
            self._thread.shutdown(wait=not wait([closing], _WAIT_FOR_CLOSE).not_done)

    def _collect(self, most_bytes: int) -> Pulled:
        """Ever more frames in one pull, so that the generator runs only a little ahead of a client that wants few."""
        if self._failure is not None:
            raise self._failure
        pages, self._first = [self._first] if self._first else [], None
        deadline, is_last = time.monotonic() + _PATIENCE, False
        try:
            while len(pages) < self._frames_per_pull and most_bytes > 0 and not (pages and time.monotonic() > deadline):
                if (page := self._next_page()) is None:
                    is_last = True
                    break
                pages.append(page)
                most_bytes -= page.table.nbytes
        except GeodistError as error:
            self._failure = error  # The frames before it are still delivered.
        self._frames_per_pull = min(2 * self._frames_per_pull, _MOST_FRAMES)
        self.position += sum(page.table.num_rows for page in pages)
        return Pulled(pages, is_last, Counter())

    def _next_page(self) -> Page | None:
        return next(self._pages, None)

    def _converted(self) -> Iterator[Page]:
        from geodist.formats.frames import frame_tables

        for number in count():
            with from_user_code(self._what, passing=() if number else NotHere):
                try:
                    frame = next(self._generator)
                except StopIteration:
                    return
            schema, tables = frame_tables(frame, f"a value yielded {self._what}")
            yield from (Page(table, schema) for table in tables)


class Lease(NamedTuple):
    session: str
    cursor: str
    timeout: float | None


class CursorServer:
    """A worker's open streams. Each is freed once its client has been silent for its time-out."""

    def __init__(self) -> None:
        self._streams: dict[tuple[Lease, int], Stream] = {}
        self._working: set[tuple[Lease, int]] = set()
        self._renewed: dict[Lease, float] = {}
        self._closed: OrderedDict[str, None] = OrderedDict()  # A pull may arrive after its cursor's close.
        self._lock = threading.Lock()
        self._ticked = time.monotonic()
        self._ticker = Ticker(self._expire, lambda: bool(self._streams))

    def __len__(self) -> int:
        """The number of cursors."""
        return len({lease for lease, _ in [*self._streams, *self._working]})

    def pull(self, lease: Lease, number: int, position: int, most_bytes: int, reopen: Callable[[], Stream]) -> Pulled:
        """A stream is out of the registry while it works, so nothing closes it meanwhile."""
        with self._lock:
            self._working.add((lease, number))
            stream = self._streams.pop((lease, number), None)
        try:
            if stream is not None and stream.position != position:
                stream.close()  # Its last pull never reached the client.
                stream = None
            stream = stream or reopen()
            pulled = stream.pull(most_bytes)
            if not pulled.is_last:
                self.keep(lease, number, stream)
                stream = None
            return pulled
        finally:
            if stream is not None:
                stream.close()
            self._working.discard((lease, number))

    def keep(self, lease: Lease, number: int, stream: Stream) -> None:
        with self._lock:
            if is_open := lease.cursor not in self._closed and lease.session not in self._closed:
                self._streams[lease, number] = stream
                self._renewed[lease] = time.monotonic()
        self._ticker.update() if is_open else stream.close()

    def renew(self, leases: Collection[Lease]) -> None:
        with self._lock:
            self._renewed.update(dict.fromkeys(self._renewed.keys() & leases, time.monotonic()))

    def close(self, name: str) -> None:
        """Close the streams of the cursor or session with this name."""
        with self._lock:
            self._closed[name] = None
            if len(self._closed) > _REMEMBERED_CLOSES:
                self._closed.popitem(last=False)
        self._free(lambda lease: name in (lease.cursor, lease.session))
        self._ticker.join()

    def _expire(self) -> None:
        now = time.monotonic()
        if now - self._ticked > SHORTEST_LEASE / 2:  # This process was held up, so renewals may be waiting unread.
            self.renew(list(self._renewed))
        self._ticked = now
        self._free(
            lambda lease: (
                lease.timeout is not None
                and now - self._renewed.setdefault(lease, now) > max(lease.timeout, SHORTEST_LEASE)
            )
        )

    def _free(self, is_over: Callable[[Lease], bool]) -> None:
        with self._lock:
            freed = [self._streams.pop(key) for key in list(self._streams) if is_over(key[0])]
            self._renewed = {lease: self._renewed[lease] for lease, _ in self._streams if lease in self._renewed}
        for stream in freed:
            stream.close()
        self._ticker.update()
