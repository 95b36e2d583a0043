import numpy as np
import pyarrow as pa
import pyproj
import pytest
import shapely
from function_manual import PAGE, current_page
from geometries import awkward, frame

import geodist as gd
from geodist import col
from geodist.batches import blocks
from geodist.geometry import wkb
from geodist.geometry.functions.registry import SECTIONS
from geodist.geometry.joins.predicates import PREDICATES

GEOD = pyproj.Geod(ellps="WGS84")
SQUARE = "'POLYGON ((0 0, 4 0, 4 4, 0 4, 0 0), (1 1, 1 2, 2 2, 1 1))'"
BEND = "'LINESTRING (0 0, 3 0, 3 1)'"
WITH_EMPTY = "'MULTILINESTRING (EMPTY, (0 0, 3 0))'"
BOW_TIE = "'POLYGON ((0 0, 2 2, 2 0, 0 2, 0 0))'"
MIXED = "'GEOMETRYCOLLECTION (POINT (9 9), LINESTRING (0 0, 1 0), POLYGON ((0 0, 2 0, 0 2, 0 0)))'"


@pytest.fixture(scope="module")
def one():
    with gd.connect() as db:
        yield db.create_table("one", pa.table({"n": [1]}))


def values(table, **expressions):
    return table.assign(**expressions).sort("id").to_geopandas()


def test_the_manual_is_current():
    assert PAGE.read_text("utf-8") == current_page(), "run python tests/support/function_manual.py"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (f"ST_Length({SQUARE})", 0),
        (f"ST_Perimeter({SQUARE})", pytest.approx(18 + 2**0.5)),
        (f"ST_Perimeter({BEND})", 0),
        (f"ST_Area({MIXED}) + ST_Length({MIXED})", 3),
        ("ST_Area('POLYGON EMPTY')", 0),
        (f"ST_IsEmpty(ST_Intersection({MIXED}, 'POINT EMPTY'))", True),
        (f"ST_IsEmpty(ST_Difference('GEOMETRYCOLLECTION EMPTY', {MIXED}))", True),
        (f"ST_Area(ST_Difference({MIXED}, 'GEOMETRYCOLLECTION EMPTY'))", 2),
        (f"ST_Length(ST_Node({WITH_EMPTY}))", 3),
        (f"ST_Length(ST_SharedPaths({WITH_EMPTY}, {BEND}))", 3),
        (f"ST_NPoints(ST_Segmentize({WITH_EMPTY}, 1))", 4),
        (f"ST_Relate('POINT EMPTY', ST_Collect({WITH_EMPTY}, 'POINT EMPTY'))", "FFFFFF102"),
        ("ST_Area(ST_TriangulatePolygon('POLYGON ((0 0, 2 0, 0 2, 0 0), EMPTY)'))", 2),
        (f"ST_Area(ST_TriangulatePolygon({BOW_TIE})) + ST_Area(ST_ReducePrecision({BOW_TIE}, 1))", 4),
        ("ST_Distance('POINT EMPTY', 'POINT (0 0)')", None),
        ("ST_Area(NULL)", None),
        (f"ST_Buffer({BEND}, NULL)", None),
        (f"ST_Intersects(NULL, {BEND})", None),
        (f"ST_PointN({BEND}, 1)", "POINT (0 0)"),
        (f"ST_PointN({BEND}, -1)", "POINT (3 1)"),
        (f"ST_PointN({BEND}, 0)", None),
        (f"ST_PointN({BEND}, 4294967297)", None),
        (f"ST_GeometryN({MIXED}, 1)", "POINT (9 9)"),
        (f"ST_GeometryN({MIXED}, 0)", None),
        (f"ST_InteriorRingN({SQUARE}, 1)", "LINESTRING (1 1, 1 2, 2 2, 1 1)"),
        (f"ST_NRings({SQUARE})", 2),
        (f"ST_NumInteriorRings({BEND})", None),
        (f"ST_IsClosed({SQUARE})", True),
        (f"ST_CollectionExtract({MIXED}, 2)", "MULTILINESTRING ((0 0, 1 0))"),
        (f"ST_Points({BEND})", "MULTIPOINT ((0 0), (3 0), (3 1))"),
        (f"ST_LineInterpolatePoint({BEND}, 0.875)", "POINT (3 0.5)"),
        (f"ST_LineSubstring({BEND}, 0.5, 1)", "LINESTRING (2 0, 3 0, 3 1)"),
        ("ST_LineSubstring('LINESTRING Z (0 0 0, 4 0 8)', 0.5, 0.5)", "POINT Z (2 0 4)"),
        (f"ST_LineLocatePoint({BEND}, 'POINT (1 -5)')", 0.25),
        (f"ST_ClosestPoint({BEND}, 'POINT (1 -5)')", "POINT (1 0)"),
        (f"ST_MakeLine({BEND}, 'LINESTRING (3 1, 5 5)')", "LINESTRING (0 0, 3 0, 3 1, 5 5)"),
        ("ST_MakeLine([ST_Point(0, 1), NULL, ST_Point(n, 3)])", "LINESTRING (0 1, 1 3)"),
        ("ST_Collect(ST_Point(0, 1), ST_Point(n, 3))", "MULTIPOINT ((0 1), (1 3))"),
        (f"ST_Collect(ST_Point(0, 1), {BEND})", "GEOMETRYCOLLECTION (POINT (0 1), LINESTRING (0 0, 3 0, 3 1))"),
        ("ST_Multi(ST_MakePoint(n, 2, 3))", "MULTIPOINT Z ((1 2 3))"),
        ("ST_Multi('POLYGON EMPTY')", "MULTIPOLYGON EMPTY"),
        ("ST_Union([ST_Point(1, 1), ST_Point(n, n)])", "POINT (1 1)"),
        ("ST_MakePolygon('LINESTRING (0 0, 1 0, 0 1, 0 0)')", "POLYGON ((0 0, 1 0, 0 1, 0 0))"),
        ("ST_Translate(ST_FlipCoordinates('POINT Z (1 2 3)'), n, 10)", "POINT Z (3 11 3)"),
        ("ST_Translate('POINT ZM (1 2 3 4)', n, n)", "POINT ZM (2 3 3 4)"),
        ("ST_Scale('LINESTRING M (1 2 3, 4 5 6)', n, 2)", "LINESTRING M (1 4 3, 4 10 6)"),
        ("ST_NumGeometries('POINT EMPTY')", 0),
        ("ST_AsText(ST_Rotate('POINT (2 1)', pi() / 2, 1, 1), 6)", "POINT (1 2)"),
        ("degrees(ST_Azimuth('POINT (0 0)', 'POINT (-1 0)'))", 270),
        ("ST_Area(ST_Buffer('LINESTRING (0 0, 5 0)', n, 'endcap=flat'))", 10),
        ("ST_NPoints(ST_Buffer('POINT (0 0)', 1.5))", 33),
        ("ST_Area(ST_MakeValid(ST_Segmentize('POLYGON ((0 0, 8 8, 8 0, 0 8, 0 0))', 3)))", 32),
        (f"ST_NumGeometries(ST_Split({BEND}, 'POINT (1 0)'))", 2),
        ("""ST_SRID(ST_GeomFromGeoJSON('{"type": "Point", "coordinates": [1, 2]}'))""", 4326),
        ("ST_Area(ST_Expand('POINT (0 0)', 2))", 16),
        (f"ST_Relate({SQUARE}, 'POINT (3 3)', 'T********')", True),
        (f"ST_DWithin({BEND}, 'POINT (1 -5)', 5)", True),
        ("ST_GeomFromGeoJSON(ST_AsGeoJSON(ST_GeomFromWKB(ST_AsBinary(ST_Point(n, 0.1)))))", "POINT (1 0.1)"),
        ("ST_SRID(ST_GeomFromText('POINT (0 0)', 'OGC:CRS84')) + ST_SRID('POINT (0 0)')", 4326),
        ("ST_X(ST_Transform(ST_Point(9 * n, 50), 4326, 'EPSG:25832'))", pytest.approx(500_000)),
        ("ST_Area(ST_Buffer(ST_SetSRID('POINT (0 0)', 2263), '1 us-ft', 1))", pytest.approx(2)),
    ],
)
def test_meanings_are_those_of_postgis(one, call, expected):
    [found] = one.select(found=call).to_pandas()["found"].to_list()
    found = None if str(found) in ("nan", "<NA>") else found.wkt if isinstance(found, shapely.Geometry) else found
    assert found == expected


@pytest.mark.parametrize("crs", [25832, 4326])
def test_every_function_gives_its_type_or_names_the_fault(db, crs):
    shapes = shapely.from_wkt([BEND[1:-1], None, "LINESTRING EMPTY", "LINESTRING Z (1 -1 0, 1 3 0, 2 3 0, 1 -1 0)"])
    table = db.create_table("t", frame(shapes, crs))
    samples = {"number": "0.5", "integer": "1", "boolean": "true", "CRS": "3857", "bytes": "ST_AsBinary(geometry)"}
    samples |= dict.fromkeys(["distance", "signed distance"], "'0.5 deg'" if crs == 4326 else "0.5")
    samples |= {"geometry": "geometry", "list of geometries": "[geometry]", "text": "ST_AsText(geometry)"}
    named = {"pattern": "'T********'", "style": "'join=bevel'", "point": "ST_Point(1, 1)"}
    refused = set()
    for function in (function for section in SECTIONS.values() for function in section):
        arguments = ", ".join(named.get(p.name) or samples[p.shown_kind] for p in function.parameters)
        try:
            result = table.select("id", found=f"{function.name}({arguments})").sort("id")
            found = result.to_arrow()
        except gd.GeodistError:
            refused.add(function.name)
            continue
        assert found.schema.types == result.schema.types
        assert found["found"][1].as_py() is None or "geometry" not in arguments, function.name
    planar = {"ST_HausdorffDistance", "ST_FrechetDistance", "ST_MinimumClearance", "ST_MinimumBoundingRadius"}
    planar |= {"ST_ClosestPoint", "ST_ShortestLine"}
    always = {"ST_GeomFromGeoJSON", "ST_MakePolygon", "ST_DistanceSphere"}
    assert refused - {"ST_Split"} == always | (planar if crs == 4326 else set())


@pytest.mark.parametrize("seed", [0, 3])
def test_predicates_and_measures_equal_shapely(db, seed):
    shapes, others = awkward(seed, 40), awkward(seed + 6, 40)
    others[-17:-14] = shapes[-16:-13]
    data = frame(shapes).assign(other=frame(others).geometry)
    table = db.create_table("t", data, partition=gd.AdaptiveGrid(3))
    solid, window = ~shapely.is_missing(shapes), shapely.Polygon([(2, 2), (9, 2), (9, 9), (4, 8)])
    for sides, arguments in [
        ((shapes, window), (col("geometry"), window)),
        ((window, shapes), (window, col("geometry"))),
        ((shapes, others), (col("geometry"), col("other"))),
    ]:
        names = {name: "ST_" + name.replace("_", "") for name in (*PREDICATES, "disjoint", "distance")}
        found = values(table, **{name: gd.func(function, *arguments) for name, function in names.items()})
        assert found[list(names)][~solid].isna().all(axis=None)
        for name in names:
            expected = getattr(shapely, name)(*sides)[solid].astype(float)
            np.testing.assert_allclose(found[name][solid].astype(float), expected, atol=1e-9, err_msg=name)


def test_flat_functions_make_no_objects(db, monkeypatch):
    points = shapely.points(np.random.default_rng(0).uniform(0, 12, (50, 2)))
    table = db.create_table("t", frame(points, 4326))
    monkeypatch.setattr(wkb, "to_objects", None)
    line = "ST_MakeLine(geometry, ST_Point(ST_X(geometry), ST_Y(geometry) + 1))"
    found = table.select(
        "id",
        length=f"ST_Length({line}) + ST_Area({line})",
        apart="ST_Distance(geometry, ST_Point(0, 0))",
        facts=f"ST_GeometryType({line}) || ST_NPoints({line}) || ST_IsEmpty({line})",
        east="ST_XMax(ST_Transform(geometry, 3857))",
    )
    found, (x, y) = found.sort("id").to_pandas(), shapely.get_coordinates(points).T
    np.testing.assert_allclose(found["length"], GEOD.inv(x, y, x, y + 1)[2])
    np.testing.assert_allclose(found["apart"], GEOD.inv(x, y, 0 * x, 0 * y)[2])
    np.testing.assert_allclose(found["east"], np.radians(x) * 6378137)
    assert set(found["facts"]) == {"ST_LineString2false"}


@pytest.mark.parametrize("srid", [False, True])
def test_stored_bytes_are_indexed_once(db, monkeypatch, srid):
    points = shapely.set_srid(shapely.points(np.arange(40), 0), 4326)
    table = db.create_table("t", pa.table({"bytes": shapely.to_wkb(points, include_srid=srid)}))
    near = table.filter("ST_Within(ST_GeomFromWKB(bytes), ST_MakeEnvelope(0.5, -1, 9.5, 1))")
    rows = []

    def noting(function):
        return lambda column, *more: rows.append(len(column)) or function(column, *more)

    monkeypatch.setattr(blocks, "build_index", noting(blocks.build_index))
    monkeypatch.setattr(wkb, "survey", noting(wkb.survey))
    assert near.count() == 9
    assert max(rows) > 1
    rows.clear()
    assert near.count() == 9
    assert set(rows) <= {1}  # The envelope alone.


def test_a_guard_keeps_rows_from_a_call(db):
    table = db.create_table("t", pa.table({"id": [0, 1, 2], "wkt": ["POINT (7 1)", "nonsense", None]}))
    x = "ST_X(ST_GeomFromText(wkt))"
    for guarded in [
        f"CASE WHEN wkt LIKE 'P%' THEN {x} ELSE -1 END",
        f"CASE id WHEN 1 THEN -1 WHEN 2 THEN -1 ELSE {x} END",
        f"CASE WHEN id > 0 THEN -1 WHEN {x} > 0 THEN if(id = 0, {x}, 0) END",
        f"coalesce(CASE WHEN id > 0 THEN -1 END, {x})",
    ]:
        assert table.assign(x=guarded).sort("id").to_arrow()["x"].to_pylist() == [7, -1, -1]
    assert table.filter(f"CASE WHEN id = ? THEN {x} > ? END", [0, 6]).count() == 1
    assert table.agg(x=f"sum({x}) FILTER (id <> 1)").to_arrow()["x"].to_pylist() == [7]
    with pytest.raises(gd.GeodistError, match="ParseException"):
        table.assign(x=f"CASE WHEN id < 2 THEN {x} END").to_arrow()


def test_dump_and_explode(db):
    shapes = shapely.from_wkt([MIXED[1:-1], None, "MULTIPOINT (EMPTY, (1 1), (50 50))", "POINT (3 3)"])
    table = db.create_table("t", frame(shapes), partition=gd.AdaptiveGrid(2))
    for parts in (table.explode(), table.assign(geometry="ST_Dump(geometry)")):
        assert parts.columns == table.columns
        assert sorted(parts.to_geopandas()["id"]) == [0, 0, 0, 2, 2, 3]
        assert parts.filter_bbox((40, 40, 60, 60)).count() == 1
    sizes = table.select(part="(ST_Dump(geometry)).geom", area="ST_Area(ST_Dump(geometry))")
    assert (sizes.crs, sorted(sizes.to_pandas()["area"])) == (table.crs, [0] * 5 + [2])


def test_places_along_lines_go_by_metres(db):
    lines = shapely.from_wkt(["LINESTRING (7 60, 8 60, 8 61)", "LINESTRING (179.5 -70, -179.5 -70, -179.5 -69.8)"])
    table = db.create_table("t", frame(lines, 4326))
    found = values(
        table,
        share="ST_Length(ST_LineSubstring(geometry, 0.1, 0.7)) / ST_Length(geometry)",
        back="ST_LineLocatePoint(geometry, ST_LineInterpolatePoint(geometry, 0.6))",
        slant="ST_Length(ST_ShortestLine(ST_StartPoint(geometry), 'LINESTRING (6 60, 7 61)'))",
        apart="ST_Distance(ST_StartPoint(geometry), 'LINESTRING (6 60, 7 61)')",
        kept="ST_Length(ST_Segmentize(geometry, '1 km')) / ST_Length(geometry)",
        edges="ST_Length(geometry) / (ST_NPoints(ST_Segmentize(geometry, '1 km')) - 1)",
    )
    np.testing.assert_allclose(found[["share", "back"]], 0.6, rtol=1e-4)
    assert found["slant"][0] == pytest.approx(found["apart"][0], rel=1e-4)
    np.testing.assert_allclose(found["kept"], 1, rtol=1e-4)
    assert found["edges"].max() < 1000


def metres_from(shape, places):
    """By brute force, from vertices along its edges."""
    paths = shapely.get_rings(shape) if isinstance(shape, shapely.Polygon) else [shape]
    xy = shapely.get_coordinates(paths)
    xy[:, 0] = np.unwrap(xy[:, 0], period=360)
    starts, ends = (xy[:-1], xy[1:]) if len(xy) > 1 else (xy, xy)
    low, high = np.zeros((len(places), len(starts), 1)), np.ones((len(places), len(starts), 1))
    for _ in range(6):
        shares = low + (high - low) * np.linspace(0, 1, 41)
        x, y = (starts[:, i, None] + (ends - starts)[:, i, None] * shares for i in (0, 1))
        metres = GEOD.inv(x, y, places[:, 0, None, None] + 0 * x, places[:, 1, None, None] + 0 * y)[2]
        best, step = np.take_along_axis(shares, metres.argmin(2)[..., None], 2), (high - low) / 40
        low, high = np.maximum(best - step, 0), np.minimum(best + step, 1)
    return metres.min((1, 2))


@pytest.mark.parametrize(
    ("wkt", "metres"),
    [
        ("POINT (7.4 51.5)", 100_000),
        ("POINT (179.9999 -20)", 500),
        ("POINT (40 89.7)", 100_000),
        ("POINT (0 -90)", 10),
        ("LINESTRING (7 51, 7.01 51.002, 7.02 51.01)", 10),
        ("LINESTRING (-10 40, 20 62, 21 50)", 100_000),
        ("LINESTRING (0 70, 3 71)", 50),
        ("LINESTRING (178 60, -178 61)", 20_000),
        ("LINESTRING (-15 89.5, 15 89.6)", 70_000),
        ("LINESTRING (10 70, 14 70.2, 14.1 70.21, 14.2 70.25)", 400_000),
        ("POLYGON ((0 40, 12 41, 6 55, 0 40))", 30_000),
        ("POLYGON ((176 -20, -176 -20, -176 -12, 176 -12, 176 -20))", -50_000),
    ],
)
def test_buffers_in_metres(db, wkt, metres):
    shape = shapely.from_wkt(wkt)
    table = db.create_table("t", frame([shape], 4326))
    found = values(table, zone=f"ST_Buffer(geometry, '{metres} m')", same=f"ST_Buffer(geometry, id + {metres})")
    [zone] = found["zone"]
    assert zone.is_valid and zone.equals(found["same"][0]) and shapely.box(-180, -90, 180, 90).covers(zone)
    places = shapely.get_coordinates(zone)
    places = places[(abs(places[:, 0]) < 180) & (abs(places[:, 1]) < 90)]
    np.testing.assert_allclose(metres_from(shape, places[:: len(places) // 150 + 1]), abs(metres), rtol=1e-4)
    assert zone.intersects(shapely.Point(shapely.get_coordinates(shape)[0])) == (metres > 0)
    if shape.geom_type == "Point":
        area = table.select(area=f"ST_Area(ST_Buffer(geometry, '{metres} m'))").to_arrow()["area"][0].as_py()
        assert area == pytest.approx(np.pi * metres**2, rel=0.01)


def test_a_cut_at_the_antimeridian_is_no_edge_to_shrink_from(db):
    shapes = [shapely.box(-180, -90, 180, -89), shapely.box(-180, -90, 180, 90)]
    cap, world = values(db.create_table("t", frame(shapes, 4326)), zone="ST_Buffer(geometry, '-4 km')")["zone"]
    assert cap.area == pytest.approx(360 * (90 + GEOD.fwd(0, -89, 180, 4000)[1]), rel=1e-5)
    assert world.equals(shapes[1])


def test_awkward_geometry_is_buffered_on_the_globe(db):
    shapes = awkward(1, 10, invalid=True)
    shapes = shapely.transform(shapes[~(abs(shapely.bounds(shapes)) > 99).any(axis=1)], lambda xy: xy / 20 + 50)
    found = values(db.create_table("t", frame(shapes, 4326)), zone="ST_Buffer(geometry, 900 * (id % 3 - 1))")
    solid = ~shapely.is_missing(shapes)
    assert found["zone"].isna().tolist() == (~solid).tolist() and found["zone"][solid].is_valid.all()
    grown = found[(found["id"] % 3 == 2) & found.is_valid & ~found.is_empty]
    assert grown["zone"].covers(grown.geometry).all()


def test_refusals(db):
    table = db.create_table("t", frame(shapely.from_wkt([BEND[1:-1]]), 4326))
    for call, message in [
        ("ST_Buffer(geometry, 5)", "'5 m' for metres"),
        ("ST_Buffer(geometry, '5 furlongs')", "Unknown unit"),
        ("ST_Buffer(geometry, '9000 km')", "5,000 km"),
        ("ST_Buffer(geometry, '5 m', 0)", "segments"),
        ("ST_Buffer(geometry, '5 m', 'endcap=flat')", "round caps"),
        ("ST_Buffer(geometry, '5 m', 'cap=flat')", "Did you mean 'endcap'"),
        ("ST_Buffer(geometry, '5 m', id)", "must be a constant"),
        ("ST_DWithin(geometry, geometry, '-1 m')", "not negative"),
        ("ST_DWithin(geometry, geometry, id - 1)", "not negative"),
        ("ST_Snap(geometry, geometry, '1 m')", "cannot be in metres"),
        ("ST_Segmentize(geometry, '1e-9 m')", "vertices"),
        ("ST_LineSubstring(geometry, 0.5, 1.5)", "from 0 to 1"),
        ("ST_LineInterpolatePoint(ST_Envelope(geometry), 0.5)", "single line"),
        ("ST_Buffer(ST_Scale(geometry, 1, 1000), '1 m')", "longitude and latitude"),
        ("ST_Transform(ST_Point(id, 1), 3857)", "no CRS"),
        ("ST_Union(geometry)", "is an aggregate"),
        ("ST_Collect(ST_Dump(geometry), ST_Dump(ST_Reverse(geometry)))", "only one geometry"),
        ("ST_GeomFromText(repeat('GEOMETRYCOLLECTION (', 500))", "nests collections"),
        ("ST_PointN(geometry)", r"takes \(geometry, integer\)"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            table.assign(x=call).to_arrow()


@pytest.mark.parametrize("lattice", [0, 3, 10])
def test_convex_hulls_are_those_of_geos_to_the_byte(lattice, monkeypatch):
    rng = np.random.default_rng(lattice)
    owners = np.repeat(np.arange(3000), rng.choice([1, 2, 3, 4, 7, 30, 64, 65], 3000))
    xy = rng.integers(lattice, size=(len(owners), 2)) / 10 if lattice else rng.normal(50, 1, (len(owners), 2))
    solid = shapely.multipoints(rng.random((5, 3)))
    shapes = np.r_[shapely.multipoints(xy, indices=owners), awkward(lattice, 300), [solid]]
    expected, asked, ask = shapely.convex_hull(shapes), [], shapely.convex_hull
    monkeypatch.setattr(shapely, "convex_hull", lambda some: (asked.append(len(some)), ask(some))[1])
    with gd.connect() as db:
        hulls = db.create_table("shapes", frame(shapes)).assign(geometry="ST_ConvexHull(geometry)")
        found = hulls.to_geopandas().sort_values("id").geometry
    assert list(shapely.to_wkb(found)) == list(shapely.to_wkb(expected))
    assert sum(asked) < (2800 if lattice else 1400)
