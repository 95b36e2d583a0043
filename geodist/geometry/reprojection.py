"""Moves geometry, or a region, into another CRS."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyproj
import shapely

from geodist.errors import GeodistError, explained
from geodist.geometry.constructors import POINT, points
from geodist.geometry.crs import Crs, crs_name, same_crs, to_pyproj
from geodist.geometry.cut import repaired
from geodist.geometry.edits import with_vertices
from geodist.geometry.signatures import Flat
from geodist.geometry.wkb import Objects
from geodist.kernels.jit import Floats

_STEPS_ACROSS = 1000
_MARGIN_DEGREES = 30  # Data often lies beyond a CRS's official area, but never this far.
_HIGHEST_LATITUDE = 89.99
_TOLERANCE = 1e-4


@lru_cache(maxsize=64)
def transformer(source: Crs, target: Crs) -> pyproj.Transformer:
    if source is None or target is None:
        raise GeodistError(
            f"Cannot transform from {crs_name(source)} to {crs_name(target)}. "
            "Declare what the coordinates are in with table.set_crs or ST_SetSRID."
        )
    with explained(f"Cannot transform from {crs_name(source)} to {crs_name(target)}", pyproj.exceptions.ProjError):
        return pyproj.Transformer.from_crs(to_pyproj(source), to_pyproj(target), always_xy=True)


def transformed(geometry: Flat, source: Crs, target: Crs) -> pa.Array | Objects:
    """Vertex by vertex. Z is kept, and M is not."""
    there = transformer(source, target)
    if same_crs(source, target):
        return geometry.array()

    def move(x: Floats, y: Floats, z: Floats) -> Floats:
        moved = np.array(there.transform(x, y, np.nan_to_num(z))).reshape(3, -1)
        if (lost := ~np.isfinite(moved[:2]).all(axis=0)).any():
            raise GeodistError(
                f"Cannot transform ({x[lost][0]}, {y[lost][0]}) from {crs_name(source)} to {crs_name(target)}. "
                "Check that the data is in the first, with x as longitude, and within the reach of the second."
            )
        moved[2, np.isnan(z)] = np.nan
        return moved

    if (geometry.type_codes() == POINT).all() and not np.isnan((boxes := geometry.boxes()).xmin).any():
        return points(*move(boxes.xmin, boxes.ymin, np.zeros(len(geometry)))[:2])
    objects = geometry.objects()
    return with_vertices(objects, move(*shapely.get_coordinates(objects, include_z=True).T).T)


def reproject_region(region: shapely.Geometry, source: Crs, target: Crs) -> shapely.Geometry:
    """Takes a valid geometry. One that the target CRS would fold over or turn inside out is refused."""
    before, after = to_pyproj(source), to_pyproj(target)
    assert before is not None and after is not None
    if before.is_geographic and after.is_projected and after.area_of_use is not None:
        usable = _around(*after.area_of_use.bounds)
        region = region if usable.covers(region) else region.intersection(usable)
    if region.is_empty:
        return region
    # A straight edge is curved in another CRS.
    xmin, ymin, xmax, ymax = region.bounds
    size = max(xmax - xmin, ymax - ymin) or 1
    dense = shapely.segmentize(region, size / _STEPS_ACROSS)
    there = transformer(source, target)
    moved = shapely.transform(dense, there.transform, interleaved=False)

    x, y = shapely.get_coordinates(moved).T
    returned = there.transform(x, y, direction="INVERSE")
    if np.allclose(np.column_stack(returned), shapely.get_coordinates(dense), 0, _TOLERANCE * max(size, 1)):
        [valid], _ = repaired(np.array([moved]))
        areas = [part for part in shapely.get_parts(dense) if part.area > _TOLERANCE * dense.area]
        inner = shapely.transform(shapely.point_on_surface(areas), there.transform, interleaved=False)
        if abs(valid.area - moved.area) <= _TOLERANCE * valid.area and shapely.intersects(valid, inner).all():
            return valid
    raise GeodistError(
        f"The region cannot be reprojected from {crs_name(source)} to {crs_name(target)}, as it reaches too far. "
        "Give a smaller one, or one in the data's CRS."
    )


def _around(west: float, south: float, east: float, north: float) -> shapely.Geometry:
    west, east = west - _MARGIN_DEGREES, east + _MARGIN_DEGREES + 360 * (east < west)
    south, north = np.clip([south - _MARGIN_DEGREES, north + _MARGIN_DEGREES], -_HIGHEST_LATITUDE, _HIGHEST_LATITUDE)
    return shapely.union_all([shapely.box(west + turn, south, east + turn, north) for turn in (-360, 0, 360)])
