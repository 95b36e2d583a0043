"""Filters and semi joins reach their own table, whether they are written in Python or in SQL."""

import numpy as np
import pyarrow as pa
import pytest
import shapely
from geometries import frame
from relations import rows_of

import geodist as gd

IDS = np.arange(400)


@pytest.fixture(scope="module")
def db():
    with gd.connect() as db:
        texts = [str(number) if number < 300 else "none" for number in IDS]
        for name, step in (("a", 1), ("b", -1)):
            rows = frame(shapely.points(IDS % 20, IDS // 20)[::step], s=texts, v=IDS % 7)
            db.create_table(name, rows, partition=gd.AdaptiveGrid(4))
        db.create_table("good", pa.table({"id": range(300)}))
        db.create_table("few", pa.table({"n": [3, 4]}))
        yield db


def order_of(table):
    """The joins and filters from the top, each by its first words."""
    lines = (line.strip() for line in table.explain().splitlines())
    return [" ".join(line.split()[: 3 if "join" in line else 1]) for line in lines if line.split()[0] in _SHOWN]


_SHOWN = ("Hash", "Filter", "Scan")
INNER = "Hash join inner"


def ids(table):
    return sorted(number for (number,) in rows_of(table.select("id")))


def test_conjuncts_go_to_their_sides(db):
    python = db["a"].join(db["b"], "id").filter("v = 1 AND v_right < 5")
    for query in (python, db.sql("FROM a JOIN b USING (id) WHERE a.v = 1 AND b.v < 5")):
        assert order_of(query) == [INNER, "Filter", "Scan", "Filter", "Scan"]
        assert ids(query) == list(range(1, 400, 7))


@pytest.mark.parametrize("condition", ["ST_Within({}, ?)", "ST_Covers(?, {})", "ST_ContainsProperly(?, {})"])
def test_a_spatial_filter_prunes_the_right_side(db, condition):
    joined, window = db["a"].join(db["b"], "id"), shapely.box(-0.5, -0.5, 1.5, 0.5)
    for query in (
        joined.filter(condition.format("geometry_right"), [window]),
        joined.set_geometry("geometry_right").filter_geometry(window),
        db.sql(f"FROM a JOIN b USING (id) WHERE {condition.format('b.geometry')}", [window]),
    ):
        assert order_of(query)[:3] == [INNER, "Scan", "Filter"]
        assert "3 of 4 slots pruned" in query.explain()
        assert ids(query) == [398, 399]


@pytest.mark.parametrize(
    "condition",
    ["s::INT > 297", "ST_X(ST_Point(s::INT, 0)) > 297", "ST_Y(ST_GeomFromText('POINT (0 ' || s || ')')) > 297"],
)
def test_a_condition_that_can_fail_runs_before_and_after_the_join(db, condition):
    python = db["a"].join(db["good"], "id").filter(condition)
    for query in (python, db.sql(f"FROM a JOIN good USING (id) WHERE {condition}")):
        assert order_of(query) == ["Filter", INNER, "Filter", "Scan", "Scan"]
        assert ids(query) == [298, 299]


def test_a_semi_join_reaches_its_own_table(db):
    python = db["a"].join(db["b"], "id").join(db["few"], left_on="v_right", right_on="n", how="semi")
    for query in (python, db.sql("FROM a JOIN b USING (id) WHERE b.v IN (FROM few)")):
        assert order_of(query) == [INNER, "Scan", "Hash join semi", "Scan", "Scan"]
        assert ids(query) == [number for number in IDS if number % 7 in (3, 4)]


def test_a_deep_plan_has_room_for_its_filters(db):
    python = db["a"].join(db["good"], "id")
    for number in range(100):
        python = python.filter(f"id + 1 > {number}")
    assert python.count() == 201
    joins = " ".join(f"JOIN few t{i} ON t{i}.n + 1 = t{i - 1}.n + 1" for i in range(1, 55))
    assert db.sql(f"FROM few t0 {joins} WHERE {' AND '.join(f't{i}.n > 3' for i in range(55))}").count() == 1


def test_the_side_that_gets_nulls_is_filtered_after_the_join(db):
    joined = db["a"].join(db["good"].assign(n="id"), "id", how="left")
    assert ids(joined.filter("n + 1 IS NULL")) == list(range(300, 400))
    assert joined.join(db["few"], "n", how="anti").count() == 398
