"""A seeded run of kills and freezes across the operations. `make test-cluster` runs it."""

import faulthandler
import os
import random
import threading
import time
from contextlib import suppress

import numpy as np
import psutil
import pyarrow as pa
import pytest
import shapely
from faults import on_sending, own_cluster, processes
from geometries import frame
from waiting import eventually

import geodist as gd

FAULTS = int(os.environ.get("FAULTS", 100))
SEED = int(os.environ.get("SEED", 0))
POLICIES = [{}, {"replicas": 2}, {"standby": 1}, {"redundancy": 2}]
HANG = 180  # seconds

rng = np.random.default_rng(0)
ROWS = pa.table({"k": rng.integers(0, 5000, 50_000), "n": np.arange(50_000)})
POINTS = frame(shapely.points(rng.random((20_000, 2))))
DISCS = frame(shapely.buffer(shapely.points(rng.random((300, 2))), 0.03))
PAIRS = len(POINTS.sjoin(DISCS))


def load(db):
    table = db.create_table("new", ROWS, partition=gd.Hash("k", 9), replace=True)
    assert table.sort("n").to_arrow().equals(ROWS)


def shuffle_join(db):
    assert db["t"].join(db["t"], "k", strategy="repartition").count() == (np.bincount(ROWS["k"]) ** 2).sum()


def spatial_join(db):
    assert db["points"].sjoin(db["discs"], strategy="repartition").count() == PAIRS


def aggregate(db):
    sums = db["t"].group_by("k").agg(total="sum(n)").sort("k").to_arrow()["total"].to_pylist()
    assert sums == np.bincount(ROWS["k"], ROWS["n"])[np.unique(ROWS["k"])].tolist()


def cursor(db):
    assert sorted(db["t"].cursor().fetch()["n"]) == list(range(len(ROWS)))


def change(db):
    db["changed"].append(ROWS)
    db["changed"].update(n="n + 1", where="k < 2500")
    assert db["changed"].agg(total="sum(n)").to_arrow()["total"].to_pylist() == [
        ROWS["n"].to_numpy().sum() + (ROWS["k"].to_numpy() < 2500).sum()
    ]
    db["changed"].delete("k >= 0")
    assert db["changed"].count() == 0


def functions(db):
    assert sum(db["t"].slots.map(len).collect()) == len(ROWS)
    assert db.call(abs, range(0, -9, -1)) == list(range(9))


OPERATIONS = {
    load: 4,
    shuffle_join: 2,
    spatial_join: 3,
    aggregate: 2,
    cursor: 1,
    change: 5,
    functions: 3,
}  # With their stages.


@pytest.mark.parametrize("policy", POLICIES, ids=str)
def test_no_wrong_answer_and_no_hang(loopback, tmp_path, policy):
    chance, armed, struck, groups = random.Random(f"{SEED} {policy}"), [], [], set()

    def react(group, address):
        """A fault strikes a worker that has a task, soon after some stage has sent it."""
        if armed and address in workers and group not in groups and chance.random() < 0.6:
            groups.add(group)
            skips, strike, delay = armed.pop()
            if skips:
                armed.append((skips - 1, strike, delay))
            else:
                struck.append(threading.Timer(delay, strike, [workers[address]]))
                struck[-1].start()

    with (
        own_cluster(loopback, 3) as client,
        on_sending(client, react),
        gd.connect(tmp_path / "db", cluster=client, **policy) as db,
    ):
        db.create_table("t", ROWS, partition=gd.Random(9))
        db.create_table("changed", ROWS[:0], partition=gd.Hash("k", 9))
        db.create_table("points", POINTS, partition=gd.AdaptiveGrid(9))
        db.create_table("discs", DISCS, partition=gd.AdaptiveGrid(5))
        while len(struck) < FAULTS / len(POLICIES):
            faulthandler.dump_traceback_later(HANG, exit=True)
            eventually(lambda: len(db.status().workers) == 3)
            workers = processes(client)
            operation = chance.choice(list(OPERATIONS))
            strike = chance.choice([psutil.Process.kill, psutil.Process.suspend])
            armed[:] = [(chance.randrange(OPERATIONS[operation]), strike, chance.random() * 0.02)]
            try:
                operation(db)
            finally:
                armed.clear()
                for timer in struck:
                    timer.join()
                for process in workers.values():
                    with suppress(psutil.NoSuchProcess):
                        process.resume()
                faulthandler.cancel_dump_traceback_later()
            if strike is psutil.Process.kill and struck:
                eventually(lambda: not is_listed_but_dead(client, workers))  # noqa: B023
        db.check()


def is_listed_but_dead(client, workers):
    time.sleep(0.1)  # A kill takes a moment.
    return any(not workers[address].is_running() for address in workers.keys() & client.nthreads().keys())
