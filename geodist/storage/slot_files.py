"""The immutable GeoParquet files that hold a slot's rows."""

import json
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from geodist.errors import GeodistError, explained
from geodist.geometry.buffers import single
from geodist.geometry.extents import Extent, extent_of
from geodist.geometry.schema import Column, Schema
from geodist.geometry.wkb import survey
from geodist.kernels.boxes import blank_boxes
from geodist.kernels.wkb import Survey

_CHECKED_BYTES = 1 << 20
_TYPE_NAMES = ("Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection")
_GEOMETRY_TYPES = {
    flavour + code: name + suffix
    for flavour, suffix in ((0, ""), (1000, " Z"))
    for code, name in enumerate(_TYPE_NAMES, start=1)
}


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
    if surveys:
        columns = {name: _describe(schema[name], found) for name, found in surveys.items()}
        geo = {"version": "1.1.0", "primary_column": schema.geometry or next(iter(columns)), "columns": columns}
        table = table.replace_schema_metadata({"geo": json.dumps(geo)})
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
    extent, side = extent_of(boxes), min(float(np.fmax.reduce(sides, initial=0)), sys.float_info.max)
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


def write_synced(path: Path, content: pa.Buffer | bytes) -> None:
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def check_size(path: str, file: SlotFile) -> None:
    with explained(f"The slot file {path} is missing or unreadable", OSError):
        size = os.stat(path).st_size  # noqa: PTH116 - Runs for each file in each query, and Path costs more than stat.
    if size != file.file_bytes:
        raise GeodistError(f"The slot file {path} is truncated or corrupt: {size:,} bytes, not {file.file_bytes:,}.")


def read_column(path: str, file: SlotFile, column: Column, position: int) -> pa.Array:
    with _opened(path, file, position) as parquet:
        batches = parquet.iter_batches(file.rows + 1, columns=[column.name], use_threads=False)
        chunks = [batch.column(column.name) for batch in batches]
        values = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
        # Parquet has no type for some of Arrow's, such as timestamps in seconds.
        return values if values.type == column.type else values.cast(column.type)


def read_ranges(path: str, file: SlotFile) -> dict[str, tuple[Any, Any]]:
    """The least and greatest value of each integer and text column, from the file's footer."""
    with _opened(path, file) as parquet:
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
def _opened(path: str, file: SlotFile, *parts: int) -> Iterator[pq.ParquetFile]:
    """Once the footer and the given parts are known to be as they were written."""
    with (
        explained(f"The slot file {path} is corrupt or unreadable", OSError, pa.ArrowException),
        pa.OSFile(path) as source,
    ):
        starts = [0, *file.part_ends]
        for part in (*parts, len(file.part_ends) - 1):
            crc = 0
            for start in range(starts[part], starts[part + 1], _CHECKED_BYTES):
                crc = zlib.crc32(source.read_at(min(_CHECKED_BYTES, starts[part + 1] - start), start), crc)
            if crc != file.part_crc32[part]:
                raise GeodistError(f"The slot file {path} is corrupt: its checksum does not match.")
        yield pq.ParquetFile(source, pre_buffer=False)


def _describe(column: Column, found: Survey) -> dict[str, Any]:
    codes = np.flatnonzero(np.bincount(found.type_codes)[1:]) + 1
    types = [_GEOMETRY_TYPES.get(code) for code in codes.tolist()]
    extent = extent_of(found.boxes)
    return {
        "encoding": "WKB",
        "geometry_types": types if all(types) else [],  # GeoParquet 1.1 has no names for types with M values.
        "crs": None if column.crs is None else json.loads(column.crs),
        **({"bbox": extent} if extent else {}),
    }
