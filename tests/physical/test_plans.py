"""Each query in plans.txt has the plan below it. UPDATE_PLANS=1 writes the present plans into that file."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import shapely
from geometries import frame

import geodist as gd
from geodist.settings import settings

GOLDEN = Path(__file__).with_name("plans.txt")
CASES = [case.partition("\n----\n")[::2] for case in GOLDEN.read_text().strip().split("\n\n")]


@pytest.fixture(scope="module")
def db():
    ids = np.arange(4000)
    x, y = ids % 64, ids // 64
    with settings.override(smallest_slot_bytes=8000), gd.connect(threads=2, memory_limit="4 GB") as db:
        db.create_table(
            "trips", pa.table({"id": ids, "rider": ids % 500, "fare": ids % 37}), partition=gd.Hash("id", 4)
        )
        db.create_table("payments", pa.table({"id": ids, "card": ids % 3000}), partition=gd.Hash("id", 4))
        db.create_table("kinds", pa.table({"fare": range(5), "kind": list("abcde")}), partition=gd.Replicated())
        stops = db.create_table("stops", frame(shapely.points(x, y)), partition=gd.AdaptiveGrid(4))
        db.create_table("blocks", frame(shapely.box(x, y, x + 1, y + 1)[::4]), partition=stops.partitioning)
        db.create_table("parks", frame(shapely.box(x, y, x + 3, y + 3)[:20]), partition=gd.RoundRobin(1))
        yield db


@pytest.mark.parametrize(("query", "plan"), CASES, ids=[query.splitlines()[0] for query, _ in CASES])
def test_the_plan(db, query, plan):
    found = db.sql(query).explain()
    if os.environ.get("UPDATE_PLANS"):
        GOLDEN.write_text(GOLDEN.read_text().replace(f"{query}\n----\n{plan}\n", f"{query}\n----\n{found}\n"))
    else:
        assert found == plan
