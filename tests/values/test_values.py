"""Every type of DuckDB's keeps its values and its meaning between the steps of a query, and in a stored table."""

import datetime as dt
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from relations import rows_of

import geodist as gd

ENUM = "ENUM('low', 'it''s', 'high')"
TEXTS = {
    "INTERVAL": ["1 month", "30 days", "-1 day 25:00:00.000001", "14 months -3 days", "4000000 hours", "25 hours"],
    "JSON": ['{"a": 1}', "[1, 2]", '"x"', "null"],
    ENUM: ["high", "low", "it's"],
    "TIMETZ": ["10:00:00+02", "09:00:00+00", "08:00:00-05:30"],
    "UUID": ["ffffffff-0000-0000-0000-00000000000A", "00000000-0000-0000-0000-00000000000b"],
    "HUGEINT": [str(2**127 - 1), str(-(2**127) + 1), "-1", str(2**63), str(2**63 + 1), "7", str(-(2**64))],
    "UHUGEINT": [str(2**128 - 1), "9", "10"],
    "BIGNUM": ["1" * 50, "-3", "20"],
    "BIT": ["0101", "1", "00000000001"],
    "TIME_NS": ["10:00:00.000000001", "10:00:00"],
    "TIME": ["24:00:00", "00:00:00.000001"],
    "TIMESTAMP_NS": ["2020-01-01 00:00:00.000000001", "2020-01-01"],
    "TIMESTAMPTZ_NS": ["2020-01-01 00:00:00.000000001+02", "2020-01-01"],
    "TIMESTAMP_S": ["2020-01-01 00:00:01", "0001-01-01"],
    "TIMESTAMPTZ": ["2020-01-01 00:00:00+02", "infinity", "-infinity"],
    "DATE": ["2020-01-01", "infinity", "0044-03-15 (BC)"],
    "DECIMAL(38, 10)": ["1234567890123456789012345678.0123456789", "1234567890123456789012345678.0123456788", "-0.5"],
    "DECIMAL(4, 1)": ["1.5", "-999.9"],
    "FLOAT": ["0.1", "nan", "-inf"],
    "UBIGINT": [str(2**64 - 1), str(2**64 - 2), "0"],
    "BLOB": ["\\x00", "a"],
    "BOOLEAN": ["true", "false"],
}
NESTINGS = ["[{0}, NULL]", "{{'a b': {0}, 'c': [[{0}]]}}", "map([id % 2], [{0}])", "array_value({0})"]
CASES = [(kind, "{0}") for kind in TEXTS]
CASES += [(kind, form) for kind in ("INTERVAL", "JSON", ENUM, "HUGEINT") for form in NESTINGS]
CASES.remove(("INTERVAL", NESTINGS[2]))  # DuckDB itself misorders the intervals in maps.
CASES.append(("INTERVAL", "map([1], [to_days(day({0}))])"))
CASES += [(kind, "[{{'a': {0}}}]") for kind in ("TIMETZ", "UUID", "BIT")]
CASES += [("INTERVAL", "row({0}, id % 2)"), ("DECIMAL(4, 1)", "[({0}, 'a')]"), ("DECIMAL(4, 1)", "{{'a': {0}}}")]

SHOWN = "x::VARCHAR, typeof(x)"
QUERIES = [
    f"SELECT id, {SHOWN}, to_json([x])::VARCHAR FROM v ORDER BY id",
    "SELECT id FROM v ORDER BY x DESC, id",
    "SELECT list(id ORDER BY id) AS ids FROM v GROUP BY x ORDER BY ids",
    "SELECT a.id, b.id FROM v a JOIN v b ON a.x = b.x ORDER BY ALL",
    "SELECT id, x IN (SELECT x FROM v WHERE id < 2) FROM v ORDER BY id",
    "SELECT min(x) = (SELECT x FROM v ORDER BY x LIMIT 1), count(DISTINCT x) FROM v",
    f"SELECT {SHOWN} FROM (SELECT id, lag(x) OVER (PARTITION BY id % 2 ORDER BY id) AS x FROM v) ORDER BY id",
    f"SELECT {SHOWN} FROM (SELECT arg_max(x, id) AS x FROM v UNION ALL SELECT x FROM v WHERE id = 1) ORDER BY ALL",
]


@pytest.fixture
def duck():
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        yield connection


@pytest.mark.parametrize(("kind", "form"), CASES)
def test_split_queries_give_what_duckdb_gives_in_one_piece(db, duck, kind, form):
    texts = [*TEXTS[kind], None] * 2
    rows = pa.table({"id": range(len(texts)), "s": texts})
    value = form.format(f"s::{kind}")
    source = db.create_table("t", rows, partition=gd.RoundRobin(3))
    duck.register("t", rows)
    duck.execute(f"CREATE TABLE v AS SELECT id, {value} AS x FROM t")
    assigned = source.assign(x=value).repartition(gd.Hash("id", 2))
    db.create_table("v", assigned.drop("s"), partition=gd.RoundRobin(2))
    expected = duck.sql(f"SELECT id, {SHOWN} FROM v ORDER BY id").fetchall()
    assert rows_of(assigned.select("id", text="x::VARCHAR", kind="typeof(x)").sort("id")) == expected
    for query in QUERIES:
        expected = duck.sql(query).fetchall()
        assert rows_of(db.sql(query)) == expected, query
        assert rows_of(db.sql(f"WITH v AS (SELECT id, {value} AS x FROM t) {query}")) == expected, query
    db.sql("INSERT INTO v SELECT id + 100, x FROM v")
    if kind in ("JSON", ENUM, "UUID", "BIT", "TIMETZ") and form == "{0}":
        db["v"].slots.put(0, db["v"].slots[0])
    assert rows_of(
        db.sql("SELECT count(*) FROM v a JOIN v b ON a.id + 100 = b.id AND a.x IS NOT DISTINCT FROM b.x")
    ) == [(len(texts),)]


def test_tagged_types_on_worker_processes(anywhere):
    rows = pa.table({"k": [1, 1, 2], "s": ["high", "low", "low"], "hours": [30, 50, 1]})
    anywhere.create_table("t", rows, partition=gd.RoundRobin(3))
    anywhere.sql(f"CREATE TABLE v AS SELECT k, s::{ENUM} e, to_months(k::INT) + to_hours(hours) d FROM t")
    found = anywhere.sql("SELECT e, max(d)::VARCHAR, sum(k) FROM v GROUP BY e ORDER BY e")
    assert rows_of(found) == [("low", "2 months 01:00:00", 3), ("high", "1 month 30:00:00", 1)]


def test_users_get_plain_types(db, tmp_path):
    uuid = "00000000-0000-0000-0000-00000000000a"
    table = db.sql(
        f"""SELECT INTERVAL '3 days 5 hours' d, sum(2) n, '{uuid}'::UUID u, '[1]'::JSON j, 'low'::{ENUM} e,
        '10:00:00+02'::TIMETZ z, [INTERVAL 1 DAY] l"""
    )
    row = (dt.timedelta(days=3, hours=5), 2, uuid, "[1]", "low", "10:00:00+02", [dt.timedelta(days=1)])
    types = [pa.duration("us"), pa.int64(), *[pa.large_string()] * 4, pa.large_list(pa.duration("us"))]
    table.to_parquet(tmp_path / "out.parquet")
    with table.cursor() as cursor:
        fetched = pa.Table.from_batches(cursor.batches())
    for found in (table.to_arrow(), pa.table(table), fetched, pq.read_table(tmp_path / "out.parquet")):
        assert found.schema.types == table.schema.types == types
        assert tuple(found.to_pylist()[0].values()) == row
    assert table.to_pandas().iloc[0].tolist()[:6] == list(row[:6])
    stored = db.create_table("t", table)
    stored.append(table.to_pandas())
    assert rows_of(stored.select(day="day(d)", u="u", l="l").distinct()) == [(3, uuid, row[-1])]


def test_values_that_the_usual_types_cannot_hold(db):
    table = db.sql(f"SELECT INTERVAL '1 month 2 days' d, {2**100} n")
    assert rows_of(table) == [(pa.MonthDayNano([1, 2, 0]), Decimal(2**100))]
    assert table.to_pandas()["d"][0] + pd.Timestamp("2024-02-01") == pd.Timestamp("2024-03-03")
    assert rows_of(db.create_table("t", table.to_arrow()).select(d="d::VARCHAR")) == [("1 month 2 days",)]
    with pytest.raises(gd.GeodistError, match="'d'.*no fixed length"), table.select("d").cursor() as cursor:
        list(cursor.batches())
    with pytest.raises(gd.GeodistError, match="VARIANT"):
        db.sql("SELECT 1::VARIANT")


def test_means_and_sums_of_intervals(db, duck):
    rows = pa.table({"n": [1, 2, 40, 5]})
    db.create_table("t", rows, partition=gd.RoundRobin(3))
    duck.register("t", rows)
    value = "to_months(n::INT % 3) + to_days(n::INT) + to_hours(7 * n)"
    query = f"SELECT avg({value})::VARCHAR, avg({value}) FILTER (n > 1 AND n < 9)::VARCHAR FROM t"
    assert rows_of(db.sql(query)) == duck.sql(query).fetchall()
    assert rows_of(db.sql(f"SELECT sum({value})::VARCHAR FROM t")) == [("6 months 48 days 336:00:00",)]


@pytest.mark.parametrize("kind", ["HUGEINT", "UHUGEINT", "BIT", "JSON", "UUID", "BOOLEAN", "INTERVAL", "TIMETZ"])
def test_duckdbs_own_arrow_types(db, duck, kind):
    duck.register("t", pa.table({"s": [*TEXTS[kind][:3], None] * 2}))
    duck.execute(f"SET arrow_lossless_conversion = true; CREATE TABLE v AS SELECT s::{kind} x, s FROM t")
    db.create_table("v", duck.sql("FROM v").to_arrow_table(), partition=gd.RoundRobin(3))
    for query in [
        "SELECT min(s), count(*), typeof(x) FROM v GROUP BY x ORDER BY ALL",
        "SELECT a.s, b.x::VARCHAR FROM v a JOIN v b USING (x) ORDER BY ALL",
        "SELECT x::VARCHAR FROM v ORDER BY x, s",
    ]:
        assert rows_of(db.sql(query)) == duck.sql(query).fetchall(), query


def test_uuid_columns_from_outside(db):
    texts = [f"0000000{n}-0000-0000-0000-00000000000a" for n in range(3)]
    octets = [bytes.fromhex(text.replace("-", "")) for text in texts]
    table = db.create_table("t", pa.table({"u": pa.array([*octets, None], pa.uuid())}), partition=gd.Hash("u", 3))
    table.append(pa.table({"u": [texts[1].upper()]}))
    db.sql("INSERT INTO t VALUES (?), (?::UUID)", texts[1:])
    assert table.to_arrow().schema.types == [pa.uuid()]
    counts = table.group_by("u").agg(n="count(*)").sort("u")
    assert [(u and str(u), n) for u, n in rows_of(counts)] == [*zip(texts, [1, 3, 2], strict=True), (None, 1)]
    assert table.lookup([texts[1].upper()]).count() == table.lookup(counts.to_arrow()["u"][1].as_py()).count() == 3
    assert table.join(db.create_table("s", pa.table({"u": [texts[2].upper()]})), "u").count() == 2


NANOSECONDS = [1000, 1001, -999, 90_000_000_000_007, None]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT coalesce(d, INTERVAL 1 SECOND) FROM t ORDER BY d", [-999, 1000, 1001, NANOSECONDS[3], 10**9]),
        ("SELECT max(d) - min(d) FROM t", [NANOSECONDS[3] + 999]),
        ("SELECT sum(d) FROM t WHERE d < INTERVAL 1 YEAR", [NANOSECONDS[3] + 1002]),
        ("SELECT avg(abs(d)) FROM t WHERE d < '1 second'", [1000]),
        ("SELECT d FROM t WHERE d = INTERVAL 1 MICROSECOND", [1000]),
        ("SELECT d FROM t WHERE d = $fine", [1001]),
        ("SELECT d FROM t WHERE d IN $both ORDER BY d", [1000, 1001]),
        ("SELECT count(DISTINCT d) FROM t", [4]),
        ("SELECT epoch_ns(d + d) FROM t WHERE d > $fine", [2 * NANOSECONDS[3]]),
        ("SELECT lag(d) OVER (ORDER BY d DESC) x FROM t QUALIFY d = INTERVAL 1 MICROSECOND", [1001]),
        ("SELECT hour(d) FROM t WHERE d > $fine", [25]),
        ("SELECT CASE WHEN d IS NULL THEN $fine ELSE -d END x FROM t ORDER BY x DESC LIMIT 2", [1001, 999]),
        ("SELECT d FROM t WHERE d < $fine UNION SELECT INTERVAL 1 MICROSECOND ORDER BY 1", [-999, 1000]),
    ],
)
def test_durations_keep_their_nanoseconds(db, query, expected):
    db.create_table("t", pa.table({"d": pa.array(NANOSECONDS, pa.duration("ns"))}), partition=gd.RoundRobin(2))
    values = {"fine": pd.Timedelta(1001), "both": [pd.Timedelta(1001), dt.timedelta(microseconds=1)]}
    params = {name: value for name, value in values.items() if f"${name}" in query}
    assert db.sql(query, params).to_arrow()[0].cast(pa.int64()).to_pylist() == expected


def test_nanoseconds_are_written_out_or_refused(db, tmp_path):
    table = db.create_table("t", pa.table({"d": pa.array(NANOSECONDS[:4], pa.duration("ns"))}))
    texts = ["-00:00:00.000000999", "00:00:00.000001", "00:00:00.000001001", "25:00:00.000000007"]
    assert rows_of(table.sort("d").select(s="d::VARCHAR")) == [(text,) for text in texts]
    table.sort("d").to_csv(tmp_path / "out.csv", spreadsheet=False)
    assert pd.read_csv(tmp_path / "out.csv")["d"].tolist() == texts
    with pytest.raises(gd.GeodistError, match="has nanoseconds"):
        table.select(x="[d]").to_arrow()
    db.sql("INSERT INTO t VALUES (?), (INTERVAL 1 DAY)", [pd.Timedelta(5)])
    assert table.lookup([pd.Timedelta(5), pd.Timedelta(days=1)], on="d").count() == 2


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_timestamps_keep_their_nanoseconds(db, zone):
    times = [pd.Timestamp(1_700_000_000_000_001_000 + n, tz=zone) for n in range(200)]
    table = db.create_table("t", pd.DataFrame({"at": pd.Series(times, dtype=object)}), partition=gd.Hash("at", 3))
    for wanted in (times[:2], times[1:150], pd.Series(times[:3]).array, pa.array(pd.Series(times[1:3]))):
        assert table.lookup(wanted).count() == table.filter(gd.col("at").isin(wanted)).count() == len(wanted)
        assert table.filter('"at" IN ?', [wanted]).count() == len(wanted)
    assert table.delete(gd.col("at") > times[1]) == 198
    db.sql("INSERT INTO t VALUES (?), (?)", [times[7], times[0].to_pydatetime()])
    assert table.sort("at").to_pandas()["at"].tolist() == [times[0], times[0], times[1], times[7]]


def test_objects_in_a_frame_do_not_change_each_other(db):
    day, time = dt.date(2020, 1, 1), dt.datetime(2024, 1, 1, 10, 30)
    frame = pd.DataFrame({"x": [day, time, None], "l": [[day], None, [time]], "s": [{"a": day}, {"a": time}, None]})
    midnight = dt.datetime(2020, 1, 1)
    expected = [(midnight, [midnight], {"a": midnight}), (time, None, {"a": time}), (None, [time], None)]
    assert rows_of(db.create_table("t", frame).sort("x")) == expected
    for values in ([time, time.replace(tzinfo=dt.UTC)], [dt.time(1, tzinfo=dt.UTC)], [day, 5]):
        with pytest.raises(gd.GeodistError, match="'x' has no Arrow type"):
            db.create_table("u", pd.DataFrame({"x": pd.Series(values, dtype=object)}))


@pytest.mark.parametrize(
    ("kind", "fits", "changes"),
    [
        (pa.list_(pa.float32()), [0.5], [0.1]),
        (pa.struct({"a": pa.float32()}), {"a": 0.5}, {"a": 1e300}),
        (pa.float64(), Decimal("0.1"), Decimal("0.12345678901234567891")),
        (pa.list_(pa.date32()), [dt.datetime(2020, 1, 1)], [dt.datetime(2020, 1, 1, 1)]),
        (pa.decimal128(5, 2), 123, 1234),
    ],
)
def test_an_append_changes_no_value(db, kind, fits, changes):
    table = db.create_table("t", pa.table({"x": pa.nulls(0, kind)}))
    assert table.append(pa.table({"x": [fits]})) == 1
    with pytest.raises(gd.GeodistError, match="does not fit"):
        table.append(pa.table({"x": [changes]}))
