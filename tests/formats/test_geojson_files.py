"""GeoJSON gives what Python's json module finds in it, or an error that names the row."""

import datetime as dt
import gzip
import json
import random

import numpy as np
import pytest
import shapely

import geodist as gd

POINT = {"type": "Point", "coordinates": [1, 2]}
FAR = {"type": "Point", "coordinates": [400_000, 5_700_000]}
RING = [[0, 0], [1, 0], [1, 1], [0, 0]]
ABSENT = object()


def named(name):
    return {"type": "name", "properties": {"name": name}}


@pytest.fixture
def write(tmp_path):
    def written(*features, name="t.geojson", **outer):
        members = [
            {"type": "Feature", "geometry": POINT, **own, "properties": {"row": row, **own.get("properties", {})}}
            for row, own in enumerate(features)
        ]
        whole = json.dumps({"type": "FeatureCollection", "features": members, **outer})
        (tmp_path / name).write_text(whole if name.endswith("json") else "\n".join(map(json.dumps, members)))
        return tmp_path / name

    return written


@pytest.fixture
def load(db):
    return lambda path, **options: db.create_table("t", path, replace=True, **options).sort("row")


@pytest.mark.parametrize("name", ["t.geojson", "t.geojsonl"])
def test_ids_are_neither_made_up_nor_lost(write, load, name):
    rng = random.Random(0)
    samples = [[0, 1, 2], [7, 7, 7], [3, -1, 2**40], [5, 2**64, 1], [7, "x", 9], [7, ABSENT, 9], [ABSENT, 1, None]]
    for ids in samples + [[*rng.choices([0, 1, 9, "a", "1", 1.1, None, ABSENT], k=3), 4] for _ in range(12)]:
        path = write(*({} if each is ABSENT else {"id": each} for each in ids), name=name)
        found, expected = load(path).to_arrow()["id"].to_pylist(), [None if i is ABSENT else i for i in ids]
        assert found in (expected, [each if each is None else str(each) for each in expected]), ids


def test_an_id_beside_a_property_of_that_name(write, load):
    def columns(*pairs):
        table = load(write(*({"id": own, "properties": {"id": other}} for own, other in pairs)))
        return table.drop("geometry", "row").to_arrow().to_pydict()

    assert columns((5, 8), (6, 9)) == {"id_": [5, 6], "id": [8, 9]}
    assert columns(("a", 0), ("b", 1)) == {"id_": ["a", "b"], "id": [0, 1]}
    assert columns(("0", 8), ("1", 9)) == columns((8, 8), (9, 9)) == {"id": [8, 9]}
    assert "id" not in load(write({"properties": {"owner": {"id": 0}}})).columns


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.1, "unknown", 1e-7], ["1.1", "unknown", "1e-07"]),
        ([True, 5], ["true", "5"]),
        ([0.5, False], ["0.5", "false"]),
        ([2**53 + 1, 0.5], [str(2**53 + 1), "0.5"]),
        ([2**63 + 5, 1], [str(2**63 + 5), "1"]),
        ([10**25, None], [str(10**25), None]),
        ([2, [1]], ["2", "[1]"]),
        (["a", ["b"]], ["a", '["b"]']),
        ([["a"], [1.1]], ['["a"]', "[1.1]"]),
        ([[3], [True]], ["[3]", "[true]"]),
        ([{"p": 0.1, "q": "0.10000000000000001"}], ['{ "p": 0.1, "q": "0.10000000000000001" }']),
        (["a\0b", "c"], ["a\0b", "c"]),
        ([1, 0.5, None], [1.0, 0.5, None]),
        ([[1, 2], [2**60]], [[1, 2], [2**60]]),
    ],
)
def test_values_that_share_no_type_become_text(write, load, values, expected):
    path = write(*({"properties": {"Größe/m": value}} for value in values))
    assert load(path).to_arrow()["Größe/m"].to_pylist() == expected


@pytest.mark.parametrize(
    ("kind", "coordinates", "expected"),
    [
        ("Point", [], "POINT EMPTY"),
        ("Point", [7, 51, None], "POINT (7 51)"),
        ("Point", [7, 51, 2, 3], "POINT ZM (7 51 2 3)"),
        ("Point", None, None),
        ("MultiPoint", [[], [1, 2]], "MULTIPOINT (EMPTY, (1 2))"),
        ("LineString", [[1, 2]], "LINESTRING (1 2, 1 2)"),
        ("LineString", [[1, 2, None], [3, 4, None]], "LINESTRING (1 2, 3 4)"),
        ("LineString", [[1, 2, None], [3, 4, 5]], "LINESTRING Z (1 2 NaN, 3 4 5)"),
        ("Polygon", [[]], "POLYGON EMPTY"),
    ],
)
def test_odd_geometries(write, load, kind, coordinates, expected):
    path = write({}, {"geometry": {"type": kind, "coordinates": coordinates}})
    assert shapely.to_wkt(load(path).to_geopandas().geometry.values).tolist() == ["POINT (1 2)", expected]


@pytest.mark.parametrize(
    "shape",
    [
        {"type": "MultiPolygon", "coordinates": [[RING], 5]},
        {"type": "MultiPolygon", "coordinates": [[RING], None]},
        {"type": "MultiPolygon", "coordinates": 5},
        {"type": "Polygon", "coordinates": [RING, 5]},
        {"type": "Polygon", "coordinates": "a"},
        {"type": "MultiLineString", "coordinates": [RING, [1, 2]]},
        {"type": "Point", "coordinates": ["1", "2"]},
        {"type": "GeometryCollection", "geometries": [POINT, 5]},
        "POINT (1 2)",
    ],
)
def test_no_part_of_a_geometry_is_dropped(write, load, shape):
    with pytest.raises(gd.GeodistError, match="Row 2 of .* geometry that cannot be read"):
        load(write({}, {}, {"geometry": shape}, {}))


def test_a_stated_crs_counts_wherever_it_stands(write, load):
    utm = named("EPSG:25832")
    assert load(write({"geometry": FAR}, crs=utm)).crs == 25832
    assert load(write({"geometry": FAR}, crs="EPSG:25832")).crs == 25832
    assert load(write(*[{"geometry": FAR | {"crs": utm}}] * 2)).crs == 25832
    assert load(write(*[{"geometry": FAR, "crs": utm}] * 2, name="t.geojsonl")).crs == 25832
    assert load(write({"properties": {"crs": "EPSG:3857", "source": {"crs": utm}}})).crs == 4326
    with pytest.raises(gd.GeodistError, match="row 1 is in EPSG:25832"):
        load(write({}, {"geometry": FAR | {"crs": utm}}))
    with pytest.raises(gd.GeodistError, match="CRS mismatch"):
        load(write({"geometry": FAR}, crs=utm), crs=3857)
    with pytest.raises(gd.GeodistError, match="unknown.*crs="):
        load(path := write({"geometry": FAR}, crs=named("EPSG:999999")))
    assert load(path, crs=25832).crs == 25832


def test_a_file_that_states_no_crs(write, load):
    path = write({"geometry": FAR})
    assert load(path).crs is None
    assert load(path, crs=25832, region=(0, 0, 1e6, 1e7)).crs == 25832
    assert load(write({}, {}, {"geometry": FAR})).crs == 4326
    path = write({})
    assert load(path, crs=4258).crs == 4258
    with pytest.raises(gd.GeodistError, match="does not reproject"):
        load(path, crs=25832)


def test_the_files_of_a_glob_agree_as_the_rows_of_one_file_do(anywhere, write, tmp_path):
    high = {"type": "Point", "coordinates": [1, 2, 30]}
    write({"id": 0, "geometry": high, "properties": {"h": None, "l": None, "day": "2024-01-31"}}, name="a.geojson")
    write({"id": 1, "properties": {"h": 1.5, "l": [1], "day": "unknown"}}, name="b.geojson")
    table = anywhere.create_table("t", tmp_path / "*.geojson").sort("id")
    assert table.crs == 4326
    expected = {"id": [0, 1], "h": [None, 1.5], "l": [None, [1]], "day": ["2024-01-31", "unknown"]}
    assert table.drop("geometry", "row").to_arrow().to_pydict() == expected
    write({"properties": {"h": [2]}}, name="c.geojson")
    with pytest.raises(gd.GeodistError, match="column 'h'.*b.geojson.*c.geojson"):
        anywhere.create_table("u", tmp_path / "*.geojson")


@pytest.mark.parametrize("name", ["t.csv", "t.txt", "t", "t.geojsonseq", "t.csv.gz"])
def test_lines_under_any_name(write, load, name):
    path = write(*[{"properties": {"code": "10-11-12"}}] * 2, name=name)
    if name.endswith(".gz"):
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert load(path).to_arrow()["code"].to_pylist() == ["10-11-12"] * 2


def test_a_feature_of_over_a_million_vertices(write, load):
    line = {"type": "LineString", "coordinates": np.tile([[0, 0], [1, 1]], (700_000, 1)).tolist()}
    assert shapely.get_num_points(load(write({"geometry": line})).to_geopandas().geometry[0]) == 1_400_000


def test_only_a_damaged_file_is_called_corrupt(db, tmp_path):
    for name, content in [
        ("t.json", b'[{"a": 1}]'),
        ("t.json", b'{"a": 1}'),
        ("t.jsonl", b'{"a": 1}\n{"a": 2}'),
        ("t.bin", b"\1\2"),
        ("t.gpkg", b"<html>"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(gd.GeodistError, match="not (a )?GeoJSON|no format") as caught:
            db.create_table("t", tmp_path / name)
        assert "corrupt" not in str(caught.value).replace(str(tmp_path), "")


def test_only_true_dates_in_topojson_become_dates(db, tmp_path):
    properties = {"parcel": "10-11-12", "score": "12:30", "day": "2024-01-31"}
    objects = {"o": {"type": "GeometryCollection", "geometries": [POINT | {"properties": properties}]}}
    (path := tmp_path / "t.json").write_text(json.dumps({"type": "Topology", "objects": objects, "arcs": []}))
    found = db.create_table("t", path, columns=list(properties)).drop("geometry").to_arrow().to_pylist()
    assert found == [properties | {"day": dt.date(2024, 1, 31)}]


def test_text_that_is_appended_stays_text(db, write):
    table = db.create_table("t", write({"properties": {"at": "noon"}}))
    table.append(write({"properties": {"at": "2024-01-31T12:00+01:00"}}))
    assert set(db["t"].to_arrow()["at"].to_pylist()) == {"noon", "2024-01-31T12:00+01:00"}
