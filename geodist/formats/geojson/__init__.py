"""GeoJSON and TopoJSON."""
