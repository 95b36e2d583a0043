"""Semi and anti joins stop at a row's first partner, and a join that is cancelled stops at all."""

import numpy as np
import pytest
import shapely
from geometries import frame

import geodist as gd
from geodist.batches.batch import Values
from geodist.batches.pairs import Matchable, matching_positions
from geodist.cancelling import cancellable
from geodist.geometry import wkb
from geodist.geometry.joins import pairs as join

CROWDS = {
    "points": (shapely.Point(1, 1), {}),
    "keys": (shapely.Point(1, 1), {"on_attribute": "k"}),
    "distance": (shapely.Point(1, 1), {"predicate": "dwithin", "distance": 1}),
    "distance and keys": (shapely.Point(1, 1), {"predicate": "dwithin", "distance": 1, "on_attribute": "k"}),
    "unsure": (shapely.Polygon([(0, 0), (3, 1), (1, 3)]), {"predicate": "within"}),
}


@pytest.fixture
def visits(monkeypatch):
    """The work of the join kernel so far."""
    started, start = [], join.start_join
    monkeypatch.setattr(join, "start_join", lambda: started.append(start()) or started[-1])
    return lambda: sum(progress.visits[0] for progress in started)


@pytest.mark.parametrize("crowd", CROWDS)
@pytest.mark.parametrize("share", [1, 4])
def test_the_work_in_a_crowd_grows_with_its_rows(db, visits, crowd, share):
    (shape, options), work = CROWDS[crowd], []
    for rows in (3000, 12_000):
        left, right = (
            db.create_table(f"{name}{rows}", frame([shape] * size, None, k=np.arange(size) % 3))
            for name, size in [("left", rows), ("right", rows // share)]
        )
        before = visits()
        assert left.sjoin(right, "semi", **options).count() == rows
        work.append(visits() - before)
    assert work[1] < 8 * work[0]


@pytest.mark.parametrize("predicate", ["intersects", "within", "touches"])
@pytest.mark.parametrize("is_keyed", [False, True])
@pytest.mark.parametrize("sizes", [(900, 200), (200, 900)])
def test_crowds_get_the_answers_of_brute_force(db, predicate, is_keyed, sizes):
    rng = np.random.default_rng(0)
    corners = [rng.integers(0, 3, (2, size)) + (rng.random(size) < 0.1) * rng.integers(0, 99, size) for size in sizes]
    shapes, keys = [shapely.box(x, y, x + 2, y + 2) for x, y in corners], [rng.integers(0, 150, n) for n in sizes]
    left, right = (db.create_table(n, frame(s, None, k=k)) for n, s, k in zip("ab", shapes, keys, strict=True))
    if is_keyed:  # Each shape then stands in two rows, with two keys.
        left = left.assign(one="1").join(db.sql("FROM (VALUES (1, 0), (1, 1)) t(one, more)"), "one")
        left, keys[0] = left.assign(k="k + more"), np.r_[keys[0], keys[0] + 1]
    meets = getattr(shapely, predicate)(shapes[0][:, None], shapes[1])
    meets = np.tile(meets, (2, 1)) & (keys[0][:, None] == keys[1]) if is_keyed else meets
    for how, kept in [("semi", meets.any(axis=1)), ("anti", ~meets.any(axis=1))]:
        found = left.sjoin(right, how, predicate, on_attribute="k" if is_keyed else None).to_arrow()["id"]
        assert sorted(found.to_pylist()) == sorted(np.flatnonzero(kept) % sizes[0])


def test_a_join_that_finds_nothing_notices_that_it_is_cancelled(visits):
    points = Matchable(Values.of(wkb.from_objects(shapely.points(np.zeros((50_000, 2))))))
    with pytest.raises(gd.GeodistError, match="cancelled"):
        cancellable(lambda: visits() > 0, lambda: list(matching_positions(points, points, "touches")))
    assert visits() < 1 << 18
