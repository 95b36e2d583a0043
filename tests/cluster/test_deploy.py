"""geodist cluster up, status and down, with processes on loopback."""

import socket
import ssl
import stat
import sys
from dataclasses import replace
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pyarrow as pa
import pytest
from click.testing import CliRunner
from distributed import Client, Security
from faults import frozen
from waiting import eventually

import geodist as gd
from geodist.cli.cluster import cluster
from geodist.cluster import connecting
from geodist.cluster.deploy import control
from geodist.cluster.deploy.spec import read_spec
from geodist.ingest.files import shared
from geodist.settings import settings
from geodist.storage.stores.local_store import LocalStore


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = f"port = {one.getsockname()[1]}\ndashboard_port = {other.getsockname()[1]}"
    path = tmp_path / "cluster.toml"
    path.write_text(f"[scheduler]\n{ports}\n[[workers]]\nthreads = 1\nmemory_limit = '2 GB'\n")
    yield path
    control.down(path)


def command(name, file):
    result = CliRunner().invoke(cluster, [name, str(file)], catch_exceptions=False)
    return result.exit_code, result.output


def started(file, name="*"):
    leaders = [psutil.Process(int(pid.read_text())) for pid in file.parent.glob(f"state/geodist/*-{name}/pid")]
    return [process for leader in leaders for process in (leader, *leader.children(recursive=True))]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def read_page(url):
    with build_opener(ProxyHandler({})).open(url) as page:
        return page.read().decode()


def test_the_life_of_a_cluster(file, tmp_path, tune):
    with pytest.raises(gd.GeodistError, match="not up"):
        gd.connect(cluster=file)
    assert command("up", file)[0] == 0
    processes, spec = started(file), read_spec(file)
    assert command("up", file) == command("status", file)
    assert started(file) == processes

    secrets = list(tmp_path.rglob("key.pem"))
    assert len(secrets) == 3
    assert {(stat.S_IMODE(key.stat().st_mode), stat.S_IMODE(key.parent.stat().st_mode)) for key in secrets} == {
        (0o600, 0o700)
    }
    assert not any(secrets[0].read_text().splitlines()[1] in " ".join(p.cmdline()) for p in processes)
    assert {link.laddr.ip for p in processes for link in p.net_connections() if link.status == "LISTEN"} == {
        "127.0.0.1"
    }
    stranger = Security.temporary()
    stranger.tls_ca_file = str(file.with_suffix(".state") / "certificate.pem")
    for address, security in [(spec.address, stranger), (spec.address.replace("tls", "tcp"), None)]:
        with pytest.raises((OSError, ssl.SSLError)):
            Client(address, security=security, timeout=0.5, set_as_default=False)

    with gd.connect(tmp_path / "db", cluster=str(file), dashboard=True) as db:
        table = db.create_table("<b>", pa.table({"n": range(9)}), partition=gd.Random(3))
        assert table.filter("n % 2 = 0").count() == 5
        url = db.dashboard_link.replace("/status", "/geodist")
        page = eventually(lambda: "count_Filter_b" in (page := read_page(url)) and page)
        assert "<td>&lt;b&gt;</td><td>db</td>" in page
        assert "<td>resident</td><td>3</td>" in page
        spans = db.client.run_on_scheduler(
            lambda dask_scheduler: [
                (s.name[0], len(s.groups)) for s in dask_scheduler.extensions["spans"].spans.values()
            ]
        )
        assert sorted(groups for name, groups in spans if name not in ("default", "geodist")) == [1, 2]

        [scheduler] = started(file, "scheduler")
        with (
            settings.override(wait_for_scheduler_seconds=1),
            frozen(scheduler),
            pytest.raises(gd.GeodistError, match="scheduler has not answered"),
        ):
            table.filter("n > 1").count()
        assert table.filter("n > 1").count() == 7

        def kill_the_scheduler(pid):
            psutil.Process(pid).kill()

        with pytest.raises(gd.GeodistError, match="scheduler was lost|cluster failed"):
            db.call(kill_the_scheduler, [scheduler.pid])
        with pytest.raises(gd.GeodistError):
            table.filter("n > 1").count()

    tune(deploy_connect_seconds=0.5)
    code, output = command("status", file)
    assert (code, output.splitlines()[1].split()) == (1, ["scheduler", "stopped"])
    assert command("down", file) == (0, "The cluster is stopped.\n")
    eventually(lambda: all(map(has_ended, processes)))
    assert not list(tmp_path.rglob("*.pem"))
    assert command("down", file) == (0, "The cluster was not up.\n")


def test_a_failed_start_names_the_node_and_leaves_nothing(file, tmp_path):
    file.write_text(file.read_text() + f"python = '{tmp_path}/no python'\n")
    with pytest.raises(gd.GeodistError, match=r"Cannot start 127.0.0.1-1: .*no python"):
        control.up(file)
    assert not list(tmp_path.rglob("*.pem"))
    assert not list(tmp_path.rglob("pid"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no \\[\\[workers"),
        ("[[workers]\n", "Cannot read"),
        ("a = " + "[" * 5000, "Cannot read"),
        ("workers = [1]", "each entry"),
        ("[[workers]]\nthread = 2", "Did you mean 'threads'"),
        ("[[workers]]\nprocesses = 0", "whole number"),
        ("[[workers]]\nprocesses = true", "whole number"),
        ("[[workers]]\nmemory_limit = 'lots'", "memory_limit"),
        ("[[workers]]\nhost = 'node1.invalid'", "cannot reach each other"),
        ("[[workers]]\nssh = '-V'", "destination"),
        ("[scheduler]\nhost = '0.0.0.0'\n[[workers]]", "one machine"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (path := tmp_path / "cluster.toml").write_text(text)
    with pytest.raises(gd.GeodistError, match=message):
        read_spec(path)


def test_connecting_names_the_workers_that_fail_its_check(client, tmp_path, monkeypatch):
    with gd.connect(tmp_path / "db", cluster=client) as db, pytest.raises(gd.GeodistError) as unseen:
        executor = db._session.executor
        connecting.check_workers(
            executor._view, replace(executor.config, database=LocalStore(str(tmp_path / "absent")))
        )
    monkeypatch.setattr("importlib.metadata.version", lambda package: "0.0")
    with pytest.raises(gd.GeodistError) as unlike:
        gd.connect(cluster=client)
    for address in client.nthreads():
        assert f"{address} cannot reach {tmp_path / 'absent'}" in str(unseen.value)
        assert f"{address} has geodist-db " in str(unlike.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicas": 0}, "replicas"),
        ({"standby": -1}, "standby"),
        ({"redundancy": 3}, "1, 2 or 4"),
        ({"standby": 1}, "need a cluster"),
    ],
)
def test_bad_policies(options, message):
    with pytest.raises(gd.GeodistError, match=message):
        gd.connect(**options)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("name", ["extract", "extract/roads.shp"])
def test_what_only_the_client_sees_is_copied_for_the_workers(client, tmp_path, monkeypatch, name):
    (tmp_path / "extract").mkdir()
    (tmp_path / "extract" / "roads.shp").write_text("rows")
    monkeypatch.chdir(tmp_path)
    with gd.connect(tmp_path / "extract" / "db", cluster=client) as db, db._session.job(writes=True) as job:
        assert shared(job, tmp_path / name) == tmp_path / name
        copy = shared(job, Path("/proc/self/cwd", name))  # Another place for each process.
        assert copy.is_relative_to(job.disk)
        assert db.call(Path.read_text, list(copy.parent.rglob("*.shp"))) == ["rows"]


def test_a_file_error_on_a_worker_is_not_taken_for_its_loss(client, tmp_path):
    with gd.connect(cluster=client) as db, pytest.raises(gd.GeodistError, match="FileNotFoundError"):
        db._session.executor.on_each(lambda _: (tmp_path / "absent").stat())


def test_an_earlier_version_can_be_opened(db):
    for rows in (1, 2):
        db.create_table("t", pa.table({"n": range(rows)}), replace=True)
    with gd.connect(db.path, version=db._session.catalog.newest().version - 1) as earlier:
        assert earlier["t"].count() == 1
