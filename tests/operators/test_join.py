"""Joins and look-ups by key."""

import itertools
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import shapely
from geometries import frame, pairs
from relations import judge, partitionings, random_table, rows_of, unordered

import geodist as gd

HOWS = ["inner", "left", "right", "outer", "semi", "anti"]


def expected_join(a, b, how, keys):
    columns = [f"coalesce(a.{name}, b.{name})" if name in keys else f"a.{name}" for name in a.column_names]
    columns += [f"b.{name}" for name in b.column_names if name not in keys]
    condition = " AND ".join(f"a.{key} = b.{key}" for key in keys)
    listed = "a.*" if how in ("semi", "anti") else ", ".join(columns)
    return unordered(judge(f"SELECT {listed} FROM a {how.replace('outer', 'full')} JOIN b ON {condition}", a=a, b=b))


@pytest.mark.parametrize("keys", [["k"], ["t", "k"]])
@pytest.mark.parametrize("how", HOWS)
def test_every_pair_of_partitionings(db, how, keys):
    left, right = random_table(0, 60), random_table(1, 25, keys=20, key_type=pa.int32())
    expected = expected_join(left, right, how, keys)
    lefts = [db.create_table(f"a{i}", left, partition=p) for i, p in enumerate(partitionings("k", "t"))]
    rights = [db.create_table(f"b{i}", right, partition=p) for i, p in enumerate(partitionings("k", "t"))]
    for a, b in itertools.product(lefts, rights):
        for strategy in (None, "repartition"):
            assert unordered(rows_of(a.join(b, keys, how=how, strategy=strategy))) == expected, (
                a.partitioning,
                b.partitioning,
            )
    for a in lefts:
        joined = a.join(rights[0].repartition(a.partitioning), keys, how=how)
        assert unordered(rows_of(joined)) == expected
        assert joined.count() == len(expected)


@pytest.mark.parametrize("strategy", ["broadcast", "repartition"])
@pytest.mark.parametrize("how", HOWS)
def test_tiny_pieces_derived_sides_and_either_side_smaller(db, how, strategy, tune):
    tune(partition_rows=5, batch_pairs=17)
    sources = [random_table(2, 90), random_table(3, 30, keys=20), random_table(4, 0)]
    tables = [db.create_table(f"t{i}", source, partition=gd.RoundRobin(4)) for i, source in enumerate(sources)]
    for (a, left), (b, right) in itertools.permutations(zip(tables, sources, strict=True), 2):
        expected = expected_join(left, right, how, ["k"])
        for same_a, same_b in [(a, b), (a.join(a, "id", how="semi"), b.join(b, "id", how="semi"))]:
            joined = same_a.join(same_b, "k", how=how, strategy=strategy)
            assert unordered(rows_of(joined)) == expected
            assert joined.count() == len(expected)


@pytest.mark.parametrize("how", HOWS[:4])
def test_filters_and_aggregates_over_a_join(db, how):
    left, right = random_table(0, 80), random_table(1, 40)
    a, b = db.create_table("a", left, partition=gd.Hash("k", 3)), db.create_table("b", right, partition=gd.Hash("v", 3))
    joined = a.join(b, left_on="k", right_on="v", how=how)
    source = f"a {how.replace('outer', 'full')} JOIN b ON a.k = b.v"
    for ours, theirs in [
        ("f IS NULL AND id_right > 5", "a.f IS NULL AND b.id > 5"),
        ("id_right IS NULL", "b.id IS NULL"),
    ]:
        expected = judge(f"SELECT a.id, b.id FROM {source} WHERE {theirs}", a=left, b=right)
        assert unordered(rows_of(joined.filter(ours).select("id", "id_right"))) == unordered(expected)
    expected = judge(f"SELECT a.k, count(*), sum(b.f) FROM {source} GROUP BY 1", a=left, b=right)
    assert unordered(rows_of(joined.group_by("k").agg(n="count(*)", s="sum(f_right)"))) == unordered(expected)


@pytest.mark.parametrize("slots", [129, 257])
def test_keys_of_different_number_types(db, slots):
    values = [-1, 0, 1, 128, 256, 2**24, None]
    columns = [
        pa.array(values, pa.int32()),
        pa.array(values, pa.int64()),
        pa.array([-1, -0.0, 1, 128, 256, 2**24, 0.5]),
    ]
    tables = [
        db.create_table(f"t{i}", pa.table({"k": c}), partition=gd.Hash("k", slots)) for i, c in enumerate(columns)
    ]
    for a, b in itertools.permutations(tables, 2):
        assert "copartitioned" in a.join(b, "k").explain()
        assert sorted(a.join(b, "k").to_arrow()["k"].to_pylist()) == values[:-1]
    assert tables[0].join(tables[2], "k", how="outer").to_arrow()["k"].type == pa.float64()


def test_large_integers_stay_exact(db):
    a = db.create_table("a", pa.table({"k": [2**53, 2**53 + 1, None]}), partition=gd.RoundRobin(3))
    b = db.create_table("b", pa.table({"k": [2**53 + 1], "v": [2**53 + 1]}))
    result = a.join(b, "k", how="left").sort("k").to_pandas()
    assert result.dtypes.tolist() == ["Int64", "Int64"]
    assert result.fillna(0).to_numpy().tolist() == [[2**53, 0], [2**53 + 1, 2**53 + 1], [0, 0]]


def test_one_key_with_half_of_all_rows(db):
    keys = np.concatenate([np.zeros(100_000, int), np.arange(1, 100_001)])
    table = db.create_table("t", pa.table({"k": keys}), partition=gd.RoundRobin(4))
    joined = table.join(table, "k", strategy="repartition")
    assert joined.count() == 10**10 + 100_000
    assert rows_of(joined.agg(n="count(*)")) == [(10**10 + 100_000,)]
    assert table.join(table, "k", how="semi").count() == 200_000
    assert len(joined.head(3)) == 3


def test_explain_shows_what_moves(db):
    large = random_table(0, 3000)
    by_k, by_v = (db.create_table(key, large, partition=gd.Hash(key, 4)) for key in "kv")
    small = db.create_table("small", random_table(1, 10))
    assert "on k: copartitioned" in by_k.join(by_k, "k").explain()
    assert "Repartition" not in by_k.join(by_v, left_on=["t", "k"], right_on=["t", "v"]).explain()
    assert "broadcast of the right side" in by_k.join(small, "k").explain()
    assert "repartition of the left side" in by_v.join(by_k, "k", strategy="repartition").explain()
    assert "repartition of both sides" in by_v.join(by_k, "t", strategy="repartition").explain()
    assert "slot by slot" in by_k.join(small, "k").group_by("k", "t").agg(n="count(*)").explain()


def test_geometry_through_a_key_join(db):
    places = db.create_table("places", frame(shapely.points([(0, 0), (5, 5)])), partition=gd.AdaptiveGrid(2))
    names = db.create_table("names", pa.table({"id": [1, 2], "name": ["x", "y"]}))
    for joined in (names.join(places, "id", how="outer"), places.join(names, "id", how="outer")):
        assert joined.to_geopandas().sort_values("id").geometry.isna().tolist() == [False, False, True]
        assert rows_of(joined.filter_bbox((4, 4, 6, 6)).select("name")) == [("x",)]
        assert pairs(joined.sjoin(places)) == [(0, 0), (1, 1)]


@pytest.mark.parametrize("partition", [*partitionings("k", "t")[2:], gd.Hash(["k", "t"], 4)])
def test_lookup(db, partition):
    source = random_table(0, 300, keys=40)
    table = db.create_table("t", source, partition=partition)
    for looked_up, condition in [
        (table.lookup([3, 3, -1, None, 99]), "k IN (3, -1)"),
        (table.lookup(np.array([3.0, 0.5])), "k = 3"),
        (table.lookup(5), "k = 5"),
        (table.lookup([]), "false"),
        (table.filter("v > 0").lookup(pa.table({"k": [0, 1], "other": [7, 7]}), on="k"), "v > 0 AND k IN (0, 1)"),
        (table.lookup([("a", 0), ("a\0", 1)], on=["t", "k"]), "t = 'a' AND k = 0 OR t = 'a' || chr(0) AND k = 1"),
        (table.filter("k IN (0, 2) AND t = 'a'"), "k IN (0, 2) AND t = 'a'"),
        (table.filter("k = 0 OR t = 'a'"), "k = 0 OR t = 'a'"),
        (table.filter("NOT k = 0"), "NOT k = 0"),
        (table.filter("k NOT IN (0, 1) AND 3 > k"), "k NOT IN (0, 1) AND 3 > k"),
        (table.filter("k NOT BETWEEN 0 AND 30"), "k NOT BETWEEN 0 AND 30"),
        (table.filter("k BETWEEN -1 AND 0 AND t >= 'b'"), "k BETWEEN -1 AND 0 AND t >= 'b'"),
        (table.filter("k = '3'"), "k = 3"),
    ]:
        assert unordered(rows_of(looked_up)) == unordered(judge(f"FROM t WHERE {condition}", t=source)), condition


def test_an_equality_filter_reads_one_slot(db):
    table = db.create_table("t", pa.table({"k": [f"k{i}" for i in range(99)]}), partition=gd.Hash("k", 9))
    [slot] = table.partitioning.slots_of([pa.array(["k7"])])
    for file in db.path.glob("data/*/home/*"):
        if file.name != f"slot-{slot:05}-0.parquet":
            file.unlink()
    for query in (table.filter("k = 'k7'"), table.filter(gd.col("k") == "k7"), table.rename({"k": "j"}).lookup(["k7"])):
        assert "by key order: 8 of 9 slots pruned" in query.explain()
        assert rows_of(query) == [("k7",)]


def test_key_conditions_reach_the_scan(db):
    days = pa.array(range(40), pa.int32()).cast(pa.date32())
    table = db.create_table("t", pa.table({"k": days, "v": range(40)}), partition=gd.Hash("k", 4))
    for query in (
        table.assign(x="v * 2").filter("x > 0"),
        table.union_all(table),
        table.group_by("k").agg(n="count(*)"),
    ):
        found = query.filter("k = DATE '1970-01-08'").select("k").distinct()
        assert "by key order: 3 of 4 slots pruned" in found.explain()
        assert rows_of(found) == [(days[7].as_py(),)]


def test_a_filter_never_fails_on_rows_that_a_join_removed(db):
    a = db.create_table("a", pa.table({"k": [1, 2, 3], "t": ["1", "x", "3"]}))
    assert rows_of(a.join(a.filter("k <> 2").select("k"), "k").filter("t::INT > 1 AND k > 0")) == [(3, "3")]


def test_a_join_is_measured_before_it_is_broadcast_or_grouped(db, tune):
    tune(slot_bytes=100_000)
    a = db.create_table("a", pa.table({"k": [0] * 300, "id": range(300)}))
    product = a.join(a, "k").select(p="id * 1000 + id_right")
    listed = db.create_table("listed", pa.table({"p": range(5000)}))
    assert "on p: broadcast of the left side" in listed.join(product, "p").explain()
    assert listed.join(product, "p").count() == 1500
    assert max(product.distinct().slots.map(len).collect()) < 90_000 / 4


def test_decimal_keys(db):
    def table(name, *values, kind):
        return db.create_table(name, pa.table({"k": pa.array(map(Decimal, values), kind)}), partition=gd.Hash("k", 3))

    short, whole = (
        table("short", "1.5", "7", kind=pa.decimal128(38, 2)),
        table("whole", 7, 2**53 + 1, kind=pa.decimal128(38)),
    )
    numbers = db.create_table("numbers", pa.table({"k": [7, 2**53, 2**53 + 1]}))
    assert (short.join(whole, "k").count(), whole.join(numbers, "k").count()) == (1, 2)
    assert short.join(numbers, "k", how="outer").to_arrow().num_rows == 4
    values = ["-12345678901234567.02", "-12345678901234567.01", "12345678901234567.01", "12345678901234567.02"]
    long = table("long", *values[::-1], kind=pa.decimal128(20, 2))
    assert [str(k) for (k,) in rows_of(long.distinct().sort("k"))] == values
    assert long.join(long, "k").count() == 4
    assert [str(k) for (k,) in rows_of(long.lookup([Decimal(values[0])]))] == values[:1]


def test_refusals(db):
    a = db.create_table("a", random_table(0, 5), partition=gd.Hash("k", 2))
    for call, message in [
        (lambda: a.join(a, left_on="t", right_on="k"), "text, large_string.*number, int64.*incompatible"),
        (lambda: a.join(a), "either on="),
        (lambda: a.join(a, "k", left_on="k"), "either on="),
        (lambda: a.join(a, left_on=["k", "v"], right_on="k"), "2 columns"),
        (lambda: a.join(a, "key"), "Unknown column 'key'"),
        (lambda: a.join(a, "k", how="full"), "Unknown kind of join 'full'"),
        (lambda: a.join(a, "v", strategy="copartitioned").count(), "partitioned alike"),
        (lambda: a.lookup(["1"]), "incompatible"),
        (lambda: a.lookup([1, "1"]), "Cannot read the keys"),
        (lambda: a.lookup({"v": [1]}), "lack the column 'k'"),
        (lambda: a.lookup([1], on=["k", "v"]), "names 2 columns"),
        (lambda: a.drop("k").lookup([1]), "partitioned by key"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            call()
