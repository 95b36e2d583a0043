"""A task or a commit that is attempted twice takes effect once."""

import errno
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import geodist as gd
from geodist.operators import sinks


def test_a_later_attempt_with_other_bytes_changes_nothing(db, monkeypatch):
    write = sinks.WriteSlotFile.__call__

    def twice(self, batches):
        [batch] = batches
        first = write(self, [batch])
        write(self, [batch.where(batch.array("n").to_numpy() % 4 < 2)])
        return first

    monkeypatch.setattr(sinks.WriteSlotFile, "__call__", twice)
    table = db.create_table("t", pa.table({"n": range(100)}), partition=gd.RoundRobin(2))
    assert sorted(table.to_arrow()["n"].to_pylist()) == list(range(100))
    [home] = db.path.glob("data/*/home")
    assert pq.read_table(home).num_rows == 100


@pytest.mark.parametrize("number", [errno.EEXIST, errno.EIO, errno.ESTALE])
def test_a_link_that_is_made_but_reports_an_error_commits_once(db, monkeypatch, number):
    table, link = db.create_table("t", pa.table({"n": [1]})), Path.hardlink_to

    def answer_lost(name, file):
        link(name, file)
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(Path, "hardlink_to", answer_lost)
    table.append(pa.table({"n": [2]}))
    table.update(n="n * 10")
    assert sorted(table.to_arrow()["n"].to_pylist()) == [10, 20]
    assert len(db.history()) == 4
