"""The ways in which a user names a place: a box, a geometry, a frame or a file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio.errors
import shapely

from geodist.errors import GeodistError, explained
from geodist.formats.archives import gunzipped, unpack
from geodist.formats.downloads import download, is_url, shown
from geodist.formats.gdal.streams import gdal_path
from geodist.formats.geojson.reader import is_geojson
from geodist.formats.options import Reading
from geodist.formats.parquet.folders import is_parquet
from geodist.formats.paths import GZIP_SUFFIXES, absolute, datasets, find_sources, open_source
from geodist.formats.shapefile.reader import indexed
from geodist.formats.source import conform
from geodist.geometry.buffers import single
from geodist.geometry.crs import Crs, parse_crs, require_same_crs, same_crs, to_pyproj
from geodist.geometry.cut import repaired
from geodist.geometry.extents import parse_box
from geodist.geometry.reprojection import reproject_region
from geodist.geometry.stated import crs_of_objects
from geodist.geometry.wkb import from_objects, standardized, to_objects

T = TypeVar("T")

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
        return Region(value, crs_of_objects(np.array([value]), "the region"))
    if isinstance(value, str | os.PathLike):
        value = _read(value)
    if isinstance(value, geopandas.GeoDataFrame | geopandas.GeoSeries):
        with explained("Cannot use the frame as a region", AttributeError, shapely.errors.GEOSException):
            parts = value.geometry.dropna().to_numpy()
            whole = parts[0] if len(parts) == 1 else shapely.union_all(repaired(parts)[0])
        return Region(whole, parse_crs(value.crs) or crs_of_objects(parts, "the region"))
    xmin, ymin, xmax, ymax = np.clip(parse_box(value), -1e100, 1e100)
    # A box of no width is a line or a point.
    return Region(shapely.multipoints([(xmin, ymin), (xmax, ymin), (xmax, ymax), (xmin, ymax)]).convex_hull, None)


def _read(name: str | os.PathLike[str]) -> geopandas.GeoDataFrame:
    problem = f"Cannot read the region file {shown(str(name)) if is_url(name) else str(name)[:200]}"
    with TemporaryDirectory(prefix="geodist-") as folder, explained(problem, *_READ_ERRORS):
        path = download(str(name), Path(folder)) if is_url(name) else absolute(name)
        if not (files := find_sources(path, None)):
            raise GeodistError(f"The region file {path} does not exist.")
        return pd.concat([_shapes_in(file, Reading.in_folder(Path(folder))) for file in files])


def _shapes_in(path: Path, reading: Reading) -> geopandas.GeoDataFrame:
    """Unlike a load, it decodes no attributes where it can do without."""
    suffix, origin = path.suffix.lower(), f"The region file {path.name}"
    if is_parquet(path):
        return _loaded_shapes(path, origin, reading)
    if suffix == ".zip" or (path.is_dir() and suffix != ".gdb"):
        return _shapes_in(unpack(path, [_only(origin, datasets(path))], reading)[0], reading)
    if suffix in GZIP_SUFFIXES:
        return _shapes_in(gunzipped(path, path.name, reading.disk), reading)
    if path.is_file() and is_geojson(path):
        return _loaded_shapes(path, origin, reading)
    with gdal_path(indexed(path, path.name, reading.disk) if suffix == ".shp" else path) as readable:
        layer = _only(origin, [name for name, kind in pyogrio.list_layers(readable) if kind is not None])
        return geopandas.read_file(readable, layer=layer, columns=[], on_invalid="fix")


def _loaded_shapes(path: Path, origin: str, reading: Reading) -> geopandas.GeoDataFrame:
    source = open_source(path, origin, reading)
    column = source.schema[source.schema.require_geometry(origin)]
    parts = [conform(table, column) for chunk in source.chunks for table in chunk.read([column.name])]
    shapes, _ = standardized(single(pa.chunked_array(parts, column.type)), lambda row: f"row {row} of {path.name}")
    return geopandas.GeoDataFrame(geometry=to_objects(shapes), crs=to_pyproj(column.crs))


def _only(origin: str, layers: Sequence[T]) -> T:
    if not layers:
        raise GeodistError(f"{origin} has no geometry.")
    if len(layers) > 1:
        raise GeodistError(f"{origin} has the layers {', '.join(map(str, layers))}. Pass one as a table or frame.")
    return layers[0]
