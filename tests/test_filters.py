"""Filters, column choices and results."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely
from geometries import awkward, brute_force, frame
from geopandas import GeoDataFrame

import geodist as gd
from geodist.geometry.predicates import PREDICATES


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
