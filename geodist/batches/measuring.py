"""Areas, lengths and distances of a batch's geometry, on the flat arrays of its blocks."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.batches.batch import Values
from geodist.batches.blocks import MemoryBlock
from geodist.errors import explained
from geodist.geometry import wkb
from geodist.geometry.buffers import byte_buffers, present
from geodist.geometry.extents import extent_of
from geodist.geometry.globe.antimeridian import can_be_lonlat, may_wrap, require_lonlat, wrapped
from geodist.geometry.joins import distances as between
from geodist.geometry.joins.index import SpatialIndex, build_index
from geodist.geometry.joins.pairs import ShapeColumn, holds
from geodist.geometry.joins.predicates import Mask
from geodist.geometry.wkb import Objects
from geodist.kernels.index.shapes import EMPTY
from geodist.kernels.jit import Floats, Ints
from geodist.kernels.sizes import AREA, LENGTH, PERIMETER, measure_rows
from geodist.kernels.wkb import decode


def areas(values: Values, on_globe: bool) -> Floats:
    """NaN for null, and 0 for an empty geometry; so too for lengths and perimeters."""
    return _sizes(values, on_globe, AREA)


def lengths(values: Values, on_globe: bool) -> Floats:
    return _sizes(values, on_globe, LENGTH)


def perimeters(values: Values, on_globe: bool) -> Floats:
    return _sizes(values, on_globe, PERIMETER)


def distances(a: Values, b: Values, on_globe: bool) -> Floats:
    """NaN where one is null or empty."""
    return between.distances(on_globe, *_measurable(a, on_globe), *_measurable(b, on_globe))


def within_distance(a: Values, b: Values, limit: float | Floats, on_globe: bool) -> Mask:
    limits = np.array(limit, np.float64, ndmin=1)
    return between.are_within(on_globe, *_measurable(a, on_globe), *_measurable(b, on_globe), limits)


def satisfy(predicate: str, a: Values, b: Values) -> Mask:
    """Row by row. Null and empty geometries match nothing."""
    return holds(predicate, *shapes_of(a), *shapes_of(b))


def presence(values: Values) -> Mask | None:
    """None if no row is null. A stored block remembers that, so that flat functions need not keep its WKB resident."""
    block, name, rows = values

    def find() -> Mask | None:
        return present(block.column(name)) != 0 if block.column(name).null_count else None

    flags = block.derive(("present", name), find)
    return flags if flags is None or rows is None else flags[rows]


def shapes_of(values: Values) -> tuple[ShapeColumn, Ints]:
    """The decoded block, and each row's number in it."""
    block, name, rows = values
    if isinstance(block, MemoryBlock) and ("index", name) not in block.derived:
        # Nothing searches it, so it need not be sorted.
        index = block.derive(("shapes", name), lambda: build_index(block.column(name), "a computed column", True))
    else:
        index = block.index(name)
    numbers = (
        np.arange(len(index.shapes.kinds), dtype=np.int32) if rows is None else np.require(rows, np.int32, ["C", "W"])
    )
    side = ShapeColumn(
        index.shapes, lambda shapes: block.column(name).take(index.rows_of(shapes)), np.empty(0, "u1"), 0
    )
    return side, numbers if index.ranks is None else index.ranks[numbers]


def on_the_map(values: Values) -> Values:
    """Longitudes and latitudes, checked, and with no edge that crosses the antimeridian."""
    values = checked(values)
    return mended(values, "wrapped", lambda: may_wrap(values.block.boxes(values.name)), wrapped)[0]


def mended(
    values: Values, form: str, suspects: Callable[[], Mask], mend: Callable[[Objects], Objects]
) -> tuple[Values, Ints]:
    """The column with some of its block's rows rewritten, and which those are. The block keeps both."""
    block, name, rows = values

    def rewrite() -> tuple[Ints, tuple[pa.Array, SpatialIndex] | None]:
        if not len(chosen := np.flatnonzero(suspects()).astype(np.int32)):
            return chosen, None
        column = block.column(name)
        before = wkb.to_objects(column.take(chosen))
        with explained("GEOS could not mend a geometry", shapely.errors.GEOSException):
            after = mend(before)
        is_new = np.not_equal(*(np.frombuffer(objects.tobytes(), np.intp) for objects in (before, after)))
        if not is_new.any():
            return chosen[is_new], None
        mask = pa.array(np.isin(np.arange(len(column)), chosen[is_new]))
        column = pc.replace_with_mask(column, mask, wkb.from_objects(after[is_new]))
        return chosen[is_new], (column, build_index(column, "a mended column", False))

    changed, new = block.derive((form, name), rewrite)
    return values if new is None else Values(MemoryBlock({"": new[0]}, {("index", ""): new[1]}), "", rows), changed


def checked(values: Values) -> Values:
    """Rows that the query has removed do not count."""
    block, name, _ = values
    if can_be_lonlat(block.derive(("extent", name), lambda: extent_of(block.boxes(name)))):
        return values
    require_lonlat(extent_of(values.boxes()))
    return Values.of(values.array())


def _measurable(values: Values, on_globe: bool) -> tuple[ShapeColumn, Ints]:
    return shapes_of(on_the_map(values) if on_globe else values)


def _sizes(values: Values, on_globe: bool, what: int) -> Floats:
    block, name, rows = values = checked(values) if on_globe else values
    if isinstance(block, MemoryBlock) and rows is None:
        # Measured once and never searched, so it needs no trees.
        paths = block.derived.get(("paths", name)) or decode(*byte_buffers(block.column(name)))[1]
        sizes = np.empty(len(paths.row_starts) - 1)
        measure_rows(on_globe, what, paths, np.arange(len(sizes), dtype=np.int32), sizes)
        return sizes if (flags := presence(values)) is None else np.where(flags, sizes, np.nan)
    side, rows = shapes_of(values)
    repeats = len(rows) > len(side.shapes.kinds)
    measured = np.arange(len(side.shapes.kinds), dtype=np.int32) if repeats else rows
    sizes = np.empty(len(measured))
    measure_rows(on_globe, what, side.shapes.paths, measured, sizes)
    if len(blank := np.flatnonzero(side.shapes.kinds[measured] == EMPTY)):
        sizes[blank[present(side.wkb(measured[blank])) == 0]] = np.nan
    return sizes[rows] if repeats else sizes
