"""SedonaDB on tables in memory, with a prepared build side and the geometry library that suits each join."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import pyarrow.parquet as pq
import sedonadb

from benchmarks import spatialbench
from benchmarks.engines.base import Engine, Run, Unsupported
from benchmarks.engines.sql import join_sql, pair_sql, self_join_sql, text_filter_sql
from benchmarks.layout import Layout
from benchmarks.workloads import BoxFilter, FetchedJoin, Join, LoneJoin, Near, Nearest, Query, SelfJoin, TextFilter

DEFAULT_LIBRARY = "tg"
FASTER_LIBRARY = {("points", "landuse"): "geo", ("roads", "waterways"): "geos", ("trips", "admin1"): "geos"}


class SedonaDB(Engine):
    def __init__(self, layout: Layout, cleanup: ExitStack) -> None:
        super().__init__(layout, cleanup)
        self.context = sedonadb.connect()
        self.context.sql("SET sedona.spatial_join.execution_mode = 'prepare_build'").execute()
        self.in_memory = cache(lambda table: self._scan(table).to_memtable().to_view(table))
        self.trips = cache(self._open_spatialbench)

    def resident(self, query: Query) -> Run:
        if not isinstance(query, Join | LoneJoin | Near | Nearest | SelfJoin | TextFilter | BoxFilter):
            raise Unsupported
        for table in query.tables:
            self.in_memory(table)
        match query:
            case Join():
                return self._join(query)
            case LoneJoin() | Near(unit="deg"):
                return partial(self._count, pair_sql(query))
            case Nearest(table, other, k, False):
                pairs = f"{table} a JOIN {other} b ON ST_KNN(a.geometry, b.geometry, {k}, false)"
                sql = f"SELECT count(*), sum(ST_Distance(a.geometry, b.geometry)) FROM {pairs}"
                return lambda: tuple(column[0].as_py() for column in self.context.sql(sql).to_arrow_table().columns)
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
        def run() -> int:
            rows = self.context.read_pyogrio(shapefile)
            rows.to_parquet(path, sort_by=rows.schema.names[rows.schema.geometry_column_indices[0]])
            return pq.read_metadata(path).num_rows

        path = self.scratch("sorted.parquet")
        return run

    def spatialbench_asker(self, numbers: tuple[int, ...], is_resident: bool) -> Callable[[int], object]:
        self.context.sql(f"SET sedona.spatial_join.spatial_library = '{DEFAULT_LIBRARY}'").execute()
        self.trips(is_resident)

        def ask(number: int) -> object:
            text = spatialbench.published(number, is_decoded=True)
            return self.context.sql(re.sub(r"ST_Collect\(ARRAY_AGG", "(ST_Collect_Agg", text)).to_arrow_table()

        return ask

    def load_spatialbench(self) -> Run:
        return lambda: (self.trips(True), self._count("SELECT count(*) FROM trip"))[1]

    def _open_spatialbench(self, is_resident: bool) -> None:
        for table in spatialbench.GEOMETRIES:
            self.context.read_parquet(self.layout.spatialbench / f"{table}.parquet").to_view(f"{table}_file")
            rows = self.context.sql(spatialbench.decoded(table, f"{table}_file"))
            (rows.to_memtable() if is_resident else rows).to_view(table)

    def _scan(self, table: str) -> sedonadb.dataframe.DataFrame:
        return self.context.read_parquet(self.layout.parquet(table))

    def _join(self, join: Join) -> Run:
        library = FASTER_LIBRARY.get(join.tables, DEFAULT_LIBRARY)
        self.context.sql(f"SET sedona.spatial_join.spatial_library = '{library}'").execute()
        if isinstance(join, FetchedJoin):
            return lambda: len(self.context.sql(join_sql(join).replace("a.*", "a.* EXCLUDE bbox")).to_arrow_table())
        return partial(self._count, join_sql(join))

    def _count(self, sql: str) -> int:
        return self.context.sql(sql).to_arrow_table()[0][0].as_py()
