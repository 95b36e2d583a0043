"""dask-geopandas on threads, with known partition boxes and each partition's index kept."""

import os
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import dask_geopandas
import geopandas as gpd
import numpy as np
import shapely

from benchmarks.engines.base import CORES, Engine, Run, Unsupported
from benchmarks.engines.geopandas import CONVERSE
from benchmarks.layout import Layout
from benchmarks.workloads import Join, Query

PARTITIONS = 2 * CORES


class DaskGeoPandas(Engine):
    def __init__(self, layout: Layout, cleanup: ExitStack) -> None:
        super().__init__(layout, cleanup)
        self.frame = cache(self._read)

    def resident(self, query: Query) -> Run:
        if type(query) is not Join:
            raise Unsupported  # a filter would be geopandas' own, plus the scheduler
        return self.stored(query)

    def stored(self, join: Join) -> Run:
        # sjoin prepares the left shapes and indexes the right ones.
        left, right = self.frame(join.other), self.frame(join.table)
        return lambda: len(left.sjoin(right, predicate=CONVERSE[join.predicate]))

    def load(self, shapefile: Path) -> Run:
        os.environ["PYOGRIO_USE_ARROW"] = "1"  # read_file passes no options on

        def run() -> int:
            frame = dask_geopandas.read_file(shapefile, npartitions=PARTITIONS).persist()
            frame.spatial_shuffle(calculate_partitions=False).to_parquet(path)
            return len(frame)

        path = self.scratch("sorted")
        return run

    def _read(self, table: str) -> dask_geopandas.GeoDataFrame:
        whole = gpd.read_parquet(self.layout.parquet(table), columns=["geometry"])
        frame = dask_geopandas.from_geopandas(whole, npartitions=PARTITIONS).persist()
        bounds = frame.map_partitions(lambda part: part.total_bounds[None], meta=np.empty((0, 4))).compute()
        frame.spatial_partitions = gpd.GeoSeries(shapely.box(*bounds.T), crs=whole.crs)
        return frame


class OnProcesses(DaskGeoPandas):
    """On the cluster that geodist gets."""

    def __init__(self, layout: Layout, cleanup: ExitStack) -> None:
        from benchmarks.engines.local_cluster import start_cluster  # The peers' environment has no `distributed`.

        super().__init__(layout, cleanup)
        start_cluster(cleanup)
