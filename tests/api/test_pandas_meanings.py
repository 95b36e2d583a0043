"""Calls that look like pandas' or geopandas' have their meaning, or are refused."""

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from relations import rows_of

import geodist as gd
from geodist.logical.building.named_aggregates import AGGREGATES


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(60) < 0.3, np.nan, rng.integers(0, 4, 60))
    keys = rng.integers(0, 4, 60)
    return pd.DataFrame(
        {
            "id": range(60),
            "k": keys,
            "v": np.where(keys == 0, np.nan, values),
            "b": values > 1,
            "d": pd.to_timedelta(values, unit="h"),
        }
    )


def test_named_aggregation(db, frame):
    table = db.create_table("t", frame, partition=gd.RoundRobin(3)).sort("id")
    named = {
        f"{column}_{name}": (column, name) for name in AGGREGATES for column in "vb" if (column, name) != ("b", "skew")
    }
    named |= {f"d_{name}": ("d", name) for name in ("sum", "min", "max", "count", "first")}
    named |= {"total": pd.NamedAgg("v", "sum"), "rows": ("v", len), "top": ("id", max)}
    found = table.group_by("k").agg(**named).sort("k").to_pandas().set_index("k")
    pd.testing.assert_frame_equal(found, frame.groupby("k").agg(**named), check_dtype=False)
    assert rows_of(table.limit(3).agg(ids=("id", list))) == [([0, 1, 2],)]
    assert table.agg({"id": "max", "k": ["min", "max"]}).to_arrow().to_pylist() == [{"id": 59, "k_min": 0, "k_max": 3}]


def test_what_would_mean_something_else_is_refused(db, frame):
    table = db.create_table("t", frame)
    for call, message in [
        (lambda: table.group_by("k").agg(v=["sum", "max"]), "a column and a function"),
        (lambda: table.agg(x=("v", "total")), "Unknown aggregate 'total'"),
        (lambda: table.agg(x=("v", lambda v: v.sum())), "Unknown aggregate"),
        (lambda: table.agg("sum"), "names for its results"),
        (lambda: table.assign(x=list(range(60))), "no index"),
        (lambda: table.assign(x=lambda rows: rows.v), "function is no value"),
        (lambda: gd.col("id").isin(table), "semi join"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            call()


def test_operators_on_numbers(db):
    table = db.create_table("t", pd.DataFrame({"flags": [6], "x": [7.0]}))
    assert rows_of(table.select(a=gd.col("flags") & 4, b=1 | gd.col("flags"), c=gd.col("x") // 2)) == [(4, 7, 3.0)]


def test_union_all_without_tables_unites_the_geometries(db):
    shapes = geopandas.GeoDataFrame(geometry=[shapely.box(n, n, n + 2, n + 2) for n in range(9)], crs=25832)
    table = db.create_table("t", shapes, partition=gd.RoundRobin(3))
    assert table.union_all().equals(shapes.union_all())
    assert table.filter("false").union_all() == shapes[:0].union_all()
    assert table.union_all(table).count() == 18


def test_a_table_as_a_parameter(db):
    table = db.create_table("t", pd.DataFrame({"v": [1, 2, 3]}))
    some = table.filter("v > 1")
    query = db.sql("SELECT some_.v FROM $some some_ JOIN t USING (v) WHERE v < $top", {"some": some, "top": 9}).sort(
        "v"
    )
    db.sql("INSERT INTO t SELECT v + 2 FROM ? WHERE v = 3", [some])
    assert rows_of(query) == [(2,), (3,), (5,)]
    for text, value in [("SELECT 1 IN ?", some), ("FROM ?", "t"), ("FROM ?", pd.DataFrame({"v": [1]}))]:
        with pytest.raises(gd.GeodistError, match="FROM"):
            db.sql(text, [value])
