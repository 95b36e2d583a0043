"""Other ways to write geography, and text that stands for geometry."""

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely

import geodist as gd

SPHERE, ELLIPSOID = pyproj.Geod(a=6371008.771415, f=0), pyproj.Geod(ellps="WGS84")


def value(db, expression):
    return db.sql(f"SELECT {expression} AS v").to_arrow()["v"][0].as_py()


@pytest.mark.parametrize(("flag", "globe"), [("true", ELLIPSOID), ("false", SPHERE), ("use_spheroid := false", SPHERE)])
def test_use_spheroid(db, flag, globe):
    x, y = np.random.default_rng(0).uniform([-180, -90], [180, 90], (150, 2)).T
    table = db.create_table("t", gpd.GeoDataFrame({"n": range(150)}, geometry=shapely.points(x, y), crs=4326))
    metres = globe.inv(*np.broadcast_arrays(x[:, None], y[:, None], x, y))[2]
    found = table.assign(m=f"ST_Distance(geometry::geography, ST_Point({x[0]}, {y[0]}), {flag})").sort("n")
    assert found.to_pandas()["m"].to_numpy() == pytest.approx(metres[0], abs=1e-3)
    near = db.sql(f"SELECT a.n FROM t a JOIN t b ON ST_DWithin(a.geometry::geography, b.geometry, ?, {flag})", [4e6])
    assert near.count() == (metres <= 4e6).sum()


def test_use_spheroid_from_python(db):
    table = db.create_table("t", gpd.GeoDataFrame(geometry=[shapely.Point(7, 51)], crs=4326))
    found = table.select(m=gd.func("ST_Distance", gd.col("geometry"), shapely.Point(0, 0), False))
    assert found.to_arrow()["m"].to_pylist() == pytest.approx([SPHERE.inv(7, 51, 0, 0)[2]])


def test_a_line_on_the_sphere(db):
    line = "ST_GeogFromText('LINESTRING (-20 0, 20 0)')"
    assert value(db, f"ST_DistanceSphere({line}, 'POINT (3 10)')") == pytest.approx(SPHERE.inv(3, 0, 3, 10)[2])
    assert value(db, f"ST_DistanceSphere({line}, 'POINT EMPTY')") is None
    assert value(db, f"ST_Length({line}, true)") == pytest.approx(ELLIPSOID.inv(-20, 0, 20, 0)[2])
    with pytest.raises(gd.GeodistError, match="only on the ellipsoid"):
        value(db, f"ST_Length({line}, false)")


def test_sql_reads_the_text_that_a_load_does(db):
    assert value(db, "ST_AsText('LINESTRING (1 2)'::geometry)") == "LINESTRING (1 2, 1 2)"
    assert value(db, "ST_Length(ST_GeomFromText('CIRCULARSTRING (0 0, 1 1, 2 0)'))") == pytest.approx(np.pi, 1e-3)


def test_text_beside_geometry_in_a_lambda(db):
    table = db.create_table("t", gpd.GeoDataFrame(geometry=[shapely.Point(7, 51)], crs=4326))
    found = table.select(
        item="len(list_filter([geometry], x -> x = 'POINT (7 51)'))",
        column="len(list_filter([1], lambda x: geometry = 'POINT (7 51)' AND x = '1'))",
        place="list_position([geometry], 'POINT (7 51)')",
    )
    assert found.to_arrow().to_pylist() == [{"item": 1, "column": 1, "place": 1}]
    with pytest.raises(gd.GeodistError, match="lambda cannot read 'x'"):
        table.select(v="list_filter(['POINT (7 51)'], x -> x = geometry)")
