"""What a Dask scheduler sees of a query."""

import logging
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest
from distributed import SchedulerPlugin
from relations import judge, rows_of, unordered

import geodist as gd

ROWS = pa.table({"id": np.arange(4000), "k": np.arange(4000) * 7 % 300, "v": np.arange(4000) % 11})


class Recorder(SchedulerPlugin):
    def __init__(self):
        self.graphs, self.failed = [], []

    def update_graph(self, scheduler, *, tasks, **_):
        def group(key):
            return key[0].rpartition("-")[0]

        graph = {group(key): set() for key in tasks}
        for key in tasks:
            graph[group(key)].update(group(each.key) for each in scheduler.tasks[key].dependencies)
        self.graphs.append(graph)

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "erred":
            self.failed.append(key)


@contextmanager
def recording(client):
    client.cluster.scheduler.add_plugin(recorder := Recorder(), name="recorder")
    try:
        yield recorder
    finally:
        client.cluster.scheduler.remove_plugin("recorder")


@pytest.fixture
def db(client, tune):
    tune(smallest_slot_bytes=1000)
    with gd.connect(cluster=client) as database:
        for name in "ab":
            database.create_table(name, ROWS, partition=gd.Random(5))
        yield database


def test_a_shuffle_join_and_its_aggregate_are_one_graph(db, client):
    query = db["a"].join(db["b"], "k", strategy="repartition").group_by("k").agg(total="sum(v_right)")
    with recording(client) as seen:
        rows = rows_of(query)
    assert unordered(rows) == unordered(judge("SELECT k, sum(b.v) FROM a JOIN a b USING (k) GROUP BY k", a=ROWS))
    inputs = {"partition_Scan_a", "partition_Scan_b"}
    assert seen.graphs == [{"collect_Aggregate_a_b": inputs} | {name: set() for name in inputs}]


def test_many_readers_depend_on_one_index(db, client, tune):
    tune(direct_dependencies=0)
    query = db["a"].group_by("k").agg(middle="median(id)")
    with recording(client) as seen:
        rows = rows_of(query)
    assert unordered(rows) == unordered(judge("SELECT k, median(id) FROM a GROUP BY k", a=ROWS))
    [graph] = seen.graphs
    assert (graph["collect_Aggregate_a"], graph["index"]) == ({"index"}, {"partition_Scan_a"})
    assert "Exchange to Hash(key='k', slots=8): 4,000 rows" in query.explain(analyze=True)


def test_the_graph_is_cut_once_for_all_that_can_be_measured_together(db, client):
    parts = [db[name].join(db["b"].select("id"), "id").sort("id").select("id") for name in "ab"]
    query = parts[0].limit(10**6).union_all(parts[1].limit(10**6))
    with recording(client) as seen:
        assert query.count() == 8000
    assert len(seen.graphs) == 2


def test_explain_runs_nothing(db, client):
    query = db["a"].join(db["b"], "k").group_by("v").agg(n="count(DISTINCT id)").sort("n").limit(10**6)
    with recording(client) as seen:
        assert "[re-plan]" in query.explain()
    assert not seen.graphs


def test_a_limit_runs_its_join_once(db):
    steps = db["a"].join(db["b"], "k").limit(5).explain(analyze=True)
    assert "Materialize" in steps.splitlines()[1]
    assert "Total: 5 rows" in steps
    assert db["a"].join(db["b"], "k").select(one="v_right").limit(5).count() == 5


def test_an_error_is_a_failed_task_and_is_not_logged(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    with gd.connect(tmp_path / "db", dashboard=True) as db, recording(db.client) as seen:
        table = db.create_table("t", ROWS)
        with pytest.raises(gd.GeodistError, match="Could not convert"):
            table.filter("('x' || id)::INT > 0").count()
        assert seen.failed
        assert "Compute Failed" not in caplog.text
        with pytest.raises(ValueError, match="invalid literal"):
            db.client.submit(int, "x").result()
        assert "Compute Failed" in caplog.text


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer", "semi", "anti"])
@pytest.mark.parametrize("direct_dependencies", [0, 64])
def test_a_skewed_slot_is_joined_in_bounded_batches(anywhere, tune, how, direct_dependencies):
    tune(smallest_slot_bytes=1000, partition_rows=300, inline_bytes=2000, direct_dependencies=direct_dependencies)
    left = pa.table({"k": np.r_[np.zeros(1500, int), np.arange(1500)], "a": np.arange(3000)})
    right = pa.table({"k": np.r_[np.ones(1500, int), np.arange(0, 3000, 2)], "b": np.arange(3000)})
    a, b = (anywhere.create_table(n, rows, partition=gd.Random(9)) for n, rows in [("a", left), ("b", right)])
    kind = {"outer": "FULL"}.get(how, how)
    expected = judge(f"SELECT * FROM a {kind} JOIN b USING (k)", a=left, b=right)
    joined = a.join(b, "k", how=how, strategy="repartition")
    assert unordered(rows_of(joined)) == unordered(expected)
    assert len(joined.cursor().fetch()) == len(expected)
