"""Distances, lengths and areas: GEOS's in the plane, and pyproj's on densified geometry on the globe."""

import numpy as np
import pyproj
import pytest
import shapely
from geometries import awkward, near_edges

from geodist.batches import measuring
from geodist.batches.batch import Values
from geodist.errors import GeodistError
from geodist.geometry.globe.antimeridian import wrapped
from geodist.geometry.wkb import from_objects

GEOD = pyproj.Geod(ellps="WGS84")


def values(geometries):
    return Values.of(from_objects(np.asarray(geometries)))


def all_pairs(a, b):
    i, j = np.indices((len(a), len(b)), np.int32).reshape(2, -1)
    return values(a)._replace(rows=i), values(b)._replace(rows=j)


@pytest.mark.parametrize("seed", range(6))
def test_planar_measures_equal_geos(seed):
    a, b = awkward(seed, 40, invalid=True), awkward(seed + 6, 30, invalid=True)
    b = np.concatenate([b, near_edges(a, seed)])
    expected = shapely.distance(a[:, None], b[None, :]).ravel()
    np.testing.assert_allclose(measuring.distances(*all_pairs(a, b), False), expected, rtol=1e-14, atol=1e-14)
    for limit in (0, 1, 2**0.5, 40):
        assert (measuring.within_distance(*all_pairs(a, b), limit, False) == (expected <= limit)).all()
    np.testing.assert_allclose(measuring.areas(values(a), False), shapely.area(a), rtol=1e-12)
    both = measuring.lengths(values(a), False) + measuring.perimeters(values(a), False)
    np.testing.assert_allclose(both, shapely.length(a), rtol=1e-12)


def test_points_agree_with_pyproj_to_a_millimetre():
    rng, n = np.random.default_rng(0), 60_000
    x, y = (
        rng.uniform(-180, 180, n),
        rng.choice([-1, 1], n) * np.r_[rng.uniform(0, 90, n // 2), [0, 90, 89.99] * 10_000],
    )
    metres = np.where(rng.random(n) < 0.7, 10 ** rng.uniform(-3, 7.3, n), rng.uniform(19.9e6, 20.01e6, n))
    far_x, far_y, _ = GEOD.fwd(x, y, rng.choice([*rng.uniform(0, 360, 50), 0, 90], n), metres)
    far_y[::7], far_x[::7] = -y[::7], x[::7] - np.sign(x[::7]) * (180 - rng.choice([0, 1e-9, 0.1, 0.6, 1], len(x[::7])))
    found = measuring.distances(values(shapely.points(x, y)), values(shapely.points(far_x, far_y)), True)
    np.testing.assert_allclose(found, GEOD.inv(x, y, far_x, far_y)[2], rtol=0, atol=1e-3)


def dense_distance(a, b):
    """Between vertices, on ever finer pieces round the closest ones."""

    def paths(geometry):
        lines = shapely.get_parts(geometry.boundary if geometry.area else geometry)
        return [np.repeat(xy, 1 + (len(xy) == 1), axis=0) for xy in map(shapely.get_coordinates, lines)]

    edges = [np.concatenate([np.c_[xy[:-1], xy[1:]] for xy in paths(each)]) for each in (a, b)]
    ours, theirs = np.repeat(edges[0], len(edges[1]), axis=0), np.tile(edges[1], (len(edges[0]), 1))
    best = np.inf
    for ends, edge in [(ours[:, :2], theirs), (ours[:, 2:], theirs), (theirs[:, :2], ours), (theirs[:, 2:], ours)]:
        centre = np.full((len(edge), 1), 0.5)
        for width in 0.5 / 4.0 ** np.arange(10):
            t = np.clip(centre + np.linspace(-width, width, 9), 0, 1)
            x, y = (edge[:, [i]] + t * (edge[:, [i + 2]] - edge[:, [i]]) for i in (0, 1))
            metres = GEOD.inv(*np.broadcast_arrays(ends[:, :1], ends[:, 1:], x, y))[2]
            centre = np.take_along_axis(t, metres.argmin(axis=1)[:, None], axis=1)
        best = min(best, metres.min())
    return best


@pytest.mark.parametrize("centre", [(7.4, 51.5), (179.9, -17), (-180, 0), (30, 89.2), (-100, -89.5)])
def test_lines_and_polygons_equal_their_densified_form(centre):
    rng = np.random.default_rng(1)

    def shape():
        size = rng.choice([1e-4, 1e-2, 0.4]) * np.array([1 / np.cos(np.radians(centre[1])), 1])
        xy = centre + rng.uniform(-1, 1, 2) * size + rng.uniform(-0.2, 0.2, (rng.choice([3, 4]), 2)) * size
        return [shapely.Point(xy[0]), shapely.LineString(xy), shapely.MultiPoint(xy).convex_hull][rng.integers(3)]

    a, b = (np.array([shape() for _ in range(40)]) for _ in range(2))
    # As a file has them, with longitudes that jump at the antimeridian.
    filed_a, filed_b = (
        values(shapely.transform(each, lambda xy: np.c_[(xy[:, 0] + 180) % 360 - 180, xy[:, 1]])) for each in (a, b)
    )
    expected = [0 if one.intersects(other) else dense_distance(one, other) for one, other in zip(a, b, strict=True)]
    for ours, theirs in [(filed_a, filed_b), (values(a), filed_b)]:
        np.testing.assert_allclose(measuring.distances(ours, theirs, True), expected, rtol=1e-6, atol=1e-4)
    dense = shapely.segmentize(a, np.maximum(shapely.length(a), 1e-9) / 5000)
    lengths = measuring.lengths(filed_a, True) + measuring.perimeters(filed_a, True)
    np.testing.assert_allclose(lengths, [GEOD.geometry_length(each) for each in dense], rtol=1e-6)
    areas = [abs(GEOD.geometry_area_perimeter(each)[0]) if each.area else 0 for each in dense]
    np.testing.assert_allclose(measuring.areas(filed_a, True), areas, rtol=1e-6, atol=1e-2)


def test_long_edges_and_many_vertices():
    rng = np.random.default_rng(2)
    points = shapely.points(rng.uniform((-180, -90), (180, 90), (30, 2)))
    walk = shapely.LineString(rng.normal(size=(300, 2)).cumsum(axis=0) * 0.05 + (10, 60))
    for line in (shapely.LineString([(-80, 70), (80, 75)]), shapely.LineString([(0, -85), (100, 85)]), walk):
        found = measuring.distances(*all_pairs(points, [line]), True)
        np.testing.assert_allclose(found, [dense_distance(point, line) for point in points], rtol=2e-3)


def test_round_a_pole_and_the_whole_map():
    cap = shapely.Polygon([(10, -80), (100, -80), (-170, -80), (-80, -80)])
    same = shapely.box(-180, -90, 180, -80)
    assert wrapped(np.array([cap]))[0].equals(same)
    ring = np.c_[np.linspace(-180, 180, 50_000), np.full(50_000, -80)]
    areas = measuring.areas(values([cap, same, shapely.box(-180, -90, 180, 90)]), True)
    np.testing.assert_allclose(areas, [abs(GEOD.polygon_area_perimeter(*ring.T)[0])] * 2 + [5.10065621724e14])
    found = measuring.distances(*all_pairs([cap], shapely.points([(0, -90), (33, -85), (33, -79)])), True)
    np.testing.assert_allclose(found, [0, 0, GEOD.inv(33, -79, 33, -80)[2]])


def test_coordinates_that_are_no_longitude_and_latitude():
    column = values(shapely.points([(7, 51), (51, 107), (390_000, 5_700_000)]))
    with pytest.raises(GeodistError, match="longitude and latitude.*swapped"):
        measuring.distances(column, column, True)
    first = column._replace(rows=np.zeros(1, np.int32))
    assert measuring.distances(first, first, True) == [0]
