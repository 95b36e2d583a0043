"""The formats that GDAL writes: what each can hold, and how it is set up. Each refuses what it would lose."""

from collections import Counter
from pathlib import Path
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from geodist.errors import GeodistError
from geodist.formats.gdal.contents import Contents, gdal_type
from geodist.formats.parquet.writer import unused_name
from geodist.geometry.buffers import byte_buffers
from geodist.geometry.schema import Column, Schema
from geodist.geometry.type_names import flavours, has_measures


class Driver:
    name: ClassVar[str]
    title: ClassVar[str]
    needs_geometry: ClassVar[bool] = True
    is_lonlat: ClassVar[bool] = False  # Whether its readers expect longitude and latitude.
    states_crs: ClassVar[bool] = False  # Whether it can name another CRS all the same.
    companions: ClassVar[tuple[str, ...]] = ()
    file_options: ClassVar[dict[str, str]] = {}

    def check_schema(self, schema: Schema) -> None:
        if self.needs_geometry:
            schema.require_geometry(f"Writing {self.title}")
        [(name, count)] = Counter(name.lower() for name in schema.names).most_common(1)
        if count > 1:
            raise self.cannot_hold(f"two columns that are both named {name!r} apart from case", "Rename one")

    def check_values(self, name: str, values: pa.Array) -> None:
        if values.type == pa.large_string():
            data, offsets, _ = byte_buffers(values)
            # The first test is quick, but also sees the bytes under nulls.
            if not data[offsets[0] : offsets[-1]].all() and pc.any(pc.match_substring(values, "\0")).as_py():
                raise self.cannot_hold(f"the NUL characters in the column {name!r}", "Replace them")

    def field_type(self, column: Column) -> pa.DataType | None:
        """None for text."""
        return gdal_type(column)

    def field_metadata(self, column: Column, contents: Contents) -> dict[str, str]:
        return {}

    def layer_type(self, types: set[str]) -> str:
        """Polygons among multipolygons are written as such, and so are points and lines."""
        kinds = {f"Multi{name}" if f"Multi{name}" in types else name for name in types}
        return next(iter(kinds)) if len(kinds) == 1 and not has_measures(types) else "Unknown"

    def layer_options(self, schema: Schema, contents: Contents, is_sorted: bool) -> dict[str, str]:
        return {}

    def finish(self, path: Path) -> None:
        """Called when GDAL has written the file."""

    def cannot_hold(self, what: str, fix: str) -> GeodistError:
        return GeodistError(f"{self.title} cannot hold {what}. {fix}, or write Parquet.")

    def refuse_measures(self, types: set[str]) -> None:
        if has_measures(types):
            raise self.cannot_hold("M values", "Drop them with ST_Force2D")


class GeoPackage(Driver):
    name, title = "GPKG", "GeoPackage"
    needs_geometry = False
    file_options: ClassVar[dict[str, str]] = {"VERSION": "1.2"}  # The GDAL in an older QGIS warns of later versions.

    def layer_options(self, schema: Schema, contents: Contents, is_sorted: bool) -> dict[str, str]:
        # GDAL would take a column named fid for the key, which must be unique and decides the order.
        return {"FID": unused_name("fid", schema.names), "GEOMETRY_NAME": schema.geometry or "geom"}


class FlatGeobuf(Driver):
    name = title = "FlatGeobuf"
    _MOST_INDEXED_ROWS = 20_000_000  # The index is built in memory.

    def layer_type(self, types: set[str]) -> str:
        self.refuse_measures(types)
        if (kind := super().layer_type(types)) == "Unknown" and "Z" in flavours(types):
            raise self.cannot_hold(f"Z values in a mix of {_listed(types)}", "Drop them with ST_Force2D")
        return kind

    def layer_options(self, schema: Schema, contents: Contents, is_sorted: bool) -> dict[str, str]:
        # The index reorders the rows, and has no place for one without geometry.
        is_indexed = not (is_sorted or contents.lacks_geometry) and 0 < contents.rows <= self._MOST_INDEXED_ROWS
        return {"SPATIAL_INDEX": "YES" if is_indexed else "NO"}


class Shapefile(Driver):
    name, title = "ESRI Shapefile", "A shapefile"
    companions = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx")
    _MOST_COLUMNS, _NAME_BYTES, _TEXT_BYTES = 255, 10, 254

    def check_schema(self, schema: Schema) -> None:
        super().check_schema(schema)
        names = [name for name in schema.names if name != schema.geometry]
        if len(names) > self._MOST_COLUMNS:
            raise self.cannot_hold(f"more than {self._MOST_COLUMNS} columns", "Select fewer")
        if long := [name for name in names if len(name.encode()) > self._NAME_BYTES]:
            raise self.cannot_hold(f"names of over {self._NAME_BYTES} bytes: {', '.join(long)}", "Rename them")

    def check_values(self, name: str, values: pa.Array) -> None:
        super().check_values(name, values)
        if values.type == pa.large_string():
            if (pc.max(pc.binary_length(values)).as_py() or 0) > self._TEXT_BYTES:
                raise self.cannot_hold(f"the text of over {self._TEXT_BYTES} bytes in {name!r}", "Shorten it")
            if pc.any(pc.or_(pc.starts_with(values, " "), pc.ends_with(values, " "))).as_py():
                raise self.cannot_hold(f"the spaces at the ends of text in {name!r}", "Trim them")
        elif values.type in (pa.int64(), pa.float64()):
            # Numbers are stored as text, integers in 18 places and others with 15 decimals.
            sizes = pc.abs(values.cast(pa.float64(), safe=False))
            if pc.any(pc.greater_equal(sizes, 1e17)).as_py():
                raise self.cannot_hold(f"the numbers of 18 or more digits in {name!r}", "Cast them to text")
            if pc.any(pc.and_(pc.greater(sizes, 0), pc.less(sizes, 1e-9))).as_py():
                raise self.cannot_hold(f"the numbers below 1e-9 in {name!r}", "Round them")

    def field_type(self, column: Column) -> pa.DataType | None:
        return None if column.type == pa.large_binary() or pa.types.is_timestamp(column.type) else gdal_type(column)

    def field_metadata(self, column: Column, contents: Contents) -> dict[str, str]:
        # GDAL would start at 80 bytes, and rewrite the file for each longer text.
        width = contents.widths.get(column.name)
        return {} if width is None else {"GDAL:OGR:width": str(min(max(width, 1), self._TEXT_BYTES))}

    def layer_type(self, types: set[str]) -> str:
        self.refuse_measures(types)
        kinds = {name.replace("MultiLine", "Line").replace("MultiPolygon", "Polygon") for name in types}
        if len(kinds) > 1 or any("Collection" in kind for kind in kinds):
            raise self.cannot_hold(f"a layer of {_listed(types)}", "Write each kind of geometry to its own file")
        return next(iter(kinds), "Point")

    def layer_options(self, schema: Schema, contents: Contents, is_sorted: bool) -> dict[str, str]:
        return {"ENCODING": "UTF-8", "2GB_LIMIT": "YES"}


def _listed(types: set[str]) -> str:
    return " and ".join(sorted(types))
