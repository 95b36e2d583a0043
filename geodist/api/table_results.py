"""A table's methods that run it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from geodist.api.table_base import TableBase
from geodist.errors import GeodistError, unknown
from geodist.execution.cursors.client import TableCursorClient
from geodist.execution.cursors.reader import DEFAULT_TIMEOUT, Cursor, Remote, check_timeout
from geodist.expressions.casts import Converted
from geodist.expressions.nodes import Reference
from geodist.formats.targets import PARQUET_SUFFIXES, target_path
from geodist.geometry.schema import Schema
from geodist.logical import nodes
from geodist.operators.sinks import Collect, Count
from geodist.partitioning.replicated import Replicated
from geodist.values.arrays import exported
from geodist.values.types import public_schema

if TYPE_CHECKING:
    import dask.dataframe as dd
    import geopandas
    import pandas as pd


class Results(TableBase):
    def count(self) -> int:
        """The number of rows. It reads only the columns that decide it."""
        return sum(self._session.run("count", self._newest, (), Count()))

    def to_arrow(self) -> pa.Table:
        """All rows, in this process. Geometry is `geoarrow.wkb`."""
        table, schema = self._collect(self._newest)
        columns = list(map(exported, table.columns))
        fields = [field.with_type(values.type) for field, values in zip(schema.geoarrow, columns, strict=True)]
        return pa.Table.from_arrays(columns, schema=pa.schema(fields, schema.geoarrow.metadata))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        plan = self._outgoing
        cursor = self._cursor(plan, None)

        def batches() -> Iterator[pa.RecordBatch]:  # DuckDB opens streams just for their schema, so they start late.
            yield from cursor.batches()

        return pa.RecordBatchReader.from_batches(plan.schema.geoarrow, batches()).__arrow_c_stream__(requested_schema)

    def cursor(self, timeout: float | None = DEFAULT_TIMEOUT) -> Cursor:
        """The rows of the present version, fetched bit by bit. It is freed after `timeout` idle seconds."""
        return self._cursor(self._outgoing, check_timeout(timeout))

    def cache(self) -> Self:
        """Load a stored table's slots, each on its worker, and pin them until `uncache` or the database's close."""
        session, scan = self._session, self._stored("cache")
        session.pins.cache(scan.name, session.executor, session.catalog.newest())
        return self

    def uncache(self) -> Self:
        """Free what `cache` pinned."""
        session, scan = self._session, self._stored("uncache")
        if isinstance(scan.partitioning, Replicated):
            raise GeodistError(f"{scan.name!r} is a lookup table, which stays on the workers until it is dropped.")
        session.pins.uncache(scan.name, session.executor, session.catalog.newest())
        return self

    def to_geopandas(self) -> "geopandas.GeoDataFrame":
        """All rows, in this process."""
        if self._newest.schema.geometry is None:
            raise GeodistError("to_geopandas needs a geometry column. Select it too, or use to_pandas.")
        return self.to_pandas()

    def to_pandas(self) -> "pd.DataFrame":
        """A DataFrame, which is a GeoDataFrame if the table is spatial."""
        from geodist.formats.frames import to_frame

        return to_frame(*self._collect(self._newest))

    def to_dask(self) -> "dd.DataFrame":
        """Run the query, and give a Dask or dask-geopandas frame of its rows, which lasts until the database closes."""
        from geodist.export.dask_frames import to_dask

        return to_dask(self._session, self._newest)

    def to_parquet(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, compression: str | None = "snappy"
    ) -> None:
        """Write (Geo)Parquet. A path with no suffix, or that ends in a slash, is a folder that the workers fill."""
        from geodist.export import files as exporting

        exporting.check_flags(overwrite=overwrite)
        target, codec = target_path(path), exporting.check_compression(compression)
        is_folder = os.fspath(path).endswith(("/", os.sep)) or not target.suffix or target.is_dir()
        write = exporting.write_parquet_folder if is_folder else exporting.write_parquet_file
        write(self._session, self._outgoing, target, overwrite, codec)

    def to_csv(self, path: str | os.PathLike[str], *, overwrite: bool = False, spreadsheet: bool = True) -> None:
        """Write CSV, with geometry as WKT. For a `spreadsheet`, an apostrophe keeps text from running as a formula."""
        from geodist.export import files as exporting

        exporting.check_flags(overwrite=overwrite, spreadsheet=spreadsheet)
        plan, target = self._outgoing, target_path(path)
        with self._cursor(plan, None) as cursor:
            exporting.write_csv(cursor, plan.schema, target, overwrite, spreadsheet)

    def to_file(
        self, path: str | os.PathLike[str], *, layer: str | None = None, overwrite: bool = False, crs: object = None
    ) -> None:
        """Write the format that the suffix names, such as .gpkg. With `layer`, a GeoPackage keeps its other layers.

        `crs` reprojects. Without it, GeoJSON and KML are in longitude and latitude, and others in the table's CRS.
        """
        from geodist.export import files as exporting
        from geodist.formats.gdal.suffixes import DRIVERS
        from geodist.geometry.crs import parse_crs
        from geodist.logical.building.geometry import with_crs

        exporting.check_flags(overwrite=overwrite)
        target, rows = target_path(path), self
        suffix = target.suffix.lower()
        if layer is not None and suffix not in (".gpkg", ".fgb", ".geojson", ".json", ".kml"):
            raise GeodistError(f"layer= is for GeoPackage, FlatGeobuf, GeoJSON and KML, and not for {target.name}.")
        if crs is not None:
            self._newest.schema.require_geometry("crs=")
            rows = self._then(with_crs(self._newest, "ST_Transform", parse_crs(crs)))
        if suffix in PARQUET_SUFFIXES or os.fspath(path).endswith(("/", os.sep)):
            rows.to_parquet(path, overwrite=overwrite)
        elif target.name.lower().endswith((".csv", ".csv.gz")):
            rows.to_csv(path, overwrite=overwrite)
        elif driver := DRIVERS.get(suffix):
            exporting.write_with_gdal(self._session, rows._outgoing, target, driver, layer, overwrite, crs is not None)
        else:
            raise unknown("file suffix", suffix, [*DRIVERS, ".csv", ".parquet"])

    @property
    def _outgoing(self) -> nodes.Node:
        """The plan, in the types that users get. A stream or a file must name them before it has seen the values."""
        plan = self._newest
        if (schema := public_schema(plan.schema)) is plan.schema:
            return plan
        pairs = zip(plan.schema.columns, schema.columns, strict=True)
        outputs = {b.name: Reference(a) if a == b else Converted(b, {"": Reference(a)}) for a, b in pairs}
        return nodes.Project(plan, outputs, schema.geometry)

    def _cursor(self, plan: nodes.Node, timeout: float | None) -> Cursor:
        with ExitStack() as on_failure:
            job = on_failure.enter_context(self._session.job())
            feed = TableCursorClient(job, job.held(plan), timeout)
            self._session.feeds.add(feed)
            on_failure.pop_all()
        return Cursor(Remote(feed, plan.schema))

    def _stored(self, purpose: str) -> nodes.Scan:
        if not isinstance(scan := self._newest, nodes.Scan):
            raise GeodistError(f"{purpose} takes a stored table, as in db[name]. Store a query with db.create_table.")
        return scan

    def _collect(self, plan: nodes.Node) -> tuple[pa.Table, Schema]:
        schema = plan.schema
        partitions = self._session.run("collect", plan, schema.names, Collect(schema), ordered=True)
        return pa.concat_tables(
            [table for partition in partitions for table in partition] or [schema.arrow.empty_table()]
        ), schema
