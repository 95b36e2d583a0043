"""Prepare the benchmark's inputs, from real data or generated, and keep them for the next run."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyarrow.parquet as pq
import shapely

from benchmarks.layout import REPOSITORY, STATE_TABLES, Layout
from examples import synthetic_town

SHARED = REPOSITORY.parent / "shared"
TILE_TOWNS = SHARED / "tools" / "tile_towns.py"
STATE_BUILDINGS = 5_800_000
TRIPS = 6_000_000
ROW_GROUP_ROWS = 122_880  # DuckDB's own size; every peer reads row groups in parallel


@dataclass(frozen=True)
class RealSource:
    scale: float
    spatialbench: Path
    description = "real OSM towns tiled over a state, SpatialBench trips, Natural Earth states and OSM time zones"

    def write_state(self, folder: Path) -> None:
        towns = [SHARED / "data" / town for town in ("bbbike-guelph", "bbbike-odintsovo")]
        buildings = str(round(STATE_BUILDINGS * self.scale))
        subprocess.run(
            [sys.executable, TILE_TOWNS, folder, *towns, "--buildings", buildings], check=True, stdout=sys.stderr
        )

    def trips(self) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            options = ["-s", str(self.scale), "--format=parquet", "--tables=trip", "--output-dir", folder]
            subprocess.run([self.spatialbench, *options], check=True)
            return shapely.from_wkb(pq.read_table(Path(folder, "trip.parquet"), columns=["t_pickuploc"])[0])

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

    def admin1(self) -> np.ndarray:
        return self._zones(count=4_500, vertices=80)

    def timezones(self) -> np.ndarray:
        return self._zones(count=440, vertices=18_000)

    def _zones(self, count: int, vertices: int) -> np.ndarray:
        """Voronoi cells, bent alike so that they still fit together and no vertex is redundant."""
        count = max(4, round(count * self.scale))
        town = shapely.box(*synthetic_town.DORTMUND)
        seeds = np.random.default_rng(count).uniform(town.bounds[:2], town.bounds[2:], (count, 2))
        cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=town))
        cells = shapely.intersection(cells, town)
        step = shapely.length(cells).mean() / vertices
        wavelength = 10 * step
        return shapely.transform(
            shapely.segmentize(cells, step), lambda xy: xy + step * np.sin(2 * np.pi / wavelength * xy[:, ::-1])
        )


Source = RealSource | GeneratedSource


def prepare(layout: Layout, source: Source, tables: Iterable[str]) -> None:
    """Make the state's shapefiles and the tables' GeoParquet files, unless they are there."""

    def write_parquet(table: str, path: Path) -> None:
        if table in STATE_TABLES:
            frame = gpd.read_file(layout.shapefile(table), use_arrow=True)
        else:
            frame = gpd.GeoDataFrame(geometry=getattr(source, table)(), crs=4326).reset_index(names="id")
        frame = frame.iloc[np.argsort(frame.hilbert_distance().to_numpy(), kind="stable")]
        frame.to_parquet(path, index=False, write_covering_bbox=True, row_group_size=ROW_GROUP_ROWS)

    _make_once(layout.state, source.write_state)
    for table in tables:
        _make_once(layout.parquet(table), partial(write_parquet, table))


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
