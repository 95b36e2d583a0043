"""Peak memory of each operation under a memory_limit of a quarter of the decoded data. Linux only.

    python -m benchmarks.memory --data DIR

Each measurement has a process of its own. It first runs the operation on a small sample, so that "idle" has Python,
the libraries and the compiled kernels in it, and no data. The peak is the kernel's high-water mark of resident memory,
mapped files included. With workers, it is that of the process that rose most, be it a worker or the client.
"""

import argparse
import ctypes
import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

import geodist as gd
from benchmarks.layout import Layout

TABLES = ("buildings", "roads")
SAMPLE_ROWS = 5000
LOADS = ("with", "without")
MODES = ("embedded", "workers")
SKEWED_KEY = "CASE WHEN hash(osm_id) % 2 = 0 THEN 'one' ELSE CAST(osm_id AS VARCHAR) END"


class Run(NamedTuple):
    db: gd.Database
    sources: Path
    target: Path  # For the rows of the answer, unless they are in the table "result".

    def store(self, data: object, partition: object = None) -> None:
        self.db.create_table("result", data, partition=partition, replace=True)

    def write(self, table: gd.Table) -> None:
        table.to_parquet(self.target, overwrite=True)

    def stream(self, table: gd.Table) -> None:
        with table.cursor() as cursor, ExitStack() as cleanup:
            writer = None
            for batch in cursor.batches():
                writer = writer or cleanup.enter_context(pq.ParquetWriter(self.target, batch.schema))
                writer.write_batch(batch, SAMPLE_ROWS)

    @property
    def buildings(self) -> gd.Table:
        return self.db["buildings"]

    @property
    def skewed(self) -> gd.Table:
        return self.buildings.assign(key=SKEWED_KEY)

    @property
    def keys(self) -> gd.Table:
        return self.buildings.select(key="CAST(osm_id AS VARCHAR)", other="name").union_all(
            self.buildings.limit(1).select(key="'one'", other="CAST(NULL AS VARCHAR)")
        )


OPERATIONS: dict[str, Callable[[Run], None]] = {
    "load": lambda run: run.store(run.sources / "buildings.shp"),
    "repartition": lambda run: run.store(run.buildings, gd.Hash("osm_id")),
    "repartition, skewed": lambda run: run.store(run.skewed, gd.Hash("key")),
    "spatial join": lambda run: run.write(run.buildings.sjoin(run.db["roads"])),
    "spatial left join": lambda run: run.write(run.buildings.sjoin(run.db["roads"], "left")),
    "key join": lambda run: run.write(run.buildings.join(run.buildings, "osm_id")),
    "key join, skewed": lambda run: run.write(run.skewed.join(run.keys, "key")),
    "sort": lambda run: run.write(run.buildings.sort("osm_id")),
    "sort of computed rows": lambda run: run.write(run.buildings.filter("length(osm_id) > 0").sort("osm_id")),
    "sort, streamed": lambda run: run.stream(run.buildings.sort("osm_id")),
    "group-by, a group for each row": lambda run: run.write(
        run.buildings.group_by("osm_id").agg(n="count(*)", name="min(name)", size="max(ST_NPoints(geometry))")
    ),
    "group-by, skewed": lambda run: run.write(run.skewed.group_by("key").agg(n="count(*)", name="min(name)")),
    "export": lambda run: run.write(run.buildings),
    "cursor": lambda run: run.stream(run.buildings),
}


def status_bytes(field: str) -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024


def become_idle() -> int:
    """Pages that the sample left with the allocators would flatter the result."""
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    return status_bytes("VmRSS")


def digest(path: Path, is_sorted: bool) -> tuple[object, ...]:
    import duckdb

    names = ", ".join(f'"{name}"' for name in pq.read_schema(path).names if name != "bbox")
    with duckdb.connect() as connection:
        connection.execute("SET enable_geoparquet_conversion = false")
        terms = f"count(*), sum(hash({names}))" + ", sum(hash(osm_id, file_row_number))" * is_sorted
        return connection.execute(
            f"SELECT {terms} FROM read_parquet(?, file_row_number = true)", [str(path)]
        ).fetchone()


def linked_copy(database: Path, target: Path) -> Path:
    return shutil.copytree(database, target, copy_function=os.link, ignore=shutil.ignore_patterns("scratch"))


def rehearse(operation: str, sample: Path, limit: int | None, client: object = None) -> None:
    with (
        tempfile.TemporaryDirectory(dir=sample.parent) as folder,
        gd.connect(linked_copy(sample / "db", Path(folder, "db")), cluster=client, memory_limit=limit) as db,
    ):
        OPERATIONS[operation](Run(db, sample, Path(folder, "answer.parquet")))


def measure(operation: str, mode: str, limit: int | None, stored: Path, sources: Path, sample: Path) -> tuple:
    """The idle bytes and the peak above them of the process that rose most, and a digest of the answer."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=sample.parent)))
        client = None
        if mode == "workers":
            from benchmarks.engines.local_cluster import start_cluster

            client = start_cluster(cleanup)
            client.run(rehearse, operation, sample, limit)  # The sample's few tasks may all go to one worker.

        def everywhere(call: Callable[..., int], *arguments: str) -> list[int]:
            return [call(*arguments), *(client.run(call, *arguments).values() if client else ())]

        rehearse(operation, sample, limit, client)
        db = cleanup.enter_context(gd.connect(linked_copy(stored, folder / "db"), cluster=client, memory_limit=limit))
        target = folder / "answer.parquet"
        run = Run(db, sources, target)
        idle = everywhere(become_idle)
        OPERATIONS[operation](run)
        rise, before = max((peak - at, at) for peak, at in zip(everywhere(status_bytes, "VmHWM"), idle, strict=True))
        if "result" in run.db.tables:
            run.write(run.db["result"])
        return before, rise, digest(target, operation.startswith("sort"))


def load(sources: Path, database: Path, limit: int | None, sample: Path | None) -> int:
    """The decoded bytes of the buildings. Both tables get one tiling."""
    with gd.connect(database, memory_limit=limit) as db:
        if not db.tables:
            db.load_osm(sources, layers=list(TABLES))
        if sample is not None and not sample.exists():
            sample.mkdir()
            for name in TABLES:
                db[name].sample(min(SAMPLE_ROWS, db[name].count()), seed=0).to_file(sample / f"{name}.shp")
            with gd.connect(sample / "db") as small:
                small.load_osm(sample, layers=list(TABLES), partition=gd.AdaptiveGrid(4))
        return sum(batch.nbytes for batch in db["buildings"].cursor().batches())


def in_new_process(call: Callable, *arguments: object):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="The folder that `python -m benchmarks` has filled.")
    parser.add_argument("--work", type=Path, help="Keeps the databases here for another run.")
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS, default=list(OPERATIONS), metavar="NAME")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--loaded", nargs="+", choices=LOADS, default=LOADS, help="With the limit, or without.")
    arguments = parser.parse_args()
    sources = Layout(arguments.data).state
    with tempfile.TemporaryDirectory() as temporary:
        work = arguments.work or Path(temporary)
        work.mkdir(exist_ok=True)
        ample, tight, sample = work / "without", work / "with", work / "sample"
        decoded = in_new_process(load, sources, ample, None, sample)
        limit = decoded // 4
        in_new_process(load, sources, tight, limit, None)
        columns = [(mode, work / loaded) for mode in arguments.modes for loaded in arguments.loaded]
        print(f"Buildings are {decoded / 1e6:,.0f} MB decoded, and the limit is {limit / 1e6:,.0f} MB.")
        print("Each cell is the peak above idle in MB, and as a multiple of the limit.\n")
        titles = [f"{mode}, loaded {stored.name} the limit" for mode, stored in columns]
        print(f"| operation | idle | no limit | {' | '.join(titles)} |\n|---|{'--:|' * (2 + len(titles))}")
        for operation in arguments.operations:
            idle, rise, expected = in_new_process(measure, operation, "embedded", None, ample, sources, sample)
            cells = [f"{idle / 1e6:,.0f}", f"{rise / 1e6:,.0f}"]
            for mode, stored in columns:
                _, rise, answer = in_new_process(measure, operation, mode, limit, stored, sources, sample)
                if answer != expected:
                    raise RuntimeError(f"{operation} gave {answer} under the limit, and {expected} without.")
                cells.append(f"{rise / 1e6:,.0f} ({rise / limit:.2f})")
            print(f"| {operation} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
