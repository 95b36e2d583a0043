"""The ways in which a user names a place: a box, a geometry, a frame or a file."""

import os
from dataclasses import dataclass

import geopandas
import numpy as np
import pyarrow as pa
import pyogrio.errors
import shapely

from geodist.errors import GeodistError, explained
from geodist.formats.gdal import gdal_path
from geodist.formats.paths import PARQUET_SUFFIXES, absolute
from geodist.geometry.crs import Crs, parse_crs, require_same_crs, same_crs
from geodist.geometry.cut import repaired
from geodist.geometry.extents import parse_box
from geodist.geometry.reprojection import reproject_region
from geodist.geometry.wkb import from_objects, standardized

_READ_ERRORS = (
    pyogrio.errors.DataSourceError,
    pyogrio.errors.DataLayerError,
    OSError,
    ValueError,
    pa.ArrowException,
    shapely.errors.GEOSException,
)


@dataclass(frozen=True)
class Region:
    geometry: shapely.Geometry
    crs: Crs  # None if it is in the data's CRS.

    def wkb(self) -> bytes:
        column, _ = standardized(from_objects(np.array([self.geometry])), lambda _: "the region")
        return bytes(column[0].as_py())

    def for_data_in(self, crs: Crs) -> "Region":
        """Flat, valid and in the data's CRS."""
        [geometry], _ = repaired(shapely.force_2d(np.array([self.geometry])))
        if crs is None:
            require_same_crs(crs, self.crs, "the data", "the region")
        if self.crs is None or same_crs(crs, self.crs):
            return Region(geometry, crs)
        return Region(reproject_region(geometry, self.crs, crs), crs)


def parse_region(value: object) -> Region:
    if isinstance(value, shapely.Geometry):
        return Region(value, None)
    if isinstance(value, str | os.PathLike):
        value = _read(value)
    if isinstance(value, geopandas.GeoDataFrame | geopandas.GeoSeries):
        with explained("Cannot use the frame as a region", AttributeError, shapely.errors.GEOSException):
            parts = value.geometry.dropna().to_numpy()
            whole = parts[0] if len(parts) == 1 else shapely.union_all(repaired(parts)[0])
        return Region(whole, parse_crs(value.crs))
    xmin, ymin, xmax, ymax = np.clip(parse_box(value), -1e100, 1e100)
    # A box of no width is a line or a point.
    return Region(shapely.multipoints([(xmin, ymin), (xmax, ymin), (xmax, ymax), (xmin, ymax)]).convex_hull, None)


def _read(name: str | os.PathLike[str]) -> geopandas.GeoDataFrame:
    with explained(f"Cannot read the region file {str(name)[:200]}", *_READ_ERRORS):
        path = absolute(name)
        if not path.exists():
            raise GeodistError(f"The region file {path} does not exist.")
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return geopandas.read_parquet(path)
        with gdal_path(path) as readable:
            if len(layers := pyogrio.list_layers(readable)[:, 0]) != 1:
                raise GeodistError(f"The region file {path} has the layers {', '.join(layers)}. Pass one as a frame.")
            frame = geopandas.read_file(readable, columns=[], on_invalid="fix")
    if not isinstance(frame, geopandas.GeoDataFrame):
        raise GeodistError(f"The region file {path} has no geometry.")
    return frame
