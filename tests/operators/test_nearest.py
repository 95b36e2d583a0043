"""Nearest joins equal brute force, and break ties alike under every partitioning."""

import itertools

import numpy as np
import pyproj
import pytest
import shapely
from geometries import PARTITIONINGS, awkward, frame, on_the_globe
from neighbours import check
from relations import rows_of, unordered

import geodist as gd


@pytest.mark.parametrize("seed", range(4))
def test_every_partitioning_and_argument(db, seed, tune):
    tune(batch_neighbours=40, join_task_bytes=1 if seed % 2 else 1 << 20)
    left = awkward(seed, 25, invalid=seed == 0)
    right = np.concatenate([awkward(seed + 6, 70, invalid=seed == 0), left[:8], shapely.reverse(left[4:12])])
    kinds = [np.where(np.arange(len(each)) % 5, np.arange(len(each)) % 3, np.nan) for each in (left, right)]
    sides = [
        [db.create_table(f"{name}{i}", frame(shapes, kind=kind), partition=p) for i, p in enumerate(PARTITIONINGS)]
        for name, shapes, kind in [("a", left, kinds[0]), ("b", right, kinds[1])]
    ]
    apart = shapely.distance(left[:, None], right[None, :])
    cases = [({"k": k}, apart) for k in (1, 4, 1000)]
    cases += [({"k": 3, "max_distance": 1}, np.where(apart <= 1, apart, np.nan))]
    cases += [({"k": 2, "on_attribute": "kind"}, np.where(kinds[0][:, None] == kinds[1], apart, np.nan))]
    if seed:
        cases += [({"k": 30, "exclusive": True}, np.where(shapely.equals(left[:, None], right), np.nan, apart))]
    tables = itertools.cycle(itertools.product(*sides))
    for options, allowed in cases:
        answers = [
            check(a.sjoin_nearest(b, distance_col="d", strategy=strategy, **options), allowed, options["k"])
            for strategy, (a, b) in zip([None, "broadcast", "repartition", None], tables, strict=False)
        ]
        assert answers == answers[:1] * len(answers)
        a, b = next(tables)
        lone = np.isnan(allowed).all(axis=1).sum()
        counts = [a.sjoin_nearest(b, how=how, **options).count() for how in ("left", "semi", "anti")]
        assert counts == [len(answers[0]) + lone, len(left) - lone, lone]
        mirrored = b.sjoin_nearest(a, how="right", **options).filter("id IS NOT NULL").select("id_right", "id")
        assert unordered(rows_of(mirrored)) == unordered(row[:2] for row in answers[0])


@pytest.mark.parametrize("k", [1, 7])
def test_metres_all_over_the_globe(db, k):
    left, right = on_the_globe(2, 150), on_the_globe(3, 700)
    (ax, ay), (bx, by) = (shapely.get_coordinates(each).T for each in (left, right))
    metres = pyproj.Geod(ellps="WGS84").inv(*np.broadcast_arrays(ax[:, None], ay[:, None], bx, by))[2]
    a = db.create_table("a", frame(left, 4326), partition=gd.AdaptiveGrid(9))
    b = db.create_table("b", frame(right, 4326), partition=gd.AdaptiveGrid(6))
    check(a.sjoin_nearest(b, k, distance_col="d"), metres, k, 1e-3)
    check(a.sjoin_nearest(b, k, "inner", "90 km", "d"), np.where(metres <= 90e3, metres, np.nan), k, 1e-3)
    in_degrees = shapely.dwithin(left[:, None], right, 2.5)
    check(a.sjoin_nearest(b, k, "inner", "2.5 deg", "d"), np.where(in_degrees, metres, np.nan), k, 1e-3)
    few = np.where(np.arange(len(right)) % 97, np.nan, metres)
    check(a.sjoin_nearest(b.filter("id % 97 = 0"), k, distance_col="d"), few, k, 1e-3)


def test_true_geometry_in_metres(db):
    here = db.create_table("here", frame([shapely.Point(7.46, 51.51)], 4326))
    east, north = shapely.Point(7.47, 51.51), shapely.Point(7.46, 51.518)
    passing = shapely.LineString([(7.461, 51.4), (7.461, 52)])
    others = db.create_table("others", frame([north, east, passing], 4326))
    found = here.sjoin_nearest(others, k=3, distance_col="d").sort("d").to_pandas()
    assert (list(found["id_right"]), list(found["d"].round())) == ([2, 1, 0], [69, 694, 890])
    # To filter before the join and after it are different questions.
    assert here.sjoin_nearest(others.filter("id = 0")).count() == 1
    assert here.sjoin_nearest(others).filter("id_right = 0").count() == 0


def test_half_of_all_rows_at_one_point(db):
    rng = np.random.default_rng(0)
    points = shapely.points(np.concatenate([np.full((30_000, 2), 5.0), rng.uniform(0, 10, (30_000, 2))]))
    tables = [db.create_table(str(i), frame(points), partition=p) for i, p in enumerate(PARTITIONINGS[1:3])]
    first, second = (
        t.sjoin_nearest(t, k=3).filter("id < 30000").group_by("id_right").agg(n="count(*)") for t in tables
    )
    assert sorted(rows_of(first)) == sorted(rows_of(second))
    assert [n for _, n in rows_of(first)] == [30_000] * 3


def test_refusals(db):
    a = db.create_table("a", frame([shapely.Point(7, 51)], 4326))
    for options, message in [
        ({"k": 0}, "k must be a whole number from 1"),
        ({"k": 1.5}, "k must be"),
        ({"how": "outer"}, "Unknown kind of sjoin_nearest"),
        ({"max_distance": 5}, "needs a unit"),
        ({"max_distance": "-5 m"}, "not negative"),
        ({"distance_col": "id"}, "no other column"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            a.sjoin_nearest(a, **options)
