"""Databases that earlier releases wrote open, whole, in this one. Their folders are never regenerated."""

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


@pytest.mark.parametrize("kind", ["adaptive_grid", "balanced", "cell_grid", "hash", "random", "range", "round_robin"])
def test_format_1(tmp_path, kind):
    with gd.connect(shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "db")) as db:
        table = db[kind]
        found = table.select("id", "name", wkt="ST_AsText(geometry)").sort("id").to_arrow()
        assert [tuple(row.values()) for row in found.to_pylist()] == ROWS
        assert (table.partitioning.kind, len(table.slots), table.crs) == (kind, 2, "EPSG:25832")
        assert table.sjoin(table).count() == 5
        assert table.lookup([row[0] for row in ROWS], on="id").count() == 4
        if kind not in ("random", "round_robin"):
            for number, slot in enumerate(table.slots):
                table.slots.put(number, slot)  # Refused unless today's routing agrees with the stored one.
