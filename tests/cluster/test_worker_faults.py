"""Worker processes with working folders of their own, which are killed and added."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import shapely
from distributed import Client, LocalCluster, get_worker
from faults import kill
from geometries import frame
from waiting import eventually, open_cursors

import geodist as gd


@pytest.fixture(scope="module")
def client(loopback):
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def folders(client, tmp_path):
    """Each worker's own working folder."""
    client.wait_for_workers(2)
    homes = {address: tmp_path / f"worker-{number}" for number, address in enumerate(sorted(client.nthreads()))}
    for address, home in homes.items():
        home.mkdir()
        client.run(os.chdir, home, workers=[address])
    return homes


@pytest.fixture
def db(client, folders):
    with gd.connect(cluster=client) as database:
        yield database


def pinned_on_workers(client, folder):
    """Asked behind the database's back, since its own calls would bring the workers up to date."""

    def pinned():
        from geodist.storage.cache import resident

        return sum(u.bytes for path, u in resident.usage().items() if str(folder) in path and resident.is_pinned(path))

    return list(client.run(pinned).values())


def test_calls_zones_and_loads_find_their_files(db, folders, tmp_path):
    (a, first), (b, second) = folders.items()
    for home, years in [(first, (2010, 2011, 2013)), (second, (2012, 2013))]:
        (home / "parts").mkdir()
        for year in years:
            pd.DataFrame({"year": [year] * 3}).to_parquet(home / "parts" / f"stock{year}.parquet")

    def where(year):
        if not Path(f"parts/stock{year}.parquet").exists():
            raise gd.NotHere
        return get_worker().address

    def rows(year):
        address = where(year)
        yield pd.read_parquet(f"parts/stock{year}.parquet").assign(at=address)

    assert db.call(where, [2012, 2010, 2011, 2012]) == [b, a, a, b]
    assert db.call(where, [2013, 2013, 2013], workers=[b, a, b]) == [b, a, b]
    with pytest.raises(gd.GeodistError, match=f"argument 2012. Tried: {a} [^;]*$"):
        db.call(where, [2012], workers=[a])
    assert db.zone_hosts(["2010", "2011", "2012"], load=lambda name: {"at": where(name)}) == [a, a, b]
    assert gd.concat_cursors(db.call(rows, [2012, 2010])).fetch()["at"].tolist() == [b] * 3 + [a] * 3

    for source in ("parts/stock*.parquet", "parts"):
        years = db.create_table("t", source, replace=True).to_arrow()["year"].to_pylist()
        assert sorted(years) == sorted([2010, 2011, 2012, 2013] * 3)
    points = frame(shapely.points(range(9), 0))
    points.to_file(second / "points.shp")
    assert sorted(db.create_table("points", "points.shp").to_pandas()["id"]) == sorted(points["id"])
    with pytest.raises(gd.GeodistError, match=f"does not exist.*{a}, {b}"):
        db.create_table("u", "absent.parquet")
    pd.DataFrame({"year": range(99)}).to_parquet(second / "parts" / "stock2013.parquet")
    with pytest.raises(gd.GeodistError, match="taken to be copies.*stock2013"):
        db.create_table("u", "parts")


def test_losing_a_worker(db, client, folders, tune):
    tune(pull_bytes=50_000, first_pull_bytes=50_000, smallest_pull_bytes=50_000)
    victim, survivor = folders
    db.create_table("lookup", pa.table({"k": range(10)}), partition=gd.Replicated())
    table = db.create_table("t", pa.table({"n": range(20_000)}), partition=gd.RoundRobin(2)).cache()
    queries = [table, table.sort("n"), table.assign(k="n % 10").join(db["lookup"], "k")]
    expected = [query.to_arrow()["n"].to_pylist() for query in queries]
    cursors = [query.cursor() for query in queries]
    starts = [cursor.fetch(5000)["n"].tolist() for cursor in cursors]
    [generated] = db.call(lambda n: (pd.DataFrame({"n": [i]}) for i in range(n)), [999], workers=victim)
    generated.fetch(1)
    assert db.zone_hosts(["y", "z"], load=lambda _: {"pid": os.getpid()}) == [victim, survivor]

    kill(client, victim)

    assert [start + cursor.fetch()["n"].tolist() for start, cursor in zip(starts, cursors, strict=True)] == expected
    for _ in range(2):
        with pytest.raises(gd.GeodistError, match=f"{victim} was lost"):
            generated.fetch()
    with pytest.raises(gd.GeodistError, match="has no worker"):
        db.call(str, [1], workers=[victim])
    client.wait_for_workers(2)
    eventually(lambda: all(pinned_on_workers(client, db.path)))
    [restarted] = client.nthreads().keys() - {survivor}
    assert db.zone_hosts(["y", "z"], load=lambda _: {"pid": os.getpid()}) == [restarted, survivor]
    assert sorted(worker.tables["t"].slots for worker in db.status().workers.values()) == [(0,), (1,)]


def test_a_call_whose_worker_dies_runs_again(db, folders, tmp_path):
    def die_once(number):
        if number == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return number

    assert db.call(die_once, range(4)) == [0, 1, 2, 3]
    assert (tmp_path / "died").exists()


def test_a_killed_client_leaves_nothing_and_a_new_worker_gets_lookup_tables(client, folders, tmp_path):
    script = """
        import itertools, sys, time, pyarrow as pa, geodist as gd
        db = gd.connect(sys.argv[1], cluster=sys.argv[2])
        db.create_table("t", pa.table({"k": range(10)}), partition=gd.Replicated())
        [cursor] = db.call(lambda n: (pa.table({"n": [n]}) for n in itertools.count()), [0], timeout=1)
        print("ready", flush=True)
        while True:
            cursor.fetch(1)
            time.sleep(0.1)
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "db", client.scheduler.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as other:
        try:
            assert other.stdout.readline() == "ready\n"
            client.cluster.scale(3)
            client.wait_for_workers(3)
            eventually(lambda: all(pinned_on_workers(client, tmp_path)))
            with gd.connect(tmp_path / "db", cluster=client) as db:
                assert open_cursors(db) == 1
        finally:
            other.kill()
    eventually(lambda: not any(pinned_on_workers(client, tmp_path)))
    assert not [name for name in client.cluster.scheduler.worker_plugins if "geodist" in name]
    with gd.connect(tmp_path / "db", cluster=client) as db:
        eventually(lambda: open_cursors(db) == 0)
