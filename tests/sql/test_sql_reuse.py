"""Queries that read a part several times, or that have many joins or subqueries, judged by DuckDB."""

import pytest
from random_sql import Writer
from relations import judge, partitionings, random_table, rows_of, unordered

import geodist as gd

SIZES = {"a": 40, "b": 30, "c": 20, "big": 900, "tiny": 4}
TABLES = {name: random_table(seed, rows) for seed, (name, rows) in enumerate(SIZES.items())}


@pytest.fixture(scope="module")
def db():
    with gd.connect() as db:
        for (name, rows), partitioning in zip(TABLES.items(), partitionings("k", "id")[::-1][1:], strict=True):
            db.create_table(name, rows, partition=partitioning)
        yield db


def check(db, text, is_ordered=False):
    found, expected = rows_of(db.sql(text)), judge(text, **TABLES)
    assert found == expected if is_ordered else unordered(found) == unordered(expected), text


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("kind", [Writer.with_ctes, Writer.many_joins])
def test_random_queries(db, kind, seed):
    check(db, *kind(Writer(seed)))


@pytest.mark.parametrize(
    "joins",
    [
        "big JOIN a ON big.k = a.id AND big.k = a.k JOIN tiny ON a.k = tiny.id",
        "big JOIN b ON big.k = b.id SEMI JOIN a ON b.k = a.id AND b.k = a.k",
    ],
)
def test_one_column_may_be_two_keys(db, joins):
    check(db, f"SELECT big.id FROM {joins}")


TOTALS = "(SELECT t, sum(v) AS s FROM big GROUP BY t)"


@pytest.mark.parametrize(
    "text",
    [
        f"WITH w AS {TOTALS} FROM w x, w y WHERE x.s < y.s AND x.s > -900 AND y.s > -800",
        f"WITH w AS {TOTALS} FROM w WHERE s = (SELECT max(s) FROM w)",
        f"WITH w AS {TOTALS} SELECT id, (SELECT count(*) FROM w WHERE s > v) FROM a JOIN w USING (t)",
        f"FROM {TOTALS} x JOIN {TOTALS} y USING (t)",
        "SELECT id, v - (SELECT max(v) FROM big) FROM a WHERE v < (SELECT max(v) FROM big)",
        "SELECT id FROM a WHERE v NOT IN (SELECT v + 60 FROM big WHERE v > -40)",
        "SELECT id FROM a WHERE v NOT IN (SELECT v FROM big WHERE big.id < a.id)",
    ],
)
def test_a_repeated_part_is_computed_once(db, text):
    check(db, text)
    assert db.sql(text).explain().count("Scan big") == 1


@pytest.mark.parametrize("rows", ["FROM c WHERE v > 0", "SELECT k, count(*) FROM c GROUP BY k"])
def test_narrow_uses_of_a_cte_keep_their_look_ups(db, rows):
    check(db, text := f"WITH w AS ({rows}) FROM w x, w y WHERE x.k = 1 AND y.k = 2")
    assert db.sql(text).explain().count("Look up") == 2


def test_nested_reuse_does_not_multiply(db):
    steps = ", ".join(f"w{i + 1} AS (SELECT id FROM w{i} x JOIN w{i} y USING (id))" for i in range(25))
    assert db.sql(f"WITH w0 AS (FROM a), {steps} FROM w25").count() == SIZES["a"]
    check(db, "SELECT id FROM a WHERE id NOT IN (" * 12 + "SELECT 1" + ")" * 12)


@pytest.mark.parametrize(
    "condition",
    [
        "(SELECT max(id + {}) FROM b WHERE b.k = a.k % 5) > 20",
        "a.id + 1 NOT IN (SELECT id + {} FROM tiny WHERE tiny.k = a.k)",
        "EXISTS (FROM tiny WHERE tiny.id + {} > a.id - 20)",
    ],
)
def test_fifty_subqueries(db, condition):
    parts = [condition.format(number) for number in range(50)]
    check(db, f"SELECT id FROM a WHERE {' AND '.join(parts)}")
    check(db, f"SELECT id, {', '.join(parts)} FROM a")


def test_a_table_from_sql_keeps_its_own_row_numbers(db):
    text = "SELECT id, (SELECT count(*) FROM {} o WHERE o.id < a.id) AS n FROM a WHERE id < {}"
    inner = text.format("b", 9)
    found = db.sql(text.format("(SELECT n AS id FROM $inner)", 20), {"inner": db.sql(inner)})
    assert unordered(rows_of(found)) == unordered(judge(text.format(f"(SELECT n AS id FROM ({inner}))", 20), **TABLES))
