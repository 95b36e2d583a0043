"""A cluster on three hosts, over SSH and TLS. `make test-cluster` runs it.

The test runs this file again in new user, network, mount and process namespaces. Its hosts are network namespaces in
there, with keys and an account made for the run, so nothing outside can reach them and nothing outlives them.
"""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client, Security, get_worker
from waiting import eventually

import geodist as gd

REPOSITORY = Path(__file__).parents[2]
HOSTS = {f"host{number}": f"192.0.2.{number}" for number in (1, 2, 3)}  # A range that is reserved for examples.
SSHD = os.environ.get("SSHD") or shutil.which("sshd") or "/usr/sbin/sshd"


def run(*command, check=True):
    done = subprocess.run(list(map(str, command)), cwd=REPOSITORY, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def test_three_hosts(tmp_path):
    assert Path(SSHD).exists(), "Install OpenSSH's server, or name its sshd in SSHD."
    apart = ["unshare", "--map-root-user", "--net", "--mount-proc", "--pid", "--fork", "--kill-child"]
    environment = os.environ | {"PYTHONPATH": f"{REPOSITORY}:{REPOSITORY}/tests/support"}
    subprocess.run([*apart, sys.executable, __file__, tmp_path], env=environment, check=True, timeout=900)


def start_hosts(folder):
    assert os.getpid() == 1, "Only for the test's own namespaces."
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    (folder / "passwd").write_text(f"root:x:0:0::{folder}:/bin/sh\ntester:x:1000:1000::{folder}:/bin/sh\n")
    run("mount", "--bind", folder / "passwd", "/etc/passwd")
    for line in ["link set lo up", "link add hub type bridge", "addr add 192.0.2.9/24 dev hub", "link set hub up"]:
        run("ip", *line.split())
    for key in ("host_key", "user_key"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    for name, address in HOSTS.items():
        for line in [
            f"netns add {name}",
            f"link add {name} type veth peer name eth0 netns {name}",
            f"link set {name} master hub up",
            f"-n {name} addr add {address}/24 dev eth0",
            f"-n {name} link set eth0 up",
            f"-n {name} link set lo up",
        ]:
            run("ip", *line.split())
        kernels = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
        (folder / name).write_text(
            f"ListenAddress {address}:22022\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/user_key.pub\n"
            "StrictModes no\nPidFile none\nPasswordAuthentication no\nLogLevel ERROR\n"
            f"SetEnv PYTHONPATH={REPOSITORY} XDG_STATE_HOME={folder}/{name}-state XDG_CACHE_HOME={kernels}\n"
        )
        as_tester = ["unshare", "--map-user=1000", "--map-group=1000"]
        subprocess.Popen(["ip", "netns", "exec", name, *as_tester, SSHD, "-D", "-e", "-f", folder / name])
    for address in HOSTS.values():
        eventually(lambda: accepts(address, 22022))  # noqa: B023


def accepts(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def write_cluster_file(folder):
    (folder / "ssh_config").write_text(
        f"User tester\nPort 22022\nIdentityFile {folder}/user_key\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile none\n"
    )
    workers = "".join(f"[[workers]]\nhost = '{address}'\nthreads = 1\n" for address in HOSTS.values())
    file = folder / "cluster.toml"
    file.write_text(f"ssh_options = ['-F', '{folder}/ssh_config']\n[scheduler]\nhost = '{HOSTS['host1']}'\n{workers}")
    return file


def cluster(action, file):
    program = "from geodist.cli.cluster import cluster; cluster()"
    return run(sys.executable, "-c", program, action, file, check=False)


def secondo_queries(db, town):
    from queries import by_chance, by_key, by_place
    from queries.extract import SLOTS, load

    area = load(db, town, None)
    buildings = db.create_table("by_chance", db["buildings"], partition=gd.Random(SLOTS))
    roads = db.create_table("by_id", db["roads"], partition=gd.Hash("osm_id", SLOTS))
    on_grid = [db[layer].repartition(area.grid) for layer in ("roads", "waterways")]
    return [
        by_chance.rows_per_slot(buildings),
        by_chance.schools(buildings).count(),
        by_chance.inside(buildings, area.window).count(),
        by_key.count_self_join_by_slot(roads),
        by_key.shuffle_join(buildings, SLOTS).count(),
        by_place.count_owned_pairs_by_slot(*on_grid),
        by_place.crossings(*on_grid).count(),
    ]


def join_while_cut_off(db):
    expected = len(db["roads"].to_geopandas().sjoin(db["buildings"].to_geopandas()))
    run("ip", "link", "set", "host3", "down")  # Nobody has noticed yet, so the join's tasks are sent there too.
    count = db["roads"].sjoin(db["buildings"], strategy="repartition").count()
    assert count == expected
    assert len(set(db.call(lambda _: get_worker().address, range(6)))) == 2
    assert list(db.status().unresponsive.values()) == ["frozen"]
    run("ip", "link", "set", "host3", "up")


def main(folder):
    start_hosts(folder)
    file, town = write_cluster_file(folder), folder / "town"
    assert "Host key verification failed" in cluster("up", file).stderr
    key = (folder / "host_key.pub").read_text()
    (folder / "known_hosts").write_text("".join(f"[{address}]:22022 {key}" for address in HOSTS.values()))
    assert (done := cluster("up", file)).returncode == 0, done.stderr
    eventually(lambda: cluster("status", file).stdout.count(" ok") == 4)  # On a busy machine, a heartbeat may be late.
    assert accepts(HOSTS["host1"], 8786)
    assert not accepts(HOSTS["host1"], 8787)
    stranger = Security.temporary()
    stranger.tls_ca_file = str(folder / "cluster.state" / "certificate.pem")
    with pytest.raises(OSError):
        Client(f"tls://{HOSTS['host1']}:8786", security=stranger, timeout=2)

    run(sys.executable, "examples/synthetic_town.py", town, "--scale", 0.02)
    with gd.connect(folder / "db", cluster=file, replicas=2) as db, gd.connect(threads=3) as embedded:
        assert secondo_queries(db, town) == secondo_queries(embedded, town)
        join_while_cut_off(db)
        eventually(lambda: len(db.status().workers) == 3, 180)
    assert cluster("down", file).returncode == 0
    assert not accepts(HOSTS["host1"], 8786)
    assert not list(folder.rglob("*.pem"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
