"""Queries, loads and calls while workers die, freeze, lag and join, and while the whole cluster fails."""

import asyncio
import ctypes
import os
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import get_worker
from faults import frozen, kill, once_sent, own_cluster, processes, wait_for_file
from waiting import eventually

import geodist as gd
from geodist.cluster import health
from geodist.execution.task import Task
from geodist.execution.workers.state import InSession
from geodist.operators.columns import KeepWhere
from geodist.settings import settings

ROWS = pa.table({"k": np.arange(6000) % 500, "n": np.arange(6000)})


@pytest.fixture(scope="module")
def three(loopback):
    # The scheduler is in this process.
    with own_cluster(loopback, 3) as client, settings.override(missed_heartbeats=3):
        yield client


@pytest.fixture
def client(three):
    three.cluster.scale(3)
    three.wait_for_workers(3)
    with gd.connect(cluster=three) as db:
        eventually(lambda: len(db.status().workers) == 3)
    yield three
    three.cluster.scheduler.plugins["geodist-registry"]._speeds.clear()


def slots_by_worker(db, name):
    return {a: set(w.tables[name].slots) if name in w.tables else set() for a, w in db.status().workers.items()}


def copies_of_slots(db, name):
    return Counter(slot for slots in slots_by_worker(db, name).values() for slot in slots)


def require_whole(db, name):
    assert db[name].sort("n").to_arrow().equals(ROWS)
    files = [path for path in (db.path / "data").rglob("*") if path.is_file()]
    assert len(files) == sum(len(table.files) for table in db._session.catalog.newest().tables.values())


def test_workers_killed_in_a_load_and_in_a_shuffle_join(client):
    (a, first), (b, second), _ = processes(client).items()
    with gd.connect(cluster=client) as db:
        with once_sent(client, "write", a, first.kill):
            table = db.create_table("t", ROWS, partition=gd.Random(12))
        with once_sent(client, ("read", "partition"), b, second.kill):
            assert table.join(table, "k", strategy="repartition").count() == 6000 * 12
        require_whole(db, "t")


def test_a_frozen_worker_holds_up_nothing_and_comes_back(client):
    address, process = next(iter(processes(client).items()))
    with gd.connect(cluster=client) as db:
        try:
            with once_sent(client, "write", address, process.suspend):
                table = db.create_table("t", ROWS, partition=gd.Random(12))
            assert db.call(abs, [-1, -2, -3]) == [1, 2, 3]
            assert db.zones == {}
            assert db.status().unresponsive == {address: "frozen"}
            lookup = db.create_table("lookup", pa.table({"k": [7]}), partition=gd.Replicated())
            assert len(table.join(lookup, "k").cursor().fetch()) == 12
            with gd.connect(db.path, cluster=client) as other:
                assert other["t"].count() == 6000
        finally:
            process.resume()
        eventually(lambda: address in db.status().workers)
        require_whole(db, "t")
        eventually(lambda: table.filter("n % 2 = 0").count() == 3000 and slots_by_worker(db, "t").get(address))


def test_a_worker_that_holds_the_interpreter_lock_is_not_taken_for_frozen(client, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    def hog(_):
        gd.zone("z")["runs"] = gd.zone("z").get("runs", 0) + 1
        ctypes.PyDLL(None).open(bytes(pipe), os.O_RDONLY)  # Keeps the lock until the pipe has a writer.
        return get_worker().address

    with gd.connect(cluster=client) as db, ThreadPoolExecutor() as pool:
        table = db.create_table("t", ROWS, partition=gd.Random(6))
        call = pool.submit(db.call, hog, [0])
        try:
            eventually(lambda: db.status().unresponsive)
            zones = pool.submit(db.read_zone, "z")
            assert table.filter("n % 2 = 0").count() == 3000
            unresponsive = db.status().unresponsive
        finally:
            writer = os.open(pipe, os.O_RDWR)
        [address] = call.result()
        os.close(writer)
        assert unresponsive[address] == "silent"
        assert zones.result() == {address: {"runs": 1}}


def test_a_load_does_not_wait_for_a_silent_worker(client, tmp_path, monkeypatch):
    monkeypatch.setattr(
        health.HealthCheck, "_is_stopped", lambda *_: asyncio.sleep(0, False)
    )  # So it is never found frozen.
    pq.write_table(ROWS, source := tmp_path / "rows.parquet")
    with gd.connect(cluster=client) as db, frozen(next(iter(processes(client).values()))):
        assert db.create_table("t", source, partition=gd.Random(6)).count() == 6000
        assert list(db.status().unresponsive.values()) == ["silent"]


def test_a_standby_takes_over_exactly_the_lost_slots(client):
    with gd.connect(cluster=client, standby=1) as db:
        table = db.create_table("t", ROWS, partition=gd.Random(8)).cache()
        [spare] = [address for address, worker in db.status().workers.items() if worker.is_standby]
        assert spare not in db.call(lambda _: get_worker().address, range(9))
        before = slots_by_worker(db, "t")
        victim, survivor = before.keys() - {spare}
        assert not before[spare]
        kill(client, victim)
        assert table.filter("n % 2 = 0").count() == 3000
        client.wait_for_workers(3)
        [restarted] = client.nthreads().keys() - before.keys()
        expected = {spare: before[victim], survivor: before[survivor], restarted: set()}
        eventually(lambda: slots_by_worker(db, "t") == expected)
        assert db.status().workers[restarted].is_standby


def test_replicas_are_warmed_and_restored_and_a_joiner_gets_slots(client):
    with gd.connect(cluster=client, replicas=2) as db:
        table = db.create_table("t", ROWS, partition=gd.Random(6))
        assert table.filter("n % 2 = 0").count() == 3000
        eventually(lambda: min(copies_of_slots(db, "t").values()) >= 2)
        kill(client, min(client.nthreads()))
        eventually(lambda: len(copies := copies_of_slots(db, "t")) == 6 and min(copies.values()) >= 2)
        client.wait_for_workers(3)
        eventually(lambda: len(held := slots_by_worker(db, "t")) == 3 and all(held.values()))


def test_redundancy_takes_the_first_result_and_duplicates_only_what_is_safe(client, tmp_path, tune):
    tune(missed_heartbeats=10_000)  # So that only redundancy can help.

    def meet(_):
        (tmp_path / f"ran-{os.getpid()}").touch()
        while len(list(tmp_path.glob("ran-*"))) < 2:
            time.sleep(0.02)
        return "met"

    def count(_):
        with (tmp_path / "count").open("a") as file:
            file.write("x")

    with gd.connect(cluster=client, redundancy=2) as db:
        assert db.call(meet, [0], idempotent=True) == ["met"]
        table = db.create_table("t", ROWS, partition=gd.Random(4))
        table.slots.map(count).collect()
        db.call(count, range(3))
        assert (tmp_path / "count").read_text() == "x" * 7
        require_whole(db, "t")
        for process in processes(client).values():
            with frozen(process):
                assert table.join(table, "k").count() == 6000 * 12


@pytest.mark.parametrize("policy", [{"redundancy": 2}, {"replicas": 2}, {"standby": 1}], ids=str)
@pytest.mark.parametrize("fault", ["suspend", "kill"])
def test_a_reader_goes_on_without_the_worker_that_writes_its_rows(client, policy, fault):
    with ThreadPoolExecutor() as pool, gd.connect(cluster=client, **policy) as db:
        table = db.create_table("t", ROWS, partition=gd.Random(12))
        address = db._session.executor.holders(12)[-1][0]
        process = processes(client)[address]
        try:
            with once_sent(client, "read", address, getattr(process, fault)):
                assert pool.submit(table.sort("n").limit(5).to_arrow).result(20).equals(ROWS[:5])
        finally:
            if fault == "suspend":
                process.resume()


def test_with_redundancy_each_stage_reads_the_first_results_of_the_last(loopback, tune):
    tune(missed_heartbeats=10_000)  # So that only redundancy can help.
    with ThreadPoolExecutor() as pool, own_cluster(loopback, 4) as four, gd.connect(cluster=four, redundancy=2) as db:
        first_rows = db.create_table("t", ROWS, partition=gd.Random(12)).sort("n").limit(5)
        (a, _), (_, d) = sorted({tuple(group) for group in db._session.executor.holders(12)})
        first_rows.to_arrow()
        process = processes(four)
        with frozen(process[a]), frozen(process[d]):
            assert pool.submit(first_rows.to_arrow).result(20).equals(ROWS[:5])


def test_with_redundancy_a_change_waits_for_no_frozen_worker(client, tune):
    tune(missed_heartbeats=10_000)
    with gd.connect(cluster=client, redundancy=2) as db:
        db.create_table("lookup", pa.table({"k": [7]}), partition=gd.Replicated())
        table = db.create_table("t", ROWS, partition=gd.Random(4))
        for process in processes(client).values():
            with frozen(process):
                table.update(n="n + 1")
        assert table.join(db["lookup"], "k").agg(n="min(n)").to_arrow()["n"].to_pylist() == [10]


def test_idempotent_calls_still_find_their_data(client):
    last = max(client.nthreads())

    def only_on_the_last(number):
        if get_worker().address != last:
            raise gd.NotHere
        return number

    with gd.connect(cluster=client) as db:
        assert db.call(only_on_the_last, range(5), idempotent=True) == [0, 1, 2, 3, 4]


def test_idle_workers_steal_from_one_that_lags(client, tmp_path):
    slow, release = min(client.nthreads()), wait_for_file(tmp_path / "release")

    def task(number):
        if get_worker().address == slow:
            release()
        (tmp_path / f"done-{number}").touch()

    with gd.connect(cluster=client) as db, ThreadPoolExecutor() as pool:
        call = pool.submit(db.call, task, range(24), idempotent=True)
        try:
            eventually(lambda: len(list(tmp_path.glob("done-*"))) > 16)
        finally:
            (tmp_path / "release").touch()
        assert len(call.result()) == 24


@pytest.mark.parametrize("is_embedded", [False, True])
def test_ctrl_c_stops_the_tasks_and_leaves_the_database_usable(client, tmp_path, is_embedded):
    def endless(_):
        from geodist.cancelling import until_cancelled

        (tmp_path / "started").touch()
        for _ in until_cancelled(iter(int, 1)):
            time.sleep(0.02)

    def interrupt():
        eventually((tmp_path / "started").exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    with gd.connect(cluster=None if is_embedded else client) as db:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt), db._session.job(writes=True) as job:
            job.run("endless", [Task(endless, slot, 9, 1) for slot in range(9)])
        assert db.create_table("t", ROWS, partition=gd.Random(6)).filter("n < 10").count() == 10
    signal.signal(signal.SIGINT, handler)


def test_ctrl_c_in_a_light_stage_waits_for_the_next_batch(db, monkeypatch):
    table = db.create_table("t", ROWS, partition=gd.Random(4)).filter("n % 2 = 0")
    finished, holds = [], KeepWhere._holds

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        finished.append(threading.current_thread())
        return holds(*arguments)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(KeepWhere, "_holds", interrupted)
        table.count()
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert finished == [threading.main_thread()]
    assert table.count() == 3000


def test_slots_follow_measured_speeds(client):
    slow = min(client.nthreads())
    with gd.connect(cluster=client) as db:
        assert db.measure_speeds().keys() == client.nthreads().keys()
        speeds = db.measure_speeds(lambda: time.sleep(1.5 if get_worker().address == slow else 0.3))
        assert min(speeds, key=speeds.get) == slow
        table = db.create_table("t", ROWS, partition=gd.Random(30)).cache()
        held = slots_by_worker(db, "t")
        for address, speed in speeds.items():
            assert len(held[address]) == pytest.approx(30 * speed / sum(speeds.values()), abs=1.5)
        with db._session.job() as job:
            job.run("nap", [Task(lambda _: time.sleep(0.01), slot, 30, 1) for slot in range(30)])
            times = job.timing.by_worker()
        assert times.keys() == speeds.keys()
        assert all(times[address].actual >= 0.01 * len(held[address]) for address in times)
        assert table.count() == 6000


@pytest.mark.parametrize(
    ("library", "module", "name"), [("GEOS", "shapely", "geos_version_string"), ("PROJ", "pyproj", "proj_version_str")]
)
def test_workers_need_the_libraries_of_the_client(client, monkeypatch, library, module, name):
    monkeypatch.setattr(f"{module}.{name}", "0.0")
    with pytest.raises(gd.GeodistError, match=rf"has {library} [\d.]+, not 0\.0"):
        gd.connect(cluster=client)


def test_a_worker_that_joins_is_checked(client):
    with gd.connect(cluster=client) as db:
        assert db.call(abs, [-1]) == [1]
        before = client.nthreads().keys()
        client.cluster.scale(4)
        client.wait_for_workers(4)
        [joined] = client.nthreads().keys() - before
        client.run(lambda: setattr(__import__("shapely"), "geos_version_string", "0.0"), workers=[joined])
        try:
            with pytest.raises(gd.GeodistError, match=f"{joined} has GEOS 0.0"):
                db.call(abs, [-1])
            with pytest.raises(gd.GeodistError, match=f"{joined} has GEOS 0.0"):  # If Dask gives it a task first.
                client.submit(InSession(db._session.executor.config, None, bool), workers=[joined]).result()
        finally:
            client.cluster.scale(3)
            eventually(lambda: joined not in client.nthreads())


def test_workers_that_stay_paused_are_an_error(tune):
    def set_status(name, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False
        dask_worker.status = type(dask_worker.status)[name]

    tune(wait_for_workers_seconds=0.5)
    tune(pause_seconds=0.5)
    with gd.connect() as db:
        table = db.create_table("t", ROWS).filter("n > 1")
        db.client.run(set_status, "paused")
        with pytest.raises(gd.GeodistError, match="paused for lack of memory"):
            table.count()
        db.client.run(set_status, "running")
        eventually(lambda: db.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.running)))
        assert table.count() == 5998


def test_losing_every_worker_is_an_error(client, monkeypatch, tune, tmp_path):
    tune(wait_for_workers_seconds=0.5)
    with gd.connect(cluster=client) as db:
        table = db.create_table("t", ROWS, partition=gd.Random(6))
        victims = processes(client)
        try:
            with (
                once_sent(client, "", min(victims), lambda: [p.suspend() for p in victims.values()]),
                pytest.raises(gd.GeodistError, match="no worker that answers"),
            ):
                table.join(table, "k").count()
        finally:
            for process in victims.values():
                process.resume()
        client.cluster.scale(0)
        eventually(lambda: not client.nthreads())
        with pytest.raises(gd.GeodistError, match="no worker that answers"):
            table.filter("n > 1").count()
