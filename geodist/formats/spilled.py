"""Chunks of a source that are read once and kept in the scratch folder, where any worker finds them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from geodist.formats.geoarrow import to_wkb
from geodist.formats.options import Reading
from geodist.formats.source import Chunk, Place, Source, has_column
from geodist.settings import settings
from geodist.storage.spill import Segment, spill
from geodist.storage.stores.base import Scratch


@dataclass(frozen=True)
class SpilledChunk:
    segment: Segment
    encodings: dict[str, str]
    place: Place

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        table = self.segment.read()
        yield to_wkb(table.select([name for name in names if has_column(table, name)]), self.encodings)


def spilled_chunks(
    tables: Iterable[pa.Table], encodings: dict[str, str], origin: str, first_row: int, scratch: Scratch
) -> Iterator[SpilledChunk]:
    for table in tables:
        place = Place(origin, first_row, table.num_rows, table.nbytes)
        yield SpilledChunk(spill(table.unify_dictionaries(), scratch), encodings, place)
        first_row += table.num_rows


def spilled_source(source: Source, reading: Reading) -> Source:
    """The same rows, read now and kept in the scratch folder."""
    calls = [partial(_spilled, chunk, source.schema.names, reading.scratch) for chunk in source.chunks]
    return Source(source.origin, source.schema, tuple(chunk for chunks in reading.run_all(calls) for chunk in chunks))


def _spilled(chunk: Chunk, names: Sequence[str], scratch: Scratch) -> list[SpilledChunk]:
    if isinstance(chunk, SpilledChunk):
        return [chunk]
    return list(spilled_chunks(chunk.read(names), {}, chunk.place.origin, chunk.place.first_row, scratch))


def chunked(reader: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in reader:
        step = len(batch) * settings.chunk_bytes // (batch.nbytes + 1) + 1
        for start in range(0, len(batch), step):
            held.append(batch.slice(start, step))
            size += held[-1].nbytes
            if size >= settings.chunk_bytes // 2:
                yield pa.Table.from_batches(held)
                held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)
