"""Slot arrays."""

import gc
import operator
import sys

import pandas as pd
import pyarrow as pa
import pytest
import shapely
from geometries import awkward, brute_force, frame, pairs
from relations import random_table, rows_of, unordered

import geodist as gd

GRID = gd.CellGrid(0, 0, 3, 3, 4, 5)


def test_get_map_and_reduce(db):
    table = db.create_table("t", frame(awkward(0)), partition=gd.Hash("id", 40))
    slots, sizes = table.slots, table.slots.map(len)
    assert len(slots) == len(sizes) == 40
    assert sizes.collect() == [len(slot) for slot in slots]
    assert 0 in sizes.collect()
    assert sizes.reduce(operator.add) == table.count()
    assert sizes.map(operator.mul, sizes)[8] == len(slots[8]) ** 2
    assert all((list(slot), slot.crs) == (["id", "geometry"], "EPSG:25832") for slot in slots)
    assert slots[-1].equals(slots[39])


def test_a_function_cannot_change_resident_rows(db):
    table = db.create_table("t", random_table(0, 20))
    before = rows_of(table)

    def spoil(slot):
        slot.loc[0, ["id", "f", "t"]] = [-1, -1.0, "spoilt"]
        return slot

    assert table.slots.map(spoil)[0]["id"][0] == -1
    assert rows_of(table) == before


def test_integers_have_one_type_in_all_slots(db):
    table = db.create_table("t", pa.table({"k": [2**53 + 1, None], "id": [0, 1]}), partition=gd.RoundRobin(3))
    assert [slot.dtypes.tolist() for slot in table.slots] == [["Int64", "int64"]] * 3
    assert table.slots[0]["k"][0] == 2**53 + 1


def test_slot_with_slot(db):
    a = db.create_table("a", random_table(0, 50), partition=gd.Range("id", 4))
    b = db.create_table(
        "b", random_table(1, 70).rename_columns({"id": "key"}), partition=a.partitioning.with_key("key")
    )
    joined = a.slots.map(lambda ours, theirs: ours.merge(theirs, left_on="id", right_on="key"), b.slots)
    assert sorted(joined.to_table().to_pandas()["key"]) == list(range(50))


def test_to_table_unites_types_and_cleans_up(db):
    table = db.create_table("t", frame(awkward(0, 10)), partition=gd.RoundRobin(4))

    def odd(slot):
        first = slot["id"].min()
        return [None, slot.assign(x=None), slot.assign(x=0.5), slot.assign(x="")[:0]][first]

    result = table.slots.map(odd).to_table()
    assert (result.count(), result.crs) == (len(table.slots[1]) + len(table.slots[2]), table.crs)
    assert unordered(rows_of(result.select("x").distinct())) == unordered([(None,), (0.5,)])
    assert list(db.path.glob("_geodist/scratch/*/*"))
    del result
    gc.collect()
    assert not list(db.path.glob("_geodist/scratch/*/*"))


def test_copies_give_too_many_pairs_until_owns_is_asked(db):
    left, right = awkward(0, 30)[:30], awkward(1, 30)[:30]
    a, b = (db.create_table(name, frame(shapes), partition=GRID) for name, shapes in [("a", left), ("b", right)])
    cells = pd.concat(a.slots.with_copies().collect()).groupby("id")["cell"].apply(sorted)
    assert cells.to_dict() == {i: GRID.cell_numbers(shape.bounds) for i, shape in enumerate(left) if not shape.is_empty}

    def join(ours, theirs):
        found = ours.sjoin(theirs.assign(other=theirs.geometry))
        owned = GRID.owns(found["cell_left"], found.bounds, found["other"].bounds)
        return len(found), int((owned & (found["cell_left"] == found["cell_right"])).sum())

    all_pairs, owned = map(sum, zip(*a.slots.with_copies().map(join, b.slots.with_copies()).collect(), strict=True))
    assert all_pairs > owned == len(brute_force(left, right, "intersects"))


def test_put_keeps_copies_right(db):
    shapes = awkward(0)
    table = db.create_table("t", frame(shapes), partition=GRID)
    other = db.create_table("other", frame(shapes), partition=GRID)
    old = table.slots[1]
    wide = frame([shapely.box(3.5, 0.5, 11, 11)]).assign(id=-1)
    table.slots.put(1, pd.concat([old[::2], wide]))
    now = table.sort("id").to_geopandas()
    assert now["id"].tolist() == sorted({-1, *range(len(shapes))} - set(old["id"][1::2]))
    expected = sorted((now["id"][i], j) for i, j in brute_force(now.geometry, shapes, "intersects"))
    assert pairs(table.sjoin(other, strategy="copartitioned")) == expected
    table.slots.put(1, old[:0])
    assert (len(table.slots[1]), table.count()) == (0, len(shapes) - len(old))


@pytest.mark.parametrize("partition", [gd.Hash("id", 3), gd.Random(3)])
def test_put_on_other_partitionings(db, partition):
    table = db.create_table("t", random_table(0, 60), partition=partition)
    sizes, slot = table.slots.map(len).collect(), table.slots[2]
    table.slots.put(2, slot[::-1][:4].assign(t="new"))
    assert table.slots.map(len).collect() == [*sizes[:2], 4]
    assert rows_of(table.lookup([slot["id"].iloc[-1]], on="id").select("t")) == [("new",)]


def test_errors_name_the_slot_and_show_the_traceback(db):
    table = db.create_table("t", random_table(0, 3), partition=gd.RoundRobin(4))

    def mean_id(slot):
        return sum(slot["id"]) / len(slot)

    with pytest.raises(gd.GeodistError, match=r"(?s)slot 3.*Traceback.*in mean_id.*ZeroDivisionError"):
        table.slots.map(mean_id).collect()


def test_refusals(db):
    a = db.create_table("a", random_table(0, 30), partition=gd.Hash("id", 3))
    ranged = [db.create_table(f"r{n}", random_table(0, n), partition=gd.Range("id", 3)) for n in (10, 20)]
    before = rows_of(a)
    for call, message in [
        (lambda: a.slots.map(max, a.repartition(gd.Hash("id", 4)).slots), "do not match.*slots=3.*slots=4"),
        (lambda: ranged[0].slots.map(max, ranged[1].slots), "fitted to different data"),
        (lambda: a.slots.map(max, a), "other slot arrays"),
        (lambda: a.slots.map(lambda _: a.count()).collect(), "cannot run a query"),
        (lambda: a.slots.map(lambda _: sys.exit(1)).collect(), "SystemExit"),
        (lambda: a.slots.map(max, a.repartition(gd.Hash("t", 3)).slots), "incompatible types"),
        (lambda: a.slots[3], "no slot 3"),
        (lambda: a.slots.with_copies(), "on a grid"),
        (lambda: a.slots.map(len).to_table(), "slot .: its type is int"),
        (lambda: a.slots.put(0, a.slots[1]), "do not belong in slot 0.*belong in slot 1"),
        (lambda: a.slots.put(0, a.slots[0].drop(columns="t")), "has the columns t"),
        (lambda: a.slots.put(0, a.slots[0].assign(v="7")), "'v' is int64"),
        (lambda: a.slots.put(0, a.slots[0].assign(v=0.5)), "truncated"),
        (lambda: a.filter("v > 0").slots.put(0, a.slots[0]), "stored table"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            call()
    assert rows_of(a) == before
