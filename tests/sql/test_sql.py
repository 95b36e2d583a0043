"""SQL on plain tables, judged by single-process DuckDB."""

import datetime as dt
import re
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from random_sql import random_query
from relations import partitionings, random_table, rows_of, unordered

import geodist as gd

TABLES = {name: random_table(seed, rows) for seed, (name, rows) in enumerate({"a": 40, "b": 30, "c": 20}.items())}
ODD_NAME = 'it\'s a "table"/../表'
TABLES[ODD_NAME] = pa.table({'x "y"': [1, 2], "select": ["s", None], "Ü.z": [{"f": 1}, {"f": 2}], "l": [[2], [1, 5]]})
LAYOUTS = [(2, 2, 0), (3, 1, 4), (5, 2, 3)]  # Of a, b and c, among `partitionings`.


def fill(db, layout):
    choices = partitionings("k", "id")
    for name, choice in zip(TABLES, [*layout, 1], strict=True):
        db.create_table(name, TABLES[name], partition=choices[choice])
    return db


@pytest.fixture(scope="module")
def databases():
    opened = [fill(gd.connect(), layout) for layout in LAYOUTS]
    yield opened
    for each in opened:
        each.close()


@pytest.fixture
def db(databases):
    return databases[0]


@pytest.fixture(scope="module")
def duck():
    with duckdb.connect(config={"threads": 1}) as connection:
        for number, (name, table) in enumerate(TABLES.items()):
            connection.register(f"source{number}", table)
            connection.execute(f"""CREATE TABLE "{name.replace('"', '""')}" AS FROM source{number}""")
        yield connection


def check(db, duck, text, is_ordered, params=None):
    table, expected = db.sql(text, params), duck.execute(text, params).fetchall()
    found = rows_of(table)
    assert found == expected if is_ordered else unordered(found) == unordered(expected), text
    return table


@pytest.mark.parametrize("seed", range(75))
def test_random_queries(databases, duck, seed):
    check(databases[seed % len(databases)], duck, *random_query(seed))


def test_random_queries_on_a_cluster(client, duck, tmp_path):
    with gd.connect(tmp_path / "db", cluster=client) as db:
        fill(db, LAYOUTS[1])
        for seed in range(1000, 1010, 2):
            check(db, duck, *random_query(seed))
        assert (
            "rows" in db.sql("EXPLAIN ANALYZE SELECT k, rank() OVER (ORDER BY v) FROM a").to_arrow()["plan"][0].as_py()
        )


STATEMENTS = """
SELECT 1 + 1, 'x' AS y, NULL AS z
SELECT 1 WHERE false
SELECT count(*), sum(1)
FROM a
TABLE a
SELECT id FROM a WHERE k IN (VALUES (1), (2)) OR v NOT IN (VALUES (3), (NULL))
select K, A.V, -id, (t), v + 1 FROM A; -- a comment
SELECT count(*), max(a.v), count(DISTINCT k), avg(f) FROM a
SELECT * FROM a, b WHERE a.id = b.id
SELECT * FROM a JOIN b USING (k, t)
SELECT * FROM a LEFT JOIN b USING (v) JOIN c USING (v)
SELECT v, a.v AS l, b.v AS r, * FROM a RIGHT JOIN b USING (v)
SELECT *, b.* FROM a FULL JOIN b USING (v) FULL JOIN c USING (v)
SELECT * FROM (SELECT k, v FROM a) NATURAL JOIN (SELECT k, t FROM b)
SELECT * FROM a SEMI JOIN b USING (v)
SELECT a.id, c.id FROM a LEFT JOIN (b JOIN c ON b.v = c.id) ON a.k = b.k
SELECT a.id, c.id FROM ((SELECT * FROM b) b JOIN c ON b.v = c.id) JOIN a ON a.k = b.k
SELECT a.id, b.id, c.id FROM a, b RIGHT JOIN c ON b.v = c.id WHERE a.id < 2
SELECT count(*) FROM a CROSS JOIN b, c
SELECT count(*) FROM a FULL JOIN b ON false
SELECT a.id, b.id FROM a LEFT JOIN b ON a.k = b.k OR a.v = b.v
SELECT a.id, b.id FROM a LEFT JOIN b ON a.v = b.v AND b.k IN (SELECT k FROM c WHERE c.id > a.id)
SELECT a.id, b.id FROM a JOIN b ON a.f = b.k
SELECT * EXCLUDE (T, f) REPLACE (v * 2 AS v) RENAME (id AS number) FROM a
SELECT a.* EXCLUDE (k), b.t FROM a JOIN b ON a.id = b.id
SELECT x, y, v FROM a AS renamed(x, y)
SELECT id + 1 AS next, next * 2 AS twice FROM a WHERE twice > 20
SELECT v AS k FROM a WHERE k > 1
SELECT k % 2 AS odd, count(*) AS n FROM a GROUP BY odd HAVING n > 1
SELECT k, sum(v) AS v FROM a GROUP BY k HAVING v > 0
SELECT (k + 1) * 2, sum(v) / count(*) FROM a GROUP BY k + 1
SELECT k, t, 7, min(v) FROM a GROUP BY ALL
SELECT k, t FROM a GROUP BY (k, t)
SELECT 5 FROM a GROUP BY 1
SELECT 5 FROM a HAVING true
SELECT count(*), sum(v) FROM a WHERE false
SELECT k, string_agg(t, '|' ORDER BY id) AS s, median(f), arg_max(t, id) FROM a GROUP BY k
SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY v) AS half FROM a
SELECT k, sum(count(*)) OVER (ORDER BY k) AS running FROM a GROUP BY k
SELECT id, lag(v, 2, 0) OVER w AS p, lead(t) OVER w AS n FROM a WINDOW w AS (PARTITION BY k ORDER BY id)
SELECT id, avg(f) OVER (w ORDER BY id ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING) m FROM a WINDOW w AS (PARTITION BY t)
SELECT id, last_value(v IGNORE NULLS) OVER (ORDER BY id) AS x, ntile(3) OVER (ORDER BY id) AS y FROM a
SELECT id, count(*) FILTER (WHERE v > 0) OVER (PARTITION BY k, k % 2) AS n FROM a
SELECT id, row_number() OVER (PARTITION BY k ORDER BY id DESC) AS n FROM a QUALIFY n = 1
SELECT id, row_number() OVER () AS n FROM (FROM a ORDER BY v, id)
SELECT DISTINCT ON (k) k, id FROM a ORDER BY k, id DESC
SELECT DISTINCT ON (k % 2, t) id FROM a ORDER BY v NULLS FIRST, id LIMIT 5
SELECT DISTINCT k + 1 FROM a ORDER BY k + 1 DESC
SELECT -id AS id FROM a ORDER BY id LIMIT 3
SELECT t FROM a ORDER BY v * v DESC, id LIMIT 4 OFFSET 2
SELECT k, v FROM a ORDER BY ALL DESC
SELECT id FROM a ORDER BY [k, v] DESC, id
SELECT k FROM a GROUP BY k ORDER BY count(*) DESC, k
SELECT id FROM a ORDER BY id OFFSET 100
SELECT id FROM a ORDER BY id LIMIT 0
SELECT id FROM a ORDER BY id LIMIT ALL OFFSET 38
SELECT id FROM a ORDER BY id FETCH FIRST 2 ROWS ONLY
SELECT count(*) FROM (FROM a LIMIT 1 + 9 OFFSET 35)
(SELECT id FROM a ORDER BY id LIMIT 9) ORDER BY id DESC LIMIT 2
VALUES (1, 'x'), (2.5, NULL), (NULL, 'z')
SELECT n, a.id FROM (VALUES (1, DATE '2020-01-01'), (2, '2021-01-01')) AS listed(n, day) JOIN a ON k = n
SELECT k FROM a UNION SELECT f FROM b UNION SELECT NULL
SELECT NULL AS d UNION ALL SELECT DATE '2020-02-02'
SELECT k, k FROM a UNION ALL SELECT v, t FROM b
SELECT k, t FROM a UNION ALL BY NAME SELECT v, K FROM b
SELECT k FROM a UNION ALL SELECT v FROM b INTERSECT SELECT id FROM c EXCEPT ALL SELECT k FROM c
SELECT k FROM a INTERSECT ALL SELECT k FROM (FROM b ORDER BY id LIMIT 9)
SELECT k FROM a UNION SELECT v FROM b ORDER BY k DESC LIMIT 3
WITH a AS (SELECT k + 1 AS k FROM a), b(n) AS (FROM a) SELECT * FROM b, (WITH b AS (SELECT 1) FROM b)
SELECT id, (SELECT max(v) FROM b) - v AS gap, (SELECT v FROM b WHERE false) AS none FROM a
SELECT id, (SELECT t FROM b WHERE b.id = a.id) AS partner FROM a
SELECT id, (SELECT v FROM b WHERE b.v = a.v + 1000 * a.id AND b.k = 1) AS partner FROM a
SELECT id, (SELECT count(*) + a.id FROM b WHERE b.k = a.k) AS n, (SELECT a.v + 1) AS m FROM a
SELECT id, (SELECT count_if(v > 0) FROM b WHERE b.k = a.k) AS n FROM a
SELECT k, (SELECT count(*) FROM b WHERE b.k = a.k) AS n FROM a GROUP BY k HAVING count(*) IN (SELECT id FROM c)
SELECT sum((SELECT count(*) FROM b WHERE b.k = a.k)) AS n FROM a
SELECT id FROM a WHERE (k, t) IN (SELECT k, t FROM b)
SELECT id FROM a WHERE v NOT IN (SELECT v FROM b)
SELECT id FROM a WHERE v NOT IN (SELECT v FROM b WHERE v IS NOT NULL)
SELECT id FROM a WHERE v NOT IN (SELECT v FROM b WHERE false)
SELECT id FROM a WHERE 1 IN (SELECT k FROM b) AND EXISTS (FROM c) AND NOT EXISTS (FROM c OFFSET 20)
SELECT id, k = ANY ([1, 2]) AS x, k <> ALL ([1, NULL]) AS y, k = ANY ([]) AS z FROM a
FROM a JOIN b ON a.id = b.id, c WHERE c.id = b.v
FROM (SELECT 1 AS k) x JOIN b USING (k) SELECT b.id
SELECT a.id, c.id FROM a LEFT JOIN b JOIN c ON b.v = c.id ON a.k = b.k
SELECT a.id, x.* FROM a, LATERAL (SELECT b.id FROM b WHERE b.k = a.k ORDER BY b.id LIMIT 2) x
SELECT a.id, x.* FROM a LEFT JOIN LATERAL (SELECT t, count(*) AS n FROM b WHERE b.v > a.v GROUP BY t) x ON true
SELECT a.id, x.* FROM a, (SELECT count(*) AS n, a.k FROM b WHERE b.k = a.k HAVING n <> 2) x
SELECT k, count(*) AS n FROM a GROUP BY (1)
SELECT DISTINCT ON ((1)) k FROM a
SELECT 1 AS x FROM a GROUP BY ALL
SELECT 1 AS x, count(*) AS n FROM a WHERE false GROUP BY ALL
SELECT "x ""y"" " FROM (SELECT 1 AS "x ""y"" ")
SELECT "select", "Ü.z".f, odd."Ü.z".f AS g FROM "it's a ""table""/../表" odd WHERE "x ""y\""" = 2
SELECT list_transform(l, lambda e: e + 1) AS m FROM "it's a ""table""/../表"
SELECT count(*) FROM "it's a ""table""/../表" x JOIN "it's a ""table""/../表" y ON x.l = y.l
""".strip().splitlines()


@pytest.mark.parametrize("text", STATEMENTS)
def test_rows_and_column_names(db, duck, text):
    is_ordered = bool(re.search(r"ORDER BY [^()]*$|ORDER BY count", text))
    table = check(db, duck, text, is_ordered)
    assert table.columns == duck.sql(f"FROM ({text.partition(';')[0]})").columns
    assert table.count() == len(rows_of(table))
    assert table.explain()


@pytest.mark.parametrize("key", ["(1)", "(id)"])
def test_a_sort_key_in_brackets_means_the_output(db, duck, key):
    check(db, duck, f"SELECT -id AS id FROM a ORDER BY {key}", True)


def test_parameters(db, duck):
    check(
        db,
        duck,
        "SELECT ?::INT + k, '?' FROM a WHERE t = ? AND id IN ? ORDER BY id LIMIT ?",
        True,
        [1, "a", [*range(30)], 2],
    )
    check(db, duck, "SELECT k + $n, count(*) FROM a WHERE v > $n GROUP BY k + $n", False, {"n": 3})
    check(db, duck, "SELECT $2, sum(v + $1) OVER (ORDER BY id) FROM a", False, [1, "x"])
    values = ["'; DROP TABLE a; --", dt.date(2020, 1, 2), Decimal("1.50"), None]
    assert rows_of(db.sql("VALUES (?, ?, ?, ?)", values)) == [tuple(values)]
    assert db.sql("FROM a WHERE id < ?", [np.int8(3)]).count() == 3
    assert rows_of(db.sql("SELECT ?::TIMESTAMP", [pd.NaT])) == [(None,)]


REFUSED = {
    "SELECT nope FROM a": "Unknown column 'nope'",
    "SELECT a.idd FROM a": "Did you mean 'id'",
    "SELECT x.id FROM a": "Unknown table 'x'",
    "SELECT (WITH w AS (SELECT v FROM b WHERE b.k = a.k) SELECT max(v) FROM w) FROM a": "a query further out",
    "FROM aa": "Unknown table 'aa'",
    "SELECT id FROM a, b": "ambiguous.*a.id or b.id",
    "SELECT v FROM a GROUP BY k": "'v' must be in GROUP BY",
    "SELECT k, (SELECT max(b.v + a.v) FROM b) FROM a GROUP BY k": "'v' must be in GROUP BY",
    "SELECT sum(max(v)) FROM a": "cannot hold another",
    "FROM a WHERE sum(v) > 0": "WHERE cannot hold an aggregate",
    "FROM a WHERE t": "not true or false",
    "FROM a ORDER BY 6": "position in ORDER BY",
    "FROM a LIMIT -1": "LIMIT must be a whole number",
    "FROM a JOIN b ON [a.t] = b.k": "incompatible types",
    "FROM a JOIN b USING (nope)": "Unknown column 'nope'",
    "SELECT k FROM a UNION FROM b": "as many columns",
    "SELECT (FROM a)": "gives 5 columns",
    "VALUES (1), (1, 2)": "same number",
    "SELECT *": "needs a FROM",
    "SELECT * EXCLUDE (nope) FROM a": "Unknown column 'nope'",
    "SELECT rank() OVER w FROM a": "window 'w' is not defined",
    "SELECT ?": "parameters",
    "SELECT (1": "Cannot parse",
    "SELECT 'open": "Cannot parse",
    "": "one SQL statement",
    "SELECT 1; SELECT 2": "one SQL statement",
    "SELECT " + "(" * 5000 + "1" + ")" * 5000: "too deeply|recursion depth",
    "SELECT k FROM a GROUP BY ROLLUP (k)": "ROLLUP is not supported",
    "WITH RECURSIVE r AS (SELECT 1 UNION ALL FROM r) FROM r": "RECURSIVE is not supported",
    "FROM a ASOF JOIN b ON a.v > b.v": "ASOF JOIN is not supported",
    "FROM a USING SAMPLE 3": "SAMPLE.* is not supported",
    "FROM a TABLESAMPLE (3 ROWS)": "SAMPLE.* is not supported",
    "FROM a PIVOT (sum(v) FOR k IN (1))": "PIVOT.* is not supported",
    "FROM a LIMIT 10%": "PERCENT is not supported",
    "FROM read_csv('a.csv')": "(?i)read_csv.* is not supported",
    "FROM main.a": "schema.* is not supported",
    "SELECT unnest([1, 2])": "UNNEST is not supported",
    "SELECT ARRAY(SELECT k FROM a WHERE false)": "ARRAY.* is not supported",
    "SELECT t.upper() FROM a": "after a dot.* is not supported",
    "SELECT random() FROM a": r"random\(\) is not supported",
    "SELECT COLUMNS('k') FROM a": "COLUMNS.* is not supported",
    "SELECT (SELECT max(a.v)) FROM a": "aggregate in a subquery.* is not supported",
    "FROM a WHERE EXISTS (FROM b LEFT JOIN c ON c.k = a.k)": "ON condition.* is not supported",
    "FROM a WHERE (k, v) NOT IN (SELECT k, v FROM b)": "several columns.* is not supported",
    "FROM a ORDER BY t COLLATE NOCASE": "COLLATE is not supported",
    "SELECT 1 AS x0, " + ", ".join(f"x{i} + x{i} AS x{i + 1}" for i in range(40)): "aliases",
    "FROM " + ", ".join(f"a a{i}" for i in range(100)): "64 tables",
    "ATTACH 'other'": "ATTACH.* is not supported",
    "EXPLAIN SHOW TABLES": "SHOW in the place of a query",
}


@pytest.mark.parametrize("text", REFUSED, ids=lambda text: text[:60])
def test_refusals_come_before_any_work(db, text):
    with pytest.raises(gd.GeodistError, match=REFUSED[text]):
        db.sql(text)


def test_unions_that_double_are_refused(db):
    steps = ", ".join(f"w{i + 1} AS (FROM w{i} UNION ALL FROM w{i})" for i in range(40))
    with pytest.raises(gd.GeodistError, match="each use of a CTE"):
        db.sql(f"WITH w0 AS (SELECT 1), {steps} FROM w40")


def test_long_lists(db):
    assert db.sql(" UNION ALL ".join(f"SELECT {i}" for i in range(200))).count() == 200
    assert db.sql("FROM a WHERE " + " AND ".join(f"id <> {i}" for i in range(1, 200))).count() == 1


@pytest.mark.parametrize("tie", ["", "WHERE b.k = a.k", "WHERE b.id > a.id"])
def test_a_value_from_several_rows_is_an_error(db, tie):
    with pytest.raises(gd.GeodistError, match="more than one row"):
        db.sql(f"SELECT (SELECT v FROM b {tie}) FROM a").to_arrow()


def test_a_query_is_lazy_and_reads_the_newest_version():
    with gd.connect() as db:
        db.create_table("t", pa.table({"n": [1, 2]}))
        query = db.sql("SELECT n, (SELECT count(*) FROM t u WHERE u.n < t.n) AS below FROM t")
        db.create_table("t", pa.table({"n": [1, 2, 3]}), replace=True)
        assert rows_of(query.filter("n > 1").sort("n")) == [(2, 1), (3, 2)]
        assert db.create_table("copy", query).count() == 3


def test_names_that_differ_only_in_case():
    with gd.connect() as db:
        db.create_table("t", pa.table({"n": [1], "N": [2]}))
        db.create_table("T", pa.table({"n": [3]}))
        assert rows_of(db.sql('SELECT x.n, x."N", y.N, x.n + x.N FROM t x, "T" y')) == [(1, 2, 3, 3)]
        assert db.sql("FROM t").columns == ["n", "N"]


def steps(table):
    """Without the steps that only name columns."""
    lines = (re.sub(r"(?<=Filter).*|(?<= on ).*(?=:)", "", line.strip()) for line in table.explain().splitlines())
    return [line for line in lines if not line.startswith("Select")]


def test_plans_are_those_of_the_python_calls(db):
    a, b = db["a"], db["b"]
    same = {
        "SELECT id FROM a WHERE k = 3": a.filter("k = 3").select("id"),
        "SELECT k, sum(v) AS s FROM a GROUP BY k": a.group_by("k").agg(s="sum(v)"),
        "SELECT id FROM a ORDER BY v DESC LIMIT 3": a.sort("v", descending=True).limit(3).select("id"),
        "SELECT a.id FROM a, b WHERE a.k = b.k AND b.v > 0": a.join(b.filter("v > 0"), on="k").select("id"),
        "SELECT id FROM a WHERE k IN (SELECT k FROM b)": a.join(b, on="k", how="semi").select("id"),
        "SELECT id FROM a WHERE NOT EXISTS (FROM b WHERE b.k = a.k)": a.join(b, on="k", how="anti").select("id"),
    }
    for text, table in same.items():
        assert steps(db.sql(text)) == steps(table), text
    assert "Cross" not in db.sql("FROM a, b, c WHERE a.id = c.id AND b.v = c.v").explain()
    assert "Repartition" not in db.sql("SELECT rank() OVER (PARTITION BY k ORDER BY v) FROM a").explain()


def test_statements_about_the_database(db):
    assert rows_of(db.sql("SHOW TABLES")) == [(name,) for name in sorted(TABLES)]
    assert rows_of(db.sql("DESCRIBE A"))[:2] == [("k", "BIGINT", None), ("t", "VARCHAR", None)]
    assert rows_of(db.sql("DESCRIBE SELECT avg(v) AS m FROM a")) == [("m", "DOUBLE", None)]
    text = "SELECT b.t, count(*) FROM a JOIN b ON a.id = b.id WHERE a.id < ? GROUP BY 1 ORDER BY 2"
    assert [line for (line,) in rows_of(db.sql(f"EXPLAIN {text}", [7]))] == db.sql(text, [7]).explain().splitlines()
    measured = "\n".join(line for (line,) in rows_of(db.sql(f"/* why */ explain analyze {text}", [7])))
    assert re.search(r"Hash join.*\[7 rows", measured), measured
    assert re.search(r"Filter.*\[7 rows", measured), measured
    assert f"Total: {db.sql(text, [7]).count()} rows" in measured


@pytest.mark.parametrize("kind", ["BIGINT", "DOUBLE", "DECIMAL(15, 5)", "DECIMAL(30, 2)", "VARCHAR"])
@pytest.mark.parametrize("direction", ["ASC", "DESC"])
def test_the_first_few_of_many(databases, duck, kind, direction):
    key = f"if(id % 9 = 0 AND '{kind}' = 'DOUBLE', 'NaN', v::VARCHAR)::{kind}"
    for count in (1, 3):
        check(databases[1], duck, f"SELECT id FROM a ORDER BY {key} {direction}, id LIMIT {count}", True)


def test_a_sort_of_more_rows_than_one_task_takes():
    values = np.random.default_rng(0).integers(0, 10**6, 400_000)
    with gd.connect() as db:
        db.create_table("t", pa.table({"n": values}), partition=gd.RoundRobin(3))
        found = db.sql("SELECT -n AS m FROM t WHERE n % 7 > 0 ORDER BY m OFFSET 200000").to_arrow()["m"]
    assert np.array_equal(found, np.sort(-values[values % 7 > 0])[200_000:])


def test_a_statement_reads_the_clock_once(db):
    text = (
        "SELECT epoch(now()), epoch(current_timestamp), current_date = now()::DATE, localtime, localtimestamp, today()"
    )
    [(now, also_now, is_today, *_)] = rows_of(db.sql(text))
    assert now == also_now == pytest.approx(dt.datetime.now().timestamp(), abs=600)
    assert is_today


def test_lists_by_group_hold_their_own_rows_beside_other_aggregates():
    rng = np.random.default_rng(0)
    a, b = (pa.array(rng.integers(40, size=9000), mask=rng.random(9000) < 0.1) for _ in range(2))
    texts = pa.array(["x" * length for length in rng.integers(70, size=9000)], mask=rng.random(9000) < 0.1)
    rows = pa.table({"a": a, "b": b.cast(pa.string()), "t": texts})
    query = "SELECT a, b, list_sort(list(t)) AS l, count(t) AS n, max(t) AS m FROM rows GROUP BY ALL ORDER BY 1, 2"
    with gd.connect() as db:
        db.create_table("rows", rows, partition=gd.Random(2))
        assert db.sql(query).to_arrow().to_pylist() == duckdb.sql(query).to_arrow_table().to_pylist()


def test_a_repeated_statement_sees_changes_and_the_clock():
    with gd.connect() as db:
        db.create_table("t", pa.table({"a": [1]}))
        assert db.sql("FROM t").to_arrow().to_pylist() == db.sql("FROM t").to_arrow().to_pylist() == [{"a": 1}]
        with db.transaction():
            db.sql("FROM t")
            db.create_table("t", pa.table({"b": ["x"]}), replace=True)
            assert db.sql("FROM t").to_arrow().to_pylist() == [{"b": "x"}]
        for clock in ("now()", "current_timestamp", "(SELECT max(now()) FROM t)"):
            first, second = (db.sql(f"SELECT {clock}").to_arrow()[0][0].as_py() for _ in range(2))
            assert first < second


@pytest.mark.parametrize(
    "expression",
    [
        "date_trunc(y, d)",
        "datediff(y, d, d + 70)",
        "date_add(d, 1)",
        "jaro_winkler_similarity('abc', 'ABC', 0.0)",
        "d + INTERVAL '2 min' - interval '1.5 hrs' + INTERVAL '3' DAY",
        "list_has_any([1], [9] || [1])",
        """json_extract_string('{"a": {"b": 2}}', '$..b')""",
        "count(*) OVER (ORDER BY d RANGE INTERVAL '1 day' PRECEDING)",
    ],
)
def test_what_sqlglot_would_rewrite_keeps_its_meaning(db, expression):
    query = f"WITH decode(d, y) AS (SELECT DATE '2024-03-31', 'month') SELECT {expression} FROM decode"
    assert rows_of(db.sql(query)) == duckdb.sql(query).fetchall()
