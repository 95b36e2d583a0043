"""geopandas at its fastest: prepared shapes query a kept STRtree, on threads since shapely frees the GIL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from benchmarks.engines.base import CORES, Engine, Run, Unsupported
from benchmarks.layout import Layout
from benchmarks.workloads import BoxFilter, Join, Query, SelfJoin, TextFilter

CHUNKS_PER_THREAD = 32
CONVERSE = {"intersects": "intersects", "crosses": "crosses", "within": "contains"}
POINT_TESTS = {"intersects": shapely.intersects_xy, "contains": shapely.contains_xy}


class GeoPandas(Engine):
    threads = CORES

    def __init__(self, layout: Layout, cleanup: ExitStack) -> None:
        super().__init__(layout, cleanup)
        self.pool = cleanup.enter_context(ThreadPoolExecutor(self.threads))
        self.frame = cache(lambda table: gpd.read_parquet(layout.parquet(table), columns=["geometry"]))
        self.tree = cache(lambda table: shapely.STRtree(self._shapes(table)))

    def resident(self, query: Query) -> Run:
        match query:
            case Join(table, predicate, other):
                # Each prepared shape lies in one chunk, so no two threads share it.
                tree, probes = self.tree(table), self._shapes(other)
                shapely.prepare(probes)
                if (shapely.get_type_id(tree.geometries) == shapely.GeometryType.POINT).all():
                    x, y = shapely.get_coordinates(tree.geometries).T.copy()
                    return partial(self._sum, partial(_count_points, tree, x, y, CONVERSE[predicate]), probes)
                return partial(self._sum, partial(_count_pairs, tree, CONVERSE[predicate]), probes)
            case SelfJoin(table, key):
                # Two reads, since pandas takes a short cut when both sides are one object.
                left, right = (pd.read_parquet(self.layout.parquet(table), columns=[key]) for _ in range(2))
                return lambda: len(left.merge(right, on=key))
            case TextFilter(table, column, fragment):
                values = pd.read_parquet(self.layout.parquet(table), columns=[column])[column]
                return lambda: values.str.contains(fragment, regex=False).sum()
            case BoxFilter(table, box):
                tree = self.tree(table)
                return lambda: len(tree.query(shapely.box(*box), predicate="covers"))
        raise Unsupported

    def stored(self, join: Join) -> Run:
        # Shapes prepared in passing are freed at once, which saves memory in a single run.
        count = partial(_count_pairs, self.tree(join.table), CONVERSE[join.predicate])
        return partial(self._sum, count, self._shapes(join.other))

    def load(self, shapefile: Path) -> Run:
        return lambda: len(gpd.read_file(shapefile, use_arrow=True))

    def _shapes(self, table: str) -> np.ndarray:
        return self.frame(table).geometry.to_numpy()

    def _sum(self, count: Callable[[np.ndarray], int], probes: np.ndarray) -> int:
        return sum(self.pool.map(count, np.array_split(probes, self.threads * CHUNKS_PER_THREAD)))


class Serial(GeoPandas):
    """On one thread, as geopandas itself runs."""

    threads = 1


def _count_pairs(tree: shapely.STRtree, predicate: str, probes: np.ndarray) -> int:
    if predicate != "crosses":
        return tree.query(probes, predicate=predicate).shape[1]
    # Faster than asking the tree for `crosses`.
    probe, found = tree.query(probes, predicate="intersects")
    return shapely.crosses(probes[probe], tree.geometries[found]).sum()


def _count_points(tree: shapely.STRtree, x: np.ndarray, y: np.ndarray, predicate: str, probes: np.ndarray) -> int:
    probe, found = tree.query(probes)
    return POINT_TESTS[predicate](probes[probe], x[found], y[found]).sum()
