"""Spatial SQL, judged by DuckDB with shapely's functions, which tests every pair."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import shapely
from geometries import PARTITIONINGS, awkward, frame
from relations import rows_of, unordered

import geodist as gd

WINDOW = "ST_GeomFromText('POLYGON ((1 1, 7 2, 6 8, 2 6, 1 1))')"
PREDICATES = ["Intersects", "Within", "Contains", "Covers", "CoveredBy", "Touches", "Crosses", "ContainsProperly"]


def table(seed):
    shapes, rng = awkward(seed, 25), np.random.default_rng(seed)
    others = shapely.points(rng.uniform(0, 10, (len(shapes), 2)))
    found = frame(shapes, crs=None, k=rng.integers(0, 3, len(shapes)), r=rng.uniform(-0.5, 2, len(shapes)))
    return found.assign(raw=shapely.to_wkb(others), spot=found.geometry._constructor(others))


TABLES = {"a": table(1), "b": table(2)}


@pytest.fixture(scope="module")
def duck():
    def define(name, function, arguments, result):
        def call(*arrays):
            values = [
                shapely.from_wkb(a.to_pylist()) if k == "BLOB" else a.to_numpy()
                for a, k in zip(arrays, arguments, strict=True)
            ]
            found = function(*values)
            return pa.array(shapely.to_wkb(found) if result == "BLOB" else found, from_pandas=True)

        fixed = (lambda x: call(x)) if len(arguments) == 1 else (lambda x, y: call(x, y))
        connection.create_function(name, fixed, arguments, result, type="arrow", null_handling="special")

    with duckdb.connect(config={"threads": 1}) as connection:
        for name, each in TABLES.items():
            connection.from_arrow(pa.Table.from_pandas(each.to_wkb(flavor="iso"))).create(name)
        for name in PREDICATES:
            function = {"CoveredBy": "covered_by", "ContainsProperly": "contains_properly"}.get(name, name.lower())
            define(f"ST_{name}", getattr(shapely, function), ["BLOB", "BLOB"], "BOOLEAN")
        define("ST_Distance", shapely.distance, ["BLOB", "BLOB"], "DOUBLE")
        define("ST_Centroid", shapely.centroid, ["BLOB"], "BLOB")
        define("ST_GeomFromText", shapely.from_wkt, ["VARCHAR"], "BLOB")
        connection.execute("CREATE MACRO ST_DWithin(x, y, d) AS ST_Distance(x, y) <= d")
        connection.execute("CREATE MACRO ST_Disjoint(x, y) AS NOT ST_Intersects(x, y)")
        connection.execute("CREATE MACRO ST_GeomFromWKB(x) AS x")
        yield connection


@pytest.fixture(scope="module")
def databases():
    opened = []
    for layout in [(0, 0), (1, 2), (3, 4)]:
        opened.append(gd.connect())
        for (name, each), choice in zip(TABLES.items(), layout, strict=True):
            opened[-1].create_table(name, each, partition=PARTITIONINGS[choice])
    yield opened
    for each in opened:
        each.close()


CONDITIONS = [
    *(
        f"ST_{name}({'a.geometry, b.geometry' if i % 2 else 'b.geometry, a.geometry'})"
        for i, name in enumerate(PREDICATES)
    ),
    "ST_ContainsProperly(b.geometry, a.spot)",
    "ST_Within(ST_GeomFromWKB(a.raw), ST_GeomFromWKB(b.geometry))",
    "ST_Intersects(a.geometry, ST_Centroid(b.geometry))",
    "ST_Intersects(a.geometry, b.geometry) AND a.k = b.k",
    "a.id < b.id AND ST_Intersects(a.geometry, b.geometry) AND b.k > 0 AND a.k < 2",
    "ST_DWithin(a.geometry, b.spot, 0.7)",
    "ST_DWithin(a.spot, b.spot, a.r)",
    "ST_DWithin(a.spot, b.geometry, b.r)",
    "ST_Distance(a.geometry, b.geometry) < 1",
    "ST_Distance(a.geometry, b.spot) BETWEEN 0.5 AND 1.5",
    "ST_Contains(a.geometry, b.spot) = true AND ST_Intersects(a.geometry, b.spot) IS TRUE",
    "(ST_Contains(a.geometry, b.geometry) OR ST_Touches(b.geometry, a.geometry))",
    "NOT ST_Disjoint(a.geometry, b.geometry)",
    "b.r >= ST_Distance(a.spot, b.spot) AND a.k + 1 = b.k",
]
SHAPES = [
    "SELECT a.id, b.id FROM a, b WHERE {}",
    "SELECT a.id, b.id, b.geometry FROM a LEFT JOIN b ON {}",
    "SELECT a.id, a.spot, b.id FROM a RIGHT JOIN b ON {}",
    "SELECT a.id, a.geometry, b.id, b.geometry FROM a FULL JOIN b ON {}",
    "SELECT id FROM a WHERE EXISTS (FROM b WHERE {})",
    "SELECT id FROM a WHERE NOT EXISTS (FROM b WHERE {})",
    "SELECT id, (SELECT count(*) FROM b WHERE {}) FROM a",
]


def check(db, duck, text):
    found = db.sql(text)
    assert unordered(rows_of(found)) == unordered(duck.execute(text).fetchall()), text
    return found.explain()


@pytest.mark.parametrize("number", range(len(CONDITIONS)))
def test_joins_use_the_index(databases, duck, number):
    for place, shape in enumerate(SHAPES):
        steps = check(databases[(number + place) % 3], duck, shape.format(CONDITIONS[number]))
        assert "Spatial join" in steps
        assert "Cross" not in steps


@pytest.mark.parametrize(
    ("text", "step"),
    [
        (f"SELECT id FROM a WHERE ST_Contains({WINDOW}, geometry) AND k = 1", "Filter geometry within"),
        (f"SELECT id FROM a WHERE ST_ContainsProperly({WINDOW}, geometry)", "Filter geometry within"),
        (f"SELECT id FROM a WHERE ST_Intersects(ST_GeomFromWKB(raw), {WINDOW})", "Filter geometry"),
        (f"SELECT id FROM (SELECT id, spot AS s FROM a) WHERE ST_Within(s, {WINDOW})", "Filter geometry"),
        (f"SELECT id FROM a WHERE ST_DWithin({WINDOW}, geometry, 1.1)", "Spatial join semi"),
        (f"SELECT id FROM a WHERE ST_Distance(geometry, {WINDOW}) < 1.1", "Spatial join semi"),
        (f"SELECT id FROM a WHERE ST_Distance(geometry, {WINDOW}) < 0", "Filter"),
        (f"SELECT id FROM a WHERE ST_Distance(geometry, {WINDOW}) > 1", "Filter"),
        (f"SELECT id FROM a WHERE k = 0 OR ST_Within(geometry, {WINDOW})", "Filter"),
        (f"SELECT a.id, b.id FROM a LEFT JOIN b ON a.id = b.k WHERE ST_Within(b.spot, {WINDOW})", "Filter geometry"),
        (f"SELECT a.id, b.id FROM a LEFT JOIN b ON a.id = b.k AND ST_Within(a.spot, {WINDOW})", "Filter geometry"),
        ("SELECT id FROM a WHERE ST_DWithin(geometry, (SELECT spot FROM b WHERE id = 3), 2)", "Spatial join"),
        ("SELECT id FROM a WHERE ST_Intersects(geometry, (SELECT spot FROM b WHERE id < 0))", "Spatial join"),
        (f"SELECT a.id, n FROM a JOIN (VALUES (1, {WINDOW}), (2, NULL)) v(n, g) ON ST_Within(a.spot, g)", "Spatial"),
        ("SELECT id, k = 1 OR EXISTS (FROM b WHERE ST_Contains(b.geometry, a.spot)) FROM a", "Spatial join"),
        ("SELECT id, (SELECT min(ST_Distance(a.spot, b.spot)) FROM b WHERE b.k = a.k) FROM a", "Hash join"),
        (
            "SELECT a.id, b.id, c.id FROM b, b c, a WHERE ST_Within(a.spot, b.geometry) "
            "AND ST_Touches(c.geometry, a.geometry) AND b.id <> c.id",
            "Spatial join",
        ),
        ("SELECT id, (SELECT b.geometry FROM b WHERE b.id = a.id + 9) FROM a", "Hash join"),
        ("SELECT geometry FROM a UNION SELECT spot FROM b UNION SELECT NULL", "Union"),
        ("SELECT id, lag(geometry) OVER (PARTITION BY k ORDER BY id) FROM a", "Window"),
    ],
)
def test_other_spatial_queries(databases, duck, text, step):
    for db in databases:
        steps = check(db, duck, text)
        assert step in steps
        assert "Cross" not in steps


def test_nearest_neighbours_are_found_before_they_are_filtered(databases, duck):
    def expected(rows="b", condition="true"):
        distance = "ST_Distance(a.spot, b.spot)"
        rank = f"rank() OVER (PARTITION BY a.id ORDER BY {distance})"
        pairs = f"SELECT a.id, b.id, {distance}, b.k FROM a, {rows} b QUALIFY {rank} <= 3"
        return unordered(duck.execute(f"FROM ({pairs}) WHERE {condition}").fetchall())

    def found(db, rest):
        return unordered(rows_of(db.sql(f"SELECT a.id, b.id, ST_Distance(a.spot, b.spot), b.k FROM {rest}")))

    after, before = expected(condition="k = 1"), expected("(FROM b WHERE k = 1)")
    assert after != before
    for db in databases:
        assert found(db, "a JOIN b ON ST_KNN(a.spot, b.spot, 3, FALSE)") == expected()
        assert found(db, "b JOIN a ON ST_KNN(a.spot, b.spot, 3) WHERE b.k = 1") == after
        assert found(db, "b, a WHERE b.k = 1 AND ST_KNN(a.spot, b.spot, 3)") == after
        assert found(db, "a JOIN b ON b.k = 1 AND ST_KNN(a.spot, b.spot, 3)") == after
        assert found(db, "a JOIN (FROM b WHERE k = 1) b ON ST_KNN(a.spot, b.spot, 3)") == before
        kept = found(db, "a LEFT JOIN b ON ST_KNN(a.spot, b.spot, 3) AND b.k = 1")
        assert [row for row in kept if not row[1][0]] == after
        assert len({row[0] for row in kept}) == len(TABLES["a"])


def test_on_the_globe(db):
    db.create_table("home", frame([shapely.Point(7.45, 51.5)], crs=4326))
    db.create_table("shop", frame([shapely.Point(7.46, 51.5), shapely.Point(7.45, 51.508)], crs=4326))

    def shops(condition, params=None):
        text = f"SELECT s.id FROM home h, shop s WHERE {condition} ORDER BY 1"
        return [number for (number,) in rows_of(db.sql(text, params))]

    # The first shop is 694 m east, and the second 890 m north.
    assert shops("ST_KNN(h.geometry, s.geometry, 1)") == shops("ST_KNN(h.geometry, s.geometry, 1, TRUE)") == [0]
    assert shops("ST_KNN(h.geometry, s.geometry, 1, FALSE)") == [1]
    assert shops("ST_DWithin(h.geometry, s.geometry, '0.7 km')") == [0]
    assert shops("ST_DWithin(h.geometry, s.geometry, '0.009 deg')") == [1]
    assert shops("ST_Distance(h.geometry, s.geometry) < 700") == [0]
    assert shops("ST_DWithin(s.geometry, ?, ?)", [shapely.Point(7.45, 51.5), "700 m"]) == [0]
    with pytest.raises(gd.GeodistError, match="needs a unit"):
        shops("ST_DWithin(h.geometry, s.geometry, 700)")


def test_geometry_stays_geometry(db):
    db.create_table("t", frame([shapely.MultiPoint([(0, 0), (1, 1)]), shapely.Point(2, 2)]))
    db.create_table("u", frame([shapely.Point(2, 2)], crs=4326))
    for text in ("FROM t", "SELECT lead(geometry) OVER (ORDER BY id) FROM t", "FROM t EXCEPT FROM t WHERE id = 0"):
        assert db.sql(text).to_geopandas().crs == 25832
    assert rows_of(db.sql("SELECT ST_X((ST_Dump(geometry)).geom) AS x FROM t ORDER BY x")) == [(0,), (1,), (2,)]
    assert "Filter geometry" in db.sql("FROM t WHERE ST_Intersects(geometry, 'POINT (2 2)')").explain()
    assert db.sql("FROM t WHERE ST_Equals('POINT (2 2)'::GEOMETRY, geometry)").count() == 1
    for made in ("ST_Union(geometry)", "ST_Collect(geometry)", "ST_Collect(array_agg(geometry))"):
        text = f"SELECT ST_NumGeometries({made}) AS n, {made} AS all_points FROM t HAVING count(*) > 1"
        assert db.sql(text).to_geopandas().all_points.count_coordinates().tolist() == [3]
    assert db.sql("SELECT id, ST_Dump(geometry) AS part FROM t").to_geopandas().part.x.sum() == 3
    assert rows_of(db.sql("DESCRIBE t"))[-1] == ("geometry", "GEOMETRY", "EPSG:25832")
    refused = {
        "FROM t JOIN u ON ST_Intersects(t.geometry, u.geometry)": "CRS mismatch",
        "FROM t WHERE ST_Within(geometry, ST_SetSRID(ST_Point(1, 1), 4326))": "CRS mismatch",
        "FROM t WHERE ST_DWithin(geometry, ST_Point(1, 1), DATE '2020-01-01')": "ST_DWithin takes",
        "FROM t UNION ALL FROM u": "CRS mismatch",
        "FROM t JOIN u ON ST_Intersects(t.geometry, u.id)": "takes geometry",
        "FROM t WHERE ST_KNN(geometry, geometry, 1)": "ST_KNN",
        "FROM t x JOIN t y ON ST_KNN(x.geometry, y.geometry, 0)": "k of ST_KNN",
        "FROM t x FULL JOIN t y ON ST_KNN(x.geometry, y.geometry, 1)": "not supported",
    }
    for text, message in refused.items():
        with pytest.raises(gd.GeodistError, match=message):
            db.sql(text)


@pytest.mark.parametrize(
    ("pattern", "is_indexed"), [("T********", True), ("F***T****", True), ("F**0*****", True), ("FFT******", False)]
)
def test_a_pattern_that_needs_contact_uses_the_index(databases, pattern, is_indexed):
    condition = f"ST_Relate(a.geometry, b.geometry, '{pattern}')"
    found = databases[1].sql(f"SELECT a.id, b.id FROM a, b WHERE {condition}")
    every_pair = databases[1].sql(f"SELECT a.id, b.id FROM a, b WHERE {condition}::INT = 1")
    assert unordered(rows_of(found)) == unordered(rows_of(every_pair))
    assert ("Cross" not in found.explain()) == is_indexed


def test_casts_and_text_beside_geometry():
    with gd.connect() as db:
        db.create_table("t", frame(shapely.from_wkt(["POINT (7 51)", "POINT (7 51.001)", None]), crs=4326))
        texts = "SELECT geometry::TEXT, coalesce(geometry, 'POINT (0 0)')::GEOMETRY::TEXT FROM t ORDER BY id OFFSET 1"
        assert rows_of(db.sql(texts)) == [("POINT (7 51.001)",) * 2, (None, "POINT (0 0)")]
        chosen = "SELECT ST_X(CASE WHEN id = 0 THEN geometry WHEN id = 1 THEN 'POINT (1 2)' END) FROM t ORDER BY id"
        assert rows_of(db.sql(chosen)) == [(7,), (1,), (None,)]
        guarded = "SELECT CASE WHEN id > 9 THEN ST_GeomFromText(id::TEXT)::TEXT END FROM t"
        assert rows_of(db.sql(guarded)) == [(None,)] * 3
        near = "FROM t a, t b WHERE ST_DWithin(a.geometry::GEOGRAPHY, b.geometry::GEOGRAPHY, ?)"
        assert [db.sql(near, [metres]).count() for metres in (110, 112.5)] == [2, 4]
        assert "Cross" not in db.sql(near, [1]).explain()
        assert db.sql("FROM t WHERE ST_Within(geometry, ST_Buffer(ST_Point(7, 51)::GEOGRAPHY, 50))").count() == 1
        listed = "SELECT ST_Length(ST_MakeLine(l[:]))::INT FROM (SELECT list(geometry ORDER BY id) AS l FROM t)"
        assert rows_of(db.sql(listed)) == [(111,)]
        either = "FROM t a, t b WHERE ST_Within(a.geometry, b.geometry) OR ST_Touches(a.geometry, b.geometry)"
        assert db.sql(either).count() == 2
        assert db.sql("FROM t WHERE ST_Relate('POINT (7 51)', geometry, '0********')").count() == 1
        for text, cause in {
            listed.replace("[:]", ""): "For the list in each row",
            "SELECT ST_Transform(geometry, 25832)::GEOGRAPHY FROM t": "EPSG:25832 is not",
            "SELECT TRY_CAST('x' AS GEOMETRY)": "not supported",
            "FROM t WHERE geometry && ST_Point(7, 51)": "Use ST_Intersects",
            "FROM t ORDER BY geometry <-> ST_Point(7, 51)": "Use ST_Distance",
            "SELECT ST_Union(geometry) OVER () FROM t": "over a window",
            "SELECT (ST_Dump(geometry)).path FROM t": "no 'path'",
        }.items():
            with pytest.raises(gd.GeodistError, match=cause):
                db.sql(text)


@pytest.mark.parametrize("condition", ["ST_Equals(geometry, 'POINT EMPTY')", "ST_Equals('POINT EMPTY', geometry)"])
def test_an_empty_constant_equals_the_empty_rows(db, condition):
    db.create_table("t", frame(shapely.from_wkt(["POINT (7 51)", "POLYGON EMPTY", None])))
    assert rows_of(db.sql(f"SELECT id FROM t WHERE {condition}")) == [(1,)]
    assert rows_of(db["t"].filter(condition).select("id")) == [(1,)]


@pytest.mark.parametrize(
    "query",
    [
        *(f"SELECT a.id, b.id FROM a {how} JOIN b ON {{}}" for how in ("INNER", "LEFT", "RIGHT", "FULL")),
        *(f"SELECT a.id, b.id FROM a {how} JOIN b ON {{}} AND a.k = b.k" for how in ("INNER", "FULL")),
        "SELECT a.id, b.id FROM a LEFT JOIN b ON {} AND a.id < b.id",
        "SELECT ST_AsText(a.geometry), ST_SRID(b.geometry) FROM a, b WHERE {}",
        *(f"SELECT id FROM a WHERE {test} (FROM b WHERE {{}})" for test in ("EXISTS", "NOT EXISTS")),
    ],
)
@pytest.mark.parametrize("shape", ["b.geometry", "ST_Centroid(b.geometry)"])
def test_a_join_pairs_empty_geometries_as_the_expression_does(db, query, shape):
    shapes = shapely.from_wkt(["POINT (7 51)", "POLYGON EMPTY", None, "POINT EMPTY", "POINT (8 51)"])
    db.create_table("a", frame(shapes, k=[0, 0, 0, 1, 0]), partition=gd.AdaptiveGrid(2))
    db.create_table("b", frame(shapes[:4], k=[0, 2, 0, 1]), partition=gd.AdaptiveGrid(2))
    condition = f"ST_Equals(a.geometry, {shape})"
    indexed, plain = (db.sql(query.format(each)) for each in (condition, f"coalesce({condition}, false)"))
    assert "Spatial join" in indexed.explain()
    assert "Spatial join" not in plain.explain()
    assert unordered(rows_of(indexed)) == unordered(rows_of(plain))


def test_habits_from_postgis(db):
    db.create_table("t", frame(shapely.points([(7, 51), (7.1, 51)]), 4326))
    near = "SELECT id FROM t WHERE ST_Intersects(geometry, ST_Buffer({}))"
    assert rows_of(db.sql(near.format("ST_Point(7, 51, 4326), '1 km'"))) == [(0,)]
    with pytest.raises(gd.GeodistError, match="no CRS, and its coordinates cannot be in EPSG:4326"):
        db.sql("FROM t WHERE ST_Intersects(geometry, ST_Point(400000, 5700000))").count()
    heights = "SELECT max(ST_Z(ST_MakePoint(ST_X(ST_Point(1, ?, 4326)), 2, id + ?))) FROM t"
    assert rows_of(db.sql(heights, [2, 3])) == rows_of(db.sql("SELECT ST_Z(st_makepoint(1, 2, 4))")) == [(4,)]
    last = db.sql("SELECT (array_agg(geometry ORDER BY id))[2] AS g FROM t").to_geopandas()
    assert (last.crs, last.geometry.tolist()) == (4326, [shapely.Point(7.1, 51)])
    assert db.sql("SELECT geom FROM (SELECT (ST_Dump(geometry)).geom FROM t)").count() == 2
    with pytest.raises(gd.GeodistError, match=r"(?i)to_char.*strftime"):
        db.sql("SELECT to_char(DATE '2024-01-05' + id::INT, 'YYYY-MM') FROM t")
