"""A database's methods that bring data in."""

import os
from collections.abc import Sequence
from typing import Any

from geodist.api.table import Table
from geodist.errors import notice
from geodist.execution.session import Session
from geodist.formats.options import ReadOptions
from geodist.ingest.report import LoadReport
from geodist.logical.nodes import Scan
from geodist.partitioning.base import Partitioning

_NOTHING_KEPT = (
    "No row lies in the region. A region without a CRS is taken to be in the data's, with x or longitude first."
)


class Loading:
    _session: Session

    def load_osm(
        self,
        source: str | os.PathLike[str],
        *,
        region: Any = None,
        margin: float | str | None = None,
        cut: bool = False,
        layers: Sequence[str] | None = None,
        partition: Partitioning | None = None,
        replace: bool = False,
        encoding: str | None = None,
        crs: Any = None,
        to_crs: Any = None,
    ) -> LoadReport:
        """Load the layers of an OSM extract, an .osm.pbf or a zip or folder of shapefiles, in one commit.

        `region` is a box (xmin, ymin, xmax, ymax) or shapely geometry in the data's CRS, or a GeoDataFrame, file or
        table with its own. `margin`, such as "2 km", widens it. Features that meet it are kept whole, unless `cut`.
        `crs` declares a missing CRS, and `to_crs` reprojects. Features without geometry are left out.
        """
        from geodist.ingest import areas, loading

        area, options = areas.Area.of(region, margin, cut), ReadOptions(encoding=encoding, crs=crs, to_crs=to_crs)
        report = loading.load_osm(self._session, source, area, layers, partition, replace, options)
        if area is not None and not any(layer.kept for layer in report.layers.values()):
            notice(_NOTHING_KEPT)
        return report

    def create_table(
        self,
        name: str,
        data: Any,
        *,
        partition: Partitioning | None = None,
        region: Any = None,
        margin: float | str | None = None,
        cut: bool = False,
        replace: bool = False,
        layer: str | None = None,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
        crs: Any = None,
        to_crs: Any = None,
        geometry: str | Sequence[str] | None = None,
        x: str | None = None,
        y: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        skip_rows: int | None = None,
        as_text: Sequence[str] | None = None,
    ) -> Table:
        """Store a file, glob, URL, (Geo)DataFrame, Dask frame, Arrow stream or Table under a name.

        `region`, `margin`, `cut`, `crs` and `to_crs` are as in `load_osm`. `layer` picks a layer or sheet, and
        `columns` attributes; the geometry always comes too. `geometry` names columns of WKB or WKT, of which spatial
        operations use the first, and `x` and `y` name columns of coordinates. CSV files and sheets take `delimiter`,
        the `decimal` mark, `skip_rows` above the header, and the columns to keep `as_text`.
        """
        from geodist.ingest import areas, loading

        data = data._newest if isinstance(data, Table) else data
        options = ReadOptions(
            layer, columns, encoding, crs, to_crs, geometry, x, y, delimiter, decimal, skip_rows, as_text
        )
        area = areas.Area.of(region, margin, cut)
        repaired = loading.create_table(self._session, name, data, area, partition, replace, options)
        if repaired:
            notice(f"{repaired:,} invalid geometries were repaired in order to be cut.")
        stored = self._session.catalog.table(name)
        if area is not None and not stored.rows:
            notice(_NOTHING_KEPT)
        return Table(self._session, Scan(self._session.catalog, name, stored))
