"""What INSERT, UPDATE and append do to values on their way into a column."""

import datetime as dt
import itertools
from decimal import Decimal

import duckdb
import pandas as pd
import pytest
import shapely
from relations import rows_of

import geodist as gd

CELLS = {
    "TIMESTAMPTZ": ["'2024-01-01 10:30:00+02'", "TIMESTAMP '2024-01-02 03:00:00'", "DATE '2024-01-03'", "NULL"],
    "TIMESTAMP_NS": ["'2024-01-01 10:30:00.000000001'", "TIMESTAMP '2024-01-02'", "DATE '2024-01-03'"],
    "DOUBLE": ["'1.5'", "2", "0.1::FLOAT", "0.1"],
    "BIGINT": [str(2**53 + 1), "1e0", "'7'", "2.0"],
    "DECIMAL(38, 20)": ["0.12345678901234567891", "1e0", "123456789012345678", "'0.5'"],
    "FLOAT[]": ["[0.1]", "[16777217]", "'[1.5]'", "[]"],
    "INTERVAL": ["'1 month'", "INTERVAL 3 DAY"],
    "ENUM('b', 'a')": ["'a'", "'b'::ENUM('b')"],
}


@pytest.mark.parametrize("kind", CELLS)
def test_each_cell_of_values_is_stored_as_if_it_came_alone(db, kind):
    duck = duckdb.connect()
    duck.execute("SET TimeZone = 'UTC'")
    db.sql(f"CREATE TABLE t (id INT, x {kind})")
    cells = [cell for pair in itertools.permutations(CELLS[kind], 2) for cell in pair]
    db.sql(f"INSERT INTO t VALUES {', '.join(f'({i}, {cell})' for i, cell in enumerate(cells))}")
    expected = [duck.sql(f"SELECT ({cell})::{kind}::VARCHAR").fetchall()[0] for cell in cells]
    assert rows_of(db.sql("SELECT x::VARCHAR FROM t ORDER BY id")) == expected


def test_bound_cells_and_refusals(db):
    db.sql("CREATE TABLE t (n BIGINT, seen TIMESTAMP, e ENUM('a'))")
    db.sql(
        "INSERT INTO t (n, seen) VALUES (?, ?), (?, ?)",
        [2**53 + 1, "2024-01-01 10:30", Decimal(1), dt.date(2024, 1, 2)],
    )
    expected = [(1, dt.datetime(2024, 1, 2), None), (2**53 + 1, dt.datetime(2024, 1, 1, 10, 30), None)]
    for values in ["(n) VALUES (1), ('1.5')", "(n) VALUES (1), (1.5)", "(e) VALUES ('b')"]:
        with pytest.raises(gd.GeodistError, match="does not fit"):
            db.sql(f"INSERT INTO t {values}")
    assert rows_of(db["t"].sort("n")) == expected


def test_a_column_without_values_takes_the_type_of_its_first(db):
    frame = pd.DataFrame({"id": [1, 2], **dict.fromkeys("abcd"), "l": [[], []]})
    table = db.create_table("t", frame, partition=gd.Hash("id", 2))
    assert rows_of(table.sort("id"))[0] == (1, None, None, None, None, [])
    version = db.version
    assert table.update(where="id = 1", a=1, l="['x']") == 1
    assert db.version == version + 1
    table.update(where="id = 2", a=2**40)
    db.sql("INSERT INTO t (id, b) VALUES (3, 1), (4, 1.25)")
    table.append(frame.head(1).assign(id=5, c="text"))
    db.sql("UPDATE t SET d = ST_Point(id, 0, 4326) WHERE id = 5")
    assert rows_of(table.sort("id").drop("d")) == [
        (1, 1, None, None, ["x"]),
        (2, 2**40, None, None, []),
        (3, None, 1.0, None, None),
        (4, None, 1.25, None, None),
        (5, None, None, "text", []),
    ]
    assert table.lookup([5]).to_geopandas()["d"].tolist() == [shapely.Point(5, 0)]
    assert (table.partitioning, table.crs) == (gd.Hash("id", 2), "EPSG:4326")
    with gd.connect(db.path, version=version) as past:
        assert past["t"].to_arrow()["a"].to_pylist() == [None, None]


def test_a_failed_change_leaves_a_column_without_a_type(db):
    table = db.create_table("t", pd.DataFrame({"s": ["x"], "a": [None]}))
    with pytest.raises(gd.GeodistError, match="Could not convert"):
        table.update(a="s::INT")
    table.update(a="s")
    assert rows_of(table) == [("x", "x")]
