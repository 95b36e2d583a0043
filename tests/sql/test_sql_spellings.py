"""Valid DuckDB reaches DuckDB with its meaning, and what is not valid gets a GeodistError."""

import threading

import duckdb
import numpy as np
import pandas as pd
import pytest
from relations import rows_of

import geodist as gd
from geodist.expressions.parser import DIALECT

ROW = """SELECT 3 AS i, 1.5::DOUBLE f, 'ab c' s, true b, DATE '2024-01-05' d, TIMESTAMP '2024-03-04 05:06:07' ts,
    [3, 1, 2] l, {'a': 1} st, map {'a': 1} m, '{"a": [1, 2], "b": {"c": 1}}' j"""
EXPRESSIONS = """
    x'41'; b'101'; 0.1::FLOAT(53); 0.1::FLOAT(10); [0.1]::FLOAT(53)[]; timestamptz_ns '2020-01-01 00:00:00.000000001'
    apply(l, lambda x: x + i); reduce(l, lambda x, y: x + y); list_transform((j->'a')::INT[], lambda x: j->'b')
    json_array_length(j->'a'); coalesce(j->'z', j->'a'->0); j->>'$..c'; [j->'a']; m.a; st.a
    i NOT IN [1, NULL]; i IN [1, NULL]; i IN (1, NULL); time_bucket(INTERVAL 3 DAY, DATE '2024-03-04', d)
    bool_and(b ORDER BY i); string_agg(DISTINCT s, ','); string_agg(DISTINCT s, ',' ORDER BY s)
    geomean(f); wavg(f, i); json_group_object(s, i); first_value(i IGNORE NULLS) OVER (ORDER BY i)
"""
ARGUMENTS = {"BIGINT": "i", "INTEGER": "i", "DOUBLE": "f", "VARCHAR": "s", "BOOLEAN": "b", "DATE": "d", "ANY": "i"}
ARGUMENTS |= {"TIMESTAMP": "ts", "ANY[]": "l", "T[]": "l", "T": "i", "JSON": "j", "INTERVAL": "INTERVAL 3 DAY"}


@pytest.fixture
def duck(db):
    with duckdb.connect() as connection:
        connection.execute(f"SET TimeZone = 'UTC'; CREATE TABLE t AS {ROW}")
        db.create_table("t", connection.sql("FROM t").to_arrow_table())
        yield connection


def test_spellings(db, duck):
    for expression in EXPRESSIONS.strip().replace("\n", ";").split(";"):
        query = f"SELECT ({expression})::VARCHAR, typeof({expression}) FROM t"
        assert rows_of(db.sql(query)) == duck.sql(query).fetchall(), expression


def test_each_function_that_sqlglot_knows(db, duck):
    known = {name.lower() for name in DIALECT.parser_class.FUNCTIONS}
    listed = "SELECT function_name, parameter_types FROM duckdb_functions() WHERE stability <> 'VOLATILE' ORDER BY ALL"
    calls = {
        (name, len(types)): f"{name}({', '.join(map(ARGUMENTS.get, types))})"
        for name, types in duck.sql(listed).fetchall()
        if name in known and types and set(types) <= set(ARGUMENTS)
    }
    compared = 0
    for call in calls.values():
        query = f"SELECT {call}::VARCHAR FROM t"
        try:
            expected = duck.sql(query).fetchall()
        except duckdb.Error:
            continue
        assert rows_of(db.sql(query)) == expected, call
        compared += 1
    assert compared > 100


def test_an_alias_after_an_interval_is_no_unit(db):
    table = db.sql("SELECT '1 day'::INTERVAL d, INTERVAL '01:00:00' h, INTERVAL '2 days' w, INTERVAL '2' DAY AS x")
    assert table.to_pandas().iloc[0].to_dict() == {
        k: pd.Timedelta(hours=n) for k, n in zip("dhwx", [24, 1, 48, 48], strict=True)
    }


def test_an_outer_table_goes_before_a_column_of_its_name(db):
    db.sql("CREATE TABLE zone AS SELECT 1 AS id")
    db.sql("CREATE TABLE stops AS SELECT 1 AS zone, {'id': 2} AS other")
    assert db.sql("FROM zone WHERE EXISTS (FROM stops WHERE zone = zone.id AND other.id = 2)").count() == 1


def test_a_long_chain_of_full_joins(db):
    db.sql("CREATE TABLE t AS SELECT 1 AS id")
    joins = " ".join(f"FULL JOIN t t{i} USING (id)" for i in range(50))
    assert rows_of(db.sql(f"SELECT sum(id) FROM t {joins}")) == [(1,)]


def test_mistakes_are_geodist_errors(db):
    table = db.create_table("t", pd.DataFrame({"k": [1]}))
    deep = []
    for _ in range(3000):
        deep = [deep]
    for call in [
        lambda: db.sql("SELECT '\ud800'"),
        lambda: db.sql("SELECT 1 FROM t WHERE k = 1e AND"),
        lambda: db.sql("SELECT ?", [threading.Lock()]),
        lambda: db.sql("SELECT ?", [deep]),
        lambda: db.sql("SELECT ?", [np.datetime64("30000-01-01")]),
        lambda: db.create_table("t", table, replace="no"),
        lambda: table.join(table, "k", how=np.array(["left", "inner"])),
        lambda: table.filter("k IN ?", [table]),
        lambda: table.rename({"k": "\ud800"}),
        lambda: table.lookup([()], on="k"),
    ]:
        with pytest.raises(gd.GeodistError):
            call()
