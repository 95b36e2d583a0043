"""Reads a shapefile through GDAL, in ranges of rows."""

import struct
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyogrio.errors
import pyogrio.raw

from geodist.errors import GeodistError, explained
from geodist.formats.dbf_text import DbfText
from geodist.formats.gdal import gdal_path
from geodist.formats.source import CHUNK_BYTES, Place, Source, attribute, geometry
from geodist.geometry.crs import parse_crs
from geodist.geometry.schema import Schema
from geodist.geometry.wkb import WKB, survey
from geodist.kernels.jit import Longs

SUFFIXES = (".shp", ".shx", ".dbf", ".prj", ".cpg")
GEOMETRY = "geometry"

_HEADER_BYTES = 100
_FILE_CODE = 9994
_SMALLEST_CHUNK_ROWS = 16_384
_BATCH_ROWS = 4096  # GDAL holds an object for each row of a batch.
_GDAL_ERRORS = (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, OSError, pa.ArrowException)
_NO_MEASURE, _NAN = struct.pack("<d", -sys.float_info.max), struct.pack("<d", np.nan)
_warnings_lock = threading.Lock()


@dataclass(frozen=True)
class Shapefile:
    path: Path
    origin: str
    text: DbfText
    gdal_names: dict[str, str]  # For each attribute column, in order.
    has_measures: bool

    @contextmanager
    def open(self, measures: str, **options: Any) -> Iterator[tuple[dict[str, Any], pa.RecordBatchReader]]:
        with explained(f"{self.origin} is corrupt or unreadable", *_GDAL_ERRORS), ExitStack() as stack:
            with self.decoding(), _warnings_lock, warnings.catch_warnings():
                # pyogrio says that it drops M values, but they survive in an Arrow stream.
                warnings.filterwarnings("ignore", r"Measured \(M\) geometry")
                opened = pyogrio.raw.open_arrow(
                    stack.enter_context(gdal_path(self.path)),
                    encoding=self.text.gdal_encoding,
                    use_pyarrow=True,
                    return_fids=True,
                    ADJUST_GEOM_TYPE=measures,
                    **options,
                )
                metadata, reader = stack.enter_context(opened)
            yield metadata, reader

    @contextmanager
    def decoding(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, pa.ArrowInvalid) as error:
            raise GeodistError(
                f"{self.origin} has text that is not valid {self.text.codec}. "
                "Name its encoding, as in encoding='cp1252'."
            ) from error


@dataclass(frozen=True)
class ShapefileChunk:
    file: Shapefile
    place: Place

    def read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        file, place = self.file, self.place
        # GDAL picks fields by name whatever its case, so with names alike all are read.
        is_ambiguous = len({name.lower() for name in file.gdal_names.values()}) < len(file.gdal_names)
        wanted = [name for name in file.gdal_names if is_ambiguous or name in names]
        with file.open(
            "NO" if file.has_measures else "FIRST_SHAPE",
            columns=None if is_ambiguous else [file.gdal_names[name] for name in wanted],
            skip_features=place.first_row,
            batch_size=_BATCH_ROWS,
        ) as (_, reader):
            batches = list(islice(reader, ceil(place.rows / _BATCH_ROWS)))
        if not batches:
            return
        batch = pa.concat_batches(batches)
        # The batch runs into the next chunk, the more so as GDAL passes over deleted records.
        records = batch.column(0).to_numpy()
        batch = batch.slice(0, np.searchsorted(records, place.first_row + place.rows))
        shapes = batch.columns[-1]
        if shapes.null_count:
            _check_null_shapes(file, records[: len(batch)][shapes.is_null().to_numpy(zero_copy_only=False)])
        columns = {GEOMETRY: pc.replace_substring(shapes, _NO_MEASURE, _NAN) if file.has_measures else shapes}
        with file.decoding():
            for name, field, values in zip(wanted, list(batch.schema)[1:-1], batch.columns[1:-1], strict=True):
                width = int((field.metadata or {}).get(b"GDAL:OGR:width", 0))
                is_text = pa.types.is_string(field.type)
                columns[name] = file.text.values(values, width) if is_text else values
        yield pa.table(columns)


def open_shapefile(path: Path, origin: str, encoding: str | None, threads: int) -> Source:
    with explained(f"Cannot read {origin}", OSError):
        rows, size = _check_sizes(path, origin)
        file = Shapefile(path, origin, DbfText.of(encoding, sidecar(path, ".cpg"), origin), {}, has_measures=False)
    # By default GDAL keeps M values only if the first shape has them. Looking at all shapes is done once, here.
    with file.open("ALL_SHAPES", batch_size=1024) as (metadata, reader):
        fields = list(reader.schema)[1:-1]
        shapes = next((batch.columns[-1] for batch in reader if batch.columns[-1].null_count < len(batch)), None)
    has_measures = shapes is not None and bool((survey(shapes.cast(WKB)).type_codes > 2000).any())
    with file.decoding():
        gdal_names: dict[str, str] = {}
        for field in fields:
            name = file.text.name(field.name)
            while name == GEOMETRY or name in gdal_names:
                name += "_"
            gdal_names[name] = field.name
    columns = [attribute(field.with_name(name)) for name, field in zip(gdal_names, fields, strict=True)]
    if metadata["crs"] is None and (projection := sidecar(path, ".prj")) and projection.stat().st_size:
        raise GeodistError(f"The .prj file of {origin} is corrupt. Remove it and give crs= instead.")
    schema = Schema((*columns, geometry(GEOMETRY, parse_crs(metadata["crs"]))), GEOMETRY)

    file = Shapefile(path, origin, file.text, gdal_names, has_measures)
    step = ceil(rows / max(1, ceil(size / CHUNK_BYTES), min(threads, rows // _SMALLEST_CHUNK_ROWS))) or 1
    places = (Place(origin, first, min(step, rows - first), size * step // rows) for first in range(0, rows, step))
    return Source(origin, schema, tuple(ShapefileChunk(file, place) for place in places))


def sidecar(path: Path, suffix: str) -> Path | None:
    return next(filter(Path.is_file, (path.with_suffix(suffix), path.with_suffix(suffix.upper()))), None)


def _check_sizes(path: Path, origin: str) -> tuple[int, int]:
    """The number of records and their bytes. GDAL reads a truncated file as fewer rows or as null shapes."""
    index, attributes = sidecar(path, ".shx"), sidecar(path, ".dbf")
    if index is None:
        raise GeodistError(f"The .shx file of {origin} is missing.")
    size, index_size = (
        _checked_size(file, origin, ">i20xi", lambda code, words: 2 * words if code == _FILE_CODE else -1)[0]
        for file in (path, index)
    )
    rows = (index_size - _HEADER_BYTES) // 8
    if attributes is not None:
        dbf_size, (records, *_) = _checked_size(attributes, origin, "<4xIHH", lambda n, head, row: head + n * row)
        if records != rows:
            raise GeodistError(f"{origin} is corrupt: it has {rows:,} shapes, but {records:,} records in its .dbf.")
        size += dbf_size
    return rows, size


def _checked_size(path: Path, origin: str, layout: str, promised: Callable[..., int]) -> tuple[int, tuple[int, ...]]:
    """The size that a file's header promises, and the header's fields."""
    problem = f"The {path.suffix} file of {origin} is truncated or corrupt"
    with explained(problem, struct.error), path.open("rb") as file:
        fields = struct.unpack(layout, file.read(struct.calcsize(layout)))
    size, actual = promised(*fields), path.stat().st_size
    if size <= 0:
        raise GeodistError(f"{problem}: its header is not that of a shapefile.")
    if size > actual:
        raise GeodistError(f"{problem}: it has {actual:,} bytes, and its header promises {size:,}.")
    return size, fields


def _check_null_shapes(file: Shapefile, records: Longs) -> None:
    """GDAL gives a null for a record that it cannot parse, just as for one that has no shape or no points."""
    index = np.memmap(sidecar(file.path, ".shx") or file.path, ">u4", "r", _HEADER_BYTES, (records.max() + 1, 2))
    starts, lengths = 2 * index[records].astype(np.int64).T
    content = np.memmap(file.path, np.uint8, "r")
    # A record is its number, its length, its type, a box, and then its counts of parts and points.
    head = content[np.minimum(starts[:, None] + np.arange(52), len(content) - 1)]
    has_type = head[:, 8:12].any(axis=1)
    is_null = ~has_type & (head[:, 4:8].any(axis=1) | (lengths <= 4))
    is_empty = has_type & (lengths >= 40) & (lengths <= 80) & ~head[:, 44:48].any(axis=1)
    sound = (starts + 8 <= len(content)) & (is_null | is_empty | (lengths == 0))
    if not sound.all():
        raise GeodistError(f"{file.origin} is corrupt: the shape in row {records[np.argmin(sound)]} cannot be read.")
