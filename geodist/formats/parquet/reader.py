"""Reads GeoParquet and plain Parquet, in runs of row groups."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from geodist.errors import GeodistError, explained
from geodist.formats.geoarrow import (
    DEFAULT_CRS,
    METADATA_ERRORS,
    SPHERICAL,
    geo_metadata,
    geometry_columns,
    stated_crs,
    to_wkb,
)
from geodist.formats.options import Reading
from geodist.formats.source import Narrowed, Place, Source, attribute, geometry, unique_names, with_enums
from geodist.geometry.crs import Crs
from geodist.geometry.schema import Column, Schema
from geodist.kernels.jit import Box
from geodist.settings import settings

_MOST_BATCH_ROWS = 1 << 18
_NANOSECOND_REACH = 2**63 // 1000  # In microseconds.


@dataclass(frozen=True)
class ParquetFile:
    path: Path
    encodings: dict[str, str]
    stored_names: dict[str, str]
    counters: dict[str, range]  # The index that pandas keeps in the metadata alone.
    int96_unit: str
    batch_bytes: int


class RowGroup(NamedTuple):
    number: int
    first_row: int
    rows: int
    bytes: int
    box: Box | None  # If the file tells.


@dataclass(frozen=True)
class ParquetChunk:
    file: ParquetFile
    groups: Sequence[RowGroup]  # Neighbours in the file.
    origin: str

    @property
    def place(self) -> Place:
        rows, size = sum(group.rows for group in self.groups), sum(group.bytes for group in self.groups)
        return Place(self.origin, self.groups[0].first_row, rows, size)

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        file, place = self.file, self.place
        rows, start = min(_MOST_BATCH_ROWS, place.rows * file.batch_bytes // max(place.bytes, 1) + 1), place.first_row
        ours = {file.stored_names[name]: name for name in names if name in file.stored_names}
        with _opened(file.path, place.origin, file.int96_unit) as parquet:
            for batch in parquet.iter_batches(
                rows, [group.number for group in self.groups], list(ours), use_threads=False
            ):
                columns = {name: batch[stored] for stored, name in ours.items()}
                for name, counter in file.counters.items():
                    columns[name] = pa.array(counter.start + counter.step * np.arange(start, start + len(batch)))
                yield to_wkb(pa.table(columns or {"": pa.nulls(len(batch))}), file.encodings)
                start += len(batch)

    def near(self, box: Box, scratch: Path) -> Narrowed:
        def is_near(group: RowGroup) -> bool:
            own = group.box
            return own is None or not (own[2] < box[0] or own[3] < box[1] or own[0] > box[2] or own[1] > box[3])

        return Narrowed(
            tuple(replace(self, groups=list(run)) for near, run in groupby(self.groups, is_near) if near), 0
        )


def open_geoparquet(path: Path, origin: str, reading: Reading) -> Source:
    unit = _int96_unit(path, origin)
    with _opened(path, origin, unit) as parquet:
        metadata = parquet.metadata
        fields = parquet.schema_arrow
    with explained(f"Cannot understand the metadata of {origin}", *METADATA_ERRORS):
        fields = fields.with_metadata({**(fields.metadata or {}), **(metadata.metadata or {})})
        described = geo_metadata(fields)["columns"]
        leaves = {metadata.schema.column(i).path: i for i in range(metadata.num_columns)}
        logical = {name: metadata.schema.column(i).logical_type for name, i in leaves.items() if name in fields.names}
        native = {name: json.loads(kind.to_json()) for name, kind in logical.items() if "Geo" in str(kind)[:3]}
        # A file with Parquet's own geometry types needs no other metadata.
        geometries = geometry_columns(fields) | {
            name: ("wkb" + SPHERICAL if details["Type"] == "Geography" else "wkb", _native_crs(details, metadata))
            for name, details in native.items()
            if name not in described
        }
        primary = next(iter(geometries), None)
        # A covering column only repeats the geometry's box.
        coverings = {d["covering"]["bbox"]["xmin"][0] for d in described.values() if "bbox" in d.get("covering", {})}
        stored_names, counters = _pandas_names(fields, metadata.num_rows)
    stored_names = {name: stored for name, stored in stored_names.items() if stored not in coverings}
    columns = [Column(name, pa.int64()) for name in counters] + [
        geometry(name, geometries[name][1]) if name in geometries else attribute(fields.field(stored).with_name(name))
        for name, stored in stored_names.items()
    ]
    encodings = {name: encoding for name, (encoding, _) in geometries.items()}
    file = ParquetFile(path, encodings, stored_names, counters, unit, min(settings.chunk_bytes, reading.batch_bytes))

    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    covering = described.get(primary or "", {}).get("covering", {}).get("bbox", {})
    corners = [leaves.get(".".join(covering.get(corner, ()))) for corner in ("xmin", "ymin", "xmax", "ymax")]
    most = min(file.batch_bytes, sum(group.total_byte_size for group in groups) // reading.threads)
    is_spherical = encodings.get(primary or "", "").endswith(SPHERICAL)  # Such edges may leave their vertices' box.
    runs: list[list[RowGroup]] = []
    first_row, size = 0, most
    for number, group in enumerate(groups):
        if group.num_rows:
            if size >= most:
                runs.append([])
                size = 0
            box = None if is_spherical else _box(group, corners, leaves.get(primary or ""))
            runs[-1].append(RowGroup(number, first_row, group.num_rows, group.total_byte_size, box))
            first_row, size = first_row + group.num_rows, size + group.total_byte_size
    source = Source(origin, Schema(tuple(columns), primary), tuple(ParquetChunk(file, run, origin) for run in runs))
    return with_enums(source, pa.schema(fields.field(stored).with_name(name) for name, stored in stored_names.items()))


def _pandas_names(fields: pa.Schema, rows: int) -> tuple[dict[str, str], dict[str, range]]:
    """The stored name of each column, and an index that is just a range. Unnamed row numbers are left out."""
    if len(set(fields.names)) < len(fields.names):
        raise ValueError(f"two columns have the same name: {', '.join(fields.names)}")
    levels = (fields.pandas_metadata or {}).get("index_columns", ())
    names = {}
    for field in fields:
        if not field.name.startswith("__index_level_"):
            names[field.name] = field.name
        elif not pa.types.is_integer(field.type):
            names[unique_names(["index"], [*fields.names, *names])[0]] = field.name
    ranges = [level for level in levels if isinstance(level, dict) and level["name"] not in (None, *names)]
    counters = {str(level["name"]): range(level["start"], level["stop"], level["step"]) for level in ranges}
    # The metadata may be left from a longer table.
    return names, {name: counter for name, counter in counters.items() if len(counter) == rows}


def _int96_unit(path: Path, origin: str) -> str:
    """Spark's timestamps reach to the year 9999 and have nanoseconds, but no Arrow type has both."""

    def ticks(parquet: pq.ParquetFile, leaf: str) -> Iterator[np.ndarray]:
        for batch in parquet.iter_batches(columns=[leaf]):
            values = batch.column(0)
            while pa.types.is_nested(values.type):
                values = values.flatten()[0] if pa.types.is_struct(values.type) else values.values
            yield values.cast(pa.int64()).fill_null(0).to_numpy()

    with _opened(path, origin, "ns") as fine:
        leaves = [
            leaf.path for leaf in map(fine.schema.column, range(len(fine.schema))) if leaf.physical_type == "INT96"
        ]
        if not any((nanos % 1000).any() for leaf in leaves for nanos in ticks(fine, leaf)):
            return "us"
        far, with_nanos = set(), set()
        with _opened(path, origin, "us") as coarse:
            for leaf in leaves:
                for nanos, micros in zip(ticks(fine, leaf), ticks(coarse, leaf), strict=True):
                    is_far = abs(micros) >= _NANOSECOND_REACH
                    far |= {leaf} if is_far.any() else set()
                    with_nanos |= {leaf} if (nanos[~is_far] % 1000).any() else set()
    if far and with_nanos:
        raise GeodistError(
            f"{origin} has nanoseconds in {min(with_nanos)!r} and years beyond 1678 to 2262 in {min(far)!r}, and no "
            "type holds both. Pass pyarrow.parquet.read_table(path, coerce_int96_timestamp_unit='us') instead."
        )
    return "ns" if with_nanos else "us"


def _native_crs(details: dict[str, Any], metadata: pq.FileMetaData) -> Crs:
    name = details.get("crs") or DEFAULT_CRS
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
def _opened(path: Path, origin: str, int96_unit: str) -> Iterator[pq.ParquetFile]:
    options = {"page_checksum_verification": True, "pre_buffer": False, "buffer_size": 1 << 20}
    try:
        with pq.ParquetFile(path, coerce_int96_timestamp_unit=int96_unit, **options) as parquet:
            yield parquet
    except MemoryError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        is_sound = getattr(error, "errno", None) or isinstance(error, NotImplementedError) or "crypt" in str(error)
        problem = f"Cannot read {origin}" if is_sound else f"{origin} is truncated, corrupt or not Parquet"
        raise GeodistError(f"{problem}: {error}") from error
