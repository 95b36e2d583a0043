"""pycanopy's bare engine with its index kept. It joins only points with polygons."""

import polars as pl
import pycanopy

from benchmarks.engines.base import Engine, Run, Unsupported
from benchmarks.workloads import Join, Near, Nearest, Query


class PyCanopy(Engine):
    def resident(self, query: Query) -> Run:
        if query.table != "trips":
            raise Unsupported
        x, y = pycanopy.wkb_points_to_xy(self._wkb(query.table))
        zones = pycanopy.Engine.from_wkb_polygons(self._wkb(query.other))
        zones.build_index()

        match query:
            case Join(predicate="within"):
                return lambda: zones.batch_contains_aggregate(x, y, [], [])[1].sum()
            case Near(distance=distance, unit="deg"):
                return lambda: len(zones.batch_within_distance_to_polygons(x, y, distance)) // 2
            case Nearest(k=k, in_metres=False):
                return lambda: (len(distances := zones.batch_knn_to_polygons(x, y, k)[1]), distances.sum())
        raise Unsupported

    def _wkb(self, table: str) -> pl.Series:
        return pl.read_parquet(self.layout.parquet(table), columns=["geometry"]).to_series()
