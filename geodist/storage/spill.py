"""Rows on their way between tasks, as Arrow streams in a scratch folder."""

import uuid
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from geodist.errors import explained
from geodist.storage.stores.base import Scratch, Store, runs


class Stream(NamedTuple):
    """Bytes of a scratch file that can be read alone."""

    store: Store
    path: str
    start: int
    stop: int


class Segment(NamedTuple):
    source: Stream | pa.Table  # A table travels between tasks itself, and has no file.
    start: int
    rows: int

    def read(self) -> pa.Table:
        if not isinstance(stream := self.source, Stream):
            return stream if self.rows == stream.num_rows else stream.slice(self.start, self.rows)
        with explained(f"Cannot read the scratch file {stream.path}", OSError):
            content = stream.store.span(stream.path, stream.start, stream.stop)
            table = pa.ipc.open_stream(content).read_all()
        part = table.slice(self.start, self.rows)
        if self.rows == table.num_rows or not table.num_columns:
            return part
        # A slice would keep all that was fetched with it in memory.
        return pa.Table.from_arrays([pa.concat_arrays(column.chunks) for column in part.columns], schema=part.schema)


Spiller = Callable[[pa.Table, Sequence[int]], list[Segment]]  # Gives a segment for the rows up to each end.


def read_all(segments: Sequence[Segment]) -> list[pa.Table]:
    stored = next((segment.source for segment in segments if isinstance(segment.source, Stream)), None)
    return stored.store.each(Segment.read, segments) if stored else [segment.read() for segment in segments]


def in_memory(table: pa.Table, ends: Sequence[int]) -> list[Segment]:
    """They share the table, and so are pickled with one copy of it."""
    return [Segment(table, first, last - first) for first, last in pairwise([0, *ends])]


def spill(table: pa.Table, scratch: Scratch) -> Segment:
    return spill_parts(table, [table.num_rows], scratch)[0]


def spill_parts(table: pa.Table, ends: Sequence[int], scratch: Scratch) -> list[Segment]:
    """One file, and a segment for the rows up to each end. Parts share a stream if one request can fetch them all."""
    # Each attempt at a task writes its own file, so a retry cannot disturb a reader.
    store, path = scratch.store, f"{scratch.path}/{uuid.uuid4().hex}.arrow"
    firsts, streams = [0], []
    if len(ends) > 1:
        firsts = runs(ends, store.request_bytes * table.num_rows / max(table.nbytes, 1))[:-1]
    with explained(f"Cannot write the scratch file {path}", OSError), store.writing(path) as file:
        for first, last in pairwise([*firsts, table.num_rows]):
            start = file.tell()
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table[first:last])
            streams.append(Stream(store, path, start, file.tell()))
    placed = ((bisect_right(firsts, first) - 1, first, last) for first, last in pairwise([0, *ends]))
    return [Segment(streams[run], first - firsts[run], last - first) for run, first, last in placed]
