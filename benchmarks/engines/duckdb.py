"""DuckDB with its spatial extension, on tables in memory and with an R-tree for ranges."""

from contextlib import ExitStack
from functools import partial
from importlib.resources import files
from pathlib import Path

import duckdb

from benchmarks.engines.base import Engine, Run, Unsupported
from benchmarks.engines.sql import join_sql, self_join_sql, text_filter_sql
from benchmarks.layout import Layout
from benchmarks.workloads import BoxFilter, Join, Query, SelfJoin, TextFilter

# Loading the packaged file needs no network and installs nothing in the home folder.
EXTENSION = files("duckdb_extension_spatial") / "extensions" / f"v{duckdb.__version__}" / "spatial.duckdb_extension"


class DuckDB(Engine):
    def __init__(self, layout: Layout, cleanup: ExitStack) -> None:
        super().__init__(layout, cleanup)
        self.connection = cleanup.enter_context(duckdb.connect())
        self.connection.load_extension(str(EXTENSION))
        self.connection.execute("SET enable_progress_bar = false")

    def resident(self, query: Query) -> Run:
        if query.table == "trips":
            raise Unsupported  # so far behind the other peers on large zones that it would only prolong the run
        for table in query.tables:
            path = str(self.layout.parquet(table))
            self.connection.execute(
                f"CREATE TABLE IF NOT EXISTS {table} AS SELECT * EXCLUDE bbox FROM read_parquet(?)", [path]
            )
        match query:
            case Join():
                return partial(self._count, join_sql(query))
            case SelfJoin():
                return partial(self._count, self_join_sql(query))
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
        return partial(self._count, "CREATE TABLE loaded AS FROM ST_Read(?)", str(shapefile))

    def _count(self, sql: str, *parameters: str) -> int:
        return self.connection.execute(sql, parameters).fetchone()[0]
