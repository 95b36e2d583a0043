"""Tests or cuts each row of a column against one geometry."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.batches.batch import Values
from geodist.batches.blocks import MemoryBlock
from geodist.batches.context import Context
from geodist.batches.pairs import Matchable, matching_positions
from geodist.errors import explained
from geodist.geometry import wkb
from geodist.geometry.crs import Crs
from geodist.geometry.cut import cut
from geodist.geometry.extents import extent_of, meeting
from geodist.geometry.globe.antimeridian import kept_on_the_map
from geodist.geometry.joins.predicates import Mask


def cut_at(
    values: Values, region: bytes, crs: Crs, what: str, context: Context, keeps_dimension: bool = True
) -> Values:
    """Rows that lie wholly in the region stay as they are. Those of which nothing is left become empty."""
    on_edge = ~matches(values, indexed(region, context), "covered_by")
    if not on_edge.any():
        return values
    column = values.array()
    with explained(f"GEOS could not cut a geometry of {what!r}", shapely.errors.GEOSException):
        pieces, repaired = cut(wkb.to_objects(column.filter(on_edge)), shapely.from_wkb(region), keeps_dimension)
    context.metrics[what, "repaired"] += repaired
    return Values.of(pc.replace_with_mask(column, pa.array(on_edge), wkb.from_objects(kept_on_the_map(pieces, crs))))


def matches(values: Values, other: Matchable, predicate: str, other_is_first: bool = False) -> Mask:
    """Whether each row stands in that relation to one geometry."""
    mask, near = np.zeros(len(values.boxes().xmin if values.rows is None else values.rows), np.bool_), None
    if isinstance(values.block, MemoryBlock) and values.rows is None:
        # No later query uses this block's index, so it is made only of the rows near the geometry.
        near = np.flatnonzero(meeting(values.boxes(), extent_of(other.input.shapes.boxes))).astype(np.int32)
        values = Values.of(values.array().take(near))
    left, right = (other, Matchable(values)) if other_is_first else (Matchable(values), other)
    for pairs in matching_positions(left, right, predicate):
        mask[pairs[other_is_first] if near is None else near[pairs[other_is_first]]] = True
    return mask


def indexed(geometry: bytes, context: Context) -> Matchable:
    return context.reused.get(geometry, lambda: Matchable(Values.of(wkb.from_bytes(geometry))), lambda _: 0)
