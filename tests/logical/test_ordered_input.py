"""Aggregates and windows see the order of a sorted input, under any partitioning."""

import duckdb
import pyarrow as pa
import pytest
import shapely
from relations import partitionings, random_table, rows_of

import geodist as gd

SORTED = "(SELECT k, t, v, id FROM a ORDER BY f DESC NULLS FIRST, id % 7, id)"
QUERIES = [
    f"SELECT list(id), string_agg(t, '|'), first(v), last(v), any_value(v), count(*) FROM {SORTED}",
    f"SELECT k, array_agg(id) FILTER (v > 0), list(id ORDER BY id), listagg(id) FROM {SORTED} GROUP BY k ORDER BY k",
    f"WITH s AS {SORTED} SELECT json_group_array(w)::TEXT FROM (SELECT id * 2 AS w FROM s WHERE v > 0)",
    "SELECT list(id) FROM (SELECT id FROM a ORDER BY v, id LIMIT 20 OFFSET 3)",
    f"SELECT list(id) FROM {SORTED} WHERE v > (SELECT avg(v) FROM a)",
    f"SELECT * FROM (SELECT DISTINCT ON (k) k, id FROM {SORTED}) ORDER BY k",
    f"SELECT id, row_number() OVER (), lag(id) OVER (), sum(v) OVER (ROWS 2 PRECEDING) FROM {SORTED} ORDER BY id",
]


@pytest.mark.parametrize("partitioning", partitionings("k", "t"), ids=str)
def test_an_ordered_subquery_feeds_aggregates_in_its_order(db, partitioning):
    rows = random_table(5, 80)
    db.create_table("a", rows, partition=partitioning)
    with duckdb.connect(config={"threads": 1}) as duck:
        duck.register("a", rows)
        for query in QUERIES:
            assert rows_of(db.sql(query)) == duck.sql(query).fetchall(), query


def test_windows_with_keys_follow_the_order(db):
    db.create_table("a", pa.table({"k": [0, 1] * 3, "id": range(6)}), partition=gd.RoundRobin(4))
    query = (
        "SELECT row_number() OVER w, list(id) OVER w, id FROM (FROM a ORDER BY id DESC) WINDOW w AS (PARTITION BY k)"
    )
    assert rows_of(db.sql(query).sort("id").limit(2)) == [(3, [4, 2, 0], 0), (3, [5, 3, 1], 1)]


def test_a_correlated_subquery_and_dissolve_follow_the_order(db):
    table = db.create_table("a", pa.table({"id": range(4)}), partition=gd.RoundRobin(3))
    query = "SELECT (SELECT list(id) FROM (FROM a ORDER BY id DESC) s WHERE s.id < a.id) FROM a ORDER BY id"
    assert rows_of(db.sql(query)) == [(None,), ([0],), ([1, 0],), ([2, 1, 0],)]
    points = table.assign(geometry="ST_Point(id, 0)").sort("id", descending=True)
    assert rows_of(points.dissolve().select("id")) == [(3,)]


def test_a_sorted_table_makes_lines_in_its_order(anywhere):
    times = [3, 0, 4, 1, 5, 2]
    table = anywhere.create_table("a", pa.table({"car": [0, 1] * 3, "t": times}), partition=gd.RoundRobin(4))
    points = table.sort("t", descending=True).select("car", geometry="ST_Point(t, car)")
    lines = points.group_by("car").agg(line="ST_MakeLine(geometry)", start=("car", "first")).sort("car")
    assert lines.to_geopandas()["line"].tolist() == [
        shapely.LineString([(5, 0), (4, 0), (3, 0)]),
        shapely.LineString([(2, 1), (1, 1), (0, 1)]),
    ]
    query = "SELECT ST_AsText(ST_StartPoint(ST_MakeLine(p))) FROM (SELECT ST_Point(t, 0) p FROM a ORDER BY t DESC)"
    assert shapely.from_wkt(rows_of(anywhere.sql(query))[0][0]) == shapely.Point(5, 0)
