"""What is on disk: commits, reopening, and damage."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import geopandas as gpd
import pandas as pd
import pytest
import shapely
from geometries import awkward, brute_force, frame, pairs

import geodist as gd
from geodist.execution import in_memory_shuffle as shelf
from geodist.storage.cache import Cache, resident
from geodist.storage.stores import scratch_folders


def listing(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_a_moved_database_reopens_in_a_new_process(db, tmp_path):
    shapes = awkward(0)
    table = db.create_table("a", frame(shapes), partition=gd.AdaptiveGrid(5))
    db.create_table("b", table, partition=gd.CellGrid(0.1, 0, 1 / 3, 2, 7, 4))
    described = [db[name].partitioning.to_json() for name in "ab"]
    db.close()
    code = """if True:
        import sys, geodist as gd
        db = gd.connect(sys.argv[1])
        print([db[name].partitioning.to_json() for name in "ab"], db["a"].sjoin(db["a"]).count())
    """
    result = python(code, db.path.rename(tmp_path / "moved"))
    assert result.stdout == f"{described} {len(brute_force(shapes, shapes, 'intersects'))}\n", result.stderr


def test_home_files_are_a_geoparquet_dataset(db):
    shapes = awkward(0)
    db.create_table("t", frame(shapes), partition=gd.AdaptiveGrid(5))
    stored = gpd.read_parquet(next(db.path.glob("data/*/home"))).sort_values("id")
    assert stored.crs == "EPSG:25832"
    assert shapely.to_wkb(stored.geometry).tolist() == shapely.to_wkb(shapes).tolist()


def test_queries_read_the_newest_version(db):
    table = db.create_table("t", frame([shapely.Point(0, 0)]))
    query = table.filter("id >= 0")
    with gd.connect(db.path) as other:
        other.create_table("t", frame([shapely.Point(0, 0)] * 3), replace=True)
        assert query.count() == 3
        other.drop_table("t")
    with pytest.raises(gd.GeodistError, match="Unknown table 't'"):
        query.count()


@pytest.mark.parametrize("name", ["../../escape", "a/b", "q\"uo'te", "Straße 東", "." * 300])
def test_any_name_stays_inside(db, tmp_path, name):
    assert db.create_table(name, frame([shapely.Point(0, 0)], **{name: [1]})).select(name).to_arrow().to_pydict() == {
        name: [1]
    }
    assert db.tables == [name]
    assert list(tmp_path.iterdir()) == [db.path]


def test_racing_writers_lose_nothing(db):
    barrier = threading.Barrier(4)

    def write(number):
        with gd.connect(db.path) as own:
            barrier.wait()
            own.create_table(f"t{number}", frame([shapely.Point(0, 0)]))
            try:
                return own.create_table("shared", frame([shapely.Point(0, 0)] * (number + 1))).count()
            except gd.GeodistError:
                return 0

    with ThreadPoolExecutor(4) as pool:
        counts = [count for count in pool.map(write, range(4)) if count]
    assert db.tables == ["shared", "t0", "t1", "t2", "t3"]
    assert counts == [db["shared"].count()]
    assert len(list(db.path.glob("data/*"))) == 5


def test_a_failed_load_changes_nothing(db, tmp_path):
    db.create_table("roads", frame([shapely.Point(0, 0)]))
    before = listing(db.path)
    for layer, x in [("roads", 1), ("water", float("inf"))]:
        frame([shapely.Point(1, 1)]).to_file(tmp_path / f"{layer}.shp")
        content = (tmp_path / f"{layer}.shp").read_bytes()
        (tmp_path / f"{layer}.shp").write_bytes(content[:-16] + shapely.Point(x, 1).wkb[-16:])
    with pytest.raises(gd.GeodistError, match="water.shp"):
        db.load_osm(tmp_path, replace=True)
    assert listing(db.path) == before


@pytest.mark.parametrize(
    "step",
    [
        "execution.in_memory_shuffle.spill_parts",
        "storage.stores.local_store.write_synced",
        "storage.versions.dump_manifest",
    ],
)
def test_a_killed_load_changes_nothing(db, step):
    db.create_table("t", frame(awkward(0)))
    before = pairs(db["t"].sjoin(db["t"]))
    code = f"""if True:
        import os, sys, geodist as gd
        from geodist.settings import settings
        settings.inline_bytes = 0
        db = gd.connect(sys.argv[1], memory_limit="100 MB")  # So that rows wait in scratch files.
        gd.{step} = lambda *_: os.kill(os.getpid(), 9)
        db.create_table("t", db["t"].filter("id < 5"), partition=gd.Random(2), replace=True)
    """
    assert python(code, db.path).returncode == -9
    assert pairs(db["t"].sjoin(db["t"])) == before
    db.create_table("next", db["t"])
    assert {path.name for path in (db.path / "_geodist" / "scratch").iterdir()} <= {"guard"}


def test_foreign_folders_and_newer_formats_are_refused_untouched(db, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "cat.jpg").write_text("cat")
    (db.path / "_geodist" / "0000000001.json").write_text(json.dumps({"format": 99}))
    before = listing(tmp_path)
    for path, message in [
        (tmp_path / "photos", "not a geodist database"),
        (tmp_path / "photos" / "cat.jpg", "is a file"),
        (db.path, "format 99, which is newer"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            gd.connect(path)
    assert listing(tmp_path) == before


@pytest.mark.parametrize("change", [lambda text: text[:-9], lambda text: text.replace('"data/', '"data/../../')])
def test_a_corrupt_manifest(db, change):
    db.create_table("t", frame([shapely.Point(0, 0)]))
    manifest = db.path / "_geodist" / "0000000001.json"
    manifest.write_text(change(manifest.read_text()))
    with pytest.raises(gd.GeodistError, match="manifest .*0000000001.json is corrupt"):
        gd.connect(db.path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file, content: file.unlink(), "missing"),
        (lambda file, content: file.write_bytes(content[:-1]), "truncated"),
        (lambda file, content: file.write_bytes(content[:3000] + b"x" * 8 + content[3008:]), "corrupt"),
        (lambda file, content: file.write_bytes(content[:-4] + b"none"), "corrupt"),
    ],
)
def test_damaged_slot_files(db, damage, message):
    table = db.create_table("t", frame(awkward(4)), partition=gd.AdaptiveGrid(1))
    [file] = db.path.glob("data/*/home/*")
    damage(file, file.read_bytes())
    for query in (table.to_arrow, table.sjoin(table).count):
        with pytest.raises(gd.GeodistError, match=f"{file.name} is .*{message}"):
            query()


def test_no_flipped_bit_goes_unnoticed(db):
    table = db.create_table("t", frame([shapely.Point(0, 0)], None, nested=[{"a": [1], "b": "x"}], last=[1]))
    [file] = db.path.glob("data/*/home/*")
    content = file.read_bytes()
    for offset in range(0, len(content), 7):
        file.write_bytes(content[:offset] + bytes([content[offset] ^ 2]) + content[offset + 1 :])
        resident.drop(lambda _: True)
        with pytest.raises(gd.GeodistError, match="corrupt"):
            table.to_arrow()


def test_pandas_types_reopen_in_a_new_process(db):
    db.create_table("t", pd.DataFrame({"month": pd.period_range("2020", periods=1, freq="M")}))
    result = python("import sys, geodist; print(geodist.connect(sys.argv[1])['t'].head().iloc[0, 0])", db.path)
    assert result.stdout == "2020-01\n", result.stderr


def test_copies_are_written_in_bounded_runs(db, monkeypatch, tune):
    tune(spill_bytes=2000, inline_bytes=0)
    tune(in_memory_shuffle_bytes=0)
    sizes, spill = [], shelf.spill_parts
    monkeypatch.setattr(shelf, "spill_parts", lambda table, *rest: sizes.append(table.nbytes) or spill(table, *rest))
    shapes = shapely.buffer(shapely.points(range(4), 5), 9)
    table = db.create_table("t", frame(shapes), partition=gd.CellGrid(0, 0, 1, 1, 10, 30))
    assert max(sizes) < 6000 < sum(sizes) / 10
    assert pairs(table.sjoin(table)) == brute_force(shapes, shapes, "intersects")


@pytest.mark.parametrize(
    "partition",
    [gd.AdaptiveGrid(5), gd.CellGrid(0, 0, 3, 3, 4, 7), gd.Hash("id", 3), gd.Range("id", 3), gd.Random(3), None],
    ids=str,
)
def test_rows_that_stay_in_memory_give_the_same_files(db, monkeypatch, tune, tmp_path, partition):
    source = frame(awkward(1, 300)).assign(note="x" * 5000)
    for number, part in enumerate([source[:100], source[100:]]):
        part.to_parquet(tmp_path / f"{number}.parquet")
    spills, spill = [], shelf.spill_parts
    monkeypatch.setattr(shelf, "spill_parts", lambda *arguments: spills.append(1) or spill(*arguments))

    def files(room):
        tune(in_memory_shuffle_bytes=room)
        spills.clear()
        db.create_table("t", tmp_path / "*.parquet", partition=partition, replace=True)
        return [(f.slot, f.copies, f.rows, f.extent, f.part_crc32) for f in db._session.catalog.table("t").files]

    in_memory = files(1 << 30)
    assert not spills
    for room in (0, 1_200_000):
        assert files(room) == in_memory
        assert spills


@pytest.mark.parametrize("keep", [gd.Table.to_dask, lambda table: table.slots.map(lambda rows: rows).to_table()])
def test_a_kept_result_takes_no_room_from_later_shuffles(db, tune, keep):
    tune(in_memory_shuffle_bytes=1 << 30)
    table = db.create_table("t", pd.DataFrame({"n": range(20_000)}), partition=gd.Random(3))
    others = set(shelf._shuffles)
    kept = keep(table.repartition(gd.Hash("n", 2)))
    assert not any(each._bytes for each in set(shelf._shuffles) - others)
    assert len(kept.columns) == 1


def test_another_thread_releases_a_scratch_folder(tmp_path, monkeypatch):
    locks, make = [], scratch_folders.FileLock
    monkeypatch.setattr(scratch_folders, "FileLock", lambda *a, **k: locks.append(make(*a, **k)) or locks[-1])
    with ThreadPoolExecutor(1) as pool:
        with ExitStack() as job:
            pool.submit(job.enter_context, scratch_folders.scratch_folder(tmp_path)).result()
        assert not pool.submit(lambda: any(lock.is_locked for lock in locks)).result()


def test_closing_frees_a_temporary_database():
    held = resident.bytes
    with gd.connect() as db:
        table = db.create_table("t", frame(awkward(0)))
        table.to_arrow()
        assert resident.bytes > held
    assert resident.bytes == held
    assert not db.path.exists()
    with pytest.raises(gd.GeodistError, match="closed"):
        table.count()


def test_a_tiny_memory_limit_still_answers():
    shapes = awkward(0)
    with gd.connect(memory_limit="20 kB") as db:
        table = db.create_table("t", frame(shapes), partition=gd.AdaptiveGrid(6))
        assert pairs(table.sjoin(table)) == brute_force(shapes, shapes, "intersects")
        assert resident.bytes <= 10_000


def test_the_cache_drops_what_was_used_longest_ago():
    cache, loads = Cache(limit=2), []
    for key in "abacab":
        cache.get(key, lambda key=key: loads.append(key), lambda _: 1)
    assert loads == list("abcb")
