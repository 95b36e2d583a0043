"""Measure what a cluster moves and what a frozen worker costs, and print Markdown tables. Needs Linux."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import geopandas
import numpy as np
import psutil
import shapely
from distributed import Client, LocalCluster

import geodist as gd
from benchmarks.engines.base import CORES
from benchmarks.engines.local_cluster import LOOPBACK, start_cluster
from benchmarks.layout import REPOSITORY, Layout
from benchmarks.report import table_of
from benchmarks.workloads import BUILDINGS_LANDUSE, ROADS_WATERWAYS, Join
from geodist.storage.manifest import Manifest, dump_manifest

JOINS = (BUILDINGS_LANDUSE, ROADS_WATERWAYS)
WINDOW_SECONDS = 5  # Long enough to hold the time before a frozen worker is noticed, and the time after.
SLOT_COUNTS = (200, 800)
SLOTS_FOR_A_THREAD = 4
ROWS_IN_A_SLOT = 20


class Cost(NamedTuple):
    tasks: int
    wire_bytes: int  # All that crosses the loopback interface, so other programs can only add to it.
    written_bytes: int  # By any of the processes, to any file.


def cost_of(query: Callable[[], object], client: Client) -> Cost:
    processes = [psutil.Process(), *workers_of(client)]

    def counters() -> tuple[int, int, int]:
        written = sum(process.io_counters().write_chars for process in processes)
        return client.cluster.scheduler.n_tasks, psutil.net_io_counters(pernic=True)["lo"].bytes_sent, written

    before = counters()
    query()
    return Cost(*(after - start for after, start in zip(counters(), before, strict=True)))


def workers_of(client: Client) -> list[psutil.Process]:
    return [psutil.Process(nanny.pid) for nanny in client.cluster.workers.values()]


def counting(db: gd.Database, join: Join) -> Callable[[], int]:
    return db[join.table].sjoin(db[join.other], predicate=join.predicate, strategy="copartitioned").count


def bytes_moved(database: Path, client: Client) -> Iterator[tuple[Any, ...]]:
    yield "join", "strategy", "tasks", "geometry bytes", "over the wire", "to scratch files", "share (target under 1%)"
    with gd.connect(database, cluster=client, create=False) as db:
        tables = db._session.catalog.newest().tables
        for join in JOINS:
            sides = [tables[name] for name in (join.table, join.other)]
            size = sum(f.column_bytes[t.schema.names.index("geometry")] for t in sides for f in t.files if not f.copies)
            # The second is a control, which shows that the counters see rows that move.
            control = db[join.other].repartition(gd.RoundRobin())
            moving = db[join.table].sjoin(control, predicate=join.predicate, strategy="repartition").count
            for strategy, query in [("copartitioned", counting(db, join)), ("repartition of one side", moving)]:
                cost = cost_of(query, client)
                share = (cost.wire_bytes + cost.written_bytes) / size
                yield f"{join.table}, {join.other}", strategy, cost.tasks, size, *cost[1:], f"{share:.3%}"


def frozen_worker(database: Path, client: Client) -> Iterator[tuple[Any, ...]]:
    yield "join, with `redundancy=2`", "mean ms", "with a frozen worker", "its slowest run", "added (target under 20%)"
    with gd.connect(database, cluster=client, create=False, redundancy=2) as db:
        for join, victim in zip(JOINS, workers_of(client), strict=False):
            query = counting(db, join)
            answer = query()
            times_of(query, answer)  # The runs that lose are cancelled, so it takes several to warm both workers.
            usual = mean(times_of(query, answer))
            victim.suspend()
            try:
                times = times_of(query, answer)
            finally:
                victim.resume()
            shown = (round(1000 * seconds) for seconds in (usual, mean(times), max(times)))
            yield f"{join.table}, {join.other}", *shown, f"{mean(times) / usual - 1:+.0%}"


def times_of(query: Callable[[], int], answer: int) -> list[float]:
    times: list[float] = []
    while sum(times) < WINDOW_SECONDS:
        started = time.perf_counter()
        if (again := query()) != answer:
            raise RuntimeError(f"the answer changed from {answer} to {again}")
        times.append(time.perf_counter() - started)
    return times


def stored_sizes(database: Path) -> Iterator[tuple[Any, ...]]:
    yield "table", "rows", "slots", "files", "bytes for a row", "manifest bytes for a file"
    with gd.connect(database, create=False) as db:
        for name in (name for join in JOINS for name in (join.table, join.other)):
            table = db._session.catalog.table(name)
            size = sum(sum(file.column_bytes) for file in table.files)
            listed = len(dump_manifest(Manifest(0, "", "", {name: table})))
            files = len(table.files)
            yield name, table.rows, table.partitioning.slot_count, files, size // table.rows, listed // files


def growth() -> Iterator[tuple[Any, ...]]:
    """Tiny slots and many threads have a large cluster's plans without its data."""
    yield "query", "slots", "tasks", "bytes over the wire", "for a slot"
    for slots in SLOT_COUNTS:
        with ExitStack() as cleanup:
            pages = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), f"{LOOPBACK}:0")
            threads = slots // SLOTS_FOR_A_THREAD
            cluster = LocalCluster(n_workers=1, threads_per_worker=threads, host=LOOPBACK, **pages)
            client = cleanup.enter_context(Client(cleanup.enter_context(cluster)))
            stored = cleanup.enter_context(gd.connect())
            corners = np.random.default_rng(0).random((2, 2, slots * ROWS_IN_A_SLOT))
            squares = [shapely.box(*low, *(low + 0.05 / slots**0.5)) for low in corners]
            frames = [geopandas.GeoDataFrame({"k": range(len(each))}, geometry=each, crs=4326) for each in squares]
            tiling = stored.create_table("a", frames[0], partition=gd.AdaptiveGrid(slots)).partitioning
            stored.create_table("b", frames[1], partition=tiling)
            db = cleanup.enter_context(gd.connect(stored.path, cluster=client))
            a, b = db["a"], db["b"]
            queries = {"inner join": a.sjoin(b), "left join": a.sjoin(b, "left"), "nearest join": a.sjoin_nearest(b)}
            for title, table in queries.items():
                cost = cost_of(table.count, client)
                yield title, slots, cost.tasks, cost.wire_bytes, cost.wire_bytes // slots


def show(rows: Iterator[tuple[Any, ...]]) -> None:
    head, *body = ([f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows)
    print(table_of(head, body), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--data", type=Path, default=REPOSITORY / "benchmarks/data", help="as for python -m benchmarks")
    root = parser.parse_args().data.absolute()
    database = next(filter(Path.exists, (Layout(root).database, Layout(root / "generated-1").database)), None)
    if database is None:
        sys.exit(f"{root} has no database. `python -m benchmarks` makes it.")
    with ExitStack() as cleanup:
        client = start_cluster(cleanup, workers=max(CORES, 2))
        show(bytes_moved(database, client))
        show(frozen_worker(database, client))
    show(stored_sizes(database))
    show(growth())


if __name__ == "__main__":
    main()
