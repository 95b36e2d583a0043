"""Values that a real PostGIS gives, and GEOS's faults on collections. `make test-postgis` tries many more."""

import numpy as np
import pytest
import shapely
from geometries import frame, pairs

import geodist as gd

BOW_TIE = "'POLYGON ((0 0, 6 6, 6 0, 0 6, 0 0))'"
MEASURED = "'LINESTRING M (0 0 1, 2 0.1 2, 4 0 3, 4 0 3, 4 4 7)'"
MIXED = "'GEOMETRYCOLLECTION (POINT (9 9), LINESTRING (0 0, 5 0), POLYGON ((0 0, 3 0, 3 3, 0 3, 0 0)))'"
NOTCHED = "'POLYGON ((0 0, 9 0, 9 9, 5 9, 4.5 1, 4 9, 0 9, 0 0), (1 1, 2 1, 2 2, 1 2, 1 1))'"
TWO_LINES = "'MULTILINESTRING ((0 0, 2 0), (0 1, 6 1))'"


@pytest.fixture(scope="module")
def empty():
    with gd.connect() as db:
        yield db


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (f"ST_Simplify({BOW_TIE}, 0.1)", BOW_TIE[1:-1]),
        (f"ST_Simplify({BOW_TIE}, 50)", None),
        (f"ST_Simplify({MEASURED}, 0.5)", "LINESTRING M (0 0 1, 4 0 3, 4 4 7)"),
        ("ST_Simplify('MULTILINESTRING ((0 0, 1 0, 2 0))', 1)", "MULTILINESTRING ((0 0, 2 0))"),
        (f"ST_NPoints(ST_Segmentize({BOW_TIE}, 6))", 7),
        ("ST_Segmentize('LINESTRING M (0 0 1, 0 0 1, 2 0 3)', 1)", "LINESTRING M (0 0 1, 1 0 2, 2 0 3)"),
        (f"ST_NPoints(ST_RemoveRepeatedPoints({MEASURED}))", 4),
        (f"ST_RemoveRepeatedPoints({MEASURED}, 50)", "LINESTRING M (0 0 1, 4 4 7)"),
        (f"ST_NPoints(ST_RemoveRepeatedPoints({BOW_TIE}, 50))", 4),
        ("ST_NPoints(ST_RemoveRepeatedPoints('MULTIPOINT (1 1, 5 5, 1 1, 5 5.1)', 0.2))", 2),
        ("ST_Force3D('POINT ZM (1 2 3 4)')", "POINT Z (1 2 3)"),
        ("ST_Force3D('LINESTRING M (1 2 3, 4 5 6)', 9)", "LINESTRING Z (1 2 9, 4 5 9)"),
        ("ST_M(ST_Transform('SRID=4326;POINT M (7 51 8)', 25832))", 8),
        ("ST_FlipCoordinates('MULTIPOINT ZM ((1 2 3 4))')", "MULTIPOINT ZM ((2 1 3 4))"),
        ("ST_MakeLine('POINT Z (1 2 3)', 'POINT M (4 5 6)')", "LINESTRING ZM (1 2 3 0, 4 5 0 6)"),
        ("ST_Points('LINESTRING M (1 2 3, 4 5 6)')", "MULTIPOINT M ((1 2 3), (4 5 6))"),
        ("ST_HasM(ST_Union('POINT M (1 2 3)', 'POINT (4 5)'))", False),
        ("ST_LineInterpolatePoint('LINESTRING M (0 0 2, 4 0 6)', 0.25)", "POINT M (1 0 3)"),
        (f"ST_AsText(ST_LineSubstring({TWO_LINES}, 0.125, 0.5), 9)", "MULTILINESTRING ((1 0, 2 0), (0 1, 2 1))"),
        ("ST_Collect(NULL, 'LINESTRING (0 0, 1 1)')", "LINESTRING (0 0, 1 1)"),
        (f"ST_StartPoint({BOW_TIE})", "POINT (0 0)"),
        ("ST_GeometryN('LINESTRING EMPTY', 1)", None),
        (f"ST_IsSimple({MIXED})", True),
        (f"ST_IsSimple(ST_Collect({MIXED}, {BOW_TIE}))", False),
        ("ST_IsClosed('LINESTRING Z (0 0 0, 1 0 0, 1 1 0, 0 0 5)')", False),
        (f"ST_NumGeometries(ST_Boundary({MIXED}))", 3),
        (f"ST_CollectionExtract({BOW_TIE}, 3)", BOW_TIE[1:-1]),
        ("ST_Envelope('MULTIPOINT (3 1, 0 1)')", "LINESTRING (0 1, 3 1)"),
        ("ST_MakeEnvelope(0, 1, 2, 3)", "POLYGON ((0 1, 0 3, 2 3, 2 1, 0 1))"),
        ("ST_Expand('POINT Z (0 0 5)', 1)", "POLYGON Z ((-1 -1 4, -1 1 4, 1 1 6, 1 -1 6, -1 -1 4))"),
        ("ST_MinimumBoundingCircle('MULTIPOINT (2 2, 2 2)')", "POINT (2 2)"),
        (f"ST_Covers(ST_ConcaveHull({NOTCHED}, 0), {NOTCHED})", True),
        (f"ST_Area(ST_ConcaveHull({NOTCHED}, 0.5))", 80),
        ("ST_BuildArea('LINESTRING (0 0, 1 1)')", None),
        (f"ST_IsEmpty(ST_LineMerge({BOW_TIE}))", True),
        (f"ST_Union({TWO_LINES}, 'POINT EMPTY')", TWO_LINES[1:-1]),
        ("ST_NPoints(ST_Split('GEOMETRYCOLLECTION (LINESTRING (0 0, 2 0))', 'POINT M (1 0 5)'))", 4),
        (f"ST_Relate({MIXED}, 'POLYGON ((1 1, 2 1, 1 2, 1 1))')", "212FF1FF2"),
        (f"ST_Relate({MIXED}, 'POINT (1 1)', 't*****ff*')", True),
        ("ST_AsText('POINT (0.04 -0.4)', 0)", "POINT (0 0)"),
    ],
)
def test_values(empty, call, expected):
    [found] = empty.sql(f"SELECT {call}").to_arrow()[0].to_pylist()
    assert (shapely.from_wkb(found).wkt if isinstance(found, bytes) else found) == expected


def test_a_bounding_circle_covers_its_geometry(db):
    rng = np.random.default_rng(0)
    xy = rng.integers(0, 9, (300, 3, 2)) * rng.choice([1e-3, 1, 1e3], (300, 1, 1)) + rng.choice([0, 6e6], (300, 1, 1))
    table = db.create_table("t", frame(shapely.multipoints(xy)))
    assert table.filter("ST_Covers(ST_MinimumBoundingCircle(geometry), geometry)").count() == 300


def on_a_lattice(rng, count):
    """Points, straight lines and boxes on whole numbers, most of them in collections."""

    def part():
        corner, (width, height) = rng.integers(0, 6, 2), rng.integers(1, 4, 2)
        line = shapely.LineString([corner, corner + np.eye(2)[rng.integers(2)] * width])
        return [shapely.Point(corner), line, shapely.box(*corner, corner[0] + width, corner[1] + height)][
            rng.integers(3)
        ]

    sizes = rng.integers(0, 5, count)
    return np.array([shapely.GeometryCollection([part() for _ in range(size)]) if size else part() for size in sizes])


def cells(shapes):
    """Which of the lattice's corners, edges and squares each shape holds."""
    found = np.zeros((len(shapes), 400), bool)
    parts, owners = shapely.get_parts(shapes, return_index=True)
    samples = shapely.points(np.mgrid[0:10:0.5, 0:10:0.5].reshape(2, -1).T)
    hits, places = shapely.STRtree(samples).query(parts, "intersects")
    found[owners[hits], places] = True
    return found.reshape(-1, 20, 20)


def closed(held):
    for view in (held, held.swapaxes(1, 2)):
        view[:, ::2] |= view[:, 1::2]
        view[:, 2::2] |= view[:, 1:-1:2]
    return held


def test_set_operations_on_collections(db):
    a, b = on_a_lattice(np.random.default_rng(0), 1200).reshape(2, -1)
    table, ours, theirs = db.create_table("t", frame(a).assign(b=frame(b).geometry)), cells(a), cells(b)
    for name, expected in {
        "ST_Intersection": ours & theirs,
        "ST_Union": ours | theirs,
        "ST_Difference": closed(ours & ~theirs),
        "ST_SymDifference": closed(ours ^ theirs),
    }.items():
        found = table.select("id", geometry=f"{name}(geometry, b)").sort("id").to_geopandas().geometry
        assert (cells(found) == expected).all(), name
    united = table.assign(k="id // 3").dissolve("k", {}).sort("k").to_geopandas().geometry
    assert (cells(united) == ours.reshape(-1, 3, 20, 20).any(axis=1)).all()


@pytest.mark.parametrize("seed", range(6))
def test_overlay_clip_and_joins_of_collections(db, seed):
    shapes = on_a_lattice(np.random.default_rng(seed), 153)
    left, right = db.create_table("a", frame(shapes[3:])), db.create_table("b", frame(shapes[:3]))
    ours, theirs = cells(shapes[3:]), cells(shapes[:3])
    for table, expected in [
        (left.overlay(right, "difference", keep_geom_type=False), closed(ours & ~theirs.any(axis=0))),
        (left.overlay(right, "intersection", keep_geom_type=False), ours & theirs.any(axis=0)),
        (left.clip(right, keep_geom_type=False), ours & theirs.any(axis=0)),
    ]:
        rows, found = table.to_geopandas(), np.zeros_like(ours)
        np.logical_or.at(found, rows["id"].to_numpy(), cells(rows.geometry))
        assert (found == expected).all()
    covering = np.argwhere((ours[:, None] | ~ours[None]).all(axis=(2, 3)))
    assert pairs(left.sjoin(left, predicate="covers")) == sorted(map(tuple, covering.tolist()))
