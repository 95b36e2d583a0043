"""The immutable GeoParquet files that hold a slot's rows."""

import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from geodist.errors import GeodistError, explained
from geodist.geometry.buffers import single
from geodist.geometry.extents import Extent
from geodist.geometry.schema import Column, Schema
from geodist.geometry.wkb import survey
from geodist.kernels.index.boxes import blank_boxes
from geodist.storage.geo_metadata import Seen, geo_metadata
from geodist.storage.stores.base import Store

_CHECKED_BYTES = 1 << 20


@dataclass(frozen=True)
class SlotFile:
    path: str  # Relative to the database folder.
    slot: int
    copies: bool
    rows: int
    extent: Extent
    longest_side: float  # Of any row's box.
    column_bytes: Sequence[int]  # In memory.
    column_nulls: Sequence[int]
    # The file as consecutive parts, one for each column and then the footer, so a reader checks only what it reads.
    part_ends: Sequence[int]
    part_crc32: Sequence[int]

    @property
    def file_bytes(self) -> int:
        return self.part_ends[-1]


def encode(table: pa.Table, schema: Schema, path: str, slot: int, copies: bool) -> tuple[SlotFile, pa.Buffer]:
    surveys = {column.name: survey(single(table[column.name])) for column in schema.columns if column.is_geometry}
    seen = {name: Seen.of(found) for name, found in surveys.items()}
    if seen:
        table = table.replace_schema_metadata(geo_metadata(schema, seen))
    attributes = [name for name in schema.names if name not in surveys]
    sink = pa.BufferOutputStream()
    written: list[pq.FileMetaData] = []
    with explained("A column cannot be stored as Parquet", pa.ArrowException):
        pq.write_table(
            table,
            sink,
            row_group_size=table.num_rows,
            compression=dict.fromkeys(attributes, "snappy") | dict.fromkeys(surveys, "none"),
            use_dictionary=attributes,
            dictionary_pagesize_limit=64 << 10,
            write_statistics=attributes,
            metadata_collector=written,
        )
    content, sizes = sink.getvalue(), [column.nbytes for column in table.columns]
    boxes = blank_boxes(0) if schema.geometry is None else surveys[schema.geometry].boxes
    with np.errstate(over="ignore"):
        sides = np.fmax(boxes.xmax - boxes.xmin, boxes.ymax - boxes.ymin)
    extent = None if schema.geometry is None else seen[schema.geometry].extent
    side = min(float(np.fmax.reduce(sides, initial=0)), sys.float_info.max)
    chunks = [written[0].row_group(0).column(leaf - 1) for leaf in accumulate(map(_leaves, table.schema.types))]
    ends = [(c.dictionary_page_offset or c.data_page_offset) + c.total_compressed_size for c in chunks] + [content.size]
    sums = [zlib.crc32(content[start:stop]) for start, stop in pairwise([0, *ends])]
    return SlotFile(
        path, slot, copies, table.num_rows, extent, side, sizes, [c.null_count for c in table.columns], ends, sums
    ), content


def _leaves(kind: pa.DataType) -> int:
    """How many of Parquet's columns hold one of this type."""
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1


def check_whole(path: str, file: SlotFile, store: Store) -> None:
    check_size(path, file, store)
    with _opened(path, file, store, *range(len(file.part_ends) - 1)):
        pass


def check_size(path: str, file: SlotFile, store: Store) -> None:
    with explained(f"The slot file {path} is missing or unreadable", OSError):
        size = store.quick_size(path)
    if size is not None and size != file.file_bytes:
        raise GeodistError(f"The slot file {path} is truncated or corrupt: {size:,} bytes, not {file.file_bytes:,}.")


def read_columns(path: str, file: SlotFile, columns: Mapping[int, Column], store: Store) -> dict[str, pa.Array]:
    """Of the columns at these positions. Each call parses the footer, which grows with the file's columns."""
    with _opened(path, file, store, *columns) as parquet:
        names = [column.name for column in columns.values()]
        batches = list(parquet.iter_batches(file.rows + 1, columns=names, use_threads=False))
        return {column.name: _restored([b.column(column.name) for b in batches], column) for column in columns.values()}


def _restored(chunks: list[pa.Array], column: Column) -> pa.Array:
    values = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    # Parquet has no type for some of Arrow's, such as timestamps in seconds.
    return values if values.type == column.type else values.cast(column.type)


def read_ranges(path: str, file: SlotFile, store: Store) -> dict[str, tuple[Any, Any]]:
    """The least and greatest value of each integer and text column, from the file's footer."""
    with _opened(path, file, store) as parquet:
        group = parquet.metadata.row_group(0)
        chunks = [group.column(i) for i in range(group.num_columns) if "." not in group.column(i).path_in_schema]
        plain = {
            field.name
            for field in parquet.schema_arrow
            if pa.types.is_integer(field.type) or field.type == pa.large_string()
        }
        return {
            chunk.path_in_schema: (chunk.statistics.min, chunk.statistics.max)
            for chunk in chunks
            if chunk.path_in_schema in plain and chunk.is_stats_set and chunk.statistics.has_min_max
        }


@contextmanager
def _opened(path: str, file: SlotFile, store: Store, *parts: int) -> Iterator[pq.ParquetFile]:
    """Once the footer and the given parts are known to be as they were written."""
    parts = (*parts, len(file.part_ends) - 1)
    with (
        explained(f"The slot file {path} is corrupt or unreadable", OSError, pa.ArrowException),
        store.opened(path, file.part_ends, parts) as source,
    ):
        starts = [0, *file.part_ends]
        for part in parts:
            crc = 0
            for start in range(starts[part], starts[part + 1], _CHECKED_BYTES):
                crc = zlib.crc32(source.read_at(min(_CHECKED_BYTES, starts[part + 1] - start), start), crc)
            if crc != file.part_crc32[part]:
                raise GeodistError(f"The slot file {path} is corrupt: its checksum does not match.")
        yield pq.ParquetFile(source, pre_buffer=False, buffer_size=_CHECKED_BYTES)
