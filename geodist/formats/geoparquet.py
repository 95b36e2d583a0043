"""Reads GeoParquet and plain Parquet, in runs of row groups."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from geodist.errors import explained
from geodist.formats.geoarrow import geometry_columns, to_wkb
from geodist.formats.source import CHUNK_BYTES, Place, Source, attribute, geometry
from geodist.geometry.crs import parse_crs
from geodist.geometry.schema import Schema

_DEFAULT_CRS = "OGC:CRS84"
_MOST_BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class ParquetChunk:
    path: Path
    row_groups: range
    encodings: dict[str, str]
    place: Place

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        rows = min(_MOST_BATCH_ROWS, self.place.rows * CHUNK_BYTES // max(self.place.bytes, 1) + 1)
        with _opened(self.path) as parquet:
            present = [name for name in names if name in parquet.schema_arrow.names]
            for batch in parquet.iter_batches(rows, list(self.row_groups), present, use_threads=False):
                yield to_wkb(pa.table(batch), self.encodings)


def open_geoparquet(path: Path, threads: int) -> Source:
    with _opened(path) as parquet:
        fields, metadata = parquet.schema_arrow, parquet.metadata
        geo = json.loads((metadata.metadata or {}).get(b"geo", "{}"))
        described: dict[str, Any] = {name: d for name, d in geo.get("columns", {}).items() if name in fields.names}
        geometries = geometry_columns(fields) | {
            name: (details["encoding"].lower(), parse_crs(details.get("crs", _DEFAULT_CRS)))
            for name, details in described.items()
        }
        # A covering column only repeats the geometry's box.
        coverings = {d["covering"]["bbox"]["xmin"][0] for d in described.values() if "bbox" in d.get("covering", {})}
    columns = tuple(
        geometry(field.name, geometries[field.name][1]) if field.name in geometries else attribute(field)
        for field in fields
        if field.name not in coverings and not field.name.startswith("__index_level_")
    )
    if any(details.get("edges", "planar") != "planar" for details in described.values()):
        warnings.warn(f"{path} has spherical edges, and geodist takes all edges as straight lines.", stacklevel=5)
    primary = geo["primary_column"] if geo.get("primary_column") in geometries else next(iter(geometries), None)
    encodings = {name: encoding for name, (encoding, _) in geometries.items()}

    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    most = min(CHUNK_BYTES, sum(group.total_byte_size for group in groups) // threads)
    chunks = []
    first_group = first_row = rows = size = 0
    for stop, group in enumerate(groups, start=1):
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if rows and (size >= most or stop == len(groups)):
            chunks.append(
                ParquetChunk(path, range(first_group, stop), encodings, Place(str(path), first_row, rows, size))
            )
            first_group, first_row, rows, size = stop, first_row + rows, 0, 0
    return Source(str(path), Schema(columns, primary), tuple(chunks))


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    kinds = (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException)
    with (
        explained(f"{path} is truncated, corrupt or not GeoParquet", *kinds),
        pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False, buffer_size=1 << 20) as parquet,
    ):
        yield parquet
