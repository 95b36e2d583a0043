"""What a task does with its rows in an export."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.batches.batch import Batch, Values, resized
from geodist.errors import explained
from geodist.expressions.flat import FlatValues
from geodist.formats.gdal.contents import Contents, contents_of
from geodist.formats.parquet.writer import Part, write_parquet
from geodist.geometry.buffers import single
from geodist.geometry.crs import Crs
from geodist.geometry.globe.antimeridian import is_geographic, may_wrap, wrapped
from geodist.geometry.reprojection import transformed
from geodist.geometry.schema import Schema
from geodist.geometry.wkb import from_objects, survey, to_objects
from geodist.operators.sinks import spill_bytes
from geodist.storage.spill import Segment, spill
from geodist.storage.stores.base import Scratch


def bounded_tables(batches: Iterator[Batch], schema: Schema, size: int) -> Iterator[pa.Table]:
    return (batch.to_arrow(schema) for batch in resized(batches, schema, size))


@dataclass(frozen=True)
class WritePart:
    """Writes a partition as Parquet, unless it has no rows. Each attempt at a task has a file of its own."""

    schema: Schema
    scratch: Scratch
    compression: str
    batch_bytes: int

    def __call__(self, batches: Iterator[Batch]) -> Part | None:
        if (first := next(batches, None)) is None:
            return None
        path = f"{self.scratch.path}/{uuid.uuid4().hex}"
        tables = bounded_tables(chain([first], batches), self.schema, spill_bytes(self.batch_bytes))
        with (
            explained(f"A worker cannot write in {self.scratch.path}", OSError, pa.ArrowException),
            self.scratch.store.writing(path) as file,
        ):
            return Part(path, write_parquet(file, tables, self.schema, self.compression))


@dataclass(frozen=True)
class Stage:
    """Keeps a partition in scratch files, and tells what each holds."""

    schema: Schema
    scratch: Scratch
    batch_bytes: int
    lonlat: Crs = None  # Into which the geometry is reprojected.

    def __call__(self, batches: Iterator[Batch]) -> list[tuple[Segment, Contents]]:
        tables = map(self._reprojected, bounded_tables(batches, self.schema, spill_bytes(self.batch_bytes)))
        return [(spill(table, self.scratch), contents_of(table, self.schema)) for table in tables]

    def _reprojected(self, table: pa.Table) -> pa.Table:
        if self.lonlat is None or (name := self.schema.geometry) is None:
            return table
        shapes = _in_lonlat(single(table[name]), self.schema.crs, self.lonlat)
        return table.set_column(table.column_names.index(name), name, shapes)


def _in_lonlat(shapes: pa.Array, source: Crs, target: Crs) -> pa.Array:
    """What crosses the antimeridian is cut there, or a map would draw it the other way round the world."""

    def moved(column: pa.Array) -> pa.Array:
        result = transformed(FlatValues(Values.of(column), len(column)), source, target)
        return result if isinstance(result, pa.Array) else from_objects(result)

    result = moved(shapes)
    if is_geographic(source) or not (is_wide := may_wrap(survey(result).boxes)).any():
        return result
    # Only points along a long edge tell which way round it goes.
    wide = to_objects(shapes.filter(is_wide))
    dense = to_objects(moved(from_objects(shapely.segmentize(wide, np.maximum(shapely.length(wide), 1) / 16))))
    cut = wrapped(dense)
    is_cut = ~shapely.equals_exact(cut, dense) & ~shapely.has_m(wide)
    is_wide[is_wide] = is_cut
    return pc.replace_with_mask(result, is_wide, from_objects(cut[is_cut]))
