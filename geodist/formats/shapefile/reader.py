"""Reads a shapefile through GDAL, in ranges of rows."""

import struct
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodist.errors import GeodistError, explained
from geodist.formats.archives import new_folder
from geodist.formats.gdal.streams import GEOMETRY, open_stream
from geodist.formats.options import ENCODING_HINT, Reading
from geodist.formats.shapefile.dbf_cells import DbfCells
from geodist.formats.shapefile.dbf_text import DbfText
from geodist.formats.shapefile.records import HEADER_BYTES, copy_attributes, copy_shapes, records_near, write_index
from geodist.formats.source import Narrowed, Place, Source, attribute, converted, geometry, unique_names
from geodist.formats.type_inference import TEXT
from geodist.geometry.crs import Crs, parse_crs
from geodist.geometry.schema import Column, Schema
from geodist.geometry.wkb import WKB, survey
from geodist.kernels.jit import Box, Longs
from geodist.settings import settings

_SUFFIXES = (".shp", ".shx", ".dbf", ".prj", ".cpg")
_FILE_CODE = 9994
_NO_MEASURE, _NAN = struct.pack("<d", -sys.float_info.max), struct.pack("<d", np.nan)
_WORTH_COPYING = 0.5  # The share of the rows in a chunk.

# DbfCells reads these values again.
warnings.filterwarnings("ignore", "Value .* parsed incompletely", RuntimeWarning, __name__)


@dataclass(frozen=True)
class Shapefile:
    path: Path
    origin: str
    text: DbfText
    gdal_names: dict[str, str]  # For each attribute column, in order.
    has_measures: bool
    as_text: Sequence[str] = ()

    @property
    def has_shapes(self) -> bool:
        return self.path.suffix.lower() == ".shp"

    @contextmanager
    def open(self, measures: str, **options: Any) -> Iterator[tuple[dict[str, Any], pa.RecordBatchReader]]:
        options |= {"encoding": self.text.gdal_encoding, "return_fids": True, "ADJUST_GEOM_TYPE": measures}
        with self.decoding(), open_stream(self.path, self.origin, **options) as opened:
            yield opened

    @contextmanager
    def decoding(self) -> Iterator[None]:
        with explained(f"{self.origin} {self._bad_text}", UnicodeError):
            yield

    def values(self, name: str, field: pa.Field, values: pa.Array, records: Longs) -> pa.Array:
        """What the records hold, given what GDAL makes of it."""
        if not len(records) or pa.types.is_boolean(field.type):
            return values
        if pa.types.is_string(field.type):
            decode = partial(self.text.values, width=int((field.metadata or {}).get(b"GDAL:OGR:width", 0)))
            return converted(decode, values, self.origin, int(records[0]), self._bad_text)
        cells = DbfCells.of(sidecar(self.path, ".dbf") or self.path, list(self.gdal_names).index(name), records)
        return cells.texts() if name in self.as_text else cells.checked(values, name, self.origin)

    @property
    def _bad_text(self) -> str:
        return f"has text that is not valid {self.text.codec}. {ENCODING_HINT}"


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
            batch_size=settings.shapefile_batch_rows,
        ) as (_, reader):
            batches = list(islice(reader, ceil(place.rows / settings.shapefile_batch_rows)))
        if not batches:
            return
        batch = pa.concat_batches(batches)
        # The batch runs into the next chunk, the more so as GDAL passes over deleted records.
        records = batch.column(0).to_numpy()
        batch = batch.slice(0, np.searchsorted(records, place.first_row + place.rows))
        columns = {}
        if file.has_shapes:
            shapes = batch.columns[-1]
            if shapes.null_count:
                _check_null_shapes(file, records[: len(batch)][shapes.is_null().to_numpy(zero_copy_only=False)])
            columns[GEOMETRY] = pc.replace_substring(shapes, _NO_MEASURE, _NAN) if file.has_measures else shapes
        for name, field, values in zip(wanted, list(batch.schema)[1:], batch.columns[1:], strict=False):
            columns[name] = file.values(name, field, values, records[: len(batch)])
        yield pa.table(columns)

    def near(self, box: Box, scratch: Path) -> Narrowed:
        """The few records near the box become a shapefile of their own, so that GDAL parses no others."""
        file, place = self.file, self.place
        rows = range(place.first_row, place.first_row + place.rows)
        with explained(f"Cannot read {file.origin}", OSError):
            found = records_near(file.path, sidecar(file.path, ".shx") or file.path, rows, box)
            if found is None or found[0].mean() > _WORTH_COPYING:
                return Narrowed((self,), 0)
            kept, starts, stops = found
            path, count, deleted = new_folder(scratch) / "near.shp", int(kept.sum()), 0
            if attributes := sidecar(file.path, ".dbf"):
                deleted = copy_attributes(attributes, rows, kept, path.with_suffix(".dbf"))
            if not count:
                return Narrowed((), len(rows) - deleted)
            copy_shapes(file.path, starts[kept], stops[kept], path)
        place = replace(place.counting_near(), rows=count, bytes=place.bytes * count // place.rows)
        chunk = ShapefileChunk(replace(file, path=path, origin=place.origin), place)
        return Narrowed((chunk,), len(rows) - count - deleted)


def open_shapefile(path: Path, origin: str, reading: Reading) -> Source:
    """A .dbf file with no .shp file beside it is a table without geometry."""
    with explained(f"Cannot read {origin}", OSError):
        path, threads = indexed(sidecar(path, ".shp") or path, origin, reading.disk), reading.threads
        rows, size = _check_sizes(path, origin)
        text = DbfText.of(reading.options.encoding, sidecar(path, ".cpg"), sidecar(path, ".dbf"), origin)
    file = Shapefile(path, origin, text, {}, has_measures=False)
    # By default GDAL keeps M values only if the first shape has them. Looking at all shapes is done once, here.
    try:
        with file.open("ALL_SHAPES", batch_size=1024) as (metadata, reader):
            fields = list(reader.schema)[1 : -1 if file.has_shapes else None]
            columns_of_shapes = (batch.columns[-1] for batch in (reader if file.has_shapes else ()))
            shapes = next((column for column in columns_of_shapes if column.null_count < len(column)), None)
    except GeodistError:
        _projection(path, origin)  # GDAL's message would not name this cause.
        raise
    has_measures = shapes is not None and bool((survey(shapes.cast(WKB)).type_codes > 2000).any())
    with file.decoding():
        names = unique_names([text.name(field.name) for field in fields], [GEOMETRY] * file.has_shapes)
    gdal_names = {name: field.name for name, field in zip(names, fields, strict=True)}
    columns = [attribute(field.with_name(name)) for name, field in zip(gdal_names, fields, strict=True)]
    if file.has_shapes:
        columns.append(geometry(GEOMETRY, parse_crs(metadata["crs"]) or _projection(path, origin)))
    schema = Schema(tuple(columns), GEOMETRY if file.has_shapes else None)
    as_text = [schema[name].name for name in reading.options.as_text or () if name != schema.geometry]
    schema = replace(schema, columns=tuple(Column(c.name, TEXT) if c.name in as_text else c for c in columns))

    file = Shapefile(path, origin, file.text, gdal_names, has_measures, as_text)
    chunks = ceil(size / min(settings.chunk_bytes, reading.batch_bytes))
    step = ceil(rows / max(1, chunks, min(threads, rows // settings.smallest_chunk_rows))) or 1
    places = (Place(origin, first, min(step, rows - first), size * step // rows) for first in range(0, rows, step))
    return Source(origin, schema, tuple(ShapefileChunk(file, place) for place in places))


def _projection(path: Path, origin: str) -> Crs:
    """For a .prj file that GDAL cannot read, such as one with just a code."""
    file = sidecar(path, ".prj")
    if file is None or not (text := file.read_text("utf-8-sig", "replace").strip()):
        return None
    try:
        return parse_crs(text)
    except GeodistError:
        raise GeodistError(f"The .prj file of {origin} holds no known CRS. Remove it and give crs= instead.") from None


def sidecar(path: Path, suffix: str) -> Path | None:
    """GDAL knows these two spellings of a suffix."""
    return next(filter(Path.is_file, (path.with_suffix(suffix), path.with_suffix(suffix.upper()))), None)


def indexed(path: Path, origin: str, scratch: Path) -> Path:
    """The shapefile, or else links to its files, under the names that GDAL looks for and with a .shx file made anew."""
    # On Windows, where most are made, the case of a name does not matter.
    alike = [file for file in path.parent.iterdir() if file.stem.lower() == path.stem.lower()]
    alike.sort(key=lambda file: file.stem == path.stem)
    files = {file.suffix.lower(): file for file in alike if file.suffix.lower() in _SUFFIXES}
    if ".shp" not in files or (".shx" in files and all(sidecar(path, suffix) for suffix in files)):
        return path
    linked = new_folder(scratch) / "linked.shp"
    for suffix, file in files.items():
        linked.with_suffix(suffix).symlink_to(file)
    if ".shx" not in files:
        write_index(linked, _shape_file_size(linked, origin), linked.with_suffix(".shx"), origin)
    return linked


def _check_sizes(path: Path, origin: str) -> tuple[int, int]:
    """The number of records and their bytes. GDAL reads a truncated file as fewer rows or as null shapes."""
    rows = size = 0
    if attributes := sidecar(path, ".dbf"):
        size, (rows, *_) = _checked_size(attributes, origin, "<4xIHH", lambda n, head, row: head + n * row)
    if path.suffix.lower() != ".shp":
        return rows, size
    size += _shape_file_size(path, origin)
    shapes = (_shape_file_size(sidecar(path, ".shx") or path, origin) - HEADER_BYTES) // 8
    if attributes and shapes != rows:
        raise GeodistError(f"{origin} is corrupt: it has {shapes:,} shapes, but {rows:,} records in its .dbf.")
    return shapes, size


def _shape_file_size(path: Path, origin: str) -> int:
    def promised(code: int, words: int) -> int:
        return 2 * words if code == _FILE_CODE and 2 * words >= HEADER_BYTES else -1

    return _checked_size(path, origin, ">i20xi", promised)[0]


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
    index = np.memmap(sidecar(file.path, ".shx") or file.path, ">u4", "r", HEADER_BYTES, (records.max() + 1, 2))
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
