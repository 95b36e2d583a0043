"""Geometry as other programs write it: curves, lone points, GeoArrow's layouts, SRIDs and columns of coordinates."""

import json
import struct
import sys

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pytest
import shapely

import geodist as gd

ARC = struct.pack("<BII6d", 1, 8, 3, 0, 0, 1, 1, 2, 0)
LINE = shapely.LineString([(2, 0), (0, 0)]).wkb


def holding(code, *members):
    return struct.pack("<BII", 1, code, len(members)) + b"".join(members)


def tagged(values, encoding="wkb", **details):
    metadata = {"ARROW:extension:name": f"geoarrow.{encoding}", "ARROW:extension:metadata": json.dumps(details)}
    table = pa.table([values], pa.schema([pa.field("g", values.type, metadata=metadata)]))
    return table.append_column("n", pa.array(range(len(values))))


def shapes(db, data, **options):
    return db.create_table("t", data, replace=True, **options).sort("n").to_geopandas().geometry.values


def sources(tmp_path, values):
    """The same WKB in each kind of source, with the options to load it."""
    plain = pa.table({"n": range(len(values)), "g": values})
    pq.write_table(plain, tmp_path / "t.parquet")
    (tmp_path / "t.csv").write_text("n,geom\n" + "".join(f"{n},{(v or b'').hex()}\n" for n, v in enumerate(values)))
    yield from [(tagged(plain["g"]), {}), (plain, {"geometry": "g"}), (tmp_path / "t.csv", {})]
    yield tmp_path / "t.parquet", {"geometry": "g"}


@pytest.mark.filterwarnings("ignore:Registering non-standard")
def test_curves_become_the_lines_that_geopandas_makes(db, tmp_path):
    ring = holding(9, ARC, LINE)
    values = [ARC, None, ring, holding(10, ring), holding(11, ARC, LINE), holding(12, holding(10, ring)), LINE]
    options = {"geometry_type": "Unknown", "crs": "EPSG:25832"}
    pyogrio.raw.write(tmp_path / "t.gpkg", np.array(values, object), [np.arange(7)], ["n"], **options)
    expected = gpd.read_file(tmp_path / "t.gpkg").geometry.tolist()
    for data, given in [(tmp_path / "t.gpkg", {}), *sources(tmp_path, values)]:
        assert list(shapes(db, data, **given)) == expected
    texts = ["CIRCULARSTRING (0 0, 1 1, 2 0)", "GEOMETRYCOLLECTION (CIRCULARSTRING (0 0, 1 1, 2 0))", "POINT (1 1)"]
    found = shapes(db, pd.DataFrame({"n": range(3), "g": texts}), geometry="g")
    assert list(found) == [expected[0], shapely.GeometryCollection(expected[:1]), shapely.Point(1, 1)]


def test_curves_lose_no_measures(db):
    def load(text):
        return shapes(db, pd.DataFrame({"n": [0], "g": [text]}), geometry="g")[0].wkt

    assert load("COMPOUNDCURVE M ((0 0 1, 1 1 2), (1 1 2, 2 2 3))") == "LINESTRING M (0 0 1, 1 1 2, 2 2 3)"
    assert load("CURVEPOLYGON M ((0 0 1, 1 1 2, 1 0 3, 0 0 1))") == "POLYGON M ((0 0 1, 1 1 2, 1 0 3, 0 0 1))"
    with pytest.raises(gd.GeodistError, match="arc with M"):
        shapes(db, tagged(pa.array([struct.pack("<BII9d", 1, 2008, 3, 0, 0, 1, 1, 1, 2, 2, 0, 3)])))
    with pytest.raises(gd.GeodistError, match="M values"):
        load("CIRCULARSTRING M (0 0 1, 1 1 2, 2 0 3)")


def test_a_path_of_one_point_is_kept(db, tmp_path):
    lone = struct.pack("<BII2d", 1, 2, 1, 3, 4)
    values = [lone, None, holding(5, lone, LINE, lone), struct.pack(">BII3d", 0, 2002, 1, 3, 4, 5), LINE]
    values.append(struct.pack("<BIII2d", 1, 3, 1, 1, 3, 4))
    expected = ["LINESTRING (3 4, 3 4)", None, "MULTILINESTRING ((3 4, 3 4), (2 0, 0 0), (3 4, 3 4))"]
    expected += ["LINESTRING M (3 4 5, 3 4 5)", "LINESTRING (2 0, 0 0)", "POLYGON ((3 4, 3 4, 3 4))"]
    for data, given in sources(tmp_path, values):
        assert shapely.to_wkt(shapes(db, data, **given)).tolist() == expected
    for name in ("t.shp", "t.gpkg", "t.fgb"):
        options = {"geometry_type": "LineString", "crs": "EPSG:25832"}
        pyogrio.raw.write(tmp_path / name, np.array([lone], object), [np.arange(1)], ["n"], **options)
        assert shapes(db, tmp_path / name)[0].wkt == expected[0]
    texts = pd.DataFrame({"n": [0, 1], "g": ["LINESTRING (3 4)", "POLYGON ((0 0, 1 0, 1 1))"]})
    assert shapely.to_wkt(shapes(db, texts, geometry="g")).tolist() == [expected[0], "POLYGON ((0 0, 1 0, 1 1, 0 0))"]


@pytest.mark.parametrize("text", ["Dortmund", "LINESTRING (1 2), POINT (3 4) x", "LINESTRING (1 2) (3 4)", "POINT (1)"])
def test_bad_text_is_named_by_its_row(db, text):
    texts = ["POINT (1 2)"] * 37 + [text] + ["LINESTRING (1 2)"] * 5
    with pytest.raises(gd.GeodistError, match="Row 37 of the column 'g'.*not WKT"):
        db.create_table("t", pd.DataFrame({"g": texts}), geometry="g")


@pytest.mark.parametrize("nowhere", [-sys.float_info.max, float(np.finfo(np.float32).min)])
def test_the_point_that_arcgis_puts_nowhere_is_null(db, tmp_path, nowhere):
    frame = gpd.GeoDataFrame({"n": [0, 1]}, geometry=shapely.points([1, nowhere], [1, nowhere]), crs=4326)
    frame.to_file(tmp_path / "t.shp")
    plain = pd.DataFrame({"n": [0, 1], "lon": [1, nowhere], "lat": [1, nowhere]})
    for data, given in [(frame, {}), (tmp_path / "t.shp", {}), (plain, {"x": "lon", "y": "lat"})]:
        assert list(shapes(db, data, **given)) == [shapely.Point(1, 1), None]


@pytest.mark.parametrize("axes", ["xy", "xyz", "xym", "xyzm"])
@pytest.mark.parametrize("is_interleaved", [True, False])
def test_geoarrow_layouts_keep_their_axes(db, axes, is_interleaved):
    kind = pa.list_(pa.field(axes, pa.float64()), len(axes))
    kind = kind if is_interleaved else pa.struct([(axis, pa.float64()) for axis in axes])
    ring = [position[: len(axes)] for position in [(0, 0, 1, 2), (1, 0, 3, 4), (1, 1, 5, 6), (0, 0, 1, 2)]]

    def spelled(value):
        if isinstance(value, tuple):
            return " ".join(map(str, value))
        return f"({', '.join(map(spelled, value))})"

    layouts = {"linestring": (1, ring), "multipoint": (1, ring), "polygon": (2, [ring, ring])}
    layouts |= {"point": (0, ring[1]), "multilinestring": (2, [ring[:2], ring]), "multipolygon": (3, [[ring], [ring]])}
    for name, (depth, value) in layouts.items():
        nested = kind
        for _ in range(depth):
            nested = pa.list_(nested)
        found = shapes(db, tagged(pa.array([value, None, value], nested)[1:], name))
        expected = shapely.from_wkt(f"{name} {axes[2:]} {spelled(value if depth else [value])}")
        assert shapely.to_wkt(found).tolist() == [None, expected.wkt]


def test_a_stated_srid_is_the_crs(anywhere, tmp_path):
    def extended(srid, order=1):
        return shapely.to_wkb(shapely.set_srid(shapely.Point(1, 2), srid), include_srid=True, byte_order=order)

    for data, given in sources(tmp_path, [None, extended(25832), extended(25832, 0), LINE]):
        assert shapes(anywhere, data, **given).crs == 25832
        with pytest.raises(gd.GeodistError, match="CRS mismatch"):
            shapes(anywhere, data, crs=3857, **given)
    for data, given in sources(tmp_path, [extended(25832), None, extended(3857, 0)]):
        with pytest.raises(gd.GeodistError, match="Row 2 .* SRID 3857"):
            shapes(anywhere, data, **given)


def test_geoparquet_metadata_on_arrow_data(db):
    described = {"g": {"encoding": "WKB", "crs": gpd.GeoSeries(crs=25832).crs.to_json_dict()}, "gone": {}}
    geo = json.dumps({"primary_column": "g", "columns": {"h": {"encoding": "WKB"}} | described})
    table = pa.table({"n": [0], "h": [LINE], "g": [LINE]}, metadata={"geo": geo})
    for data in (table, table.to_reader()):
        found = db.create_table("t", data, replace=True).to_geopandas()
        assert (found.active_geometry_name, found.crs, found["h"].crs) == ("g", 25832, "OGC:CRS84")
    assert shapes(db, tagged(pa.array(["POINT M (1 2 3)"]), "wkt"))[0].wkt == "POINT M (1 2 3)"


@pytest.mark.parametrize(
    ("x", "y", "crs"),
    [
        ("pickup_longitude", "pickup_latitude", 4326),
        ("startLng", "startLat", 4326),
        ("lon1", "lat1", 4326),
        ("INTPTLON", "INTPTLAT", 4326),
        ("LONG_WGS84", "LAT_WGS84", 4326),
        ("Geogr. Länge", "Geogr. Breite", 4326),
        ("x", "y", None),
        ("colony", "plate", None),
    ],
)
def test_columns_that_are_named_for_longitude_and_latitude(db, x, y, crs):
    frame = pd.DataFrame({"n": [0, 1], x: [7.5, 8], y: [51.5, 52]})
    assert shapes(db, frame, x=x, y=y).crs == crs
    if crs:
        with pytest.raises(gd.GeodistError, match="x= is the longitude"):
            shapes(db, frame, x=y, y=x)
        with pytest.raises(gd.GeodistError, match="Row 1 .* beyond 90"):
            shapes(db, frame.assign(**{y: [1, 5e6]}), x=x, y=y)


def test_spherical_edges_follow_the_great_circle(db, tmp_path):
    lines = pa.array(shapely.to_wkb(shapely.linestrings([[(-60, 50), (60, 50)], [(7, 51), (7.0001, 51)]])))
    geo = json.dumps({"primary_column": "g", "columns": {"g": {"encoding": "WKB", "edges": "spherical"}}})
    pq.write_table(pa.table({"n": [0, 1], "g": lines}, metadata={"geo": geo}), tmp_path / "t.parquet")
    top = np.degrees(np.arctan(np.tan(np.radians(50)) / np.cos(np.radians(60))))
    for data in (tmp_path / "t.parquet", tagged(lines, edges="spherical", crs="OGC:CRS84")):
        long, short = shapes(db, data)
        assert (long.bounds[3], short.wkb) == (pytest.approx(top), lines[1].as_py())
        assert len(shapes(db, data, region=(-1, 67, 1, 68))) == 1
