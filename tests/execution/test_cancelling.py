"""Ctrl-C ends a query that would run for hours. A query that goes on meets the time limit of the test."""

import signal
import subprocess
import sys

import pytest

PROGRAM = """
import signal, sys, threading, time
import geopandas as gpd, numpy as np, shapely
import geodist as gd

signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
db = gd.connect(sys.argv[1], threads=2)
ids = np.arange(500_000)
rows = gpd.GeoDataFrame({"id": ids}, geometry=shapely.points(np.random.default_rng(0).random((len(ids), 2))))


def query(count):
    t = db.create_table("t", rows[:count], replace=True)
    return eval(sys.argv[2])


def report_when_busy():
    start = time.process_time()
    while time.process_time() < start + 0.5:
        time.sleep(0.01)
    print("running", flush=True)


query(10).to_arrow()  # So that the signal meets the query, and not an import or the compiler.
endless = query(len(rows))
threading.Thread(target=report_when_busy, daemon=True).start()
try:
    endless.to_arrow()
except KeyboardInterrupt:
    print("interrupted, and then counted", db["t"].count())
db.close()
"""

QUERIES = {
    "cross join": "db.sql('SELECT count(*) FROM t a, t b WHERE (a.id * b.id) % 7 = 3')",
    "nearest join": "t.sjoin_nearest(t, k=50_000).agg(total='sum(id_right)')",
    "group-by": "db.sql('SELECT (a.id * b.id) % 1000 AS k, count(*) FROM t a, t b GROUP BY k')",
}


@pytest.mark.parametrize("kind", QUERIES)
def test_ctrl_c_ends_a_long_query_and_leaves_the_database_usable(kind, tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path / "db", QUERIES[kind]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "running\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=120)[0] == "interrupted, and then counted 500000\n"
            assert child.returncode == 0
        finally:
            child.kill()
