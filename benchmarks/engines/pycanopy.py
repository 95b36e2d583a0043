"""pycanopy's bare engine with its index kept. The only join it has for two tables is points within polygons."""

import polars as pl
import pycanopy

from benchmarks.engines.base import Engine, Run, Unsupported
from benchmarks.workloads import Join, Query


class PyCanopy(Engine):
    def resident(self, query: Query) -> Run:
        if not (isinstance(query, Join) and query.table == "trips" and query.predicate == "within"):
            raise Unsupported
        x, y = pycanopy.wkb_points_to_xy(self._wkb(query.table))
        zones = pycanopy.Engine.from_wkb_polygons(self._wkb(query.other))
        zones.build_index()

        def count() -> int:
            _, pairs_per_zone, _, _ = zones.batch_contains_aggregate(x, y, [], [])
            return pairs_per_zone.sum()

        return count

    def _wkb(self, table: str) -> pl.Series:
        return pl.read_parquet(self.layout.parquet(table), columns=["geometry"]).to_series()
