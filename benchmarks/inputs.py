"""Prepare the benchmark's inputs, from real data or generated, and keep them for the next run."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyarrow.parquet as pq
import pyogrio
import shapely

from benchmarks import awkward, spatialbench
from benchmarks.layout import ROW_GROUP_ROWS, SHARED, STATE_TABLES, Layout
from benchmarks.workloads import Query, Read
from examples import synthetic_town

TILE_TOWNS = SHARED / "tools" / "tile_towns.py"
STATE_BUILDINGS = 5_800_000
TRIPS = 6_000_000
TOWERS = 20_000  # SpatialBench's buildings, which are few and far between
LOOKUP_ROWS = 1_000_000
UTM = 25832


@dataclass(frozen=True)
class RealSource:
    scale: float
    spatialbench: Path
    seed: int = 0
    description = "real OSM towns tiled over a state, SpatialBench trips, Natural Earth states and OSM time zones"

    def write_state(self, folder: Path) -> None:
        towns = [SHARED / "data" / town for town in ("bbbike-guelph", "bbbike-odintsovo")]
        if self.seed:
            towns += [towns[self.seed % 2]] * 2
        options = "--buildings", str(round(STATE_BUILDINGS * self.scale)), "--seed", str(self.seed)
        subprocess.run([sys.executable, TILE_TOWNS, folder, *towns, *options], check=True, stdout=sys.stderr)

    def trips(self) -> np.ndarray:
        return self._generated("trip", "t_pickuploc")

    def towers(self) -> np.ndarray:
        return self._generated("building", "b_boundary")

    def _generated(self, table: str, column: str) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            path = spatialbench.generate(self.spatialbench, self.scale, table, Path(folder))
            return shapely.from_wkb(pq.read_table(path, columns=[column])[0])

    def admin1(self) -> np.ndarray:
        return gpd.read_parquet(SHARED / "data/world-admin/admin1.parquet").geometry.to_numpy()

    def timezones(self) -> np.ndarray:
        return gpd.read_parquet(SHARED / "data/world-timezones/timezones.parquet").geometry.to_numpy()


@dataclass(frozen=True)
class GeneratedSource:
    scale: float
    description = "generated: a synthetic town with random trips and zones, not comparable with runs on real data"

    def write_state(self, folder: Path) -> None:
        synthetic_town.write_town(folder, self.scale * STATE_BUILDINGS / synthetic_town.LAYERS["buildings"].rows)

    def trips(self) -> np.ndarray:
        rng = np.random.default_rng(1)
        return shapely.points(synthetic_town.scatter(rng, rng.random((200, 2)), round(TRIPS * self.scale)))

    def towers(self) -> np.ndarray:
        rng, count = np.random.default_rng(2), max(10, round(TOWERS * self.scale))
        sites = synthetic_town.scatter(rng, rng.random((200, 2)), count)
        return synthetic_town.polygons(rng, sites, np.full(count, 30), np.full(count, 5))

    def admin1(self) -> np.ndarray:
        return self._zones(count=4_500, vertices=80)

    def timezones(self) -> np.ndarray:
        return self._zones(count=440, vertices=18_000)

    def _zones(self, count: int, vertices: int) -> np.ndarray:
        return awkward.zones(synthetic_town.DORTMUND, max(4, round(count * self.scale)), vertices)


Source = RealSource | GeneratedSource


def prepare(layout: Layout, source: Source, queries: Sequence[Query]) -> None:
    """Make the state's shapefiles and the tables' GeoParquet files, unless they are there."""

    def write_parquet(table: str, path: Path) -> None:
        if table in STATE_TABLES:
            frame = gpd.read_file(layout.shapefile(table), use_arrow=True)
        elif table == "some_roads":
            frame = gpd.read_file(layout.shapefile("roads"), use_arrow=True, columns=["osm_id", "type"])
            frame = frame.sample(min(LOOKUP_ROWS, len(frame) // 4), random_state=0)
        elif (layer := table.removeprefix("town_")) in STATE_TABLES:
            frame = gpd.read_file(layout.shapefile(layer), use_arrow=True, bbox=synthetic_town.DORTMUND)
        elif (layer := table.removeprefix("utm_")) in STATE_TABLES:
            frame = gpd.read_file(layout.shapefile(layer), use_arrow=True).to_crs(UTM)
        elif table in awkward.TABLES:
            frame = awkward.TABLES[table](pyogrio.read_info(layout.shapefile("roads"))["total_bounds"], source.scale)
        else:
            frame = gpd.GeoDataFrame(geometry=getattr(source, table)(), crs=4326).reset_index(names="id")
        frame = frame.iloc[np.argsort(frame.hilbert_distance().to_numpy(), kind="stable")]
        frame.to_parquet(path, index=False, write_covering_bbox=True, row_group_size=ROW_GROUP_ROWS)

    _make_once(layout.state, source.write_state)
    for table in sorted({table for query in queries for table in query.tables}):
        if table == "spatialbench":
            _make_once(layout.spatialbench, partial(spatialbench.write_tables, source.spatialbench, source.scale))
        else:
            _make_once(layout.parquet(table), partial(write_parquet, table))
    for query in (query for query in queries if isinstance(query, Read)):
        _make_once(layout.file(query.table, query.suffix), partial(_convert, layout.parquet(query.table)))


def _convert(source: Path, path: Path) -> None:
    frame = gpd.read_parquet(source)
    if path.suffix == ".csv":
        frame.assign(lon=frame.geometry.x, lat=frame.geometry.y).drop(columns="geometry").to_csv(path, index=False)
    else:
        frame.to_file(path, use_arrow=True)


def _make_once(path: Path, write: Callable[[Path], None]) -> None:
    """Write under another name first, so that an interrupted run leaves nothing that looks complete."""
    if path.exists():
        return
    print(f"Preparing {path}", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        write(draft)
        draft.rename(path)
