"""The ways in which a user names a place: a box, a geometry, a frame or a file."""

import os
from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import pyogrio.errors
import shapely

from geodist.errors import GeodistError, explained
from geodist.formats.paths import PARQUET_SUFFIXES
from geodist.geometry.crs import Crs, crs_name, parse_crs, require_same_crs, same_crs, to_pyproj
from geodist.geometry.extents import parse_box
from geodist.geometry.wkb import from_objects, standardized

_STEPS_ACROSS = 1000
_READ_ERRORS = (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, OSError, ValueError, pa.ArrowException)


@dataclass(frozen=True)
class Region:
    geometry: shapely.Geometry
    crs: Crs  # None if it is in the data's CRS.

    def wkb(self) -> bytes:
        column, _ = standardized(from_objects(np.array([self.geometry])), lambda _: "the region")
        return bytes(column[0].as_py())

    def reprojected(self, crs: Crs) -> "Region":
        if self.crs is None or crs is None:
            require_same_crs(crs, self.crs or crs, "the data", "the region")
        if self.crs is None or same_crs(crs, self.crs) or self.geometry.is_empty:
            return self
        # A straight edge is curved in another CRS.
        xmin, ymin, xmax, ymax = self.geometry.bounds
        dense = shapely.segmentize(self.geometry, max(xmax - xmin, ymax - ymin) / _STEPS_ACROSS or 1)
        moved = geopandas.GeoSeries([dense], crs=to_pyproj(self.crs)).to_crs(to_pyproj(crs)).iloc[0]
        if not np.isfinite(moved.bounds).all():
            raise GeodistError(f"The region cannot be reprojected from {crs_name(self.crs)} to {crs_name(crs)}.")
        return Region(moved, crs)


def parse_region(value: object) -> Region:
    if isinstance(value, shapely.Geometry):
        return Region(value, None)
    if isinstance(value, str | os.PathLike):
        value = _read(Path(value).expanduser())
    if isinstance(value, geopandas.GeoDataFrame | geopandas.GeoSeries):
        parts = value.geometry.dropna().to_numpy()
        whole = parts[0] if len(parts) == 1 else shapely.union_all(shapely.make_valid(parts))
        return Region(whole, parse_crs(value.crs))
    xmin, ymin, xmax, ymax = np.clip(parse_box(value), -1e100, 1e100)
    # A box of no width is a line or a point.
    return Region(shapely.multipoints([(xmin, ymin), (xmax, ymin), (xmax, ymax), (xmin, ymax)]).convex_hull, None)


def _read(path: Path) -> geopandas.GeoDataFrame:
    if not path.exists():
        raise GeodistError(f"The region file {path} does not exist.")
    with explained(f"Cannot read the region file {path}", *_READ_ERRORS):
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return geopandas.read_parquet(path)
        layers = pyogrio.list_layers(path)[:, 0]
        frame = geopandas.read_file(path, columns=[]) if len(layers) == 1 else None
    if frame is None:
        raise GeodistError(f"The region file {path} has several layers: {', '.join(layers)}. Pass one as a frame.")
    if not isinstance(frame, geopandas.GeoDataFrame):
        raise GeodistError(f"The region file {path} has no geometry.")
    return frame
