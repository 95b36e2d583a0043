"""Moves geometry, or a region, into another CRS."""

import threading
import warnings
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyproj
import shapely
from pyproj.transformer import TransformerGroup

from geodist.errors import GeodistError, explained
from geodist.geometry.crs import Crs, crs_name, horizontal, same_crs, to_pyproj
from geodist.geometry.cut import repaired
from geodist.geometry.functions.constructors import POINT, points
from geodist.geometry.functions.edits import with_vertices
from geodist.geometry.functions.signatures import Flat
from geodist.geometry.wkb import Objects
from geodist.kernels.jit import Floats

_STEPS_ACROSS = 1000
_MARGIN_DEGREES = 30  # Data often lies beyond a CRS's official area, but never this far.
_HIGHEST_LATITUDE = 89.99
_TOLERANCE = 1e-4
_LISTING = threading.Lock()  # Warning filters belong to the whole process.


@lru_cache(maxsize=64)
def transformer(source: Crs, target: Crs, has_z: bool = False) -> pyproj.Transformer:
    """Without a grid that it needs, PROJ would fall back on a ballpark that shifts nothing, so that is refused."""
    problem = f"Cannot transform from {crs_name(source)} to {crs_name(target)}"
    if source is None or target is None:
        raise GeodistError(f"{problem}. Declare what the coordinates are in with table.set_crs or ST_SetSRID.")
    start, end = (to_pyproj(crs if has_z else horizontal(crs)) for crs in (source, target))
    shifts_heights = has_z and all(system and len(system.axis_info) > 2 for system in (start, end))
    with explained(problem, pyproj.exceptions.ProjError):
        try:
            exact = pyproj.Transformer.from_crs(start, end, always_xy=True, allow_ballpark=False)
        except pyproj.exceptions.ProjError:
            if grids := _missing_grids(start, end):
                raise GeodistError(
                    f"{problem}: PROJ lacks the grid {' or '.join(grids[:3])}. "
                    f"Put it into {pyproj.datadir.get_data_dir()} on each machine."
                    + (" If the heights do not matter, drop them with ST_Force2D." if has_z else "")
                ) from None
            if shifts_heights:
                raise GeodistError(f"{problem}: PROJ knows no grid or formula between their heights.") from None
        else:
            if shifts_heights:
                return exact
        return pyproj.Transformer.from_crs(start, end, always_xy=True)


def _missing_grids(*systems: Any) -> list[str]:
    with _LISTING, warnings.catch_warnings(action="ignore"):  # It warns of just what is asked here.
        operations = TransformerGroup(*systems).unavailable_operations
    return list(dict.fromkeys(grid.short_name for each in operations for grid in each.grids if not grid.available))


def transformed(geometry: Flat, source: Crs, target: Crs) -> pa.Array | Objects:
    """Vertex by vertex. Z and M are kept."""
    there = transformer(source, target)
    if same_crs(source, target):
        return geometry.array()

    def move(x: Floats, y: Floats, z: Floats) -> Floats:
        moved = np.array([*there.transform(x, y), z]).reshape(3, -1)
        if (has_z := ~np.isnan(z)).any():
            moved[:, has_z] = transformer(source, target, True).transform(x[has_z], y[has_z], z[has_z])
        if (lost := ~np.isfinite(moved[:2]).all(axis=0)).any():
            raise GeodistError(
                f"Cannot transform ({x[lost][0]}, {y[lost][0]}) from {crs_name(source)} to {crs_name(target)}. "
                "Check that the data is in the first, with x as longitude, and within the reach of the second."
            )
        return moved

    if (geometry.type_codes() == POINT).all() and not np.isnan((boxes := geometry.boxes()).xmin).any():
        return points(*move(boxes.xmin, boxes.ymin, np.full(len(geometry), np.nan))[:2])
    return with_vertices(geometry.objects(), lambda xyz, _: move(*xyz.T).T)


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
