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

from benchmarks.engines.base import CORES, Engine, Run, Unsupported, area_of
from benchmarks.layout import Layout
from benchmarks.workloads import (
    BoxFilter,
    Dissolve,
    FetchedJoin,
    Join,
    LoneJoin,
    Near,
    Nearest,
    Overlay,
    Plot,
    Query,
    Read,
    SelfJoin,
    TextFilter,
    Write,
)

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
            case FetchedJoin(table, predicate, other):
                rows, others = (gpd.read_parquet(self.layout.parquet(name)) for name in (table, other))
                shapely.prepare(probes := others.geometry.to_numpy())
                find = partial(self.tree(table).query, predicate=CONVERSE[predicate])

                def count_frame(numbers: np.ndarray) -> int:
                    probe, found = find(probes[numbers])
                    sides = rows.take(found), attributes.take(numbers[probe])
                    return len(pd.concat([side.reset_index(drop=True) for side in sides], axis=1))

                attributes = others.drop(columns="geometry").add_suffix("_right")
                return partial(self._sum, count_frame, np.arange(len(probes)))
            case Join(table, predicate, other):
                # Each prepared shape lies in one chunk, so no two threads share it.
                tree, probes = self.tree(table), self._shapes(other)
                shapely.prepare(probes)
                if (shapely.get_type_id(tree.geometries) == shapely.GeometryType.POINT).all():
                    x, y = shapely.get_coordinates(tree.geometries).T.copy()
                    return partial(self._sum, partial(_count_points, tree, x, y, CONVERSE[predicate]), probes)
                return partial(self._sum, partial(_count_pairs, tree, CONVERSE[predicate]), probes)
            case LoneJoin(table, other, how):
                tree, probes = self.tree(table), self._shapes(other)
                shapely.prepare(probes)

                def count_rows() -> int:
                    is_lone = np.ones(len(tree.geometries), bool)
                    pairs = self._sum(partial(_strike_matched, tree, is_lone), probes)
                    return is_lone.sum() + pairs * (how == "left")

                return count_rows
            case Near(table, other, distance, "deg"):
                tree, probes = self.tree(table), self._shapes(other)
                shapely.prepare(probes)
                return partial(self._sum, lambda some: tree.query(some, "dwithin", distance).shape[1], probes)
            case Nearest(table, other, 1, False):
                find = partial(self.tree(other).query_nearest, return_distance=True, all_matches=False)
                probes = self._shapes(table)
                return lambda: (len(probes), self._sum(lambda some: find(some)[1].sum(), probes))
            case Overlay(table, other, how):
                left, right = (gpd.read_parquet(self.layout.parquet(name)) for name in (table, other))
                return lambda: area_of(left.overlay(right, how, keep_geom_type=True))
            case Dissolve(table, by):
                frame = gpd.read_parquet(self.layout.parquet(table))
                frame.geometry = frame.make_valid(method="structure")  # It refuses invalid polygons.
                return lambda: (len(groups := frame.dissolve(by)), area_of(groups))
            case Read(table, suffix):
                return lambda: len(_read(self.layout.file(table, suffix)))
            case Write(table, suffix):
                return self.writing(suffix, partial(_write, gpd.read_parquet(self.layout.parquet(table))))
            case Plot("town_buildings"):
                frame = self.frame(query.table)
                return self.writing("png", lambda path: frame.plot(figsize=(9, 9)).figure.savefig(path))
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
        def run() -> int:
            frame = gpd.read_file(shapefile, use_arrow=True)
            _write(frame.take(np.argsort(frame.hilbert_distance().to_numpy())), path)
            return len(frame)

        path = self.scratch("sorted.parquet")
        return run

    def _shapes(self, table: str) -> np.ndarray:
        return self.frame(table).geometry.to_numpy()

    def _sum(self, count: Callable[[np.ndarray], int], probes: np.ndarray) -> int:
        return sum(self.pool.map(count, np.array_split(probes, self.threads * CHUNKS_PER_THREAD)))


class Serial(GeoPandas):
    """On one thread, as geopandas itself runs."""

    threads = 1


def _read(path: Path) -> gpd.GeoDataFrame:
    if path.suffix == ".csv":
        rows = pd.read_csv(path, engine="pyarrow")
        return gpd.GeoDataFrame(rows, geometry=gpd.points_from_xy(rows["lon"], rows["lat"]), crs=4326)
    return gpd.read_parquet(path) if path.suffix == ".parquet" else gpd.read_file(path, use_arrow=True)


def _write(frame: gpd.GeoDataFrame, path: Path) -> None:
    if path.suffix == ".parquet":
        frame.to_parquet(path, write_covering_bbox=True)
    elif path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_file(path, use_arrow=True)


def _count_pairs(tree: shapely.STRtree, predicate: str, probes: np.ndarray) -> int:
    if predicate != "crosses":
        return tree.query(probes, predicate=predicate).shape[1]
    # Faster than asking the tree for `crosses`.
    probe, found = tree.query(probes, predicate="intersects")
    return shapely.crosses(probes[probe], tree.geometries[found]).sum()


def _strike_matched(tree: shapely.STRtree, is_lone: np.ndarray, probes: np.ndarray) -> int:
    _, found = tree.query(probes, predicate="intersects")
    is_lone[found] = False
    return len(found)


def _count_points(tree: shapely.STRtree, x: np.ndarray, y: np.ndarray, predicate: str, probes: np.ndarray) -> int:
    probe, found = tree.query(probes)
    return POINT_TESTS[predicate](probes[probe], x[found], y[found]).sum()
