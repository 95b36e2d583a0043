"""Distances, text and bytes that meet a CRS, and transforms between systems."""

import numpy as np
import pyarrow as pa
import pytest
import shapely
from geometries import frame, on_the_globe, pairs
from relations import rows_of

import geodist as gd
from geodist import col

CENTRE = "ST_Point(7, 51)"


@pytest.fixture(scope="module")
def town():
    """Rows 0 m, 56 m, 222 m and 111 km north of the centre."""
    latitudes = [51, 51.0005, 51.002, 52]
    texts = ["POINT (7 51)", "POINT(7.0 51.0005)", "POINT (0 0)", None]
    with gd.connect() as db:
        db.create_table("t", frame(shapely.points(7, latitudes), 4326, x=7.0, y=latitudes, wkt=texts))
        yield db


def ids(db, query, params=None):
    return sorted(row[0] for row in rows_of(db.sql(query, params)))


@pytest.mark.parametrize(
    "rest",
    [
        f"WHERE ST_Within(geometry, ST_Buffer({CENTRE}, 100))",
        f"WHERE ST_Within(geometry, ST_Buffer({CENTRE}, 100))::INT = 1",
        f"WHERE ST_Distance(geometry, ST_Buffer({CENTRE}, 10)) < 90",
        f"WHERE ST_Within(geometry, ST_Envelope(ST_Buffer({CENTRE}, 100, 2)))",
        f"WHERE ST_Within(geometry, ST_SetSRID(ST_Buffer({CENTRE}, 100), 4326))",
        f"WHERE ST_Within(ST_Transform(geometry, 25832), ST_Transform(ST_Buffer({CENTRE}, 100), 4326, 25832))",
        f"WHERE ST_Within(geometry, ST_GeomFromText(ST_AsText(ST_Buffer({CENTRE}, 100))))",
        f"WHERE ST_Within(geometry, CASE WHEN id >= 0 THEN ST_Buffer({CENTRE}, 100) END)",
        f"WHERE ST_Within(geometry, ST_Union([ST_Buffer({CENTRE}, 100), ST_Point(0, 0)]))",
        "WHERE ST_Within(geometry, ST_Buffer(ST_Point(x, 51), 100 + id))",
        "JOIN (SELECT x AS a, y AS b FROM t WHERE id = 0) ON ST_Within(geometry, ST_Buffer(ST_Point(a, b), 100))",
        f"JOIN (SELECT {CENTRE} AS g) ON ST_Within(geometry, ST_Buffer(g, 100))",
        "JOIN (SELECT ST_Buffer(ST_Point(x, y), 100) AS g FROM t ORDER BY id LIMIT 1) ON ST_Contains(g, geometry)",
        f"WHERE ST_Within(geometry, (SELECT ST_Buffer({CENTRE}, 100)))",
    ],
)
def test_a_bare_radius_beside_longitude_and_latitude_is_in_metres(town, rest):
    assert ids(town, f"SELECT id FROM t {rest}") == [0, 1]


def test_bare_radii_in_parameters_and_methods(town):
    point = shapely.Point(7, 51)
    assert ids(town, "SELECT id FROM t WHERE ST_Within(geometry, ST_Buffer(?, ?))", [point, 300]) == [0, 1, 2]
    assert town["t"].filter(gd.func("ST_Within", col("geometry"), gd.func("ST_Buffer", point, 10))).count() == 1
    with pytest.raises(gd.GeodistError, match="would count as degrees"):
        town["t"].select(g="ST_Buffer(ST_Point(x, y), 100)").set_crs(4326)
    assert rows_of(town.sql(f"SELECT ST_XMax(ST_SetSRID(ST_Buffer({CENTRE}, 100), 25832))")) == [(107,)]


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (f"ST_Buffer({CENTRE}, 0.01)", "'0.01 m' or '0.01 deg'"),
        (f"ST_Expand({CENTRE}, 100)", "needs a unit"),
        (f"ST_Multi((SELECT any_value(g) FROM (SELECT {CENTRE} g UNION ALL SELECT ST_Buffer({CENTRE}, 9))))", "deg"),
        ("ST_OffsetCurve('LINESTRING (7 50, 7 52)', 10)", "needs a unit"),
        ("ST_Buffer(ST_Point(400000, 5700000), 100)", "longitude and latitude"),
        (f"ST_Multi((SELECT ST_Buffer({CENTRE}, 100)))", "would count as degrees"),
        ("ST_Multi((SELECT ST_Union(ST_Buffer(ST_Point(x, y), 100)) FROM t))", "would count as degrees"),
        ("ST_Multi((SELECT ST_Extent(ST_Buffer(ST_Point(x, y), 100)) FROM t))", "would count as degrees"),
    ],
)
def test_a_distance_that_cannot_be_metres_is_refused(town, shape, cause):
    with pytest.raises(gd.GeodistError, match=cause):
        town.sql(f"FROM t WHERE ST_Intersects(geometry, {shape})").count()


def test_a_bare_radius_is_not_stored_as_degrees(db):
    db.create_table("t", frame([shapely.Point(7, 51)], 4326))
    for change in ("UPDATE t SET geometry = {}", "INSERT INTO t VALUES (1, {})"):
        with pytest.raises(gd.GeodistError, match="would count as degrees"):
            db.sql(change.format("ST_Buffer(ST_Point(7, 51), 100)"))
    assert rows_of(db.sql("SELECT ST_AsText(geometry) FROM t")) == [("POINT (7 51)",)]


def test_a_wide_box_is_measured_on_its_own_side_of_the_globe(town):
    boxes = [f"ST_MakeEnvelope({west}, 0, {east}, 60, 4326)" for west, east in [(-170, 170), (170, -170)]]
    [(wide, narrow)] = rows_of(town.sql(f"SELECT ST_Area({boxes[0]}), ST_Area({boxes[1]})"))
    assert wide == pytest.approx(17 * narrow)
    assert ids(town, "SELECT id FROM t WHERE ST_DWithin(geometry, ST_MakeEnvelope(-170, 0, 170, 60), '1 m')") == [
        0,
        1,
        2,
        3,
    ]
    extent = "SELECT ST_Area(ST_Extent(ST_Point(340 * (id % 2) - 170, 60 * (id % 2), 4326))) FROM t"
    assert rows_of(town.sql(extent)) == [(pytest.approx(wide),)]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("geometry = wkt", [0, 1]),
        ("wkt <> geometry", [2]),
        ("geometry IS DISTINCT FROM wkt", [2, 3]),
        ("geometry IN ('POINT (7 52)', wkt)", [0, 1, 3]),
        ("geometry NOT IN ('POINT (7 52)')", [0, 1, 2]),
        ("(geometry, id) IN (('POINT (7 52)', 3), ('POINT (7 51)', 9))", [3]),
        ("[geometry][1] = 'POINT (7 52)'", [3]),
        ("geometry IN (SELECT wkt FROM t)", [0, 1]),
        ("geometry NOT IN (VALUES ('POINT (7 52)'))", [0, 1, 2]),
        ("EXISTS (FROM t u WHERE u.wkt = t.geometry)", [0, 1]),
        ("geometry = ANY (['POINT (7 52)'])", [3]),
        ("ST_Point(x, 51) = 'POINT (' || x || ' ' || y || ')'", [0]),
        ("CASE geometry WHEN 'POINT (7 52)' THEN true END", [3]),
        ("nullif(geometry, 'POINT (7 52)') IS NULL", [3]),
        ("ST_Y(coalesce(wkt, geometry)) > 51.001", [3]),
        ("coalesce(NULL, geometry) = 'SRID=4326;POINT (7 51)'", [0]),
        ("true QUALIFY ST_X(lag(geometry, 1, 'POINT (3 3)') OVER (ORDER BY id)) = 3", [0]),
    ],
)
def test_text_beside_geometry_is_wkt(town, condition, expected):
    assert ids(town, f"SELECT id FROM t WHERE {condition}") == expected


def test_bound_text_beside_geometry_is_wkt(town):
    assert town["t"].filter(col("geometry") == "POINT (7 52)").count() == 1
    assert town["t"].filter(col("geometry").isin(["POINT (7 52)", "POINT (7 51)"])).count() == 2
    for text, cause in [("nonsense", "ParseException"), ("SRID=3857;POINT (7 51)", "CRS mismatch")]:
        with pytest.raises(gd.GeodistError, match=cause):
            town["t"].filter("geometry = ?", [text]).count()


STATING = shapely.set_srid(shapely.Point(4e5, 57e5), 25832)
SPELLINGS = [
    ("ST_GeomFromWKB", shapely.to_wkb(STATING, include_srid=True)),
    ("ST_GeomFromEWKB", shapely.to_wkb(STATING, include_srid=True, byte_order=0)),
    ("ST_GeomFromText", shapely.to_wkb(STATING, include_srid=True, hex=True)),
    ("ST_GeomFromEWKT", "srid=25832;POINT (400000 5700000)"),
    (
        "ST_GeomFromGeoJSON",
        '{"crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::25832"}}, '
        '"type": "Point", "coordinates": [400000, 5700000]}',
    ),
]


@pytest.mark.parametrize(("reader", "value"), SPELLINGS)
def test_a_stated_crs_is_honoured(db, reader, value):
    found = db.sql(f"SELECT {reader}(?) AS g", [value]).to_geopandas()
    assert (found.crs, found["g"][0]) == (25832, STATING)
    db.create_table("t", pa.table({"v": [value, None]}))
    assert set(rows_of(db.sql(f"SELECT ST_SRID({reader}(v)) FROM t"))) == {(25832,), (None,)}
    if reader != "ST_GeomFromGeoJSON":
        assert db.sql(f"FROM t WHERE ST_DWithin({reader}(v), ST_Point(400000, 5700003, 25832), '3 m')").count() == 1
    assert db.sql(f"SELECT ST_SetSRID({reader}(v), 25832) FROM t").to_geopandas().crs == 25832
    for use in (f"{reader}(v)", f"ST_Intersects({reader}(v), ST_Point(7, 51, 4326))"):
        with pytest.raises(gd.GeodistError, match="states EPSG:25832"):
            db.sql(f"SELECT {use} FROM t").to_arrow()


def test_geojson_keeps_its_crs_on_the_way_out_and_in(town):
    assert rows_of(town.sql("SELECT ST_SRID(ST_GeomFromGeoJSON(ST_AsGeoJSON(ST_Point(1, 2, 3857))))")) == [(3857,)]


def test_heights_are_shifted_or_refused(db):
    mapped = "+proj=longlat +datum=WGS84 +geoidgrids=no_such_geoid.gtx +vunits=m"
    high, flat = (frame([shapely.Point(7, 51, *z)], 4979) for z in ([100], []))
    for attempt in (
        lambda: db.create_table("high", high).to_crs(mapped).to_arrow(),
        lambda: db.create_table("loaded", high, to_crs=mapped),
        lambda: db.sql(f"SELECT ST_Transform(ST_MakePoint(7, 51, 100), '{mapped}', 4979)").to_arrow(),
        lambda: db["high"].to_crs("+proj=longlat +ellps=bessel +nadgrids=no_such_datum.gsb").to_arrow(),
    ):
        with pytest.raises(gd.GeodistError, match="lacks the grid no_such_"):
            attempt()
    assert db.create_table("flat", flat, to_crs="EPSG:25832+3855").total_bounds[0] == pytest.approx(359666.7, abs=1)
    feet = "SELECT ST_Z(ST_Transform(ST_MakePoint(-90, 40, 1200), 'EPSG:4269+5703', 'EPSG:4269+6360'))"
    assert rows_of(db.sql(feet)) == [(pytest.approx(3937),)]


@pytest.mark.parametrize(("solid", "plain"), [(4979, 4326), (4979, "OGC:CRS84"), ("EPSG:25832+7837", 25832)])
def test_a_crs_with_heights_joins_its_plain_form(db, solid, plain):
    a = db.create_table("a", frame([shapely.Point(7, 51, 9)], solid))
    b = db.create_table("b", frame([shapely.box(6, 50, 8, 52)], plain))
    assert pairs(a.sjoin(b)) == pairs(b.sjoin(a)) == [(0, 0)]
    assert db.sql("FROM a, b WHERE ST_Distance(a.geometry, b.geometry) = 0").count() == 1
    with pytest.raises(gd.GeodistError, match="CRS mismatch"):
        a.sjoin(b.set_crs(4258, allow_override=True))


@pytest.mark.parametrize("metres", [0, 1e-9, 1e-4])
def test_the_least_distances_agree_with_st_distance(db, metres):
    edges = ["LINESTRING (20 80, 20 90)", "LINESTRING (-180 0, -180 9)", "POLYGON ((0 -90, 9 -80, 0 -80, 0 -90))"]
    odd = [*edges, "POINT (50 -90)", "POINT (-160 -3)", "POINT (0 89.9999999999)", "POINT (180 89)", "POINT (-180 89)"]
    shapes = np.r_[on_the_globe(0, 9), shapely.from_wkt(odd)]
    table = db.create_table("t", frame(shapes, 4326), partition=gd.AdaptiveGrid(4))
    query = "SELECT a.id, b.id FROM t a JOIN t b ON {}"
    expected = sorted(rows_of(db.sql(query.format(f"ST_Distance(a.geometry, b.geometry) + 0 <= {metres}"))))
    assert len(expected) > len(shapes) + 10
    near = f"ST_DWithin(a.geometry, b.geometry, '{metres} m')"
    for condition in (near, f"{near}::INT = 1", f"ST_DWithin(a.geometry, b.geometry, 0 * a.id + {metres})"):
        assert sorted(rows_of(db.sql(query.format(condition)))) == expected
    assert pairs(table.sjoin_nearest(table, k=9, max_distance=f"{metres} m")) == expected
