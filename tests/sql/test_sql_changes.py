"""The SQL statements that make, change and drop tables."""

from collections import Counter

import duckdb
import pytest
import shapely

import geodist as gd

SCRIPT = [
    "CREATE TABLE u AS FROM (VALUES (1, 'one', 1.5), (2, 'two', NULL), (4, NULL, 4), (NULL, 'none', 0)) v(k, s, x)",
    "INSERT INTO t VALUES (1, 1, 'a', 0.5, '2020-01-31'), (2, 2, NULL, 1, NULL), (3, NULL, 'c', NULL, NULL)",
    "INSERT INTO T (S, id) VALUES (NULL, 4), (NULL, 5)",
    "INSERT INTO t BY NAME SELECT k, k + 10 AS id, NULL AS s FROM u",
    "WITH c AS (SELECT * FROM t WHERE id < 3) INSERT INTO t FROM c",
    "INSERT INTO t (id, k) SELECT max(id) + 1, 4 FROM t",
    "UPDATE t SET id = k, k = id WHERE id = 11",
    "UPDATE t SET (s, x) = (upper(s), 0.1), day = NULL WHERE k IS NULL",
    "UPDATE t SET x = (SELECT max(x) FROM u WHERE u.k = t.k) WHERE k IN (SELECT k FROM u)",
    "UPDATE t AS a SET s = b.s FROM u b WHERE a.k = b.k AND a.id > 1",
    "WITH top AS (SELECT max(id) AS id FROM t) UPDATE t SET k = 9 WHERE id = (SELECT id FROM top)",
    "UPDATE t SET x = coalesce(x, 0) + (SELECT count(*) FROM t)",
    "DELETE FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE u.k = t.k) AND id > 4",
    "DELETE FROM t USING u, u AS v WHERE t.k = u.k AND u.s = 'two'",
    "DELETE FROM t WHERE id > (SELECT avg(id) FROM t) OR k NOT IN (SELECT k FROM u)",
    "CREATE OR REPLACE TABLE t AS SELECT id, k FROM t WHERE id > 1",
    "CREATE TABLE IF NOT EXISTS t AS SELECT 1 AS other",
    "DELETE FROM t",
    "INSERT INTO t VALUES (7, 7)",
]


@pytest.mark.parametrize("partitioning", ["hash(k, 3)", "range(id, slots => 2)", "random(3)", "replicated()"])
def test_a_script_does_what_it_does_in_duckdb(db, partitioning):
    create = "CREATE TABLE t (id BIGINT, k INTEGER, s TEXT, x DOUBLE, day DATE)"
    db.sql(f"{create} PARTITION BY {partitioning}")
    with duckdb.connect() as reference:
        reference.execute(create)
        for statement in SCRIPT:
            assert db.sql(statement) is None
            found = Counter(tuple(row.values()) for row in db["t"].to_arrow().to_pylist())
            assert found == Counter(reference.execute(statement).execute("FROM t").fetchall()), statement
    db.sql("DROP TABLE IF EXISTS t, absent, U")
    assert db.tables == []


def test_geometry_and_bound_values(db):
    db.sql("CREATE TABLE t (id INT, name TEXT, geom GEOMETRY(4326)) PARTITION BY cell_grid(0, -1, 1, 1, 9, ?)", [3])
    db.sql("INSERT INTO t VALUES (1, ?, ST_Point(7, 51)), (2, 'b', ?)", ["'); DROP TABLE t; --", shapely.Point(8, 51)])
    db.sql("INSERT INTO t VALUES (3, 'c', NULL)")
    db.sql("CREATE TABLE zones PARTITION BY same_as(t) AS SELECT ST_Buffer(geom, '1 km') AS geom FROM t WHERE id = 2")
    assert (db["t"].crs, db["zones"].partitioning) == ("EPSG:4326", gd.CellGrid(0, -1, 1, 1, 9, 3))
    db.sql("UPDATE t SET geom = $p WHERE id = $id", {"p": shapely.Point(8.001, 51), "id": 3})
    db.sql("UPDATE t SET name = 'in' FROM zones z WHERE ST_Within(t.geom, z.geom)")
    assert db["t"].sort("id").to_arrow()["name"].to_pylist() == ["'); DROP TABLE t; --", "in", "in"]
    db.sql("DELETE FROM t WHERE ST_DWithin(geom, ST_Point(8, 51), '10 m')")
    db.sql("DELETE FROM t WHERE ST_Intersects(geom, ?)", [shapely.box(6, 50, 7.5, 52)])
    assert db["t"].to_arrow()["id"].to_pylist() == [3]
    db.sql("DELETE FROM t WHERE ST_Intersects(geom, (SELECT geom FROM zones))")
    assert db["t"].count() == 0


@pytest.mark.parametrize(
    ("clause", "start"),
    [
        ("adaptive_grid(4)", "AdaptiveGrid(slots=4)"),
        ("HASH(A, b, slots => 2)", "Hash(key=('a', 'b'), slots=2)"),
        ("balanced(a, 2, spread_by => b)", "Balanced(key='a', slots=2, spread_by='b')"),
        ("round_robin(3)", "RoundRobin(slots=3)"),
        ("random(slots => 2, seed => 5)", "Random(slots=2, seed=5)"),
        ("same_as(other, b)", "Range(key='b', slots=3)"),
    ],
)
def test_partitionings(db, clause, start):
    db.sql("CREATE TABLE other PARTITION BY range(z, 3) AS SELECT 1 AS z, row_number() OVER (PARTITION BY z) AS n")
    db.sql(f"CREATE TABLE t PARTITION BY {clause} AS SELECT 1 AS a, 2 AS b, ST_Point(0, 0) AS geom")
    assert repr(db["t"].partitioning) == start


def test_refusals(db):
    db.sql("CREATE TABLE t AS SELECT 1 AS a, ST_SetSRID(ST_Point(0, 0), 4326) AS g")
    db.sql("CREATE TABLE bare AS SELECT a, ST_Point(0, 0) AS g FROM (VALUES (1), (2)) v(a)")
    for statement, message in {
        "CREATE TABLE T AS SELECT 1": "already exists",
        "CREATE TABLE n": "either columns",
        "CREATE TABLE n (a INT PRIMARY KEY)": "PRIMARY KEY.* not supported",
        "CREATE TABLE n (a INT, A INT)": "more than once",
        "CREATE TABLE n (a NOTATYPE)": "Cannot make the column 'a'",
        "CREATE TABLE n (g GEOMETRY(Point, 4326))": "not supported",
        "CREATE TEMP TABLE n AS SELECT 1": "TEMPORARY in CREATE TABLE is not supported",
        "CREATE TABLE n PARTITION BY hsah(a) AS FROM t": "Did you mean 'hash'",
        "CREATE TABLE n PARTITION BY hash() AS FROM t": "Wrong arguments",
        "CREATE TABLE n PARTITION BY (a) AS FROM t": "takes a call",
        "CREATE TABLE s.n AS FROM t": "schema",
        "CREATE VIEW v AS FROM t": "CREATE VIEW is not supported",
        "DROP TABLE t, absent": "Unknown table 'absent'",
        "DROP VIEW t": "DROP VIEW is not supported",
        "INSERT INTO t VALUES (1)": "1 values for 2 columns",
        "INSERT INTO t (a, A) VALUES (1, 2)": "more than one value",
        "INSERT INTO t (a) VALUES (1.5)": "does not fit",
        "INSERT INTO t (a) VALUES ('x')": "'a', which is int32",
        "INSERT INTO t FROM bare": "CRS mismatch",
        "INSERT INTO t (a) VALUES (1) ON CONFLICT DO NOTHING": "CONFLICT.* not supported",
        "INSERT OR REPLACE INTO t (a) VALUES (1)": "not supported",
        "UPDATE t SET a = 2 RETURNING a": "RETURNING.* not supported",
        "UPDATE t SET a = sum(a)": "aggregate",
        "UPDATE t SET b = 1": "Unknown column 'b'",
        "UPDATE t SET a = bare.a FROM bare": "several new values",
        "DELETE FROM t WHERE a": "not true or false",
        "DELETE FROM t LIMIT 1": "LIMIT.* not supported",
        "DELETE FROM t WHERE b = 1": r"Available: a, g\.$",
        'UPDATE t SET a = "#row"': r"Available: a, g\.$",
        "DELETE t WHERE a = 1": "needs FROM",
        "BEGIN": "db.transaction",
    }.items():
        with pytest.raises(gd.GeodistError, match=message):
            db.sql(statement)
    assert db.version == 2
