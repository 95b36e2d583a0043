"""GeoPackage, FlatGeobuf and the other formats that GDAL reads and writes."""
