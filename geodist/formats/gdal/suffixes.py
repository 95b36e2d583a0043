"""The driver for each suffix."""

from geodist.formats.gdal.drivers import Driver, FlatGeobuf, GeoPackage, Shapefile
from geodist.formats.gdal.lonlat_drivers import GeoJson, GeoJsonLines, Kml

DRIVERS: dict[str, Driver] = {
    ".gpkg": GeoPackage(),
    ".fgb": FlatGeobuf(),
    ".geojson": GeoJson(),
    ".json": GeoJson(),
    ".geojsonl": GeoJsonLines(),
    ".kml": Kml(),
    ".shp": Shapefile(),
}
