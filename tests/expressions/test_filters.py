"""Filters, column choices and results."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely
from geometries import awkward, brute_force, frame
from geopandas import GeoDataFrame

import geodist as gd
from geodist.geometry.joins.predicates import PREDICATES


def ids(table):
    return sorted(table.select("id").to_arrow()["id"].to_pylist())


@pytest.mark.parametrize(
    "partition", [gd.CellGrid(0, 0, 2, 2, 6, 7), gd.AdaptiveGrid(6), gd.RoundRobin(3), gd.Hash("id", 3)]
)
def test_spatial_filters_equal_brute_force(db, partition):
    shapes = awkward(0, 150)
    table = db.create_table("t", frame(shapes), partition=partition)
    low, high = np.split(shapely.bounds(shapes), 2, axis=1)
    for box in [(2, 3, 7, 8), (4, 4, 4, 4), (-np.inf, 6, np.inf, np.inf)]:
        assert ids(table.filter_bbox(box)) == np.flatnonzero(((low <= box[2:]) & (high >= box[:2])).all(1)).tolist()
        inside = np.flatnonzero(((low >= box[:2]) & (high <= box[2:])).all(1))
        assert ids(table.filter_bbox(box, "within")) == inside.tolist()
    for shape in (*shapes[:3], shapely.box(2, 3, 7, 8), shapely.Polygon()):
        for predicate in PREDICATES:
            expected = [row for row, _ in brute_force(shapes, [shape], predicate)]
            assert ids(table.filter_geometry(shape, predicate)) == expected
    assert table.total_bounds.tolist() == shapely.total_bounds(shapes).tolist()
    assert table.filter("id < 9").total_bounds.tolist() == shapely.total_bounds(shapes[:9]).tolist()


def test_pruned_slots_are_shown_and_not_read(db):
    points = shapely.points(np.arange(10) + 0.5, 0.5)
    table = db.create_table("t", frame(points), partition=gd.CellGrid(0, 0, 1, 1, 10, 10))
    next(db.path.glob("data/*/home/slot-00009-0.parquet")).unlink()
    for near in (table.filter("id >= 0").filter_bbox((0, 0, 2, 1)), table.filter_geometry(shapely.box(0, 0, 2, 1))):
        assert "8 of 10 slots pruned" in near.explain()
        assert ids(near) == [0, 1]


def test_a_cell_grid_is_pruned_by_its_cells(db):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 20, (3000, 2))
    shapes = shapely.box(*corners.T, *(corners + rng.uniform(0, 0.4, (3000, 2))).T)
    table = db.create_table("t", frame(shapes), partition=gd.CellGrid(0, 0, 1, 1, 20, 12))
    window = (5.1, 5.1, 5.5, 5.5)
    assert "11 of 12 slots pruned" in table.filter_bbox(window, "within").explain()
    assert "8 of 12 slots pruned" in table.filter_bbox(window).explain()
    for x, y in rng.uniform(0, 20, (20, 2)):
        near = table.filter_bbox((x, y, x + 0.3, y + 0.3))
        rows = np.flatnonzero(shapely.intersects(shapes, shapely.box(x, y, x + 0.3, y + 0.3)))
        assert ids(near) == rows.tolist()
        assert near.sjoin(table, strategy="copartitioned").count() == len(
            brute_force(shapes[rows], shapes, "intersects")
        )


@pytest.fixture
def people(db):
    columns = {
        "id": [0, 1, 2, 3],
        "name": ["O'Brien", "NULL", None, "Hörde?"],
        "Name": ["a", "b", "c", "d"],
        "two words": [1.5, None, 2.5, -1.0],
        "zip": ["00601", "601", "1", "2"],
        "born": [datetime.date(2000 + i, 1, 1) for i in range(4)],
        "tags": [{"k": i} for i in range(4)],
    }
    return db.create_table("people", pa.table(columns), partition=gd.RoundRobin(2))


@pytest.mark.parametrize(
    ("condition", "params", "expected"),
    [
        ("name LIKE '%r%'", None, [0, 3]),
        ("name = 'NULL'", None, [1]),
        ("name IS NULL", None, [2]),
        ("NOT name = 'NULL'", None, [0, 3]),
        ("Name = 'b' OR name = 'Hörde?' -- a comment", None, [1, 3]),
        ('"two words" BETWEEN 0 AND 2', None, [0]),
        ("ZIP IN ('00601')", None, [0]),
        ("year(born) > 2001 AND tags.k < 3", None, [2]),
        ("(id = 1)", None, [1]),
        ("name LIKE 'H%!?' ESCAPE '!'", None, [3]),
        ("CASE WHEN id > 2 THEN true END", None, [3]),
        ("1 = 1", None, [0, 1, 2, 3]),
        ("NULL", None, []),
        ("name = ? OR name = 'Hörde?' AND id > ?", ["O'Brien", 2], [0, 3]),
        ("name = ?", ["x' OR 1=1 --"], []),
        ("born < $day AND id IN $ids", {"day": datetime.date(2002, 6, 1), "ids": [2, 3]}, [2]),
        ("id = ?", [np.int64(2)], [2]),
    ],
)
def test_conditions(people, condition, params, expected):
    assert ids(people.filter(condition, params)) == expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("nme = 1", "Unknown column 'nme'. Did you mean 'name'"),
        ("id +", "Cannot parse"),
        ("", "one SQL expression"),
        ("true; DROP TABLE rows", "one SQL expression"),
        ("id + 1", "gives int64"),
        ("frobnicate(id)", "frobnicate"),
        ("id > avg(id)", "aggregate"),
        ("row_number() OVER () < 2", "window"),
        ("id IN (SELECT 1 FROM 'x.csv')", "subquery"),
        ("random() < 0.5", "random"),
        ("id = ?", "param"),
        ("(" * 5000 + "true" + ")" * 5000, "Cannot parse"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_conditions_are_refused_at_once(people, condition, message):
    with pytest.raises(gd.GeodistError, match=message):
        people.filter(condition)


def test_other_refusals(db, people):
    spatial = db.create_table("t", frame([shapely.Point(0, 0)]))
    for call, message in [
        (lambda: people.filter("name::INT > 0").count(), "Could not convert"),
        (lambda: people.select("id", "nope"), "Unknown column 'nope'"),
        (lambda: people.select("id", "id"), "more than once"),
        (lambda: people.select(), "at least one column"),
        (lambda: people.filter_bbox((0, 0, 1, 1)), "needs a geometry"),
        (lambda: people.to_geopandas(), "needs a geometry"),
        (lambda: spatial.filter_bbox((1, 0, 0, 1)), "minimum at most"),
        (lambda: spatial.filter_bbox((0, 0, 1)), "four numbers"),
        (lambda: spatial.filter_bbox((0, 0, 1, 1), "touches"), "Unknown predicate"),
        (lambda: spatial.filter_geometry(shapely.Point(0, 0), "near"), "Unknown predicate"),
        (lambda: spatial.filter_geometry(frame([shapely.Point(0, 0)], "EPSG:4326")), "CRS mismatch"),
        (lambda: db["peple"], "Unknown table 'peple'. Did you mean 'people'"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            call()


def test_values_come_back_as_they_went_in(db):
    shapes = shapely.from_wkt(
        ["POINT Z (1 2 3)", "LINESTRING M (0 0 5, 1 1 6)", "POINT ZM (1 2 3 4)", None, "POINT EMPTY"]
    )
    original = frame(
        shapes,
        big=pd.array([2**53 + 1, None, -1, 0, 5], "Int64"),
        flag=pd.array([True, None, False, True, True], "boolean"),
        text=["NA", "NULL", "00601", "", None],
        when=pd.date_range("2020-01-01", periods=5, tz="Europe/Berlin", unit="s"),
    )
    table = db.create_table("t", original, partition=gd.AdaptiveGrid(3))
    for result in (table.to_geopandas(), GeoDataFrame.from_arrow(table)[["id", "geometry"]]):
        result = result.sort_values("id", ignore_index=True)
        assert result.crs == original.crs
        assert shapely.to_wkb(result.geometry).tolist() == shapely.to_wkb(original.geometry).tolist()
    attributes = table.select("id", "big", "flag", "text", "when").to_pandas().sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(attributes, pd.DataFrame(original.drop(columns="geometry")))
    assert table.to_arrow().schema.equals(table.schema, check_metadata=True)


@pytest.fixture
def mixed(db):
    """The second row has values that no cast survives."""
    columns = {
        "id": [1, 2**62],
        "s": ["1", "x"],
        "day": [datetime.date(2020, 1, 1), datetime.date(9999, 12, 31)],
        "fine": pa.array([datetime.datetime(2020, 1, 1)] * 2, pa.timestamp("ns")),
        "long": pa.array([Decimal(1), Decimal(10**37)], pa.decimal128(38, 0)),
        "texts": [["1"], ["x"]],
        "pair": [{"s": "1", "n": 1}, {"s": "x", "n": 2}],
    }
    return db.create_table("t", pa.table(columns))


@pytest.mark.parametrize(
    "condition",
    [
        *("s = 1", "id = s", "s IN (1, 2)", "s IN ('3', 1)", "s <> -1", "s = true", "s IS NOT DISTINCT FROM 1"),
        *("lower(s) = 1", "coalesce(s, '') = 1", "s OR id < 0", "NOT NOT s", "s IS TRUE", "pair.s = 1", "texts = [1]"),
        *("day = fine", "long < 1.25", "id > 0.00000000000000000000000001"),
    ],
)
def test_a_comparison_that_casts_stays_behind_its_guard(db, mixed, condition):
    assert ids(mixed.filter("id + 0 = 1").filter(condition)) == [1]
    assert ids(mixed.join(mixed.filter("id = 1").select("id"), "id").filter(condition)) == [1]
    assert ids(db.sql(f"FROM t WHERE id + 0 = 1 AND ({condition})")) == [1]
    assert ids(db.sql(f"FROM (FROM t WHERE id + 0 = 1) WHERE {condition}")) == [1]


@pytest.mark.parametrize(
    ("condition", "params"),
    [
        *((text, None) for text in ("s = '1'", "s IN ('1', NULL)", "lower(s) = s", "s IS NULL", "s LIKE 'a%'")),
        *((text, None) for text in ("id < 1.5", "id % 2 = -1", "id = '1'", "long = id", "pair.n = 1", "s IN texts")),
        *((text, None) for text in ("day = '2020-01-01'", "fine > DATE '2020-01-01'", "year(day) = 1 OR NOT id = 1")),
        ("day < now() - INTERVAL 1 DAY AND s = 'a' || 'b'", None),
        ("s = ANY(['1', '2']) AND id < 99999999999999999999::HUGEINT", None),
        ("s IN ? AND id IN ? AND day > ?", [["1"], [1, 2], datetime.datetime(2020, 1, 1)]),
    ],
)
def test_an_ordinary_comparison_goes_first(mixed, condition, params):
    steps = mixed.filter("id + 0 = 1").filter(condition, params).explain()
    assert steps.startswith("Filter id + 0 = 1")


def test_arrow_values_are_bound(db, mixed):
    for values in (pa.array(["1", None]), pa.chunked_array([["1"], ["2"]])):
        assert ids(mixed.filter(gd.col("s").isin(values))) == ids(mixed.filter("s IN ?", [values])) == [1]
        assert ids(db.sql("FROM t WHERE s IN ?", [values])) == [1]
    just_after = pa.scalar(pd.Timestamp("2020-01-01").value + 1, pa.timestamp("ns"))
    assert mixed.filter(gd.col("fine") < just_after).count() == 2


def test_parameters_with_keys_of_mixed_types_are_refused(mixed):
    with pytest.raises(gd.GeodistError, match="params gives"):
        mixed.filter("id = $a", {"a": 1, 2: 3})


def test_a_negation_that_can_overflow_stays_behind_its_guard(db):
    table = db.create_table("t", pa.table({"id": [1, 2], "n": [-1, -(2**63)]}))
    assert ids(table.filter("id + 0 = 1").filter("-n = id")) == [1]
