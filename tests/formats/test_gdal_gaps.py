"""Files that GDAL alone would misread."""

import datetime
import json
import threading
import warnings

import geopandas
import pytest
import shapely

import geodist as gd
from geodist.formats.gdal.streams import gdal_warnings

POINT = {"type": "Point", "coordinates": [1, 2]}


def feature(geometry=POINT, **properties):
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def written(path, *members):
    whole = json.dumps({"type": "FeatureCollection", "features": members})
    path.write_text(whole if path.suffix == ".geojson" else "\n".join(map(json.dumps, members)))
    return path


@pytest.mark.parametrize("name", ["a.geojson", "a.geojsonl"])
def test_a_member_that_is_no_feature_is_refused(db, tmp_path, name):
    path = written(tmp_path / name, feature(), {"properties": {}, "geometry": POINT}, feature())
    with pytest.raises(gd.GeodistError, match="Row 1 .* not a GeoJSON feature"):
        db.create_table("t", path)
    several = {"type": "GeometryCollection", "geometries": [POINT, POINT]}
    assert db.create_table("t", written(path, feature(several, features=[1, 2]), feature())).count() == 2


def test_an_unknown_geometry_type_is_refused(db, tmp_path):
    with pytest.raises(gd.GeodistError, match="geometry that cannot be read"):
        db.create_table("t", written(tmp_path / "a.geojson", feature(), feature(POINT | {"type": "Circle"})))


RING = [[0, 0], [1, 0], [1, 1], [0, 0]]


@pytest.mark.parametrize("wrap", [lambda shape: shape, feature])
@pytest.mark.parametrize(("kind", "coordinates"), [("Polygon", RING), ("MultiPolygon", [[RING], RING])])
def test_a_lone_geometry_that_lacks_brackets_is_refused(db, tmp_path, wrap, kind, coordinates):
    (path := tmp_path / "a.geojson").write_text(json.dumps(wrap({"type": kind, "coordinates": coordinates})))
    with pytest.raises(gd.GeodistError, match=r"a\.geojson.*a list in brackets"):
        db.create_table("t", path)


@pytest.mark.parametrize("lone", [POINT, feature(name="Müller") | {"id": "n1"}])
def test_a_lone_feature_or_geometry_keeps_its_crs(db, tmp_path, lone):
    crs = {"crs": {"type": "name", "properties": {"name": "EPSG:25832"}}}
    (path := tmp_path / "a.geojson").write_text(json.dumps(lone | crs, ensure_ascii=False), "utf-8-sig")
    found = db.create_table("t", path).to_geopandas()
    assert found.crs == 25832
    fields = {} if lone is POINT else {"id": "n1", "name": "Müller"}
    assert found.to_dict("records") == [fields | {"geometry": shapely.Point(1, 2)}]


@pytest.mark.parametrize("name", ["a.geojson", "a.geojsonl"])
def test_only_true_dates_in_geojson_become_dates(db, tmp_path, name):
    texts = {"parcel": "10-11-12", "typo": "2024-02-30", "score": "12:30"}
    path = written(tmp_path / name, feature(day="2024-01-31", at="2024-01-31T10:00:00.123456+02:00", **texts))
    at = datetime.datetime(2024, 1, 31, 8, 0, 0, 123456, datetime.UTC)
    assert db.create_table("t", path).drop("geometry").to_arrow().to_pylist() == [{"day": at.date(), "at": at, **texts}]


@pytest.mark.parametrize("name", ["a.fgb", 'the "ö" one.fgb'])
def test_flatgeobuf_that_ends_in_a_null_geometry(db, tmp_path, name):
    shapes = [shapely.Point(1, 2), None, shapely.Point(3, 4), None]
    frame = geopandas.GeoDataFrame({"n": range(4), "a b": list("wxyz")}, geometry=shapes, crs=25832)
    frame.to_file(path := tmp_path / name, SPATIAL_INDEX="NO")
    table = db.create_table("t", path).sort("n")
    assert table.crs == frame.crs
    assert list(shapely.from_wkb(table.to_arrow()["geometry"].to_pylist())) == shapes
    near = db.create_table("near", path, region=(2, 3, 4, 5), columns=["a b"])
    assert near.drop("geometry").to_arrow().to_pylist() == [{"a b": "y"}]


def test_a_field_name_in_another_encoding(db, tmp_path):
    (path := tmp_path / "a.geojson").write_text(json.dumps(feature(Fläche=1), ensure_ascii=False), "cp1252")
    with pytest.raises(gd.GeodistError, match="Name its encoding"):
        db.create_table("t", path)
    assert db.create_table("t", path, encoding="cp1252").columns == ["Fläche", "geometry"]


def test_another_threads_warning_is_no_complaint_of_gdal():
    other = threading.Thread(target=warnings.warn, args=("elsewhere", RuntimeWarning))
    with pytest.warns(RuntimeWarning, match="elsewhere"), gdal_warnings() as complaints:
        other.start()
        other.join()
        warnings.warn("here", RuntimeWarning, stacklevel=1)
    assert [str(each.message) for each in complaints] == ["here"]


@pytest.mark.parametrize("name", ["a.json", "a.ndjson"])
@pytest.mark.parametrize(("start", "between"), [("", "\n"), ("\ufeff", "\r\n \r\n"), ("", "\r"), ("\x1e", "\n\x1e")])
def test_a_sequence_of_features(db, tmp_path, tune, name, start, between):
    tune(geojson_block_bytes=50)
    codes = ["10-11-12", "10-11-13", "10-11-14"]
    lines = [json.dumps(feature(code=code, note="}\n{"), sort_keys=True) for code in codes]
    (tmp_path / name).write_bytes((start + between.join(lines) + "\n").encode())
    table = db.create_table("t", tmp_path / name).sort("code").drop("geometry")
    assert table.to_arrow().to_pylist() == [{"code": code, "note": "}\n{"} for code in codes]
