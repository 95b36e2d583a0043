"""Cells, slots and placement."""

from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely
from geometries import frame

import geodist as gd
from geodist.partitioning.placement import place_slots


def stored_ids(db, role):
    files = db.path.glob(f"data/*/{role}/*.parquet")
    return {int(file.name[5:10]): sorted(pq.read_table(file)["id"].to_pylist()) for file in files}


def test_cell_numbers_and_owns():
    grid = gd.CellGrid(0, 0, 1, 1, 4, 3)
    assert grid.cell_numbers((0.5, 0.5, 1.5, 1.0)) == [0, 1, 4, 5]
    assert grid.cell_numbers((-9, -9, -8, -8)) == [0]
    assert grid.cell_numbers((99, 2, 99, 2)) == [11]
    a, b = (0.5, 0.5, 2.5, 2.5), (1.5, 0.2, 3, 3)
    assert [cell for cell in range(16) if grid.owns(cell, a, b)] == [1]
    assert not grid.owns(15, a, (3, 3, 4, 4))
    assert grid.owns([1, 2], [a, a], b).tolist() == [True, False]


def test_home_rows_and_copies_are_stored_apart(db):
    shapes = [shapely.box(0.2, 0.2, 1.5, 0.4), shapely.Point(2, 0), shapely.box(-1e9, -1e9, 1e9, 1e9), None]
    db.create_table("t", frame(shapes), partition=gd.CellGrid(0, 0, 1, 1, 4, 3))
    assert stored_ids(db, "home") == {0: [0, 2, 3], 2: [1]}
    assert stored_ids(db, "copies") == {1: [0, 2], 2: [2]}


def test_adaptive_grid_balances_skewed_data(db):
    rng = np.random.default_rng(0)
    db.create_table("t", frame(shapely.points(rng.lognormal(0, 2, (20_000, 2)))), partition=gd.AdaptiveGrid(11))
    sizes = [len(rows) for rows in stored_ids(db, "home").values()]
    assert len(sizes) == 11
    assert max(sizes) < 1.25 * 20_000 / 11


@pytest.mark.parametrize(
    "make",
    [
        lambda: gd.AdaptiveGrid(0),
        lambda: gd.AdaptiveGrid(2.5),
        lambda: gd.AdaptiveGrid(10**6),
        lambda: gd.CellGrid(0, 0, 0, 1, 4, 3),
        lambda: gd.CellGrid(float("nan"), 0, 1, 1, 4, 3),
        lambda: gd.CellGrid(0, 0, 1, 1, 0, 3),
        lambda: gd.CellGrid(0, 0, 1e-9, 1e-9, 10**6).cell_numbers((0, 0, 1, 1)),
    ],
)
def test_bad_tilings(make):
    with pytest.raises(gd.GeodistError, match="must be|more than"):
        make()


def test_placement_follows_threads_and_moves_few_slots():
    workers = tuple((f"tcp://w{i}", 2 if i else 4) for i in range(5))
    placed = place_slots(120, workers)
    assert Counter(placed) == {address: 10 * threads for address, threads in workers}
    after = place_slots(120, workers[:-1])
    assert sum(old != new for old, new in zip(placed, after, strict=True)) < 40


def test_absurd_numbers_of_copies_are_refused(db):
    grid = gd.CellGrid(0, 0, 1e-3, 1e-3, 10**9, slots=60_000)
    with pytest.raises(gd.GeodistError, match="more than 100 copies each"):
        db.create_table("t", frame([shapely.box(0, 0, 1e6, 1e6)] * 1000), partition=grid)
    assert not db.tables
