"""DuckDB with its spatial extension, on tables in memory and with an R-tree for ranges."""

import struct
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.resources import files
from pathlib import Path

import duckdb

from benchmarks import spatialbench
from benchmarks.engines.base import Engine, Run, Unsupported
from benchmarks.engines.sql import join_sql, pair_sql, self_join_sql, text_filter_sql
from benchmarks.layout import Layout
from benchmarks.workloads import (
    BoxFilter,
    FetchedJoin,
    Join,
    LoneJoin,
    Lookup,
    Near,
    Query,
    Read,
    SelfJoin,
    TextFilter,
    Write,
)

# Loading the packaged file needs no network and installs nothing in the home folder.
EXTENSION = files("duckdb_extension_spatial") / "extensions" / f"v{duckdb.__version__}" / "spatial.duckdb_extension"
_SOURCES = {"parquet": "FROM read_parquet(?)", "csv": "SELECT *, ST_Point(lon, lat) AS geometry FROM read_csv(?)"}
_DRIVERS = {"gpkg": "GPKG", "fgb": "FlatGeobuf", "geojson": "GeoJSON"}


class DuckDB(Engine):
    def __init__(self, layout: Layout, cleanup: ExitStack) -> None:
        super().__init__(layout, cleanup)
        self.connection = cleanup.enter_context(duckdb.connect())
        self.connection.load_extension(str(EXTENSION))
        self.connection.execute("SET enable_progress_bar = false")

    def resident(self, query: Query) -> Run:
        if isinstance(query, Read):
            source = _SOURCES.get(query.suffix, "FROM ST_Read(?)")
            path = str(self.layout.file(query.table, query.suffix))
            return partial(self._count, f"CREATE OR REPLACE TABLE loaded AS {source}", path)
        if query.table == "trips" or {"regions", "routes"} & set(query.tables):
            raise Unsupported  # so far behind the other peers on large shapes that it would only prolong the run
        for table in query.tables:
            path = str(self.layout.parquet(table))
            self.connection.execute(
                f"CREATE TABLE IF NOT EXISTS {table} AS SELECT * EXCLUDE bbox FROM read_parquet(?)", [path]
            )
        match query:
            case FetchedJoin():
                return lambda: len(self.connection.sql(join_sql(query)).to_arrow_table())
            case Join():
                return partial(self._count, join_sql(query))
            case LoneJoin() | Near(unit="deg"):
                return partial(self._count, pair_sql(query))
            case Write(table, suffix):
                options = f"(FORMAT gdal, DRIVER '{_DRIVERS[suffix]}')" if suffix in _DRIVERS else ""
                return self.writing(suffix, lambda path: self._count(f"COPY {table} TO ? {options}", str(path)))
            case SelfJoin():
                return partial(self._count, self_join_sql(query))
            case Lookup(table, key):
                self.connection.execute(f"CREATE INDEX IF NOT EXISTS {table}_keys ON {table} ({key})")
                keys = self.some_keys(query)
                sql = f"FROM {table} WHERE {key} IN ({', '.join('?' * len(keys))})"
                return lambda: len(self.connection.execute(sql, keys).to_arrow_table())
            case TextFilter():
                return partial(self._count, text_filter_sql(query))
            case BoxFilter(table, box):
                self.connection.execute(f"CREATE INDEX IF NOT EXISTS {table}_tree ON {table} USING RTREE (geometry)")
                inside = f"ST_Within(geometry, ST_MakeEnvelope{box})"
                return partial(self._count, f"SELECT count(*) FROM {table} WHERE {inside}")
        raise Unsupported

    def stored(self, join: Join) -> Run:
        for table in join.tables:
            self.connection.read_parquet(str(self.layout.parquet(table))).create_view(table)
        return partial(self._count, join_sql(join))

    def load(self, shapefile: Path) -> Run:
        box = struct.unpack_from("<4d", shapefile.with_suffix(".shx").read_bytes(), 36)
        rows = f"FROM ST_Read($1) ORDER BY ST_Hilbert(geom, ST_Extent(ST_MakeEnvelope{box}))"
        return partial(self._count, f"COPY ({rows}) TO $2", str(shapefile), str(self.scratch("sorted.parquet")))

    def spatialbench_asker(self, numbers: tuple[int, ...], is_resident: bool) -> Callable[[int], object]:
        if {10, 11, 12} & set(numbers):
            raise Unsupported  # It has no nearest join, and is far behind when all trips meet the large zones.
        self._open_spatialbench("TABLE" if is_resident else "VIEW")
        return lambda number: self.connection.sql(spatialbench.published(number, is_decoded=True)).to_arrow_table()

    def load_spatialbench(self) -> Run:
        return lambda: (self._open_spatialbench("TABLE"), self._count("SELECT count(*) FROM trip"))[1]

    def _open_spatialbench(self, kind: str) -> None:
        for table in spatialbench.GEOMETRIES:
            self.connection.read_parquet(str(self.layout.spatialbench / f"{table}.parquet")).create_view(
                f"{table}_file"
            )
            self.connection.execute(
                f"CREATE {kind} IF NOT EXISTS {table} AS {spatialbench.decoded(table, f'{table}_file')}"
            )

    def _count(self, sql: str, *parameters: str) -> int:
        return self.connection.execute(sql, parameters).fetchone()[0]
