"""Transactions, writers that race or fail, and the past: history, version=, vacuum and check."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import shapely
from failing_writers import REFUSED
from geometries import frame

import geodist as gd
from geodist.errors import ConflictError
from geodist.execution.writes import commits
from geodist.ingest import loading
from geodist.storage import vacuum, versions
from geodist.storage.cache import resident


def rows(*values):
    return pa.table({"id": pa.array(values, pa.int64())})


def ids(table):
    return sorted(table.to_arrow()["id"].to_pylist())


def state(db):
    return {name: ids(db[name]) for name in db}


def stored_files(db):
    return sorted(db.path.glob("data/*/*/*"))


def program(code, *arguments):
    command = [sys.executable, "-c", f"import sys, pyarrow as pa, geodist as gd\nif True:{code}", *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def other(db):
    """A second connection, once the tables a and b are there."""
    for name in "ab":
        db.create_table(name, rows(1, 2), partition=gd.RoundRobin(1))
    with gd.connect(db.path) as connection:
        yield connection


@pytest.mark.parametrize("fails", [False, True])
def test_every_kind_of_change_takes_part(db, other, tmp_path, fails):
    frame([shapely.Point(1, 1)]).to_file(tmp_path / "roads.shp")
    before, files = state(db), stored_files(db)
    after = {"a": [5, 7], "c": [1, 2, 3], "d": [1, 2], "roads": [0]}
    try:
        with db.transaction():
            db["a"].append(rows(3))
            db.create_table("c", db["a"])
            db.sql("CREATE TABLE d AS FROM b")
            db.drop_table("b")
            db["a"].slots.put(0, pd.DataFrame({"id": [5, 6]}))
            db.sql("UPDATE a SET id = 7 WHERE id = 6")
            db.load_osm(tmp_path)
            with ThreadPoolExecutor(1) as pool:
                assert (state(db), state(other), pool.submit(state, db).result()) == (after, before, before)
            assert db["a"].union_all(other["a"]).count() == db["c"].count() + 1
            1 / (not fails)
    except ZeroDivisionError:
        assert stored_files(db) == files
    assert state(db) == state(other) == (before if fails else after)
    assert db.version == 3 - fails
    assert db.vacuum().files_removed == 0


def test_an_inner_block_takes_back_only_its_own_changes(db, other):
    with db.transaction():
        db["a"].append(rows(3))
        with pytest.raises(gd.GeodistError, match="Unknown table"), db.transaction():
            db["a"].delete("true")
            db.drop_table("absent")
    assert ids(other["a"]) == [1, 2, 3]


def test_a_transaction_keeps_its_snapshot_and_appends_commute(db, other):
    with db.transaction():
        for number in range(3, 10):
            other["a"].append(rows(number))
            db["a"].append(rows(-number))
        other["b"].delete("true")
        db.create_table("c", db["b"])
    assert state(db) == {"a": [*range(-9, -2), *range(1, 10)], "b": [], "c": [1, 2]}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda db: db["a"].update(id="id + 1"), lambda db: db["a"].update(id="id * 2")),
        (lambda db: db["a"].delete("id < 2"), lambda db: db["a"].append(rows(0))),
        (lambda db: db["a"].append(rows(db["a"].count() + 1)), lambda db: db["a"].append(rows(3))),
        (lambda db: db.sql("INSERT INTO a SELECT max(id) + 1 FROM a"), lambda db: db["a"].append(rows(3))),
        (lambda db: db.create_table("a", db["a"].limit(1), replace=True), lambda db: db["a"].append(rows(3))),
        (lambda db: db["a"].slots.put(0, rows(9)), lambda db: db["a"].append(rows(3))),
        (lambda db: db["a"].append(rows(3)), lambda db: db.drop_table("a")),
    ],
)
def test_conflicts(db, other, ours, theirs):
    with pytest.raises(ConflictError, match="table 'a'"), db.transaction():
        db["b"].append(rows(3))
        ours(db)
        theirs(other)
        expected = state(other)
    assert state(db) == expected
    assert db.vacuum().files_removed == 0


@pytest.mark.parametrize(
    ("module", "step", "ours", "expected"),
    [
        (commits, "edit_rows", lambda table: table.update(id="id * 10"), [10, 20, 30]),
        (loading, "append_rows", lambda table: table.append(rows(4)), [1, 2, 3, 4]),
    ],
)
def test_a_single_change_runs_again_after_a_conflict(db, other, monkeypatch, module, step, ours, expected):
    real = getattr(module, step)

    def overtaken(*arguments):
        monkeypatch.undo()
        other.create_table("a", rows(1, 2, 3), partition=gd.Hash("id", 2), replace=True)
        return real(*arguments)

    monkeypatch.setattr(module, step, overtaken)
    ours(db["a"])
    assert ids(db["a"].lookup(expected)) == ids(db["a"]) == expected


def test_four_processes_lose_nothing_while_a_vacuum_runs(db):
    db.create_table("log", rows(), partition=gd.Hash("id", 2))
    db.create_table("counter", rows(0))
    code = """
        db, start = gd.connect(sys.argv[1], threads=1), int(sys.argv[2])
        print(db["counter"].filter("id < 0").count(), flush=True)
        input()
        for number in range(start, start + 12):
            db["log"].append(pa.table({"id": [number]}))
            db["counter"].update(id="id + 1")
    """
    writers = [program(code, db.path, 12 * number) for number in range(4)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    seen = []
    while any(writer.poll() is None for writer in writers):
        db.vacuum(keep_days=0)
        seen.append(len(ids(db["log"])))
    assert [(writer.communicate(), writer.returncode)[1] for writer in writers] == [0] * 4
    assert state(db) == {"counter": [48], "log": list(range(48))}
    assert seen == sorted(seen)
    assert db.version == 2 + 96


@pytest.mark.parametrize("fault", ["kill", "kill at random", "full disk", "short writes"])
def test_a_failing_writer_leaves_the_old_version_or_the_new(db, other, tmp_path, fault):
    old, new = state(db), {"a": [1, 2, 10], "b": [2]}
    script = Path(__file__).parents[1] / "support/failing_writers.py"
    result = subprocess.run([sys.executable, script, fault, db.path], capture_output=True, text=True, check=True)
    statuses, outcomes = list(map(int, result.stdout.split())), []
    assert set(statuses) == {0, -signal.SIGKILL if "kill" in fault else REFUSED}, result.stderr
    for path, status in zip(sorted(tmp_path.glob(f"{db.path.name}-*")), statuses, strict=True):
        with gd.connect(path) as copy:
            outcomes.append(state(copy))
            assert outcomes[-1] in ([new] if status == 0 else [old, new])
            if status == REFUSED and outcomes[-1] == old:
                assert len(stored_files(copy)) == 2
            copy.drop_table("b")
            copy.vacuum(keep_versions=1)
            assert len(stored_files(copy)) == 1 + (outcomes[-1] == new)
            assert {entry.name for entry in (path / "_geodist" / "scratch").iterdir()} <= {"guard"}
            assert copy.check().ok
    assert old in outcomes


def test_history_and_the_past(db, other):
    with db.transaction():
        db["a"].delete("id = 1")
        db["b"].append(rows(3))
    history = db.history()
    assert [(commit.version, commit.operation, commit.tables) for commit in history] == [
        (0, "create", ()),
        (1, "create_table", ("a",)),
        (2, "create_table", ("b",)),
        (3, "delete, append", ("a", "b")),
    ]
    assert abs(history[-1].time - datetime.now(UTC)) < timedelta(hours=1)
    assert str(history).endswith("delete, append  a, b")
    with gd.connect(db.path, version=1) as past:
        assert (state(past), past.version, len(past.history())) == ({"a": [1, 2]}, 1, 2)
        assert ids(past["a"].join(db["a"], on="id", how="anti")) == [1]
        for change in (lambda: past["a"].delete("true"), lambda: past.drop_table("a"), past.vacuum):
            with pytest.raises(gd.GeodistError, match="reads version 1"):
                change()
        db.create_table("a", past["a"], replace=True)
    assert ids(db["a"]) == [1, 2]
    db.vacuum(keep_versions=2)
    for version, message in [(9, "has 3 to 4"), (-1, "no version -1"), (1, "vacuum has removed"), ("3", "a number")]:
        with pytest.raises(gd.GeodistError, match=message):
            gd.connect(db.path, version=version)


def test_a_vacuum_keeps_a_week_of_history(db, other, monkeypatch):
    def travel(module, days):
        class Clock(datetime):
            @classmethod
            def now(cls, zone):
                return datetime.now(zone) + timedelta(days)

        monkeypatch.setattr(module, "datetime", Clock)

    db["a"].delete("id = 1")
    travel(versions, 5)
    db["a"].delete("id = 2")
    (notes := stored_files(db)[0].with_name("notes.parquet")).write_text("not ours")
    assert db.vacuum().versions_removed == 0
    travel(vacuum, 8)
    files, planned = stored_files(db), db.vacuum(dry_run=True)
    assert stored_files(db) == files
    report = db.vacuum()
    assert (report.versions_removed, report.files_removed, report.bytes_freed) == (3, 1, planned.bytes_freed)
    assert [commit.version for commit in db.history()] == [3, 4]
    assert "Removed 1 version and 1 slot file" in str(db.vacuum(keep_days=2))
    assert notes.exists()
    for wrong in ({"keep_days": -1}, {"keep_days": "7"}, {"keep_days": float("nan")}, {"keep_versions": 0}):
        with pytest.raises(gd.GeodistError, match="keep_"):
            db.vacuum(**wrong)


def test_a_vacuum_spares_cursors_and_transactions(db, other):
    with db["a"].cursor() as cursor:
        other["a"].delete("true")
        assert other.vacuum(keep_versions=1).is_held
        assert list(cursor.fetch(9).id) == [1, 2]
    mapped = db["b"].slots.map(lambda frame: frame).to_table()
    with db.transaction():
        db["a"].append(rows(3))
        cursor = db["a"].cursor()
        db["a"].update(id=4)
        other.drop_table("b")
        other.vacuum(keep_versions=1)
        assert ids(db["b"]) == [1, 2]
    other.vacuum(keep_versions=1)
    assert list(cursor.fetch(9).id) == [3]
    cursor.close()
    assert not other.vacuum(keep_versions=1).is_held
    assert (state(db), len(stored_files(db)), ids(mapped)) == ({"a": [4]}, 1, [1, 2])


def test_a_vacuum_spares_what_a_generator_will_look_up(db):
    db.create_table("names", rows(1), partition=gd.Replicated())

    def pages(_):
        while True:
            yield gd.lookup_table("names")

    [cursor] = db.call(pages, [0])
    with cursor:
        db.drop_table("names")
        assert db.vacuum(keep_days=0).files_removed == 0
        assert set(cursor.fetch(20).id) == {1}


def test_closing_the_database_takes_a_transaction_back(db, other):
    with pytest.raises(gd.GeodistError, match="closed"), db.transaction():
        db["a"].append(rows(3))
        db.close()
    assert ids(other["a"]) == [1, 2]


def test_a_vacuum_spares_a_reader_in_another_process_until_it_dies(db, other):
    code = """
        db = gd.connect(sys.argv[1], version=2)
        while print(flush=True) or input():
            print(db["a"].to_arrow()["id"].to_pylist())
    """
    with program(code, db.path) as reader:
        reader.stdout.readline()
        db.drop_table("a")
        assert "Version 2 is in use" in str(db.vacuum(keep_days=0))
        print("read", file=reader.stdin, flush=True)
        assert reader.stdout.readline() == "[1, 2]\n"
        reader.kill()
    assert db.vacuum(keep_days=0).files_removed == 1


@pytest.mark.parametrize("way", ["collect", "cursor", "dask", "export"])
def test_a_vacuum_just_before_a_query_holds_its_version(db, other, monkeypatch, tmp_path, way):
    def overtaken(**options):
        monkeypatch.undo()
        other["a"].delete("id = 1")
        other.vacuum(keep_days=0)
        return db._session.job(**options)

    read = {
        "collect": db["a"].to_pandas,
        "cursor": lambda: db["a"].cursor().fetch(),
        "dask": lambda: db["a"].to_dask().compute(scheduler="sync"),
        "export": lambda: db["a"].to_parquet(tmp_path / "a.parquet") or pd.read_parquet(tmp_path / "a.parquet"),
    }[way]
    monkeypatch.setattr(db._session, "job", overtaken)
    assert list(read().id) == [2]


def test_a_dask_frame_holds_no_version(db, other):
    lazy = db["a"].to_dask()
    other.drop_table("a")
    assert other.vacuum(keep_days=0).files_removed == 1
    assert list(lazy.compute(scheduler="sync").id) == [1, 2]


@pytest.mark.parametrize(
    ("statement", "tables"), [("CREATE TABLE IF NOT EXISTS c AS FROM a", "abc"), ("DROP TABLE IF EXISTS b", "a")]
)
def test_if_exists_allows_for_another_writer(db, other, monkeypatch, statement, tables):
    def overtaken(*arguments):
        monkeypatch.undo()
        other.sql(statement)
        return db._session.catalog._our_turn()

    monkeypatch.setattr(db._session.catalog, "_our_turn", overtaken)
    db.sql(statement)
    assert (db.tables, db.version) == (list(tables), 3)


def test_an_idle_connection_catches_up_after_a_vacuum(db, other):
    for number in (3, 4):
        db["a"].append(rows(number))
    db.vacuum(keep_versions=1)
    other["a"].append(rows(5))
    assert (ids(db["a"]), db.version) == ([1, 2, 3, 4, 5], 5)


def test_a_query_lists_no_folder_and_writes_nothing(db, other, monkeypatch):
    other["a"].append(rows(3))
    before = {path: path.stat().st_mtime_ns for path in db.path.rglob("*")}
    with monkeypatch.context() as patch:
        patch.setattr(versions.Versions, "numbers", None)
        assert ids(db["a"]) == [1, 2, 3]
    assert {path: path.stat().st_mtime_ns for path in db.path.rglob("*")} == before


def test_a_folder_that_may_only_be_read(db, other):
    subprocess.run(["chmod", "-R", "a-w", db.path], check=True)
    try:
        if os.access(db.path, os.W_OK):
            pytest.skip("root may write anywhere")
        with gd.connect(db.path, version=1) as past:
            assert ids(past["a"].repartition(gd.Hash("id", 2))) == ids(db["a"]) == [1, 2]
        assert db.check().ok
        for change in (lambda: db["a"].append(rows(3)), lambda: db.drop_table("a"), db.vacuum):
            with pytest.raises(gd.GeodistError, match="Permission denied"):
                change()
    finally:
        subprocess.run(["chmod", "-R", "u+w", db.path], check=True)


def test_check_names_what_is_damaged(anywhere):
    db = anywhere
    for name in "ab":
        db.create_table(name, rows(*range(300)), partition=gd.RoundRobin(3))
    assert str(db.check()).endswith("no problems.")
    missing, short, flipped, *_ = stored_files(db)
    missing.unlink()
    short.write_bytes(short.read_bytes()[:-1])
    flipped.write_bytes(flipped.read_bytes()[:40] + b"\xff" + flipped.read_bytes()[41:])
    manifest = db.path / "_geodist" / "0000000001.json"
    manifest.write_text(manifest.read_text().replace('"rows": 100', '"rows": 101'))
    resident.drop(lambda _: True)
    report = db.check()
    assert not report.ok
    for problem, path in zip(report.problems, (manifest, missing, short, flipped), strict=True):
        assert str(path) in problem
    with pytest.raises(gd.GeodistError, match="0000000001.json is corrupt"):
        db.vacuum()


@pytest.mark.parametrize("through", ["call", "map"])
def test_a_function_that_reads_a_lookup_table_loses_no_update(db, through):
    db.create_table("t", pa.table({"k": [10]}), partition=gd.Replicated())
    other_table = db.create_table("u", pa.table({"k": [0]}))

    def read(_):
        return int(gd.lookup_table("t").k[0])

    with pytest.raises(gd.ConflictError), db.transaction():
        [seen] = db.call(read, [0]) if through == "call" else other_table.slots.map(read).collect()
        with gd.connect(db.path) as other:
            other["t"].update(k="k + 100")
        db.create_table("t", pa.table({"k": [seen + 1]}), partition=gd.Replicated(), replace=True)
    assert db["t"].to_arrow()["k"].to_pylist() == [110]
