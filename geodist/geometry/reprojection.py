"""Moves a region into another CRS."""

import numpy as np
import pyproj
import shapely

from geodist.errors import GeodistError
from geodist.geometry.crs import Crs, crs_name, to_pyproj
from geodist.geometry.cut import repaired

_STEPS_ACROSS = 1000
_MARGIN_DEGREES = 30  # Data often lies beyond a CRS's official area, but never this far.
_HIGHEST_LATITUDE = 89.99
_TOLERANCE = 1e-4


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
    there = pyproj.Transformer.from_crs(before, after, always_xy=True)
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
