"""Exports as the programs that read them expect them."""

import datetime as dt
import gzip
import json

import geopandas as gpd
import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import shapely

import geodist as gd


def store(db, *wkts, crs=4326, **columns):
    table = pa.table(gpd.GeoSeries.from_wkt(list(wkts), crs=crs).to_frame("geometry").to_arrow())
    for name, values in {"n": range(len(wkts)), **columns}.items():
        table = table.append_column(name, pa.array(values))
    return db.create_table("t", table, replace=True).sort("n")


@pytest.mark.parametrize("name", ["t.geojson", "t.json", "t.geojsonl", "t.kml"])
def test_web_formats_are_in_longitude_and_latitude(anywhere, tmp_path, name):
    wkts = ["POINT (400000 5700000)", "LINESTRING (400000 5700000, 500000 5800000)"]
    store(anywhere, *wkts, crs=25832, code=["[1]", "ö"]).to_file(path := tmp_path / name)
    back, expected = gpd.read_file(path), gpd.GeoSeries.from_wkt(wkts, crs=25832).to_crs(4326)
    assert shapely.equals_exact(back.geometry.values, expected.values, 1e-12).all()
    assert (back.crs, back["code"].tolist()) == (4326, ["[1]", "ö"])
    with pytest.raises(gd.GeodistError, match="no CRS"):
        store(anywhere, *wkts, crs=None).to_file(path, overwrite=True)
    store(anywhere, "POINT (7 51)", crs=None).to_file(path, overwrite=True)
    assert gpd.read_file(path).geometry.tolist() == [shapely.Point(7, 51)]


def test_another_crs_on_request(db, tmp_path):
    table = store(db, "POINT (7 51)")
    for name in ("t.geojson", "t.gpkg"):
        table.to_file(tmp_path / name, crs=25832)
        assert gpd.read_file(tmp_path / name).geometry.equals(table.to_geopandas().to_crs(25832).geometry)
    with pytest.raises(gd.GeodistError, match="only longitude and latitude"):
        table.to_file(tmp_path / "t.geojsonl", crs=25832)
    with pytest.raises(gd.GeodistError, match="no code"):
        table.to_file(tmp_path / "u.geojson", crs="+proj=laea +lat_0=12 +lon_0=34")


def test_only_what_crosses_the_antimeridian_is_cut(db, tmp_path):
    def exported(wkt, crs):
        store(db, wkt, crs=crs).to_file(path := tmp_path / "t.geojson", overwrite=True)
        return shapely.geometry.shape(json.loads(path.read_text())["features"][0]["geometry"])

    assert 1 < exported("LINESTRING (700000 100, 900000 100)", 32660).length < 2
    assert 340 < exported("LINESTRING (-19000000 0, 19000000 0)", 3857).length < 342


@pytest.mark.parametrize("name", ["t.gpkg", "t.fgb", "t.geojson"])
@pytest.mark.parametrize("zone", [None, "UTC"])
def test_times_of_any_year(db, tmp_path, name, zone):
    ticks = np.random.default_rng(0).integers(-62_135_596_800_000, 253_402_300_799_999, 200)
    times = pa.array(
        [*ticks.tolist(), *(ticks // 60_000 * 60_000 + 59_999).tolist(), -1, -500, None], pa.timestamp("ms", zone)
    )
    store(db, *["POINT (1 2)"] * len(times), at=times).to_file(tmp_path / name)
    back = db.create_table("back", tmp_path / name).sort("n").to_arrow()["at"]
    assert back.cast(times.type).to_pylist() == times.to_pylist()


def test_years_that_a_format_cannot_spell_become_text(db, tmp_path):
    store(db, "POINT (1 2)", at=pa.array([10**12], pa.timestamp("s")), day=[dt.date.max]).to_file(tmp_path / "t.gpkg")
    [row] = pyogrio.read_arrow(tmp_path / "t.gpkg", columns=["at", "day"], read_geometry=False)[1].to_pylist()
    assert row == {"at": "33658-09-27 01:46:40", "day": dt.date.max}


@pytest.mark.parametrize("name", ["t.gpkg", "t.fgb"])
@pytest.mark.parametrize(
    ("kind", "one"), [("Point", "(1 2)"), ("LineString Z", "(0 0 1, 1 1 2)"), ("Polygon", "((0 0, 1 0, 1 1, 0 0))")]
)
def test_single_geometries_among_multiple_ones(db, tmp_path, name, kind, one):
    store(db, f"{kind} {one}", None, f"MULTI{kind} ({one}, {one})").to_file(tmp_path / name)
    assert pyogrio.read_info(tmp_path / name)["geometry_type"] == f"Multi{kind}"
    expected = shapely.from_wkt([f"MULTI{kind} ({one})", None, f"MULTI{kind} ({one}, {one})"])
    assert gpd.read_file(tmp_path / name).geometry.tolist() == list(expected)


def test_a_csv_file_is_what_its_suffix_says(db, tmp_path):
    store(db, "POINT (1 2)").to_file(tmp_path / "t.csv.gz")
    assert gzip.decompress((tmp_path / "t.csv.gz").read_bytes()).decode("utf-8-sig").split()[0] == '"geometry","n"'
    with pytest.raises(gd.GeodistError, match="not .zip"):
        db["t"].to_csv(tmp_path / "t.zip")
