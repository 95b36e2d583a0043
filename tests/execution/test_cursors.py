"""Cursors over tables and generators, alone and combined."""

import gc
import io
import itertools
import sqlite3
import threading
import time
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from geometries import awkward, frame
from relations import random_table
from waiting import eventually, open_cursors

import geodist as gd


@pytest.fixture(autouse=True)
def small_pulls(tune):
    tune(pull_bytes=5000, first_pull_bytes=5000, smallest_pull_bytes=5000)


def scratch_of(db):
    return [path for path in (db.path / "_geodist" / "scratch").iterdir() if path.name != "guard"]


def cursors_over(db, *lists_of_frames, **options):
    return db.call(lambda frames: (yield from frames), lists_of_frames, **options)


def test_any_mix_of_reads_gives_each_row_once(anywhere):
    table = anywhere.create_table("t", random_table(0, 900), partition=gd.Hash("k", 4))
    chance = np.random.default_rng(0)
    joined = table.join(table.filter("id < 9").select("k"), "k")
    for query in (table, table.sort(["k", "id"]), joined, table.filter("id < 0")):
        whole, at = query.to_arrow(), 0
        keys, ids = whole["k"].to_pylist(), whole["id"].to_pylist()
        cursor = query.cursor()
        while not cursor.closed:
            action, size = chance.integers(3), int(chance.integers(60))
            if action == 0:
                size = len(list(next(itertools.groupby(keys[at:]), (0, ()))[1]))
                assert cursor.fetch_group("k")["id"].tolist() == ids[at : at + size]
            elif action == 1:
                assert cursor.fetch(size)["id"].tolist() == ids[at : at + size]
            else:
                assert cursor.skip(size) == len(ids[at : at + size])
            at += size
        assert at >= len(ids)
        assert cursor.fetch(5).columns.tolist() == query.columns
        assert cursor.fetch(5).empty
        assert pa.table(query).equals(whole, check_metadata=True)
    assert (open_cursors(anywhere), scratch_of(anywhere)) == (0, [])


def test_geometry_iteration_and_the_snapshot(db):
    table = db.create_table("t", frame(awkward(0)), partition=gd.AdaptiveGrid(3))
    expected, cursor = table.to_geopandas(), table.cursor()
    db.create_table("t", pa.table({"n": [1, 2]}), replace=True)
    found = pd.concat(list(cursor), ignore_index=True)
    assert found.crs == expected.crs
    assert found.to_wkb().equals(expected.to_wkb())
    assert cursor.closed
    assert duckdb.from_arrow(table).sum("n").fetchall() == [(3,)]


def test_opening_runs_nothing_and_errors_last(db):
    table = db.create_table("t", pa.table({"s": ["1", "x"]}))
    cursor = table.assign(n="s::INT").cursor()
    for _ in range(2):
        with pytest.raises(gd.GeodistError, match="Could not convert"):
            cursor.fetch()
    with table.cursor() as cursor:
        with pytest.raises(gd.GeodistError, match="Unknown column"):
            cursor.fetch_group("nope")
        assert len(cursor.fetch(1)) == 1
    with pytest.raises(gd.GeodistError, match="closed"):
        cursor.fetch(1)


def test_a_generator_runs_only_a_little_ahead_and_is_closed(anywhere):
    def endless(start):
        zone, connection = gd.zone("z"), sqlite3.connect(":memory:")  # It works on one thread only.
        try:
            for zone["at"] in itertools.count(start):
                yield pd.DataFrame(connection.execute("SELECT ?", [zone["at"]]).fetchall(), columns=["n"])
        finally:
            zone["closed"] = True

    [cursor] = anywhere.call(endless, [0])
    assert list(anywhere.read_zone("z").values()) == [{"at": 0}]
    assert cursor.fetch(20)["n"].tolist() == list(range(20))
    assert open_cursors(anywhere) == 1
    cursor.close()
    [zone] = eventually(lambda: [zone for zone in anywhere.read_zone("z").values() if "closed" in zone])
    assert zone["at"] < 100
    eventually(lambda: open_cursors(anywhere) == 0)


def test_a_generators_error_comes_after_its_rows(anywhere):
    def failing(rows):
        yield from [pd.DataFrame({"n": [n]}) for n in range(rows)]
        raise ValueError("broken")

    [cursor] = anywhere.call(failing, [4])
    assert len(cursor.fetch(4)) == 4
    with pytest.raises(gd.GeodistError, match="(?s)argument 4.*ValueError: broken"):
        cursor.fetch()
    with pytest.raises(gd.GeodistError, match="argument 0"):
        anywhere.call(failing, [4, 0, 4], timeout=None)
    assert open_cursors(anywhere) == 0


def test_what_generators_yield(db):
    def reusing(_):
        values = np.zeros(2, np.int64)
        for _ in range(9):
            values += 1
            yield pa.table({"n": values})

    assert db.call(reusing, [0])[0].fetch()["n"].sum() == 90
    ints, floats, other = pd.DataFrame({"n": [1]}), pd.DataFrame({"n": [0.5]}), pd.DataFrame({"m": [1]})
    points = frame(awkward(0))
    widening, as_arrow, odd, nothing, spatial = cursors_over(
        db, [ints, floats], [ints, floats], [ints, other], [], [points[:0], points]
    )
    assert widening.fetch()["n"].tolist() == [1, 0.5]
    with pytest.raises(gd.GeodistError, match="do not fit the types"):
        as_arrow.batches().read_all()
    with pytest.raises(gd.GeodistError, match="columns m, n"):
        odd.fetch()
    assert nothing.fetch().empty
    assert spatial.fetch().to_wkb().equals(points.to_wkb())
    with pytest.raises(gd.GeodistError, match="its type is int"):
        cursors_over(db, [5])


def test_idle_and_forgotten_cursors_are_freed(anywhere):
    table = anywhere.create_table("t", random_table(0, 2000)).sort("id")
    frames = [pd.DataFrame({"n": range(10)})] * 50
    idle = [table.cursor(timeout=0.5)]
    assert len(idle[0].fetch(1)) == len(table.cursor(timeout=None).fetch(1)) == 1
    idle += cursors_over(anywhere, frames, timeout=0.5)
    gc.collect()
    eventually(lambda: open_cursors(anywhere) == 0 and not scratch_of(anywhere))
    for cursor in idle:
        with pytest.raises(gd.GeodistError, match="timed out.*0.5 s"):
            cursor.fetch(1)


def test_slow_reading_keeps_all_inputs_alive_and_close_ends_all_threads():
    before = set(threading.enumerate())
    with gd.connect() as db:
        frames = [pd.DataFrame({"n": range(100)})] * 9
        both = gd.concat_cursors(cursors_over(db, frames, frames, timeout=1))
        for _ in range(25):
            both.skip(1)
            time.sleep(0.1)
        assert len(both.fetch()) == 1775
        [left_open] = cursors_over(db, frames)
    assert set(threading.enumerate()) <= before
    with pytest.raises(gd.GeodistError, match="database.*is closed"):
        left_open.fetch()


@pytest.mark.parametrize("seed", range(6))
def test_merge_is_a_stable_sort_of_the_concatenation(db, seed):
    chance, down = np.random.default_rng(seed), bool(seed % 2)
    parts = []
    for number in range(4):
        keys = pd.array(chance.integers(0, 12, chance.integers(0, 60)), "Int32" if number else "Int64")
        keys[keys == 0] = None
        part = pd.DataFrame({"k": keys}).sort_values("k", ascending=not down)
        parts.append(part.assign(id=range(100 * number, 100 * number + len(part))))
    inputs = [[part[start : start + 7] for start in range(0, len(part), 7)] for part in parts]
    whole = pd.concat(parts)
    assert gd.concat_cursors(cursors_over(db, *inputs)).fetch()["id"].tolist() == whole["id"].tolist()
    cursors = cursors_over(db, *inputs)
    merged = gd.merge_cursors(cursors, by="k", descending=down)
    expected = whole.sort_values(["k", "id"], ascending=[not down, True])
    for _, group in expected.groupby("k", sort=False, dropna=False):
        assert merged.fetch_group("k")["id"].tolist() == group["id"].tolist()
    assert merged.fetch().empty
    assert all(cursor.closed for cursor in [merged, *cursors])


def test_merging_tables_and_what_is_refused(db):
    table = db.create_table("t", pa.table({"n": range(3000), "s": ["x"] * 3000}), partition=gd.Random(3))
    thirds = [table.filter("n % 3 = ?", [rest]).sort("n").cursor() for rest in range(3)]
    assert gd.merge_cursors(thirds, "n").fetch().equals(table.sort("n").to_pandas())
    assert gd.merge_cursors([], "n").fetch().empty

    one, two = pd.DataFrame({"n": [1, 5]}), pd.DataFrame({"n": [4]})
    cursors = cursors_over(db, [one], [one, two])
    with pytest.raises(gd.GeodistError, match="Cursor 1 of the merge is not sorted by n: its row 2, with 4"):
        gd.merge_cursors(cursors, "n").fetch()
    assert open_cursors(db) == 0
    with pytest.raises(gd.GeodistError, match="incompatible types"):
        gd.merge_cursors(cursors_over(db, [one], [one.astype(str)]), "n").fetch()
    with pytest.raises(gd.GeodistError, match="twice"):
        gd.concat_cursors([table.cursor()] * 2)
    with pytest.raises(gd.GeodistError, match="list of cursors"):
        gd.concat_cursors([table])
    with pytest.raises(gd.GeodistError, match="columns s"):
        gd.concat_cursors([table.cursor(), table.select("n").cursor()])


def test_parts_without_values_and_decimals_find_a_common_type(db):
    def chunks(_):
        yield from pd.read_csv(io.StringIO("k,note\n1,a\n2,\n3,c\n"), chunksize=1)

    fetched, streamed = db.call(chunks, [0, 1])
    assert fetched.fetch()["note"].fillna("").tolist() == ["a", "", "c"]
    assert streamed.batches().read_all()["note"].to_pylist() == ["a", None, "c"]
    tables = [db.create_table(name, pa.table({"k": [k]})) for name, k in (("a", 1), ("b", Decimal("1.75")))]
    assert gd.concat_cursors([table.cursor() for table in tables]).fetch()["k"].tolist() == [1, Decimal("1.75")]


def test_not_here_after_the_first_frame_is_a_failure(db):
    def late(_):
        yield pd.DataFrame({"k": [1]})
        raise gd.NotHere

    with pytest.raises(gd.GeodistError, match=r"(?s)failed for the argument 0.*NotHere"):
        db.call(late, [0])[0].fetch()
