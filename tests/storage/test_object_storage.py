"""Databases in a bucket, on a real S3 server on loopback."""

import gzip
import io
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely
from click.testing import CliRunner
from geometries import awkward, brute_force, frame, pairs
from s3_server import READER, SECRET, WRITER, Server, refusal

import geodist as gd
from geodist.cli.main import main
from geodist.storage.stores import bucket, leases
from geodist.storage.stores.object_store import ObjectStore

NO_SETTINGS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in NO_SETTINGS.items():
            patch.setenv(name, value)
        with Server().running() as running:
            yield running


@pytest.fixture(scope="module")
def client(client):
    """The workers may have been started with the user's own AWS settings."""

    def replace_settings(settings):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(settings)

    client.run(replace_settings, NO_SETTINGS)
    return client


@pytest.fixture
def url(server):
    return f"s3://{server.new_bucket()}/towns/a b+ü"


@pytest.fixture
def connect(server, url):
    return partial(gd.connect, url, storage_options=server.options())


@pytest.fixture
def db(connect):
    with connect() as database:
        database.create_table("a", rows(1, 2), partition=gd.RoundRobin(1))
        yield database


@pytest.fixture
def other(connect, db):
    with connect() as database:
        yield database


@pytest.fixture
def keys(server, url):
    def under(folder=""):
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        listed = server.client.list_objects_v2(Bucket=bucket, Prefix=f"{prefix}/{folder}")
        return [item["Key"].removeprefix(f"{prefix}/") for item in listed.get("Contents", ())]

    return under


@pytest.fixture
def put(server, url):
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    return lambda key, content: server.client.put_object(Bucket=bucket, Key=f"{prefix}/{key}", Body=content)


def rows(*ids):
    return pa.table({"id": ids})


def ids(table):
    return sorted(table.to_arrow()["id"].to_pylist())


def is_commit(request):
    return request.method == "PUT" and request.path.endswith(".json") and "scratch" not in request.path


@pytest.fixture(params=["threads", "worker processes"])
def anywhere(request, connect):
    with connect(cluster=None if request.param == "threads" else request.getfixturevalue("client")) as database:
        yield database


def test_queries_and_changes(anywhere, connect, keys):
    db, shapes = anywhere, awkward(0, 60)
    grid = db.create_table("grid", frame(shapes), partition=gd.AdaptiveGrid(3))
    dealt = db.create_table("dealt", frame(shapes), partition=gd.Hash("id", 2))
    expected = brute_force(shapes, shapes, "intersects")
    assert pairs(grid.sjoin(grid)) == pairs(grid.sjoin(dealt, strategy="repartition")) == expected
    assert db.sql("SELECT median(id) FROM grid GROUP BY id % 1").to_arrow()[0][0].as_py() == (len(shapes) - 1) / 2
    with dealt.sort("id").cursor() as cursor:
        assert list(cursor.fetch(3).id) == [0, 1, 2]
    with db.transaction():
        db.create_table("names", rows(7), partition=gd.Replicated())
        db["dealt"].delete("id > 1")
        assert db["dealt"].slots.map(lambda _: int(gd.lookup_table("names").id[0])).collect() == [7, 7]
    db["dealt"].update(id="id + 10")
    assert ids(db["dealt"]) == [10, 11]
    assert [commit.tables for commit in db.history()] == [(), ("grid",), ("dealt",), ("dealt", "names"), ("dealt",)]
    with connect(version=2) as past:
        assert past["dealt"].count() == len(ids(past["dealt"])) == len(shapes)
    assert db.vacuum().files_removed == 0 < db.vacuum(keep_versions=1).files_removed
    assert (report := db.check()).ok
    db.close()
    assert len(keys("data/")) == report.files
    assert keys("_geodist/") == ["_geodist/0000000004.json"]


def test_files_in_and_out(anywhere, tmp_path):
    db = anywhere
    points = gpd.GeoDataFrame({"id": range(50)}, geometry=shapely.points(range(50), 0), crs=25832)
    (tmp_path / "shapes").mkdir()
    for name in ("shapes/places.shp", "a.gpkg", "a.geojson"):
        points.to_file(tmp_path / name)
    points.to_parquet(tmp_path / "a.parquet")
    shutil.make_archive(tmp_path / "a", "zip", tmp_path / "shapes")
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(points[["id"]].to_csv(index=False).encode()))
    for name in ("a.zip", "a.gpkg", "a.geojson", "a.parquet", "a.csv.gz"):
        table = db.create_table("t", tmp_path / name, partition=gd.RoundRobin(2), replace=True)
        assert ids(table) == list(range(50)), name
    db.load_osm(tmp_path / "a.zip", region=shapely.box(-1, -1, 2.5, 1), partition=gd.AdaptiveGrid(1))
    assert ids(db["places"]) == [0, 1, 2]

    table.to_parquet(tmp_path / "out.parquet")
    table.to_parquet(tmp_path / "out")
    table.to_file(tmp_path / "out.gpkg")
    outputs = [pd.read_parquet(tmp_path / "out.parquet"), pd.read_parquet(tmp_path / "out")]
    for found in (*outputs, gpd.read_file(tmp_path / "out.gpkg"), table.to_dask().compute(scheduler="sync")):
        assert sorted(found.id) == list(range(50))


def test_workers_need_no_folder_of_the_client(connect, client, tmp_path, monkeypatch):
    """The client's temporary files go as soon as a task is sent, as if they were on another machine."""
    (private := tmp_path / "private").mkdir()
    gpd.GeoDataFrame({"id": [1, 2]}, geometry=shapely.points([1, 2], 0), crs=4326).to_file(private / "places.shp")
    archive = shutil.make_archive(tmp_path / "a", "zip", private)
    monkeypatch.setattr("tempfile.tempdir", str(private))
    with connect(cluster=client) as db:
        run = db._session.executor.run

        def elsewhere(*arguments):
            private.rename(tmp_path / "hidden")
            try:
                return run(*arguments)
            finally:
                (tmp_path / "hidden").rename(private)

        monkeypatch.setattr(db._session.executor, "run", elsewhere)
        db.load_osm(archive, partition=gd.AdaptiveGrid(2))
        db["places"].append(archive)
        db["places"].to_parquet(private / "out")
    assert sorted(pd.read_parquet(private / "out").id) == [1, 1, 2, 2]


def test_large_files_are_read_in_few_requests(db, server, monkeypatch):
    monkeypatch.setattr(ObjectStore, "request_bytes", 100_000)
    chance = np.random.default_rng(0)
    small = {name: chance.integers(9, size=40_000) for name in "abcdef"}
    source = pa.table({"id": range(40_000), "big": chance.random(40_000), **small})
    table = db.create_table("t", source, partition=gd.Hash("id", 12))
    assert table.to_arrow().sort_by("id").equals(source)
    table = db.create_table("one", table, partition=gd.Range("id", 1))
    server.requests.clear()
    assert table.select(*"cdef").to_arrow().equals(source.select(list("cdef")))
    assert sum("/data/" in path for _, path in server.requests) == 1
    assert table.to_arrow().equals(source)
    server.requests.clear()
    assert table.filter("a > 100").count() == 0
    assert [method for method, path in server.requests if "/leases/" not in path] == ["HEAD"] * 6


def test_a_folder_copied_to_a_bucket_and_back(server, url, connect, keys, put, tmp_path):
    released = Path(__file__).parents[1] / "format-2"
    for file in filter(Path.is_file, shutil.copytree(released, tmp_path / "there").rglob("*")):
        put(file.relative_to(tmp_path / "there").as_posix(), file.read_bytes())
    with connect() as db, gd.connect(tmp_path / "there") as local:
        assert db.history() == local.history()
        assert all(db[name].to_arrow().equals(local[name].to_arrow()) for name in local)
        db.create_table("new", rows(5))
    for key in keys():
        (file := tmp_path / "back" / key).parent.mkdir(parents=True, exist_ok=True)
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        server.client.download_file(bucket, f"{prefix}/{key}", file)
    with gd.connect(tmp_path / "back") as back:
        back["new"].append(rows(6))
        assert ids(back["new"]) == [5, 6]
        assert back.check()


def test_two_writers_that_race_lose_nothing(db, other, server, monkeypatch):
    both, tries = threading.Barrier(2), []

    def together(request, answer):
        if is_commit(request):
            tries.append(request.path)
            if len(tries) <= 2:
                both.wait(30)
        return answer()

    def write(connection):
        for _ in range(3):
            connection["a"].update(id="id + 10")

    monkeypatch.setattr(server, "meddle", together)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, [db, other]))
    assert tries[0] == tries[1]
    assert (ids(db["a"]), db.version) == ([61, 62], 7)
    with pytest.raises(gd.ConflictError), db.transaction():
        db["a"].delete("id = 61")
        other["a"].delete("id = 62")


def test_a_commit_whose_answer_is_lost_counts_once(db, server, monkeypatch):
    def lose_once(request, answer):
        if is_commit(request):
            monkeypatch.undo()
            return answer() and refusal(500, "InternalError")
        return answer()

    monkeypatch.setattr(server, "meddle", lose_once)
    db["a"].append(rows(3))
    assert (ids(db["a"]), db.version) == ([1, 2, 3], 2)


def test_a_busy_server_is_asked_again_for_ten_seconds_and_more(db, server, monkeypatch):
    """The clock is the count of refusals, each of which stands for a second."""
    refusals, most = [], 12

    def shed_load(request, answer):
        if len(refusals) >= most:
            return answer()
        refusals.append(request.path)
        return refusal(503, "ServiceUnavailable")

    monkeypatch.setattr(bucket, "time", SimpleNamespace(monotonic=lambda: len(refusals), sleep=lambda _: None))
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    monkeypatch.setattr(server, "meddle", shed_load)
    db["a"].append(rows(3))
    assert (ids(db["a"]), db.version, len(refusals)) == ([1, 2, 3], 2, 12)
    most = 10**6
    with pytest.raises(gd.GeodistError, match="ServiceUnavailable|Service Unavailable"):
        ids(db["a"])
    most = 0


def test_a_commit_that_arrives_after_its_writer_gave_up_is_whole(db, other, server, put, monkeypatch):
    late = []

    def delay(request, answer):
        if not is_commit(request):
            return answer()
        late.append(request.get_data())
        return refusal(409, "ConditionalRequestConflict")

    monkeypatch.setattr(server, "meddle", delay)
    with pytest.raises(gd.GeodistError, match="will tell whether this became version 2"):
        db["a"].append(rows(3))
    monkeypatch.undo()
    assert other.vacuum(keep_days=0).files_removed == 0
    put("_geodist/0000000002.json", late[0])
    assert ids(other["a"]) == [1, 2, 3]


def test_a_server_that_ignores_the_condition_is_only_read(db, other, server, keys, monkeypatch):
    def careless(request, answer):
        request.environ.pop("HTTP_IF_NONE_MATCH", None)
        return answer()

    before = keys("data/")
    monkeypatch.setattr(server, "meddle", careless)
    with pytest.raises(gd.GeodistError, match="ignores If-None-Match"):
        other["a"].append(rows(3))
    assert (ids(other["a"]), keys("data/")) == ([1, 2], before)


def test_a_vacuum_spares_readers_and_writers(db, other, connect):
    with connect(version=1) as past, db.transaction():
        db.create_table("b", rows(3))
        other.drop_table("a")
        report = other.vacuum(keep_days=0)
        assert (report.files_removed, report.oldest_version, report.is_held) == (0, 1, True)
        assert ids(past["a"]) == [1, 2]
    assert ids(db["b"]) == [3]
    assert other.vacuum(keep_days=0).files_removed == 1


def test_a_hold_that_comes_during_a_vacuum_waits_for_it(db, connect, server, monkeypatch):
    def hold_meanwhile(request, answer):
        if b"0000000001.json</Key>" in request.get_data():
            monkeypatch.undo()
            server.requests.clear()
            late.append(pool.submit(connect, version=1))
            while not late[0].done() and sum(method == "GET" for method, _ in server.requests) < 6:
                time.sleep(0.02)
        request.environ["wsgi.input"] = io.BytesIO(request.get_data())
        return answer()

    db.drop_table("a")
    monkeypatch.setattr(server, "meddle", hold_meanwhile)
    with ThreadPoolExecutor(1) as pool:
        late = []
        assert db.vacuum(keep_days=0).files_removed == 1
    with pytest.raises(gd.GeodistError, match="A vacuum has removed it"):
        late[0].result()


def test_leases_are_renewed_and_those_of_killed_jobs_run_out(connect, keys, put, server, monkeypatch, tune):
    tune(lease_renewal_seconds=0.05)
    with connect() as db:
        killed = "f" * 32
        left = [f"_geodist/leases/job-{killed}", f"_geodist/scratch/{killed}/x", f"data/{killed}-0/home/slot-0.parquet"]
        for key in left:
            put(key, b"")
        with db.transaction():
            server.requests.clear()
            while not any(method == "PUT" and "/leases/job-" in path for method, path in server.requests):
                time.sleep(0.02)
        db.vacuum(keep_days=0)
        assert set(left) <= set(keys())
        monkeypatch.setattr(
            "geodist.storage.stores.bucket._time_of", lambda _: pd.Timestamp.now("UTC") + pd.Timedelta("1h")
        )
        db.vacuum()
        assert set(left) <= set(keys())
        assert db.vacuum(keep_days=0).files_removed == 1
        assert not set(left) & set(keys())


def test_a_writer_that_slept_through_its_lease_commits_nothing(db, monkeypatch):
    with pytest.raises(gd.GeodistError, match="stopped or cut off"), db.transaction():
        db["a"].append(rows(3))
        monkeypatch.setattr(leases, "_clocks", lambda: (time.monotonic(), time.time() + 3600))
    monkeypatch.undo()
    db["a"].append(rows(4))
    assert ids(db["a"]) == [1, 2, 4]


def test_credentials_that_only_read(db, server, connect):
    table = db.create_table("t", rows(*range(9000)), partition=gd.RoundRobin(2))
    with connect(storage_options=server.options(READER)) as reader:
        assert reader["t"].join(reader["t"], "id", strategy="repartition").count() == table.count()
        with pytest.raises(gd.GeodistError, match="refuses these credentials"):
            reader["a"].append(rows(3))


def test_damage_is_found(db, keys, put):
    [key] = keys("data/")
    put(key, b"short")
    assert key in db.check().problems[0]
    with pytest.raises(gd.GeodistError, match="corrupt or unreadable"):
        ids(db["a"])


def test_errors_name_the_cause_and_no_secret(server, url, put, tmp_path, monkeypatch):
    put("photo.jpg", b"cat")
    ours, once = server.options(), {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        for path, options, message in [
            (url, ours, "not a geodist database"),
            ("s3://absent/db", ours, "no bucket 'absent'"),
            (url, server.options("wrong-key"), r"refuses these credentials \(InvalidAccessKeyId"),
            (url, {"endpoint_url": server.endpoint}, "Unable to locate credentials"),
            (url, ours | once | {"endpoint_url": closed}, "Could not connect"),
            (url, ours | {"pasword": SECRET}, "pasword"),
            (url, SECRET, "takes a dict"),
            (f"s3://me:{SECRET}@bucket/db", ours, "Keys and the endpoint go in"),
            (f"gs://bucket/db?{SECRET}", None, "starts with gs://"),
            (Path(url), None, "as text"),
            (tmp_path, ours, "only to a database in a bucket"),
        ]:
            with pytest.raises(gd.GeodistError, match=message) as failure:
                gd.connect(path, storage_options=options)
            assert SECRET not in "".join(traceback.format_exception(failure.value))
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(gd.GeodistError, match=r"install geodist-db\[s3\]"):
        gd.connect(url, storage_options=ours)


def test_the_command_line_takes_the_aws_settings(db, server, url, client, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", WRITER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    result = CliRunner().invoke(main, ["sql", url, "SELECT sum(id) AS total FROM a", "--format", "csv"])
    assert result.output.split() == ['"total"', "3"]
    with pytest.raises(gd.GeodistError, match="cannot reach s3://.*Unable to locate credentials"):
        gd.connect(url, storage_options={"endpoint_url": server.endpoint}, cluster=client)
    assert SECRET not in f"{db} {db!r} {db['a'].explain(analyze=True)} {db.status()}"


def test_a_failed_first_load_leaves_no_database(server, url, keys, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", WRITER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)

    def load(text):
        (tmp_path / "t.csv").write_text(text)
        return CliRunner().invoke(main, ["load", url, str(tmp_path / "t.csv")]).output

    assert "never closed" in load('a,b\nx,y\nx,"y\n')
    assert keys() == []
    assert "Loaded 1 row" in load("a,b\nx,y\n")
    stored = keys()
    assert "already exists" in load("a,b\nx,y\n")
    assert keys() == stored


def test_a_folder_needs_no_s3fs():
    code = "import sys, geodist; geodist.connect().close(); print({'s3fs', 'fsspec', 'botocore'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
