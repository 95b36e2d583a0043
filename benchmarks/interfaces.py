"""Time the same operations through Python, SQL and the command line, embedded and on worker processes.

    python -m benchmarks.interfaces DIR...

Each DIR is a folder that `python -m benchmarks` has filled, and gives one table. All three interfaces must count alike.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
import shapely

import geodist as gd
from benchmarks.engines.local_cluster import start_cluster
from benchmarks.layout import Layout
from benchmarks.measure import best_warm
from benchmarks.report import figure, table_of
from benchmarks.workloads import EICHLINGHOFEN


class Operation(NamedTuple):
    python: Callable[[gd.Database], gd.Table]
    sql: str


_PAIRS = "SELECT a.osm_id, b.osm_id AS other FROM"
OPERATIONS = {
    "text filter": Operation(
        lambda db: db["buildings"].filter("type LIKE '%school%'"), "FROM buildings WHERE type LIKE '%school%'"
    ),
    "range query": Operation(
        lambda db: db["buildings"].filter_geometry(shapely.box(*EICHLINGHOFEN)),
        f"FROM buildings WHERE ST_Intersects(geometry, ST_MakeEnvelope{EICHLINGHOFEN})",
    ),
    "spatial join": Operation(
        lambda db: _ids(db["roads"].sjoin(db["waterways"])),
        f"{_PAIRS} roads a JOIN waterways b ON ST_Intersects(a.geometry, b.geometry)",
    ),
    "spatial left join": Operation(
        lambda db: _ids(db["points"].sjoin(db["landuse"], "left")),
        f"{_PAIRS} points a LEFT JOIN landuse b ON ST_Intersects(a.geometry, b.geometry)",
    ),
    "within 50 m": Operation(
        lambda db: _ids(db["points"].sjoin(db["waterways"], predicate="dwithin", distance="50 m")),
        f"{_PAIRS} points a JOIN waterways b ON ST_DWithin(a.geometry, b.geometry, '50 m')",
    ),
    "nearest": Operation(
        lambda db: _ids(db["landuse"].sjoin_nearest(db["points"])),
        f"{_PAIRS} landuse a JOIN points b ON ST_KNN(a.geometry, b.geometry, 1)",
    ),
    "key join": Operation(
        lambda db: db["landuse"].join(db["roads"], "osm_id").select("osm_id", other="type_right"),
        "SELECT osm_id, b.type AS other FROM landuse a JOIN roads b USING (osm_id)",
    ),
    "group-by with area": Operation(
        lambda db: db["buildings"].group_by("type").agg(area="sum(ST_Area(geometry))"),
        "SELECT type, sum(ST_Area(geometry)) AS area FROM buildings GROUP BY type",
    ),
    "sort": Operation(lambda db: db["points"].sort("osm_id"), "FROM points ORDER BY osm_id"),
    "ten longest": Operation(
        lambda db: db["roads"].select("osm_id", metres="ST_Length(geometry)").sort("metres", True).limit(10),
        "SELECT osm_id, ST_Length(geometry) AS metres FROM roads ORDER BY metres DESC LIMIT 10",
    ),
}


def _ids(pairs: gd.Table) -> gd.Table:
    return pairs.select("osm_id", other="osm_id_right")


def from_the_shell(database: Path, sql: str, options: list[str]) -> tuple[list[int], float]:
    """A new process, which writes the rows to a file."""
    with tempfile.TemporaryDirectory() as folder:
        target, started = Path(folder, "rows.parquet"), time.perf_counter()
        command = [sys.executable, "-m", "geodist", "sql", database, sql, "--output", target, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        return [pq.read_metadata(target).num_rows], seconds


def timings(database: Path, on_cluster: bool) -> Iterator[tuple[int, list[float]]]:
    with ExitStack() as cleanup:
        client = start_cluster(cleanup) if on_cluster else None
        db = cleanup.enter_context(gd.connect(database, cluster=client, create=False))
        for name, (python, sql) in OPERATIONS.items():
            results = [
                best_warm(lambda query=query: len(query().to_arrow()), 0)
                for query in (partial(python, db), partial(db.sql, sql))
            ]
            results.append(from_the_shell(database, sql, ["--cluster", client.scheduler.address] if client else []))
            if len(counts := {rows for [rows], _ in results}) > 1:
                raise RuntimeError(f"The interfaces disagree on {name}: {results}")
            yield counts.pop(), [seconds for _, seconds in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", type=Path, metavar="DIR")
    for database in (Layout(folder).database for folder in parser.parse_args().data):
        embedded, on_cluster = (list(timings(database, on_cluster)) for on_cluster in (False, True))
        titles = [f"{how}{where}" for where in ("", ", cluster") for how in ("Python", "SQL", "shell")]
        rows = [
            [name, f"{count:,}", *map(figure, here + there)]
            for name, (count, here), (_, there) in zip(OPERATIONS, embedded, on_cluster, strict=True)
        ]
        print(f"{database}\n\n{table_of(['operation', 'rows', *titles], rows)}\n", flush=True)


if __name__ == "__main__":
    main()
