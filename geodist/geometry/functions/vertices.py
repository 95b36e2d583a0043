"""Rewrites the vertices of geometry path by path. Unlike GEOS, it keeps types, M and invalid rings as they are."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.geometry import wkb
from geodist.geometry.functions.constructors import (
    FLAVOUR,
    LINE,
    POINT,
    POLYGON,
    flavours_of,
    joined,
    vertices_of,
    written_paths,
)
from geodist.geometry.wkb import WKB, Objects
from geodist.kernels.jit import Floats, Longs

_HEADER_BYTES, _END = 5, 2**40
_LEAST_VERTICES = (1, 2, 4)  # Of a point, a line and a ring.


class Vertices(NamedTuple):
    """Those of some points, of some lines or of some rings."""

    xyzm: Floats  # NaN for a missing Z or M.
    paths: Longs  # The path of each vertex.
    rows: Longs  # The row of each path.
    least: int  # How many a path of this kind needs.

    def where(self, chosen: Longs | np.typing.NDArray[np.bool_]) -> "Vertices":
        return self._replace(xyzm=self.xyzm[chosen], paths=self.paths[chosen])


Edit = Callable[[Vertices], Vertices]


def edited(geometries: Objects, edit: Edit, rows: Longs | None = None) -> pa.Array:
    """A path that the edit leaves too short is dropped, and a geometry of which nothing is left is null."""
    rows = np.arange(len(geometries)) if rows is None else rows
    kinds = np.where(shapely.is_empty(geometries), -1, shapely.get_type_id(geometries))
    pieces = [
        _of_one_kind(kind, geometries[kinds == kind], edit, rows[kinds == kind]) for kind in np.unique(kinds).tolist()
    ]
    if len(pieces) == 1:
        return pieces[0]
    return pa.chunked_array(pieces, WKB).take(np.argsort(np.argsort(kinds, kind="stable"))).combine_chunks()


def _of_one_kind(kind: int, geometries: Objects, edit: Edit, rows: Longs) -> pa.Array:
    if kind < 0:
        return wkb.from_objects(geometries)
    flavours = flavours_of(geometries)
    if kind < POLYGON:
        new = edit(Vertices(*vertices_of(geometries), rows, _LEAST_VERTICES[kind]))
        return written_paths(LINE if kind else POINT, new.xyzm, new.paths, flavours, new.least)
    parts, owners = (shapely.get_rings if kind == POLYGON else shapely.get_parts)(geometries, return_index=True)
    members = edited(parts, edit, rows[owners])
    kept = np.asarray(members.is_valid())
    if kind == POLYGON:
        kept = kept & kept[np.searchsorted(owners, owners)]  # Holes go with their shell.
        members = pc.binary_slice(members, _HEADER_BYTES, _END)
    return joined(kind + FLAVOUR * flavours, members.filter(kept), owners[kept])


def reduced(geometries: Objects, keeps_z: np.typing.NDArray[np.bool_] | bool) -> Objects:
    """Without M. shapely's own ways to drop it can lose Z along with it."""
    plain, keeps_z = shapely.force_2d(geometries), keeps_z & shapely.has_z(geometries)
    vertices = shapely.get_coordinates(geometries[keeps_z], include_z=True)
    plain[keeps_z] = shapely.set_coordinates(shapely.force_3d(plain[keeps_z]), vertices)
    return np.asarray(plain)


def without_gaps(geometries: Objects) -> Objects:
    """Where GEOS has given only some vertices of a result a Z or an M, none keeps it."""
    if not len(rows := np.flatnonzero(flavours := flavours_of(geometries))):
        return geometries
    xyzm, owners = vertices_of(geometries[rows])
    lacks_z, lacks_m = (np.bincount(owners, np.isnan(xyzm[:, axis]), len(rows)) > 0 for axis in (2, 3))
    has_gaps, whole = (flavours[rows] & (lacks_z + 2 * lacks_m)) != 0, geometries.copy()
    whole[rows[has_gaps]] = reduced(geometries[rows[has_gaps]], ~lacks_z[has_gaps])
    return whole


def subdivided(vertices: Floats, edges: Floats, counts: Floats) -> tuple[Floats, Longs]:
    """Cuts the edge that leaves each vertex into that many equal ones. Gives each new vertex's old one too."""
    whole = np.maximum(np.ceil(counts), 1).astype(np.int64)
    sources = np.repeat(np.arange(len(whole)), whole)
    shares = (np.arange(len(sources)) - (whole.cumsum() - whole)[sources]) / whole[sources]
    return vertices[sources] + np.nan_to_num(edges)[sources] * shares[:, None], sources


def edges_of(vertices: Floats, owners: Longs) -> Floats:
    """From each vertex to the next of its path, and nowhere from the last."""
    return np.asarray(np.diff(vertices, axis=0, append=vertices[-1:]) * (np.diff(owners, append=-1) == 0)[:, None])
