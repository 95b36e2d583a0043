"""The same code, embedded and on worker processes."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import psutil
import pyarrow as pa
import pytest
import shapely
from distributed import Client, LocalCluster, get_task_stream
from geometries import awkward, brute_force, frame, pairs
from relations import judge, random_table, rows_of, unordered

import geodist as gd


def resident_keys():
    from geodist.storage.cache import resident

    return [paths for paths, _ in resident._values]


@pytest.mark.parametrize("kind", ["client", "cluster", "address"])
def test_the_main_job_on_worker_processes(client, tmp_path, kind):
    left, right = awkward(0)[:60], awkward(1)
    frame(left).to_parquet(tmp_path / "left.parquet", row_group_size=10)
    cluster = {"client": client, "cluster": client.cluster, "address": client.scheduler.address}[kind]
    with gd.connect(cluster=cluster) as db:
        a = db.create_table("a", tmp_path / "left.parquet", partition=gd.AdaptiveGrid(6))
        b = db.create_table("b", frame(right), partition=a.partitioning).filter("id % ? = 0", [2])
        expected = [(i, j) for i, j in brute_force(left, right, "intersects") if j % 2 == 0]
        for strategy in ("copartitioned", "broadcast", "repartition"):
            assert pairs(a.sjoin(b, strategy=strategy)) == expected
        with pytest.raises(gd.GeodistError, match="Could not convert"):
            a.filter("('x' || id)::INT > 0").count()
    assert client.submit(sum, [1, 2]).result() == 3
    assert not [key for keys in client.run(resident_keys).values() for key in keys if str(db.path) in key[0]]


def test_slots_stay_resident_on_one_worker_each(client, tmp_path):
    shapes = awkward(0, 200)[:200]
    lines = frame(shapes[[shape.geom_type == "LineString" for shape in shapes]])
    (tmp_path / "osm").mkdir()
    for layer in ("roads", "waterways"):
        lines.to_file(tmp_path / "osm" / f"{layer}.shp")
    for _ in range(2):
        with gd.connect(tmp_path / "db", cluster=client) as db:
            if not db.tables:
                db.load_osm(tmp_path / "osm", partition=gd.AdaptiveGrid(8))
            assert db["roads"].sjoin(db["waterways"]).count() == len(lines.sjoin(lines))
    first, second = (
        {key[0].rsplit("slot-")[1][:5] for key in keys if str(db.path) in key[0]}
        for keys in client.run(resident_keys).values()
    )
    assert len(first) == len(second) == 4
    assert not first & second


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_an_extract_that_only_the_client_sees_and_the_workers_times(client, tmp_path, monkeypatch):
    (tmp_path / "osm").mkdir()
    frame(shapely.points(range(40), 0)).to_file(tmp_path / "osm" / "places.shp")
    shutil.make_archive(tmp_path / "osm", "zip", tmp_path / "osm")
    monkeypatch.chdir(tmp_path)
    with gd.connect(cluster=client) as db:
        for name in ("osm", "osm.zip"):
            db.load_osm(f"/proc/self/cwd/{name}", partition=gd.AdaptiveGrid(4), replace=True)
            assert sum(db["places"].slots.map(len, idempotent=True).collect()) == 40
        steps = "\n".join(db.sql("EXPLAIN ANALYZE SELECT * FROM places").to_pandas()["plan"])
        assert all(f"Worker {address}: predicted " in steps for address in client.nthreads())


def test_keys_shapes_and_slots_on_worker_processes(client):
    left, right = random_table(0, 500), random_table(1, 90)
    with gd.connect(cluster=client) as db:
        a = db.create_table("a", left, partition=gd.Balanced("k", 5, spread_by="t"))
        b = db.create_table("b", right, partition=gd.Range("v", 3))
        expected = judge("SELECT a.t, count(*), avg(b.v) FROM a FULL JOIN b USING (k) GROUP BY 1", a=left, b=right)
        for strategy in ("broadcast", "repartition"):
            joined = a.join(b, "k", how="outer", strategy=strategy)
            assert unordered(rows_of(joined.group_by("t").agg(n="count(*)", v="avg(v_right)"))) == unordered(expected)
        assert rows_of(a.sort("id", descending=True).select("id").limit(2)) == [(499,), (498,)]
        assert a.lookup([0]).count() == left["k"].to_pylist().count(0)
        assert len(set(a.slots.map(lambda _: os.getpid()).collect()) - {os.getpid()}) == 2
        assert a.slots.map(lambda slot: slot[:1]).to_table().count() == 5
        a.slots.put(0, a.slots[0][:1])
        assert len(a.slots[0]) == 1
        with pytest.raises(gd.GeodistError, match="cannot be sent between processes"):
            a.slots.map(lambda _: a.count()).collect()
        with pytest.raises(gd.GeodistError, match=r"(?s)slot \d.*Traceback.*KeyError: 'nope'"):
            a.slots.map(lambda slot: slot["nope"]).collect()


def test_a_shuffle_join_on_one_thread_and_then_on_other_workers(loopback):
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
        gd.connect(cluster=client) as db,
    ):
        table = db.create_table("t", pa.table({"k": range(1000)}), partition=gd.Random(64))
        moved = table.repartition(gd.Hash("k", 64))
        with get_task_stream(client) as stream:
            assert moved.join(moved, "k").count() == 1000
        assert len(stream.data) <= 3
        [first] = set(moved.slots.map(lambda _: os.getpid()).collect())
        cluster.scale(2)
        client.wait_for_workers(2)
        assert len(set(moved.slots.map(lambda _: os.getpid()).collect())) == 2
        client.retire_workers([address for address, pid in client.run(os.getpid).items() if pid == first])
        assert first not in moved.slots.map(lambda _: os.getpid()).collect()
        assert moved.join(table, "k").count() == 1000


def test_embedded_listens_only_on_loopback_and_leaves_no_trace():
    def listening():
        return {link.laddr for link in psutil.Process().net_connections() if link.status == psutil.CONN_LISTEN}

    before, config, environment = listening(), dict(dask.config.config), dict(os.environ)
    with gd.connect() as db:
        table = db.create_table("t", frame(awkward(0)), partition=gd.AdaptiveGrid(4))
        count = table.sjoin(table).count()
        assert listening() == before
        assert db.client.submit(sum, [1, 2]).result() == 3
        assert table.sjoin(table).count() == count
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
        assert any(db.dashboard_link.startswith(f"http://{ip}:{port}/") for ip, port in listening() - before)
    assert listening() == before
    assert (dask.config.config, dict(os.environ)) == (config, environment)


def test_a_script_needs_no_main_guard_and_prints_nothing_else(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, geodist as gd\n"
        "assert not {'pandas', 'distributed'} & set(sys.modules)\n"
        "import pyarrow as pa\n"
        "print(gd.connect().create_table('t', pa.table({'a': [1, 2]})).count())\n"
    )
    gd.connect().close()
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("2\n", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": 4}, "takes a Dask Client"),
        ({"memory_limit": "lots"}, "memory_limit"),
        ({"threads": 0}, "threads"),
        ({"path": "gs://bucket/db"}, "local or mounted"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(gd.GeodistError, match=message):
        gd.connect(**options)


def test_a_long_stage_on_threads_lets_other_queries_in():
    with gd.connect(threads=1) as db:
        table = db.create_table("t", pa.table({"id": range(1000)}), partition=gd.RoundRobin(1000))
        has_begun, is_answered, waits = threading.Event(), threading.Event(), []

        def slowly(_):
            has_begun.set()
            waits.append(is_answered.wait(0.03))

        with ThreadPoolExecutor(1) as pool:
            long = pool.submit(lambda: table.slots.map(slowly).collect())
            assert has_begun.wait(30)
            assert table.join(table, "id").count() == 1000
            is_answered.set()
            long.result()
        assert any(waits)


def test_a_join_of_stored_tables_imports_no_heavy_library(db):
    db.create_table("t", frame(shapely.points(range(9), 0)))
    code = (
        "import sys, geodist as gd; t = gd.connect(sys.argv[1])['t']; "
        "print(t.sjoin(t).count(), {'pandas', 'distributed', 'duckdb', 'pyogrio'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code, db.path], capture_output=True, text=True).stdout == "9 set()\n"
