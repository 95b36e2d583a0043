"""A cast to GEOGRAPHY, against pyproj and against the geometry of the sphere."""

import numpy as np
import pyproj
import pytest
import shapely
from geometries import frame, on_the_globe
from relations import rows_of

import geodist as gd

GEOD = pyproj.Geod(ellps="WGS84")
PACIFIC = "POLYGON ((160 -20, -165 -25, -170 30, 160 -20))"
TRIANGLES = [PACIFIC, "POLYGON ((0 60, 120 65, -120 70, 0 60))", "POLYGON ((-60 -40, 0 -90, 70 -45, -60 -40))"]


def directions(shapes):
    x, y = np.radians(shapely.get_coordinates(shapes)).T
    return np.c_[np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)]


@pytest.mark.parametrize("predicate", ["ST_Intersects({}, {})", "ST_Covers({}, {})", "ST_DWithin({}, {}, 0)"])
def test_triangles_hold_the_points_between_their_great_circles(anywhere, predicate):
    db, points, triangles = anywhere, on_the_globe(1, 400)[:-5], shapely.from_wkt(TRIANGLES)
    db.create_table("p", frame(points, 4326), partition=gd.AdaptiveGrid(5))
    db.create_table("z", frame(triangles, 4326), partition=gd.AdaptiveGrid(2))
    expected = []
    for number, triangle in enumerate(triangles):
        weights = np.linalg.solve(directions(triangle)[:3].T, directions(points).T)
        expected += [(number, row) for row in np.flatnonzero((weights > 0).all(axis=0))]
    for zone, place in [("z.geometry::GEOGRAPHY", "p.geometry"), ("z.geometry", "p.geometry::GEOGRAPHY")]:
        joined = db.sql(f"SELECT z.id, p.id FROM z JOIN p ON {predicate.format(zone, place)}")
        assert sorted(rows_of(joined)) == expected and "Cross" not in joined.explain()
    cast = "(SELECT id, geometry::GEOGRAPHY AS g FROM z) c"
    for condition in (predicate, predicate + "::INT = 1"):
        found = db.sql(f"SELECT c.id, p.id FROM {cast}, p WHERE {condition.format('g', 'geometry')}")
        assert sorted(rows_of(found)) == expected
    constant = predicate.format(f"'{PACIFIC}'::GEOGRAPHY", "geometry")
    assert sorted(rows_of(db.sql(f"SELECT 0, id FROM p WHERE {constant}"))) == [e for e in expected if e[0] == 0]


@pytest.mark.parametrize(
    ("source", "share"),
    [("(SELECT id, geometry AS g FROM z)", 1e-5), ("(SELECT id, geometry::GEOGRAPHY AS g FROM z)", 3e-3)],
)
def test_measures_follow_geodesics(db, source, share):
    triangles = shapely.from_wkt([*TRIANGLES, "POLYGON ((7 51, 7.001 51, 7 51.001, 7 51))"])
    db.create_table("z", frame(triangles, 4326))
    found = rows_of(db.sql(f"SELECT ST_Area(g::GEOGRAPHY), ST_Perimeter(g::GEOGRAPHY) FROM {source} ORDER BY id"))
    np.testing.assert_allclose(found, np.abs([GEOD.geometry_area_perimeter(each) for each in triangles]), rtol=share)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("ST_Length('LINESTRING (140 35, -122 37)'::GEOGRAPHY)", GEOD.inv(140, 35, -122, 37)[2]),
        ("ST_Distance('LINESTRING (30 70, -150 60)'::GEOGRAPHY, 'POINT (99 90)')", 0),
        ("ST_Distance('LINESTRING (-45 45, 45 45)'::GEOGRAPHY, 'POINT (0 90)')", GEOD.inv(0, 54.7356103, 0, 90)[2]),
        ("ST_Covers(ST_Buffer('LINESTRING (-45 45, 45 45)'::GEOGRAPHY, 5000), 'POINT (0 54.73)')", True),
        ("ST_Intersects('POINT (180 3)'::GEOGRAPHY, 'POINT (-180 3)')", True),
        ("ST_Disjoint('POINT (10 90)'::GEOGRAPHY, 'POINT (80 90)')", False),
        ("ST_X(ST_Centroid('LINESTRING (170 0, -160 0)'::GEOGRAPHY))", -175),
        ("ST_Y(ST_Centroid('POLYGON ((0 70, 120 70, -120 70, 0 70))'::GEOGRAPHY))", 90),
        ("ST_Y(ST_Centroid(ST_MakeEnvelope(7, 51, 7.0002, 51.0002)::GEOGRAPHY))", 51.0001),
        ("ST_YMax(ST_Segmentize('LINESTRING (-45 45, 45 45)'::GEOGRAPHY, 4e6)::GEOMETRY)", 54.7356103),
        (f"ST_AsText('{PACIFIC}'::GEOGRAPHY) || ST_NPoints('{PACIFIC}'::GEOGRAPHY::GEOMETRY)", PACIFIC + "4"),
    ],
)
def test_values(db, call, expected):
    assert rows_of(db.sql(f"SELECT {call}")) == [(pytest.approx(expected),)]


def test_an_edge_between_opposite_places_is_refused(db):
    with pytest.raises(gd.GeodistError, match="opposite places"):
        db.sql("SELECT ST_Distance('LINESTRING (0 0, 180 0)'::GEOGRAPHY, 'POINT (1 1)')").to_arrow()


def test_slots_are_passed_over_only_while_no_row_can_bend(db):
    points = shapely.points(np.random.default_rng(0).uniform(-40, 40, (200, 2)))
    table = db.create_table("t", frame(points, 4326), partition=gd.AdaptiveGrid(4))
    near = db.sql("FROM t WHERE ST_Covers(ST_MakeEnvelope(-1, 54, 1, 55), geometry::GEOGRAPHY)")
    bent = db.sql("FROM t WHERE ST_DWithin(geometry::GEOGRAPHY, ST_Point(0, 54.7356), 100)")
    assert "4 of 4 slots pruned" in near.explain() and bent.count() == 0
    table.append(frame(shapely.from_wkt(["LINESTRING (-45 45, 45 45)"]), 4326))
    assert bent.count() == 1
