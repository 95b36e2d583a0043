"""Rows as CSV or JSON, encoded on several threads and given in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from dask.system import CPU_COUNT

from geodist.batches.batch import Batch
from geodist.export.sinks import bounded_tables
from geodist.expressions.texts import as_json, as_text
from geodist.formats.csv.writer import csv_header, csv_rows, is_plain
from geodist.geometry.buffers import byte_buffers, single
from geodist.geometry.schema import Schema

T = TypeVar("T")
Batches = Iterable[pa.RecordBatch]

_TEXT_BYTES = 4 << 20
_THREADS = min(CPU_COUNT, 16)


def regrouped(batches: Batches, schema: Schema, size: int) -> Iterator[pa.Table]:
    """The rows in tables of about that many bytes."""
    tables = (pa.Table.from_arrays(batch.columns, schema=schema.arrow) for batch in batches if len(batch))
    return bounded_tables(map(Batch.from_arrow, tables), schema, size)


def csv_chunks(batches: Batches, schema: Schema, spreadsheet: bool) -> Iterator[bytes]:
    spelled = [column for column in schema.columns if not is_plain(column.type)]
    guarded = [column.name for column in schema.columns if spreadsheet and column.type == pa.large_string()]
    chunks = _encoded(batches, schema, lambda table: csv_rows(as_text(table, spelled), guarded).to_pybytes())
    # A query that fails at once gives no header.
    yield csv_header(schema.names, spreadsheet).to_pybytes() + next(chunks, b"")
    yield from chunks


def json_line_chunks(batches: Batches, schema: Schema) -> Iterator[bytes]:
    def encode(table: pa.Table) -> bytes:
        nothing, newline = pa.array(["", "\n"], pa.large_string())
        lines = pc.binary_join_element_wise(as_json(table, schema).cast(pa.large_string()), nothing, newline)
        data, offsets, _ = byte_buffers(single(lines))
        return data[offsets[0] : offsets[-1]].tobytes()

    return _encoded(batches, schema, encode)


def _encoded(batches: Batches, schema: Schema, encode: Callable[[pa.Table], T]) -> Iterator[T]:
    with ThreadPoolExecutor(_THREADS, "geodist-text") as pool:
        started: deque[Future[T]] = deque()
        for table in regrouped(batches, schema, _TEXT_BYTES):
            started.append(pool.submit(encode, table))
            if len(started) > _THREADS:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
