"""Each predicate gives GEOS's answer."""

from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from geometries import awkward, brute_force, frame, near_edges, pairs, star

import geodist as gd
from geodist.geometry.joins import pairs as join
from geodist.geometry.joins.predicates import PREDICATES


@pytest.mark.parametrize("invalid", [False, True])
@pytest.mark.parametrize("seed", range(0, 12, 2))
def test_awkward_geometries(db, seed, invalid):
    left = awkward(seed, invalid=invalid)
    right = np.concatenate([awkward(seed + 1, 40, invalid), left[:10], near_edges(left, seed)])
    if seed % 4:
        left, right = right, left
    a, b = db.create_table("a", frame(left)), db.create_table("b", frame(right))
    for predicate in PREDICATES:
        assert pairs(a.sjoin(b, predicate=predicate)) == brute_force(left, right, predicate), predicate


def test_many_small_rows_against_large_shapes(db, tune):
    """Reaches deep trees, whole nodes inside a polygon, and joins that stop and go on."""
    tune(spatial_batch_pairs=3000)
    rng = np.random.default_rng(0)
    holes = [star(rng, np.array([x, y]), 0.1, 9) for x in (-0.9, -0.3, 0.3, 0.9) for y in (-0.9, -0.3, 0.3, 0.9)]
    islands = [shapely.Polygon(star(rng, np.array([x, y]), 0.4, 70)) for x in range(-5, 5) for y in range(-5, 5)]
    angles = np.linspace(0, 2 * np.pi, 5000, endpoint=False)
    coast = (4 + np.sin(40 * angles)[:, None] / 3) * np.c_[np.cos(angles), np.sin(angles)]
    large = np.array([shapely.Polygon(coast, holes), shapely.multipolygons(islands), shapely.LineString(coast)])
    points = shapely.points(np.concatenate([rng.uniform(-6, 6, (9000, 2)), coast[::50]]))
    small = np.concatenate([points, shapely.buffer(points[:600], 0.05, quad_segs=1)])
    a, b = db.create_table("a", frame(small)), db.create_table("b", frame(large))
    shapely.prepare(large)
    for predicate in ("intersects", "contains", "covers", "contains_properly", "touches"):
        assert pairs(b.sjoin(a, predicate=predicate)) == brute_force(large, small, predicate), predicate


@pytest.mark.parametrize("origin", [0.0, 5.7e6])
def test_long_lines_that_run_side_by_side(db, origin):
    """Their edges meet a few at a time: crossing, sharing vertices, or a few ulps apart."""
    rng = np.random.default_rng(1)
    walks = origin + rng.normal(size=(12, 150, 2)).cumsum(axis=1)
    nudged = walks + rng.integers(-3, 4, walks.shape) * np.spacing(walks)
    middles = (walks[:, 1:] + walks[:, :-1]) / 2
    stubs = np.stack([middles, middles + rng.normal(0, 0.01, middles.shape)], axis=2)[:, ::10].reshape(-1, 2, 2)
    left = shapely.linestrings(walks)
    others = (nudged[:, 40:43], walks[:, 70:] + 0.001, walks[:, 149:100:-7], walks[:, :20] + 5, stubs)
    right = np.concatenate([shapely.linestrings(vertices) for vertices in others])
    a, b = db.create_table("a", frame(left)), db.create_table("b", frame(right))
    for predicate in ("intersects", "crosses", "touches"):
        assert pairs(a.sjoin(b, predicate=predicate)) == brute_force(left, right, predicate), predicate


def test_kernels_decide_intersects_and_point_in_polygon_alone(db, monkeypatch):
    lattice = shapely.points(np.mgrid[0:9, 0:9].reshape(2, -1).T)
    areas = np.array(
        [shapely.box(1, 1, 7, 7) - shapely.box(3, 3, 5, 5), shapely.box(0, 0, 2, 2) | shapely.box(6, 6, 8, 8)]
    )
    mixed = np.concatenate([lattice, areas, shapely.boundary(areas), [shapely.multipoints(lattice[::7])]])
    points, polygons = db.create_table("points", frame(lattice)), db.create_table("areas", frame(areas))
    everything = db.create_table("mixed", frame(mixed))
    monkeypatch.setattr(join, "decide", lambda *_: pytest.fail("GEOS was asked"))
    assert pairs(everything.sjoin(everything)) == brute_force(mixed, mixed, "intersects")
    for predicate in PREDICATES:
        assert pairs(points.sjoin(polygons, predicate=predicate)) == brute_force(lattice, areas, predicate)
        assert pairs(polygons.sjoin(points, predicate=predicate)) == brute_force(areas, lattice, predicate)


def test_kernels_decide_a_line_that_leaves_an_area_alone(db, monkeypatch):
    lines = shapely.from_wkt(["LINESTRING (1 1, 2 3, 9 2, 3 1)", "LINESTRING (1 2, 2 2)", "LINESTRING (9 9, 1 3)"])
    areas = np.array([shapely.box(0, 0, 4, 4) | shapely.box(0, 0, 10, 0.5) | shapely.box(0, 0, 0.5, 10)])
    a, b = db.create_table("lines", frame(lines)), db.create_table("areas", frame(areas))
    monkeypatch.setattr(join, "decide", lambda *_: pytest.fail("GEOS was asked"))
    for predicate, converse in (("within", "contains"), ("crosses", "crosses"), ("touches", "touches")):
        assert pairs(a.sjoin(b, predicate=predicate)) == brute_force(lines, areas, predicate)
        assert pairs(b.sjoin(a, predicate=converse)) == brute_force(areas, lines, converse)


@pytest.mark.parametrize("scale", [1e-160, 1e-9, 1e12])
def test_extreme_magnitudes(db, scale):
    shapes = shapely.transform(awkward(4, 25)[:25], lambda xy: xy * scale)
    table = db.create_table("t", frame(shapes), partition=gd.AdaptiveGrid(3))
    assert pairs(table.sjoin(table)) == brute_force(shapes, shapes, "intersects")


def test_jts_cases(db, data):
    cases = [case for file in sorted(data.glob("conf-jts/*/*.xml")) for case in ElementTree.parse(file).iter("case")]
    texts = [[" ".join(case.findtext(side).split()) for side in "ab"] for case in cases if case.find("b") is not None]
    left, right = shapely.from_wkt(texts).T
    assert len(left) > 100
    a, b = db.create_table("a", frame(left)), db.create_table("b", frame(right), partition=gd.AdaptiveGrid(4))
    solid = ~shapely.is_empty(left) & ~shapely.is_empty(right)
    for predicate in PREDICATES:
        expected = np.flatnonzero(getattr(shapely, predicate)(left, right) & solid).tolist()
        found = pairs(a.sjoin(b, predicate=predicate).filter("id = id_right"))
        assert [row for row, _ in found] == expected, predicate
