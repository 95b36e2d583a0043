"""Makes geometry from numbers and other geometry. Where it can, it writes WKB directly."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.geometry import wkb
from geodist.geometry.functions.signatures import Flat, Lists, Unwritten
from geodist.geometry.wkb import WKB, Objects
from geodist.kernels.index.shapes import LINES, Paths
from geodist.kernels.jit import Floats, Longs

# WKB's type codes. Z adds 1000 and M 2000.
POINT, LINE, POLYGON, MULTI, COLLECTION, FLAVOUR = 1, 2, 3, 3, 7, 1000
# Not through pa.scalar, which imports pandas and so slows every start.
_NO_BYTES = pa.Array.from_buffers(WKB, 1, [None, pa.py_buffer(bytes(16)), pa.py_buffer(b"")])[0]


def points(x: Floats, y: Floats, z: Floats | None = None) -> pa.Array:
    return records(POINT, x, y) if z is None else records(POINT + FLAVOUR, x, y, z)


def line_between(start: Flat, end: Flat) -> Unwritten | pa.Array:
    a, b, count = start.boxes(), end.boxes(), len(start)
    if not ((start.type_codes() == POINT) & (end.type_codes() == POINT) & ~np.isnan(a.xmin + b.xmin)).all():
        return line_through(paired(start, end))
    rows, x, y = np.arange(count + 1, dtype=np.int32), *(np.c_[a[axis], b[axis]].ravel() for axis in (0, 1))
    paths = Paths(rows, 2 * rows, np.full(count, LINES, np.uint8), x, y)
    return Unwritten(paths, lambda: records(LINE, np.full(count, 2, np.uint32), a.xmin, a.ymin, b.xmin, b.ymin))


def line_through(lists: Lists) -> pa.Array:
    """Null where there are fewer than two vertices. It has Z or M if any member has, with 0 for the others."""
    members = wkb.to_objects(lists.members)
    if ((shapely.get_dimensions(members) == 2) & ~shapely.is_empty(members)).any():
        raise ValueError("ST_MakeLine takes points and lines, not polygons")
    vertices, member_of = vertices_of(members)
    owners, flavours = lists.owners[member_of], np.zeros(lists.length, np.int64)
    np.bitwise_or.at(flavours, lists.owners, flavours_of(members))
    # A line that starts where the member before it ended does not repeat that vertex.
    kept = np.ones(len(owners), np.bool_)
    kept[1:] = (np.diff(member_of) == 0) | (np.diff(owners) != 0) | (vertices[1:, :2] != vertices[:-1, :2]).any(axis=1)
    kept |= shapely.get_dimensions(members)[member_of] == 0
    return written_paths(LINE, np.nan_to_num(vertices[kept]), owners[kept], flavours, least=2)


def vertices_of(geometries: Objects) -> tuple[Floats, Longs]:
    """x, y, z and m of each vertex, and the position of its geometry."""
    vertices, owners = shapely.get_coordinates(geometries, include_z=True, include_m=True, return_index=True)
    return vertices, owners


def flavours_of(geometries: Objects) -> Longs:
    """1 for Z, 2 for M and 3 for both."""
    return np.asarray(shapely.has_z(geometries) + 2 * shapely.has_m(geometries))


def written_paths(shape: int, vertices: Floats, owners: Any, flavours: Longs, least: int = 1) -> pa.Array:
    """A point, a line or a polygon of one ring for each flavour, or null where it would have too few vertices."""
    counts = np.bincount(owners, minlength=len(flavours)).astype(np.uint32)
    is_written = np.array([[1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 0, 1], [1, 1, 1, 1]], np.bool_)[flavours]
    numbers = vertices[is_written[owners]] if flavours.any() else vertices[:, :2].ravel()
    offsets = 8 * np.r_[0, (counts * is_written.sum(axis=1)).cumsum()]
    bodies = pa.Array.from_buffers(WKB, len(counts), [None, pa.py_buffer(offsets), pa.py_buffer(numbers)])
    sizes = {POINT: (), LINE: (counts,), POLYGON: (np.ones_like(counts), counts)}[shape]
    separators = pc.if_else(counts >= least, _NO_BYTES, None)
    return pc.binary_join_element_wise(records(shape + FLAVOUR * flavours, *sizes), bodies, separators)


def joined(codes: Any, members: pa.Array, owners: Any) -> pa.Array:
    """For each type code, its members after a header, or null if it has none."""
    counts = np.bincount(owners, minlength=len(codes))
    lists = pa.LargeListArray.from_arrays(np.r_[0, counts.cumsum()], members, mask=pa.array(counts == 0))
    heads = records(codes, counts.astype(np.uint32))
    return pc.binary_join_element_wise(heads, pc.binary_join(lists, _NO_BYTES), _NO_BYTES)


def paired(a: Flat, b: Flat) -> Lists:
    order = np.arange(2 * len(a)).reshape(2, -1).T.ravel()
    return Lists(pa.concat_arrays([a.array(), b.array()]).take(order), (order % len(a)).astype(np.int32), len(a))


def collected(lists: Lists) -> pa.Array:
    """A multi-geometry where all members are single and alike, a collection where not, and null for no members."""
    counts = np.bincount(lists.owners, minlength=lists.length)
    starts = np.r_[0, counts.cumsum()]
    flavours, shapes = np.divmod(wkb.survey(lists.members).type_codes, FLAVOUR)
    least_shape, shape, least_flavour, flavour = (
        extreme.reduceat(values, starts[:-1][counts > 0])
        for values in (shapes, flavours)
        for extreme in (np.minimum, np.maximum)
    )
    codes = np.zeros(lists.length, np.uint32)
    codes[counts > 0] = np.where((least_shape == shape) & (shape <= POLYGON), shape + MULTI, COLLECTION)
    codes[counts > 0] += (flavour * FLAVOUR).astype(np.uint32)
    column = joined(codes, lists.members, lists.owners)
    mixed = np.zeros(lists.length, np.bool_)
    mixed[counts > 0] = least_flavour != flavour
    if mixed.any():  # GEOS writes all members with the same dimensions.
        column = pc.replace_with_mask(column, pa.array(mixed), wkb.from_objects(wkb.to_objects(column.filter(mixed))))
    return column


def as_multi(geometry: Flat) -> pa.Array:
    column, codes, rows = geometry.array(), geometry.type_codes(), np.arange(len(geometry), dtype=np.int32)
    empty = records(codes + MULTI, np.zeros(len(rows), np.uint32))
    multi = pc.if_else(np.isnan(geometry.boxes().xmin), empty, collected(Lists(column, rows, len(rows))))
    return pc.if_else(codes % FLAVOUR <= POLYGON, multi, column)


def polygons(shells: Objects) -> pa.Array:
    is_ring = (shapely.get_type_id(shells) == shapely.GeometryType.LINESTRING) & shapely.is_closed(shells)
    if not (is_ring & (shapely.get_num_points(shells) > 3)).all():
        raise ValueError("ST_MakePolygon takes a closed line of at least four vertices")
    return written_paths(POLYGON, *vertices_of(shells), flavours_of(shells))


def records(code: Any, *fields: Any) -> pa.Array:
    """WKB of one length: a header, and then these fields."""
    count = len(fields[0] if fields else code)
    kind = np.dtype([("", "u1"), ("", "<u4"), *(("", field.dtype.newbyteorder("<")) for field in fields)])
    table = np.empty(count, kind)
    for name, values in zip(kind.names or (), (1, code, *fields), strict=True):
        table[name] = values
    offsets = np.arange(count + 1, dtype=np.int64) * kind.itemsize
    return pa.Array.from_buffers(WKB, count, [None, pa.py_buffer(offsets), pa.py_buffer(table.view(np.uint8))])
