"""`=` means the same as a join key, in IN and in a look-up as anywhere else."""

import datetime as dt
import itertools
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from relations import rows_of

import geodist as gd

NUMBERS = ["0.1", "1", "16777217", "16777216", str(2**53), str(2**53 + 1), f"{2**53}.01", f"{2**53}.02"]
NUMBER_TYPES = ["FLOAT", "DOUBLE", "INTEGER", "BIGINT", "HUGEINT", "DECIMAL(12, 2)", "DECIMAL(38, 2)", "DECIMAL(30, 0)"]
PAIRS = [(a, b, NUMBERS) for a, b in itertools.combinations_with_replacement(NUMBER_TYPES, 2)] + [
    ("VARCHAR", "INTEGER", ["007", "7", "8"]),
    ("BOOLEAN", "INTEGER", ["1", "0", "2"]),
    ("DATE", "TIMESTAMPTZ", ["2020-01-01", "2020-01-01 01:00:00+01", "2020-01-02 05:00:00"]),
    ("TIMESTAMP", "TIMESTAMP_NS", ["2020-01-01", "2020-01-01 00:00:00.000000001"]),
    ("VARCHAR", "DATE", ["2020-01-01", "2020-1-1"]),
    ("VARCHAR", "UUID", ["00000000-0000-0000-0000-00000000000A", "00000000-0000-0000-0000-00000000000a"]),
    ("VARCHAR", "ENUM('b', 'a')", ["a", "b", "c"]),
    ("INTEGER[]", "DOUBLE[]", ["[1]", "[1, 2]", "[1.5]"]),
]
QUERIES = [
    "SELECT a.id, b.id FROM a FULL JOIN b ON a.x = b.x ORDER BY ALL",
    "SELECT id FROM b WHERE EXISTS (SELECT 1 FROM a WHERE a.x = b.x) ORDER BY id",
    "SELECT id, (SELECT count(*) FROM b WHERE a.x = b.x) FROM a ORDER BY id",
]


@pytest.mark.parametrize(("left", "right", "texts"), PAIRS)
def test_keys_of_two_types(db, left, right, texts):
    duck, rows = duckdb.connect(), pa.table({"id": range(len(texts)), "s": texts})
    duck.execute("SET TimeZone = 'UTC'")
    duck.register("t", rows)
    db.create_table("t", rows)
    for name, kind in (("a", left), ("b", right)):
        query = f"SELECT id, TRY_CAST(s AS {kind}) AS x FROM t WHERE x IS NOT NULL"
        duck.execute(f"CREATE TABLE {name} AS {query}")
        db.create_table(name, db.sql(query), partition=gd.Hash("id" if "[" in kind else "x", 3))
    for query in QUERIES:
        assert rows_of(db.sql(query)) == duck.sql(query).fetchall(), query
    pairs = duck.sql("SELECT a.id, b.id FROM a, b WHERE (a.x = b.x) IS TRUE ORDER BY ALL").fetchall()
    found = sorted({(b,) for _, b in pairs})
    assert rows_of(db.sql("SELECT id FROM b WHERE x IN (SELECT x FROM a) ORDER BY id")) == found
    assert rows_of(db.sql("SELECT id FROM b WHERE NOT x NOT IN (SELECT x FROM a) ORDER BY id")) == found
    if texts is NUMBERS:
        assert rows_of(db["b"].lookup(db["a"].to_arrow()).select("id").sort("id")) == found
        assert rows_of(db["a"].lookup(db["b"].to_arrow()).select("id").sort("id")) == sorted({(a,) for a, _ in pairs})
    if texts is NUMBERS and {left, right} != {"DOUBLE", "BIGINT"}:
        assert rows_of(db["a"].join(db["b"], "x").select("id", "id_right").sort(["id", "id_right"])) == pairs


def test_an_outer_join_on_cast_keys_keeps_its_columns(db):
    a = db.create_table("a", pa.table({"x": pa.array([0.1, 0.5], pa.float32()), "v": [1, 2]}))
    b = db.create_table("b", pa.table({"x": [Decimal("0.1"), Decimal("0.75")], "v": [3, 4]}))
    joined = a.join(b, "x", how="outer").sort("x")
    assert joined.columns == ["x", "v", "v_right"]
    assert rows_of(joined) == [(pytest.approx(0.1), 1, 3), (0.5, 2, None), (0.75, None, 4)]


def test_keys_at_the_limits_of_64_bits(db):
    db.create_table("t", pa.table({"k": [2**63 - 1, 2**63 - 2, -(2**63)]}), partition=gd.RoundRobin(2))
    raised = f"(k::HUGEINT + {2**63})"
    for ours, theirs in [("k", "k::HUGEINT"), (f"{raised}::UBIGINT", f"{raised}::DECIMAL(30, 0)")]:
        query = f"FROM (SELECT {ours} x FROM t) a JOIN (SELECT {theirs} x FROM t UNION SELECT {2**70}) b USING (x)"
        assert db.sql(query).count() == 3


def test_text_looks_up_dates(db):
    table = db.create_table("t", pa.table({"day": [dt.date(2020, 1, n) for n in (1, 2)]}), partition=gd.Hash("day", 2))
    assert rows_of(table.lookup(["2020-01-02"])) == [(dt.date(2020, 1, 2),)]


@pytest.mark.parametrize("count", [3, 300])
def test_isin_means_the_same_for_short_and_long_lists(db, count):
    days = [dt.date(2000, 1, 1) + dt.timedelta(days=n) for n in range(400)]
    rows = pa.table({"n": [*range(400), None], "day": [*days, None], "f": [*np.arange(400.0), np.nan]})
    rows = rows.append_column("s", rows["n"].cast(pa.string()))
    table = db.create_table("t", rows, partition=gd.Hash("n", 3))
    for name, values in [
        ("n", np.arange(count)),
        ("n", [*map(float, range(count)), None]),
        ("day", days[:count]),
        ("s", range(count)),
        ("day", map(str, days[:count])),
        ("f", [*range(count - 1), float("nan")]),
    ]:
        test = gd.col(name).isin(values)
        assert table.filter(test).count() == count
        assert table.filter(~test).count() == len(rows[name].drop_null()) - count


def test_a_null_in_a_list_value_is_no_obstacle(db):
    table = db.create_table("t", pa.table({"k": [1, 2]}), partition=gd.Hash("k", 4))
    assert rows_of(table.filter("k NOT IN [1, NULL]")) == rows_of(table.filter("k NOT IN ?", [[1, None]])) == [(2,)]
    assert table.filter("k NOT IN (1, NULL)").count() == 0
    assert "Look up" in table.filter("k IN [1, 7]").explain()
