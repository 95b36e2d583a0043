"""Unions of many geometries at once."""

import numpy as np
import pyarrow as pa
import shapely

from geodist.geometry import wkb
from geodist.geometry.cut import repaired, single_parts, without_empty_parts
from geodist.geometry.functions.signatures import Lists
from geodist.geometry.functions.vertices import without_gaps
from geodist.geometry.joins.predicates import Mask
from geodist.geometry.wkb import Objects, is_valid
from geodist.kernels.jit import Ints
from geodist.kernels.keys.buckets import group_rows


def united(geometries: Objects, owners: Ints, length: int) -> Objects:
    """The union of each owner's geometries, or None. Owners with about as many share one call of GEOS."""
    rows, starts = group_rows(owners.astype(np.int32), length)
    counts, padded, unions = np.diff(starts), np.append(geometries[rows], np.array(None)), np.full(length, None)
    classes = np.frexp(counts)[1]
    for size_class in np.unique(classes[counts > 0]):
        chosen = np.flatnonzero(classes == size_class)
        places = np.arange(counts[chosen].max())
        table = padded[np.where(places < counts[chosen, None], starts[chosen, None] + places, -1)]
        unions[chosen] = without_gaps(shapely.union_all(table, axis=1))
    return unions


def union_of_lists(lists: Lists) -> Objects:
    members = without_empty_parts(repaired(wkb.to_objects(lists.members))[0])
    # GEOS would keep an empty member in a collection with the others.
    has_solid = np.bincount(lists.owners, ~shapely.is_empty(members), lists.length) > 0
    members = np.where(shapely.is_empty(members) & has_solid[lists.owners], np.array(None), members)
    return united(members, lists.owners, lists.length)


def are_parts(column: pa.Array) -> Mask:
    """Whether each row is one valid point, line or polygon already."""
    geometries = wkb.to_objects(column)
    is_single = shapely.get_type_id(geometries) < shapely.GeometryType.MULTIPOINT
    geometries[~is_single] = None
    return np.asarray(is_valid(geometries) & ~shapely.is_empty(geometries))


def valid_parts(column: pa.Array, is_part: Mask) -> tuple[pa.Array, Ints, int]:
    """The valid points, lines and polygons of a column, the row of each, and how many rows had to be repaired."""
    others = wkb.to_objects(column.filter(~is_part))
    mended, repairs = repaired(others)
    parts, owners = single_parts(mended)
    # What has collapsed in the repair would be a stray line or point.
    is_whole = shapely.get_dimensions(parts) == shapely.get_dimensions(others)[owners]
    is_whole |= shapely.get_type_id(others)[owners] == shapely.GeometryType.GEOMETRYCOLLECTION
    rows = np.concatenate([np.flatnonzero(is_part), np.flatnonzero(~is_part)[owners[is_whole]]])
    return pa.concat_arrays([column.filter(is_part), wkb.from_objects(parts[is_whole])]), rows.astype(np.int32), repairs


def components(length: int, a: Ints, b: Ints) -> Ints:
    """For each item, the least one that the links from `a` to `b` connect it with."""
    roots = np.arange(length, dtype=np.int32)
    while len(a):
        np.minimum.at(roots, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
        apart = roots[a] != roots[b]
        a, b = roots[a[apart]], roots[b[apart]]
    return roots
