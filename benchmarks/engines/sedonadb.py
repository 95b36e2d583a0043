"""SedonaDB on tables in memory, with a prepared build side and the geometry library that suits each join."""

from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import sedonadb

from benchmarks.engines.base import Engine, Run, Unsupported
from benchmarks.engines.sql import join_sql, self_join_sql, text_filter_sql
from benchmarks.layout import Layout
from benchmarks.workloads import BoxFilter, Join, Query, SelfJoin, TextFilter

DEFAULT_LIBRARY = "tg"
FASTER_LIBRARY = {("points", "landuse"): "geo", ("roads", "waterways"): "geos", ("trips", "admin1"): "geos"}


class SedonaDB(Engine):
    def __init__(self, layout: Layout, cleanup: ExitStack) -> None:
        super().__init__(layout, cleanup)
        self.context = sedonadb.connect()
        self.context.sql("SET sedona.spatial_join.execution_mode = 'prepare_build'").execute()
        self.in_memory = cache(lambda table: self._scan(table).to_memtable().to_view(table))

    def resident(self, query: Query) -> Run:
        for table in query.tables:
            self.in_memory(table)
        match query:
            case Join():
                return self._join(query)
            case SelfJoin():
                return partial(self._count, self_join_sql(query))
            case TextFilter():
                return partial(self._count, text_filter_sql(query))
            case BoxFilter(table, (xmin, ymin, xmax, ymax)):
                # It keeps no index, and comparing stored boxes beats a spatial predicate.
                inside = f"bbox.xmin >= {xmin} AND bbox.ymin >= {ymin} AND bbox.xmax <= {xmax} AND bbox.ymax <= {ymax}"
                return partial(self._count, f"SELECT count(*) FROM {table} WHERE {inside}")
        raise Unsupported

    def stored(self, join: Join) -> Run:
        for table in join.tables:
            self._scan(table).to_view(table)
        return self._join(join)

    def load(self, shapefile: Path) -> Run:
        return lambda: self.context.read_pyogrio(shapefile).to_memtable().count()

    def _scan(self, table: str) -> sedonadb.dataframe.DataFrame:
        return self.context.read_parquet(self.layout.parquet(table))

    def _join(self, join: Join) -> Run:
        library = FASTER_LIBRARY.get(join.tables, DEFAULT_LIBRARY)
        self.context.sql(f"SET sedona.spatial_join.spatial_library = '{library}'").execute()
        return partial(self._count, join_sql(join))

    def _count(self, sql: str) -> int:
        return self.context.sql(sql).to_arrow_table()[0][0].as_py()
