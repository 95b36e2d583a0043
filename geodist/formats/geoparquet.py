"""Reads GeoParquet and plain Parquet, in runs of row groups."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from geodist.errors import explained, notice
from geodist.formats.geoarrow import geometry_columns, stated_crs, to_wkb
from geodist.formats.options import Reading
from geodist.formats.source import CHUNK_BYTES, Narrowed, Place, Source, attribute, geometry
from geodist.geometry.crs import Crs
from geodist.geometry.schema import Schema
from geodist.kernels.jit import Box

_DEFAULT_CRS = "OGC:CRS84"
_MOST_BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class ParquetChunk:
    path: Path
    row_groups: Sequence[int]
    boxes: Sequence[Box | None]  # Of each row group, if the file tells.
    encodings: dict[str, str]
    place: Place
    batch_bytes: int

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        rows = min(_MOST_BATCH_ROWS, self.place.rows * self.batch_bytes // max(self.place.bytes, 1) + 1)
        with _opened(self.path, self.place.origin) as parquet:
            present = [name for name in names if name in parquet.schema_arrow.names]
            for batch in parquet.iter_batches(rows, list(self.row_groups), present, use_threads=False):
                yield to_wkb(pa.table(batch), self.encodings)

    def near(self, box: Box, scratch: Path) -> Narrowed:
        kept = {
            group: own
            for group, own in zip(self.row_groups, self.boxes, strict=True)
            if own is None or not (own[2] < box[0] or own[3] < box[1] or own[0] > box[2] or own[1] > box[3])
        }
        return Narrowed((replace(self, row_groups=list(kept), boxes=list(kept.values())),) if kept else (), 0)


def open_geoparquet(path: Path, origin: str, reading: Reading) -> Source:
    with _opened(path, origin) as parquet:
        fields, metadata = parquet.schema_arrow, parquet.metadata
        geo = json.loads((metadata.metadata or {}).get(b"geo", "{}"))
        described: dict[str, Any] = {name: d for name, d in geo.get("columns", {}).items() if name in fields.names}
        leaves = {metadata.schema.column(i).path: i for i in range(metadata.num_columns)}
        logical = {name: metadata.schema.column(i).logical_type for name, i in leaves.items() if name in fields.names}
        native = {name: json.loads(kind.to_json()) for name, kind in logical.items() if "Geo" in str(kind)[:3]}
        # A file with Parquet's own geometry types needs no other metadata.
        geometries = {
            name: ("wkb", _native_crs(details, metadata)) for name, details in native.items() if name not in described
        }
        geometries = (
            geometry_columns(fields)
            | geometries
            | {
                name: (details["encoding"].lower(), stated_crs(details.get("crs", _DEFAULT_CRS)))
                for name, details in described.items()
            }
        )
        # A covering column only repeats the geometry's box.
        coverings = {d["covering"]["bbox"]["xmin"][0] for d in described.values() if "bbox" in d.get("covering", {})}
    columns = tuple(
        geometry(field.name, geometries[field.name][1]) if field.name in geometries else attribute(field)
        for field in fields
        if field.name not in coverings and not field.name.startswith("__index_level_")
    )
    is_spherical = any(details.get("edges", "planar") != "planar" for details in described.values())
    if is_spherical or any(details["Type"] == "Geography" for details in native.values()):
        notice(f"{origin} has spherical edges, and geodist takes all edges as straight lines.")
    primary = geo["primary_column"] if geo.get("primary_column") in geometries else next(iter(geometries), None)
    encodings = {name: encoding for name, (encoding, _) in geometries.items()}

    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    covering = described.get(primary or "", {}).get("covering", {}).get("bbox", {})
    corners = [leaves.get(".".join(covering.get(corner, ()))) for corner in ("xmin", "ymin", "xmax", "ymax")]
    boxes = [_box(group, corners, leaves.get(primary or "")) for group in groups]
    batch_bytes = min(CHUNK_BYTES, reading.batch_bytes)
    most = min(batch_bytes, sum(group.total_byte_size for group in groups) // reading.threads)
    chunks = []
    first_group = first_row = rows = size = 0
    for stop, group in enumerate(groups, start=1):
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if rows and (size >= most or stop == len(groups)):
            chunks.append(
                ParquetChunk(
                    path,
                    range(first_group, stop),
                    boxes[first_group:stop],
                    encodings,
                    Place(origin, first_row, rows, size),
                    batch_bytes,
                )
            )
            first_group, first_row, rows, size = stop, first_row + rows, 0, 0
    return Source(origin, Schema(columns, primary), tuple(chunks))


def _native_crs(details: dict[str, Any], metadata: pq.FileMetaData) -> Crs:
    name = details.get("crs") or _DEFAULT_CRS
    if isinstance(name, str) and name.startswith("projjson:"):
        return stated_crs(metadata.metadata[name.removeprefix("projjson:").encode()].decode())
    return None if name == "srid:0" else stated_crs(name.replace("srid:", "EPSG:") if isinstance(name, str) else name)


def _box(group: pq.RowGroupMetaData, corners: Sequence[int | None], shapes: int | None) -> Box | None:
    """From the statistics of a covering column, or those of Parquet's geometry type."""
    if None not in corners:
        found = [group.column(corner).statistics for corner in corners]
        if all(each is not None and each.has_min_max for each in found):
            box = found[0].min, found[1].min, found[2].max, found[3].max
            return box if box[0] <= box[2] else None
    own = None if shapes is None else group.column(shapes).geo_statistics
    if own is None or None in (box := (own.xmin, own.ymin, own.xmax, own.ymax)):
        return None
    return box if box[0] <= box[2] else None  # Otherwise it reaches across the antimeridian.


@contextmanager
def _opened(path: Path, origin: str) -> Iterator[pq.ParquetFile]:
    kinds = (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException)
    with (
        explained(f"{origin} is truncated, corrupt or not GeoParquet", *kinds),
        pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False, buffer_size=1 << 20) as parquet,
    ):
        yield parquet
