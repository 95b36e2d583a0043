"""Databases that earlier releases wrote open, whole, in this one. Their folders are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

import geodist as gd

ROWS = [
    (1, "Hörde", "POINT Z (0.5 0.5 9)"),
    (2, "00601", "LINESTRING (0 0, 3 1)"),
    (3, None, "POLYGON ((2 0, 4 0, 4 4, 2 0))"),
    (2**53 + 1, "NULL", None),
]


def opened(tmp_path, name, **options):
    if not (tmp_path / name).exists():
        shutil.copytree(Path(__file__).parents[1] / name, tmp_path / name)
    return gd.connect(tmp_path / name, **options)


def rows_of(table):
    found = table.select("id", "name", wkt="ST_AsText(geometry)").sort("id").to_arrow()
    return [tuple(row.values()) for row in found.to_pylist()]


@pytest.mark.parametrize("kind", ["adaptive_grid", "balanced", "cell_grid", "hash", "random", "range", "round_robin"])
def test_format_1(tmp_path, kind):
    with opened(tmp_path, "format-1") as db:
        table = db[kind]
        assert rows_of(table) == ROWS
        assert (table.partitioning.kind, len(table.slots), table.crs) == (kind, 2, "EPSG:25832")
        assert table.sjoin(table).count() == 5
        assert table.lookup([row[0] for row in ROWS], on="id").count() == 4
        if kind not in ("random", "round_robin"):
            for number, slot in enumerate(table.slots):
                table.slots.put(number, slot)  # Refused unless today's routing agrees with the stored one.


def test_format_1_takes_changes(tmp_path):
    with opened(tmp_path, "format-1") as db:
        assert [commit.tables for commit in db.history()] == [tuple(db.tables)]
        for table in map(db.__getitem__, db):
            table.append(table.filter("id = 2").assign(id=5))
            table.delete("id = 2")
        db.vacuum(keep_versions=1)
        assert db.check().ok
        for table in map(db.__getitem__, db):
            assert rows_of(table) == [ROWS[0], ROWS[2], (5, *ROWS[1][1:]), ROWS[3]]
            assert table.sjoin(table).count() == 5


def test_format_2(tmp_path):
    with opened(tmp_path, "format-2") as db:
        assert rows_of(db["replicated"]) == rows_of(db["changed"]) == ROWS
        assert db.call(lambda _: len(gd.lookup_table("replicated")), [0]) == [4]
        assert db["changed"].sjoin(db["changed"]).count() == 5
        assert [(commit.version, commit.operation, commit.tables) for commit in db.history()] == [
            (2, "create_table", ("changed",)),
            (3, "append", ("changed",)),
            (4, "update, delete", ("changed",)),
        ]
        assert db.check().ok
    with opened(tmp_path, "format-2", version=2) as past:
        assert [row[:2] for row in rows_of(past["changed"])] == [(2, "old"), (9, "old")]


def test_format_3(tmp_path):
    with opened(tmp_path, "format-3") as db:
        query = "SELECT typeof(e), i::TEXT, h::TEXT, u::TEXT, t::TEXT, j ->> 'a' FROM tagged"
        [row] = db.sql(query).to_arrow().to_pylist()
        assert list(row.values()) == [
            "ENUM('low', 'high')",
            "1 month 2 days 03:00:00",
            str(2**100),
            "00000000-0000-0000-0000-00000000000a",
            "10:00:00+02",
            "1",
        ]
        assert db.check().ok
        db.drop_table("tagged")
    formats = [json.loads(path.read_text())["format"] for path in sorted(db.path.glob("_geodist/*.json"))]
    assert formats == [3, 2]
