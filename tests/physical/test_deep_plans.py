"""Queries near the limit of depth."""

import pyarrow as pa
import pytest
import shapely
from geometries import frame
from relations import rows_of

import geodist as gd

STEPS = {
    "probe side": (145, lambda db, t: t.join(db["t"].select("id"), "id", strategy="copartitioned")),
    "build side": (145, lambda db, t: db["t"].join(t, "id", how="semi")),
    "aggregates": (72, lambda db, t: t.group_by("id").agg(k="max(k)")),
    "windows": (45, lambda db, t: db.sql("SELECT id, max(k) OVER (PARTITION BY id) AS k FROM ? x", [t])),
}


@pytest.mark.parametrize("kind", STEPS)
def test_long_chains_on_worker_processes(client, kind):
    count, step = STEPS[kind]
    with gd.connect(cluster=client) as db:
        table = db.create_table("t", pa.table({"id": [1, 2, 3], "k": [4, 5, 6]}), partition=gd.Hash("id", 2))
        for _ in range(count):
            table = step(db, table)
        assert sorted(rows_of(table)) == [(1, 4), (2, 5), (3, 6)]


def test_a_long_chain_of_spatial_joins_is_analyzed(db):
    table = points = db.create_table("t", frame(shapely.points([(0, 0), (5, 5)])))
    for _ in range(148):
        table = table.sjoin_nearest(points.select("geometry"))
    assert "Total: 2 rows" in table.explain(analyze=True)
