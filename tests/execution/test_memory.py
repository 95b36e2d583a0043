"""A memory limit far below the data changes the size of batches, and no answer."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import geopandas as gpd
import numpy as np
import psutil
import pyarrow as pa
import pytest
import shapely
from waiting import eventually

import geodist as gd
from geodist.batches import blocks
from geodist.execution.memory import Budget, MemoryLimiter, machine_memory
from geodist.operators import scans

ROWS = 40_000
LIMIT = 2 << 20  # The table has about three times that.

QUERIES = {
    "spatial join": lambda t: t.sjoin(t.select("geometry", other="id")).select("id", "other"),
    "left join": lambda t: t.sjoin(t.filter("id % 2 = 0").select("geometry", other="id"), "left").select("id", "other"),
    "skewed key join": lambda t: t.join(t.select("text", key="id"), "key"),
    "skewed repartition": lambda t: t.repartition(gd.Hash("key")),
    "skewed sort": lambda t: t.sort("key"),
    "a group for each row": lambda t: t.group_by("id").agg(text="min(text)"),
    "skewed groups": lambda t: t.group_by("key").agg(rows="count(*)", text="max(text)"),
}


@pytest.fixture(scope="module")
def rows():
    ids = np.arange(ROWS)
    x, y = np.random.default_rng(0).uniform(0, 400, (2, ROWS))
    columns = {"id": ids, "key": ids * (ids % 2), "text": [f"{n:040}" for n in ids]}
    return gpd.GeoDataFrame(columns, geometry=shapely.box(x, y, x + 1, y + 1))


@pytest.fixture(scope="module")
def ample(rows, tmp_path_factory):
    with gd.connect(tmp_path_factory.mktemp("memory") / "db") as db:
        db.create_table("t", rows, partition=gd.AdaptiveGrid(2))
        yield db


def in_order(table):
    return table.sort_by([(name, "ascending") for name in table.column_names if name != "geometry"])


@pytest.mark.parametrize("query", QUERIES)
def test_moved_rows_come_in_small_batches(ample, query, monkeypatch):
    expected = in_order(QUERIES[query](ample["t"]).to_arrow())
    sizes, read_all = [], scans.read_all

    def measured(segments):
        tables = read_all(segments)
        sizes.append(sum(table.get_total_buffer_size() for table in tables))
        return tables

    monkeypatch.setattr(scans, "read_all", measured)
    with gd.connect(ample.path, memory_limit=LIMIT, threads=2) as db:
        assert in_order(QUERIES[query](db["t"]).to_arrow()).equals(expected)
    assert 0 < max(sizes) < LIMIT / 2


def test_on_worker_processes(ample, client):
    with gd.connect(ample.path, memory_limit=LIMIT, cluster=client) as db:
        for query in (QUERIES["spatial join"], QUERIES["skewed groups"]):
            with query(db["t"]).cursor() as cursor:
                streamed = pa.Table.from_batches(cursor.batches())
            assert in_order(streamed).equals(in_order(query(ample["t"]).to_arrow()))


def test_a_load_writes_files_that_fit(rows):
    with gd.connect(memory_limit=LIMIT) as db:
        assert db.create_table("t", rows).count() == ROWS
        assert max(path.stat().st_size for path in db.path.rglob("*.parquet")) < LIMIT / 4


def test_a_file_larger_than_the_cache_is_read_once(ample, tmp_path, monkeypatch):
    reads, read = [], blocks.read_columns
    monkeypatch.setattr(blocks, "read_columns", lambda *given: reads.append((given[0], *given[2])) or read(*given))
    with gd.connect(shutil.copytree(ample.path, tmp_path / "copy"), memory_limit=LIMIT) as db:
        db["t"].to_parquet(tmp_path / "t.parquet")
    assert len(reads) == len(set(reads)) > 0


def test_a_wide_file_is_opened_a_few_times(db, monkeypatch):
    rows = pa.table({f"c{number}": np.arange(50.0) + number for number in range(500)})
    table, reads, read = db.create_table("t", rows, partition=gd.RoundRobin(1)), [], blocks.read_columns
    monkeypatch.setattr(blocks, "read_columns", lambda *given: reads.append(len(given[2])) or read(*given))
    assert table.select("c7", "c3").to_arrow().equals(rows.select(["c7", "c3"]))
    assert table.to_arrow().equals(rows)
    assert reads == [2, 498]


@pytest.mark.parametrize("is_same_database", [False, True])
@pytest.mark.parametrize("is_embedded", [False, True])
def test_a_small_limit_leaves_the_cache_of_other_connections(rows, client, is_embedded, is_same_database):
    cluster = None if is_embedded else client

    def held(db):
        return [(worker.tables["t"].bytes, worker.tables["t"].loads) for worker in db.status().workers.values()]

    with gd.connect(cluster=cluster) as large:
        large.create_table("t", rows, partition=gd.AdaptiveGrid(2)).cache().uncache().to_arrow()
        before = held(large)
        with gd.connect(large.path if is_same_database else None, cluster=cluster, memory_limit=LIMIT) as small:
            assert small.create_table("other", rows).to_arrow().num_rows == ROWS
            if not is_same_database:
                assert all(worker.resident_bytes <= LIMIT / 2 for worker in small.status().workers.values())
        assert held(large) == before


def test_the_default_limit_leaves_room_for_the_peak(db, client):
    assert 1.5 * 2 * db.status().workers["embedded"].cache_bytes < psutil.virtual_memory().total
    limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
    with gd.connect(cluster=client) as shared:
        assert all(1.5 * 2 * w.cache_bytes < 0.95 * limits[a] for a, w in shared.status().workers.items())


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": "1000"}),
        ("0::/batch/job/step", {"batch/job/step/memory.max": "max", "batch/job/memory.max": "1000"}),
        ("0::/user", {"user/memory.high": "1000", "user/memory.max": "2000"}),
        ("5:cpu:/other\n4:memory:/batch/job", {"memory/batch/memory.limit_in_bytes": "1000"}),
    ],
)
def test_a_container_or_a_batch_job_bounds_the_machine(tmp_path, membership, limits):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{n}": t for n, t in limits.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine_memory(tmp_path) == 1000


def test_pieces_that_do_not_fit_together_take_turns():
    limiter, budget, entered, may_leave = MemoryLimiter(), Budget(400), [], threading.Event()

    def enter(size):
        with limiter.admitting(size, budget):
            entered.append(size)
            may_leave.wait()

    with ThreadPoolExecutor(4) as pool:
        try:
            for number, size in enumerate([60, 40, 1000, 1], start=1):
                pool.submit(enter, size)
                eventually(lambda number=number: len(entered) + len(limiter._queue) == number)
            assert entered == [60, 40]
        finally:
            may_leave.set()
    assert entered == [60, 40, 1000, 1]


def test_an_interrupted_wait_gives_up_its_place(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    limiter, budget = MemoryLimiter(), Budget(400)
    monkeypatch.setattr(limiter._changed, "wait", interrupt)
    with limiter.admitting(100, budget), pytest.raises(KeyboardInterrupt), limiter.admitting(1, budget):
        pass
    assert not limiter._queue and not limiter._inside
