"""Makes geometry from numbers, text and other geometry. Where it can, it writes WKB directly."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.geometry import wkb
from geodist.geometry.antimeridian import is_geographic, kept_on_the_map, may_wrap
from geodist.geometry.buffers import byte_buffers
from geodist.geometry.crs import Crs
from geodist.geometry.signatures import Flat, Lists, Unwritten
from geodist.geometry.wkb import WKB, Objects
from geodist.kernels.hull import wrap_rows
from geodist.kernels.jit import Floats
from geodist.kernels.shapes import IRREGULAR, LINES, Paths
from geodist.kernels.wkb import MAX_NESTING, decode

# WKB's type codes. Z adds 1000 and M 2000.
POINT, LINE, POLYGON, MULTI, COLLECTION, FLAVOUR = 1, 2, 3, 3, 7, 1000


def points(x: Floats, y: Floats, z: Floats | None = None) -> pa.Array:
    return _records(POINT, x, y) if z is None else _records(POINT + FLAVOUR, x, y, z)


def line_between(start: Flat, end: Flat) -> Unwritten | Objects:
    a, b, count = start.boxes(), end.boxes(), len(start)
    if not ((start.type_codes() == POINT) & (end.type_codes() == POINT) & ~np.isnan(a.xmin + b.xmin)).all():
        return line_through(paired(start, end))
    rows, x, y = np.arange(count + 1, dtype=np.int32), *(np.c_[a[axis], b[axis]].ravel() for axis in (0, 1))
    paths = Paths(rows, 2 * rows, np.full(count, LINES, np.uint8), x, y)
    return Unwritten(paths, lambda: _records(LINE, np.full(count, 2, np.uint32), a.xmin, a.ymin, b.xmin, b.ymin))


def line_through(lists: Lists) -> Objects:
    """Null where there are fewer than two vertices."""
    members = wkb.to_objects(lists.members)
    if (shapely.get_dimensions(members) == 2).any():
        raise ValueError("ST_MakeLine takes points and lines, not polygons")
    vertices, member_of = shapely.get_coordinates(members, include_z=True, return_index=True)
    owners = lists.owners[member_of]
    # A line that starts where the member before it ended does not repeat that vertex.
    kept = np.ones(len(owners), np.bool_)
    kept[1:] = (np.diff(member_of) == 0) | (np.diff(owners) != 0) | (vertices[1:, :2] != vertices[:-1, :2]).any(axis=1)
    kept |= shapely.get_dimensions(members)[member_of] == 0
    return lines_from(vertices[kept], owners[kept], lists.length)


def lines_from(vertices: Floats, owners: Any, length: int, make: Callable[..., Any] = shapely.linestrings) -> Objects:
    """Takes x, y and z. A line has Z if all its vertices do."""
    lines = np.full(length, None)
    is_long = (np.bincount(owners, minlength=length) > 1)[owners]
    is_flat = (np.bincount(owners, np.isnan(vertices[:, 2]), length) > 0)[owners]
    for chosen, width in ((is_long & is_flat, 2), (is_long & ~is_flat, 3)):
        if chosen.any():
            make(vertices[chosen, :width], indices=owners[chosen], out=lines)
    return lines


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
    nothing = pa.scalar(b"", WKB)
    bodies = pc.binary_join(pa.LargeListArray.from_arrays(starts, lists.members, mask=pa.array(counts == 0)), nothing)
    column = pc.binary_join_element_wise(_records(codes, counts.astype(np.uint32)), bodies, nothing)
    mixed = np.zeros(lists.length, np.bool_)
    mixed[counts > 0] = least_flavour != flavour
    if mixed.any():  # GEOS writes all members with the same dimensions.
        column = pc.replace_with_mask(column, pa.array(mixed), wkb.from_objects(wkb.to_objects(column.filter(mixed))))
    return column


def as_multi(geometry: Flat) -> pa.Array:
    column, codes, rows = geometry.array(), geometry.type_codes(), np.arange(len(geometry), dtype=np.int32)
    empty = _records(codes + MULTI, np.zeros(len(rows), np.uint32))
    multi = pc.if_else(np.isnan(geometry.boxes().xmin), empty, collected(Lists(column, rows, len(rows))))
    return pc.if_else(codes % FLAVOUR <= POLYGON, multi, column)


def convex_hulls(geometry: Flat, crs: Crs) -> pa.Array:
    column = geometry.array()
    found, paths = decode(*byte_buffers(column))
    sizes, rings = np.empty(len(column), np.int32), np.empty(2 * (len(paths.x) + len(column)))
    wrap_rows(paths, sizes, rings)
    offsets = np.r_[0, sizes.cumsum(dtype=np.int64) * 16]
    bodies = pa.Array.from_buffers(WKB, len(column), [None, pa.py_buffer(offsets), pa.py_buffer(rings)])
    heads = _records(POLYGON, np.ones(len(column), np.uint32), sizes)
    hulls = pc.binary_join_element_wise(heads, bodies, pa.scalar(b"", WKB))
    is_hard = (sizes == 0) | (found.type_codes > FLAVOUR) | (found.kinds == IRREGULAR)
    if is_geographic(crs):
        is_hard |= may_wrap(found.boxes)
    if not is_hard.any():
        return hulls
    others = kept_on_the_map(shapely.convex_hull(wkb.to_objects(column.filter(is_hard))), crs)
    return pc.replace_with_mask(hulls, pa.array(is_hard), wkb.from_objects(others))


def polygons(shells: Objects) -> Objects:
    if not ((shapely.get_type_id(shells) == shapely.GeometryType.LINESTRING) & shapely.is_closed(shells)).all():
        raise ValueError("ST_MakePolygon takes a closed line")
    vertices, owners = shapely.get_coordinates(shells, include_z=True, return_index=True)
    return np.asarray(shapely.polygons(lines_from(vertices, owners, len(shells), shapely.linearrings)))


def parsed(parse: Callable[[Objects], Objects], texts: Objects, *_: object) -> Objects:
    """GEOS parses by recursion, so it must not see brackets that are nested without end."""
    data, offsets, _present = byte_buffers(pa.array(texts, pa.large_string()))
    steps = np.isin(data, list(b"([{")).view(np.int8) - np.isin(data, list(b")]}")).view(np.int8)
    brackets = np.flatnonzero(steps)
    depths = np.r_[0, steps[brackets].cumsum()]
    firsts = np.searchsorted(brackets, offsets)
    if (depths[1:] - np.repeat(depths[firsts[:-1]], np.diff(firsts))).max(initial=0) > 3 * MAX_NESTING:
        raise ValueError(f"the text nests collections more than {MAX_NESTING} deep")
    return parse(texts)


def _records(code: Any, *fields: Any) -> pa.Array:
    """WKB of one length: a header, and then these fields."""
    count = len(fields[0])
    kind = np.dtype([("", "u1"), ("", "<u4"), *(("", field.dtype.newbyteorder("<")) for field in fields)])
    records = np.empty(count, kind)
    for name, values in zip(kind.names or (), (1, code, *fields), strict=True):
        records[name] = values
    offsets = np.arange(count + 1, dtype=np.int64) * kind.itemsize
    return pa.Array.from_buffers(WKB, count, [None, pa.py_buffer(offsets), pa.py_buffer(records.view(np.uint8))])
