"""Computed columns, aggregates, sorts, limits, samples and unions."""

import functools
import operator
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely
from geometries import awkward, brute_force, frame, pairs
from relations import judge, partitionings, random_table, rows_of, unordered

import geodist as gd
from geodist import col
from geodist.batches import blocks

SOURCE = random_table(0, 400)
AGGREGATES = [
    "count(*)",
    "count(v)",
    "sum(v)",
    "sum(v::TINYINT)",
    "avg(v) + max(f)",
    "min(t)",
    "stddev(v)",
    "bool_or(v > 40)",
    "sum(f) FILTER (WHERE v > 0)",
    "count(*) FILTER (WHERE t = 'a')",
    "arg_max(v, id)",
    "count_if(f > 0)",
]
WHOLE_AGGREGATES = ["count(DISTINCT t)", "median(v)", "quantile_cont(f, 0.3)", "string_agg(t, '-' ORDER BY id)"]
WHOLE_AGGREGATES += ["len(approx_top_k(id, 1))"]


@pytest.fixture
def many_slots(tune):
    tune(slot_bytes=1000)


@pytest.fixture
def table(db):
    return db.create_table("t", SOURCE, partition=gd.Hash("k", 3))


@pytest.mark.parametrize("partition", partitionings("k", "t"))
def test_aggregates(db, partition, many_slots):
    table = db.create_table("t", SOURCE, partition=partition)
    for keys in ([], ["k"], ["t", "k"], ["f"]):
        for calls in (AGGREGATES, [*WHOLE_AGGREGATES, "count(*)"]):
            named = {f"a{i}": call for i, call in enumerate(calls)}
            found = table.group_by(*keys).agg(**named) if keys else table.agg(**named)
            expected = judge(f"SELECT {', '.join([*keys, *calls])} FROM t GROUP BY ALL", t=SOURCE)
            assert unordered(rows_of(found)) == unordered(expected), (keys, calls)
    assert unordered(rows_of(table.select("t", "k").distinct())) == unordered(
        judge("SELECT DISTINCT t, k FROM t", t=SOURCE)
    )


def test_distinct_keeps_every_type(db):
    columns = {
        "instant": pa.array([1, 2, 2], pa.timestamp("ns", "Europe/Berlin")),
        "span": pa.array([5, 5, 5], pa.duration("s")),
        "day": pa.array([1, 1, 1], pa.date32()),
        "nothing": pa.nulls(3),
        "list": [[1], [1], [1]],
        "zero": [0.0, 0.0, -0.0],
    }
    table = db.create_table("t", pa.table(columns), partition=gd.RoundRobin(3))
    assert table.distinct().sort("instant").to_arrow().equals(pa.table(columns)[:2])


def test_aggregates_run_in_parts(table):
    for call in AGGREGATES:
        assert "Aggregate in parts" in table.agg(a=call, b="min(id)").explain(), call


def test_nearly_distinct_keys_move_as_rows(db, tune):
    tune(aggregate_trial_rows=50)
    tune(partition_rows=150)
    table = db.create_table("t", SOURCE, partition=gd.RoundRobin(3)).assign(g="id % 350")
    expected = judge("SELECT id % 350, sum(v) FROM t GROUP BY 1", t=SOURCE)
    assert unordered(rows_of(table.group_by("g").agg(s="sum(v)"))) == unordered(expected)


def test_aggregates_of_nothing_and_of_too_much(db, table):
    for nothing in (table.filter("v > 999"), table.lookup([])):
        assert (
            rows_of(nothing.agg(n="count(*)", s="sum(v)"))
            == rows_of(nothing.agg(n="count(*)", s="median(v)"))
            == [(0, None)]
        )
        assert rows_of(nothing.agg(n="count(*)")) == [(0,)]
        assert nothing.group_by("t").agg(n="count(*)").count() == 0
    big = db.create_table("big", pa.table({"v": [2**62, 2**62, -(2**62), 1]}), partition=gd.RoundRobin(1))
    assert big.agg(s="sum(v)").to_arrow().equals(pa.table({"s": [2**62 + 1]}))
    assert rows_of(big.filter("v > 0").agg(s="sum(v)")) == [(2**63 + 1,)]
    with pytest.raises(gd.GeodistError, match="Overflow"):
        big.assign(w="v + v").to_arrow()


@pytest.mark.parametrize("partition", partitionings("k", "t")[1:4])
def test_sort_and_limit(db, partition, many_slots, tune):
    tune(partition_rows=20)
    tune(top_rows=50)
    table = db.create_table("t", SOURCE, partition=partition)
    for by, descending in [(["t", "id"], [True, False]), (["f", "k", "id"], [False, True, True])]:
        order = ", ".join(f"{name} {'DESC' * down} NULLS LAST" for name, down in zip(by, descending, strict=True))
        expected, ordered = judge(f"FROM t ORDER BY {order}", t=SOURCE), table.sort(by, descending)
        assert rows_of(ordered) == expected
        for n in (0, 7, 120, 999):
            assert rows_of(ordered.limit(n)) == expected[:n]
        late = ordered.filter("id % 2 = 0").select(twice="id * 2").limit(9)
        assert rows_of(late) == [(2 * row[-1],) for row in expected if row[-1] % 2 == 0][:9]
        assert "Top 9" in late.explain()
        assert rows_of(ordered.limit(30).filter("id < 200")) == [row for row in expected[:30] if row[-1] < 200]
    assert rows_of(table.sort("k").select("k")) == judge("SELECT k FROM t ORDER BY k NULLS LAST", t=SOURCE)
    assert [table.filter("v > 0").limit(n).count() for n in (0, 5, 150)] == [0, 5, 150]


def test_sample(table):
    drawn = rows_of(table.sample(100, seed=1))
    assert len(set(drawn)) == 100
    assert set(drawn) <= set(rows_of(table))
    assert drawn == rows_of(table.sample(100, seed=1)) != rows_of(table.sample(100, seed=2))
    assert 150 < np.mean([row[-1] for row in drawn]) < 250
    unseeded = table.join(table, "id").sample(frac=0.1)
    assert unseeded.count() == unseeded.join(unseeded, "id").count() == 40
    assert table.sample(999).count() == 400


def test_picked_rows_do_not_depend_on_the_columns_read(db):
    left = db.create_table("l", pa.table({"id": range(2000), "k": np.arange(2000) % 50}), partition=gd.RoundRobin(3))
    joined = left.join(db.create_table("r", pa.table({"k": range(50), "w": ["x" * 5000] * 50})), "k")
    for picked in (joined.sample(frac=0.5, seed=1), joined.limit(1000)):
        assert picked.union_all(joined.join(picked, "id", how="anti")).to_pandas()["id"].nunique() == 2000


def test_times_and_rarer_sql(db, table):
    times = db.create_table("times", pa.table({"at": pa.array([1, 1001, 5000], pa.timestamp("ns"))}))
    assert (
        times.filter(col("at") == pd.Timestamp(1001)).count()
        == times.filter(col("at") < np.datetime64(2, "ns")).count()
        == 1
    )
    spans = db.create_table("spans", times.select(d="\"at\"::TIMESTAMP - TIMESTAMP '1969-12-30'"))
    assert rows_of(spans.sort("d").limit(1)) == [(pd.Timedelta(days=2),)]
    assert table.select(n="epoch_us(now()) + 0 * id").distinct().count() == 1
    for call in ("min(t COLLATE nocase)", "percentile_cont(0.3) WITHIN GROUP (ORDER BY v)", "any_value(t ORDER BY id)"):
        assert rows_of(table.agg(a=call)) == judge(f"SELECT {call} FROM t", t=SOURCE)
    assert len(rows_of(db.create_table("p", frame([shapely.Point(0, 0)])).select(x="unhex(md5(geometry))"))[0][0]) == 16


def test_long_chains(table):
    united = functools.reduce(lambda so_far, _: so_far.union_all(table), range(199), table)
    assert united.count() == 200 * 400
    deep = functools.reduce(lambda so_far, _: so_far.rename({"v": "f", "f": "v"}), range(140), table)
    assert deep.filter("v > 0").count() == table.filter("v > 0").count()
    with pytest.raises(gd.GeodistError, match="150 steps deep"):
        functools.reduce(lambda so_far, _: so_far.limit(9), range(20), deep)


def test_union_all(db, table):
    other = db.create_table("other", pa.table({"v": [0.5], "k": pa.array([7], pa.int8())}))
    expected = judge("SELECT k, v FROM t UNION ALL SELECT 7, 0.5::DOUBLE UNION ALL SELECT 7, 0.5", t=SOURCE)
    united = table.select("k", "v").union_all(other, other)
    assert unordered(rows_of(united)) == unordered(expected)
    assert united.group_by("k").agg(n="count(*)").count() == len({k for k, _ in expected})


@pytest.mark.parametrize(
    ("built", "sql"),
    [
        ((col("v") + 1) * 2 - col("k") % 3, "(v + 1) * 2 - k % 3"),
        (10 - (col("v") - 1) / -(col("id").fill_null(1).abs().cast("DOUBLE") ** 0), "10 - (v - 1) / -1"),
        (np.int64(2) * col("f") // 1, "trunc(2 * f)"),
        (~((col("v") > 0) | col("t").is_null()) & col("k").isin([0, 1]), "NOT (v > 0 OR t IS NULL) AND k IN (0, 1)"),
        (col("t").contains("'; --") | col("t").startswith("a") | col("t").like("%1"), "t LIKE 'a%' OR t LIKE '%1'"),
        (col("f").between(-1, 0.5) != col("v").is_not_null(), "(f BETWEEN -1 AND 0.5) <> (v IS NOT NULL)"),
        (gd.func("concat", col("t").upper(), "?", 1), "concat(upper(t), '?1')"),
        (functools.reduce(operator.or_, [col("id") == i for i in range(300)]), "id < 300"),
        (col("f").round(1), "round(f, 1)"),
        (3.5, "3.5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_built_expressions_equal_sql(table, built, sql):
    expected = unordered(judge(f"SELECT id, {sql} FROM t", t=SOURCE))
    assert unordered(rows_of(table.select("id", x=built))) == unordered(rows_of(table.select("id", x=sql))) == expected


def test_columns_and_partitioning(table):
    changed = table.assign(v="f", f="v", twice=col("k") * 2).rename({"k": "key"}).drop("t", "id")
    assert changed.columns == ["key", "v", "f", "twice"]
    expected = judge("SELECT k, f, v, k * 2 FROM t WHERE f > 0 AND k = 1", t=SOURCE)
    assert unordered(rows_of(changed.filter("v > 0").filter("key = 1"))) == unordered(expected)
    assert changed.partitioning == gd.Hash("key", 3)
    assert table.assign(k="k + 1").partitioning is None
    assert (
        table.assign(k="k + 1").join(table, "k").count()
        == judge("SELECT count(*) FROM t a JOIN t b ON a.k + 1 = b.k", t=SOURCE)[0][0]
    )
    assert rows_of(table.agg(n=col("t").n_unique(), m=(col("v") + 1).max())) == [(7, 50)]


def test_only_needed_columns_and_files_are_read(db, monkeypatch):
    table = db.create_table("t", SOURCE, partition=gd.Range("id", 4))
    reads, read = [], blocks.read_columns
    monkeypatch.setattr(blocks, "read_columns", lambda *args: reads.append((args[1].slot, *args[2])) or read(*args))
    assert table.assign(unused="t || 'x'").filter("id >= 390").select("v").to_arrow().num_rows == 10
    assert reads == [(3, SOURCE.column_names.index(name)) for name in ("id", "v")]


def test_spatial_functions_equal_shapely(db):
    shapes = awkward(2, 40)
    window = shapely.box(2, 2, 9, 9)
    table = db.create_table("t", frame(shapes), partition=gd.AdaptiveGrid(4))
    found = (
        table.assign(
            x="ST_X(geometry)",
            top="st_ymax(geometry)",
            points="ST_NPoints(geometry) + 0",
            kind="ST_GeometryType(geometry)",
            inside=gd.func("ST_Within", col("geometry"), window),
            part="ST_Intersection(geometry, ST_MakeEnvelope(2, 2, 9, 9))",
            again="ST_GeomFromText(ST_AsText(coalesce(geometry, ST_Point(id, 0))))",
        )
        .sort("id")
        .to_geopandas()
    )
    solid = ~shapely.is_missing(shapes)
    assert found[["x", "top", "points", "kind", "inside", "part"]][~solid].isna().all(axis=None)
    assert found["again"][~solid].tolist() == [shapely.Point(np.argmin(solid), 0)]
    found, shapes = found[solid], shapes[solid]
    np.testing.assert_array_equal(
        found["x"], [shape.x if shape.geom_type == "Point" and shape else np.nan for shape in shapes]
    )
    np.testing.assert_array_equal(found["top"], shapely.bounds(shapes)[:, 3])
    assert found["points"].tolist() == shapely.get_num_coordinates(shapes).tolist()
    assert found["kind"].tolist() == [f"ST_{shape.geom_type}" for shape in shapes]
    assert found["inside"].tolist() == shapely.within(shapes, window).tolist()
    assert (
        found["part"].to_wkt().tolist()
        == shapely.to_wkt(shapely.intersection(shapely.make_valid(shapes), shapely.box(2, 2, 9, 9, ccw=False))).tolist()
    )
    assert (found["part"].crs, found["again"].crs) == ("EPSG:25832", None)
    extent = table.agg(x="min(ST_XMin(geometry))", corner="ST_AsText(ST_Point(max(id), 0))")
    assert rows_of(extent) == [(-1000, f"POINT ({len(solid) - 1} 0)")]


def test_a_changed_geometry_drops_old_extents_and_copies(db):
    points = shapely.points(np.random.default_rng(0).uniform(0, 12, (80, 2)))
    table = db.create_table("t", frame(points), partition=gd.CellGrid(0, 0, 2, 2, 6, 36))
    grown = table.assign(geometry="ST_MakeEnvelope(ST_X(geometry) - 3, ST_Y(geometry), ST_X(geometry), 20)")
    x, y = shapely.get_coordinates(points).T
    boxes, labelled = shapely.box(x - 3, y, x, 20), grown.assign(geometry="ST_SetSRID(geometry, 25832)")
    assert pairs(labelled.sjoin(table)) == brute_force(boxes, points, "intersects")
    assert labelled.filter_bbox((-9, 19, 99, 21)).count() == 80
    few = table.sjoin(labelled).select("id", "geometry").distinct().limit(5)
    assert few.sjoin(table).count() == 5


def test_refusals(db, table):
    places = db.create_table("places", frame([shapely.Point(0, 0)]))
    for call, message in [
        (lambda: table.assign(x="sum(v)"), "aggregate"),
        (lambda: table.assign(x="unnest([1, 2])"), "one value from each row"),
        (lambda: table.assign(x=np.arange(3)), "cannot give each row its own value"),
        (lambda: table.agg(x="v"), "must be a group key"),
        (lambda: table.agg(x="sum(t)"), "sum"),
        (lambda: table.agg(x="sum(max(v))"), "nested"),
        (lambda: table.agg(), "at least one aggregate"),
        (lambda: table.group_by("k").agg(k="count(*)"), "group key already"),
        (lambda: table.group_by("key"), "Unknown column"),
        (lambda: table.rename({"k": "v"}), "different"),
        (lambda: table.drop("x"), "Unknown column"),
        (lambda: table.sort("k", [True, False]), "descending"),
        (lambda: table.limit(-1), "from 0"),
        (lambda: table.sample(0.5), "whole number"),
        (lambda: table.union_all(table.drop("t")), "only one has t"),
        (lambda: table.union_all(table.assign(t="k")), "incompatible types"),
        (lambda: table.filter(col("k") > 0 and col("v") > 0), "no truth value"),
        (lambda: table.filter(col("k") == None), "is_null"),  # noqa: E711
        (lambda: col("k").cast("INT) OR (1"), "SQL type"),
        (lambda: places.assign(x="ST_Centriod(geometry)"), "Did you mean 'ST_Centroid'"),
        (lambda: places.assign(x="ST_X(id)"), r"ST_X takes \(geometry\), not \(int64\)"),
        (lambda: places.assign(x="ST_GeomFromText('POINT(')"), "ParseException"),
        (lambda: places.assign(x="ST_Equals(geometry, ST_SetSRID(geometry, 4326))"), "CRS mismatch"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            call()


@pytest.mark.parametrize("seed", range(4))
def test_sorts_with_keys_that_differ_only_far_down(db, seed, tune):
    tune(one_task_sort_bytes=0)
    tune(smallest_slot_bytes=1)
    rng, rows = np.random.default_rng(seed), 3000
    choices = {
        "f": [0.0, -0.0, 1.0, np.nextafter(1, 2), -np.inf, np.inf, np.nan, None, *rng.normal(size=300)],
        "i": [2**63 - 1, 2**63 - 2, -(2**63), 2**53, 2**53 + 1, 0, None],
        "t": ["", "a", "a\0", "a\0b", "the same start 1", "the same start 10", "the same", "é", None],
        "d": [Decimal("1.50"), Decimal("-1.51"), Decimal("9999999999999999.98"), Decimal("9999999999999999.99"), None],
    }
    table = pa.table(
        {name: pa.array(values).take(rng.integers(len(values), size=rows)) for name, values in choices.items()}
    )
    table = table.append_column("id", pa.array(rng.permutation(rows)))
    keys, downs = [*np.roll(list(choices), seed).tolist(), "id"], (rng.random(5) < 0.5).tolist()
    order = ", ".join(f"{key} {'DESC' * down} NULLS LAST" for key, down in zip(keys, downs, strict=True))
    expected = judge(f"SELECT id FROM t ORDER BY {order}", t=table)
    ordered = db.create_table("t", table, partition=gd.Random(3)).sort(keys, downs).select("id")
    assert rows_of(ordered) == expected
    assert rows_of(ordered.limit(40)) == expected[:40]


@pytest.mark.parametrize("values", [["a", "b"], [1, 2], list(pd.to_datetime(["2024-01-01", "2024-01-02"]))])
@pytest.mark.parametrize(
    "container", [list, pa.array, pd.Series, pd.array, pd.Categorical, lambda items: pd.Series(items, dtype=object)]
)
def test_isin_ignores_missing_values(db, values, container):
    table = db.create_table("t", pa.table({"id": [0, 1, 2], "value": [*values, None]}))
    listed = col("value").isin(container([values[0], None]))
    assert [rows_of(table.filter(each).select("id")) for each in (listed, ~listed)] == [[(0,)], [(1,)]]


def test_isin_takes_nan_for_a_value_only_among_numbers(db):
    table = db.create_table("t", pa.table({"name": ["a", None], "number": [np.nan, 1.0]}))
    assert table.filter(col("name").isin(pd.Series(["a", np.nan])[1:])).count() == 0
    assert table.filter(col("number").isin([np.nan])).count() == 1


def test_habits_from_pandas(db, tmp_path):
    months = pd.PeriodIndex(["2024-01", None], freq="M")
    table = db.create_table("t", pd.DataFrame({"name": ["nan", "b"], "month": months}))
    listed = col("name").isin(pd.Series(["nan", None]))
    assert [rows_of(table.filter(each).drop(columns=["month"])) for each in (listed, ~listed)] == [[("nan",)], [("b",)]]
    table.sort("name").to_csv(tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text("utf-8-sig").split() == ['"name","month"', '"b",', '"nan","2024-01"']
