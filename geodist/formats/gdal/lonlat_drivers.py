"""The formats whose standards have only longitude and latitude."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from geodist.formats.gdal.contents import Contents, gdal_type
from geodist.formats.gdal.drivers import Driver
from geodist.geometry.crs import to_pyproj
from geodist.geometry.schema import Column, Schema

_NOT_IN_XML = r"[\x00-\x08\x0b\x0c\x0e-\x1f]"
_NOT_IN_NAMES = r'["<>&\x00-\x1f]'  # GDAL does not escape these.


class GeoJson(Driver):
    name = title = "GeoJSON"
    is_lonlat = states_crs = True

    def check_schema(self, schema: Schema) -> None:
        super().check_schema(schema)
        if (crs := to_pyproj(schema.crs)) and not crs.to_authority(min_confidence=100):
            raise self.cannot_hold(f"the CRS {crs.name!r}, which has no code", "Leave out crs=")

    def check_values(self, name: str, values: pa.Array) -> None:
        super().check_values(name, values)
        if values.type == pa.float64() and pc.is_inf(values).true_count:
            raise self.cannot_hold(f"the infinite numbers in the column {name!r}", "Cast them to text")

    def field_type(self, column: Column) -> pa.DataType | None:
        return None if column.type == pa.large_binary() else gdal_type(column)

    def field_metadata(self, column: Column, contents: Contents) -> dict[str, str]:
        return {"GDAL:OGR:subtype": "JSON"} if pa.types.is_nested(column.type) else {}

    def layer_type(self, types: set[str]) -> str:
        self.refuse_measures(types)
        return "Unknown"

    def layer_options(self, schema: Schema, contents: Contents, is_sorted: bool) -> dict[str, str]:
        return {"SIGNIFICANT_FIGURES": "17", "AUTODETECT_JSON_STRINGS": "NO"}


class GeoJsonLines(GeoJson):
    """GDAL's own driver would make a list of the text "[1]". A collection also has each feature on a line."""

    title = "GeoJSON lines"
    states_crs = False

    def finish(self, path: Path) -> None:
        with path.rename(path.with_suffix(".whole")).open("rb") as whole, path.open("wb") as lines:
            lines.writelines(line.rstrip(b",\r\n") + b"\n" for line in whole if line.startswith(b'{ "'))


class Kml(Driver):
    name = title = "KML"
    is_lonlat = True

    def check_schema(self, schema: Schema) -> None:
        super().check_schema(schema)
        if odd := [name for name in schema.names if name != schema.geometry and re.search(_NOT_IN_NAMES, name)]:
            raise self.cannot_hold(f"the column names {', '.join(map(repr, odd))}", "Rename them")

    def check_values(self, name: str, values: pa.Array) -> None:
        if values.type == pa.large_string() and pc.match_substring_regex(values, _NOT_IN_XML).true_count:
            raise self.cannot_hold(f"the control characters in the column {name!r}", "Replace them")

    def field_type(self, column: Column) -> pa.DataType | None:
        return None  # Its own numbers have only 32 bits.

    def layer_type(self, types: set[str]) -> str:
        self.refuse_measures(types)
        return "Unknown"
