"""Secondo's queries against geopandas, on a real extract and on the synthetic town."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely

import geodist as gd
from examples.synthetic_town import write_town
from queries import by_chance, by_key, by_place
from queries.extract import SLOTS, grid_over, middle


@pytest.fixture(scope="module", params=["real", "synthetic"])
def extract(request, tmp_path_factory):
    if request.param == "real":
        return request.getfixturevalue("data") / "bbbike-guelph"
    folder = tmp_path_factory.mktemp("town")
    write_town(folder, scale=0.02)
    return folder


@pytest.fixture(scope="module")
def layers(extract):
    return {path.stem: gpd.read_file(path) for path in extract.glob("*.shp")}


@pytest.fixture(scope="module")
def grid(layers):
    return grid_over(pd.concat(layers.values()).total_bounds)


@pytest.fixture(scope="module")
def db(extract, grid):
    with gd.connect() as database:
        database.load_osm(extract, partition=grid)
        yield database


@pytest.fixture(scope="module")
def dealt(db):
    return db.create_table("dealt", db["buildings"], partition=gd.Random(SLOTS))


def ids(rows, *more):
    frame = rows.to_pandas() if isinstance(rows, gd.Table) else rows
    assert len(frame)
    return sorted(frame[["osm_id", *more]].itertuples(index=False, name=None))


def copies(frame, grid):
    """Each row once for each cell that its box reaches, worked out without geodist."""
    corners = (frame.bounds.to_numpy() - [grid.x0, grid.y0] * 2) // ([grid.width, grid.height] * 2)
    corners = corners.astype(int).clip(0, [grid.columns - 1, 10**6] * 2)
    cells = [[y * grid.columns + x for y in range(b, t + 1) for x in range(a, r + 1)] for a, b, r, t in corners]
    rows = frame.iloc[np.repeat(np.arange(len(frame)), list(map(len, cells)))]
    return rows.assign(cell=np.concatenate(cells), slot=np.concatenate(cells) % SLOTS)


def test_rows_per_slot_and_their_sum(dealt, layers):
    sizes, total = by_chance.rows_per_slot(dealt), len(layers["buildings"])
    assert sizes == pytest.approx([total / SLOTS] * SLOTS, rel=0.25)
    assert sum(sizes) == by_chance.rows_in_all_slots(dealt) == total


def test_schools_and_range(dealt, layers):
    buildings = layers["buildings"]
    assert ids(by_chance.schools(dealt)) == ids(buildings[buildings["type"].str.contains("school", na=False)])
    window = middle(buildings.total_bounds)
    assert ids(by_chance.inside(dealt, window)) == ids(buildings[buildings.envelope.within(shapely.box(*window))])


def test_self_join(db, layers):
    # Some ids twice, so that the answer is more than the number of rows.
    roads = pd.concat([layers["roads"], layers["roads"][::7].assign(type="again")], ignore_index=True)
    hashed = db.create_table("hashed", roads, partition=gd.Hash("osm_id", SLOTS))
    expected = roads.merge(roads, on="osm_id", suffixes=("", "_right"))
    assert by_key.count_self_join_by_slot(hashed) == len(expected) > len(roads)
    assert ids(by_key.self_join(hashed), "type", "type_right") == ids(expected, "type", "type_right")
    assert "copartitioned" in by_key.self_join(hashed).explain()


def test_shuffle_join(dealt, layers):
    buildings = layers["buildings"]
    assert ids(by_key.shuffle_join(dealt, SLOTS)) == ids(buildings.merge(buildings, on="osm_id"))


def test_extent(db, layers):
    assert list(by_place.extent(db)) == list(pd.concat(layers.values()).total_bounds)


def test_copies_and_one_slot_of_two_tables(db, layers, grid):
    names = ["buildings", "waterways"]
    for name, slot in zip(names, by_place.one_slot(8, *(db[name] for name in names)), strict=True):
        expected = copies(layers[name], grid)
        assert by_place.rows_with_copies(db[name]) == len(expected) > len(layers[name])
        assert ids(slot, "cell") == ids(expected[expected["slot"] == 8], "cell")


def test_crossings_and_their_points(db, layers):
    roads, waterways = layers["roads"], layers["waterways"]
    pairs = roads.sjoin(waterways.assign(course=waterways.geometry))
    expected = pairs.assign(osm_id=pairs["osm_id_left"], meeting=pairs.intersection(pairs["course"]).to_wkb())
    found = by_place.crossings(db["roads"], db["waterways"]).to_geopandas()
    found["meeting"] = found.geometry.to_wkb()
    assert ids(found, "osm_id_right", "meeting") == ids(expected, "osm_id_right", "meeting")
    assert found.crs == roads.crs


def test_copies_give_too_many_pairs_and_owns_makes_it_exact(db, layers, grid):
    roads, waterways = layers["roads"], layers["waterways"]
    exact = len(roads.sjoin(waterways))
    too_many = len(copies(roads, grid).sjoin(copies(waterways, grid), on_attribute="slot"))
    assert by_place.count_pairs_by_slot(db["roads"], db["waterways"]) == too_many > exact
    assert by_place.count_owned_pairs_by_slot(db["roads"], db["waterways"]) == exact
