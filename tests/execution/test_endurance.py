"""One connection, used for long or by many threads."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import endurance
import pyarrow as pa
from waiting import eventually

import geodist as gd

ROUND = 10  # Each kind of query once.


def test_queries_leave_nothing_behind(db):
    endurance.fill(db)
    queries = endurance.queries(db)
    list(islice(queries, 3 * ROUND))
    before = endurance.of_process()
    list(islice(queries, 5 * ROUND))
    after = endurance.of_process()
    assert after["files"] <= before["files"]
    assert endurance.scratch_files(db) == []
    assert after["threads"] <= before["threads"] + db.status().workers["embedded"].threads


def test_the_scheduler_keeps_no_record_of_each_query(tmp_path, tune):
    tune(kept_task_groups=4)
    with gd.connect(tmp_path / "db", dashboard=True, threads=2) as db:

        def at_rest():
            return eventually(
                lambda: (sizes := db.client.run_on_scheduler(endurance.of_scheduler))["tasks"] == 0 and sizes
            )

        endurance.fill(db)
        queries = endurance.queries(db)
        list(islice(queries, ROUND))
        before = at_rest()
        list(islice(queries, 2 * ROUND))
        after = at_rest()
    assert after.pop("stages") <= 8
    assert all(size <= before[name] for name, size in after.items() if name != "topics"), (before, after)


def test_stages_share_one_span_without_a_dashboard(tmp_path, client):
    with gd.connect(tmp_path / "db", cluster=client) as db:
        table = db.create_table("t", pa.table({"n": range(9)}), partition=gd.Hash("n", 3))
        before = client.run_on_scheduler(endurance.of_scheduler)["spans"]
        assert [table.filter(f"n >= {n}").count() for n in range(9)] == list(range(9, 0, -1))
        assert client.run_on_scheduler(endurance.of_scheduler)["spans"] == before


def test_eight_threads_share_a_database(anywhere):
    db = anywhere
    endurance.fill(db)
    ledger = db.create_table("ledger", pa.table({"thread": [-1], "amount": [0]}), partition=gd.Hash("thread", 2))

    def write(thread):
        for amount in (1, 2):
            ledger.append(pa.table({"thread": [thread, thread], "amount": [amount, -amount]}))
        assert ledger.update(f"thread = {thread}", amount="amount * 10") == 4
        assert db.create_table(f"own {thread}", ledger.filter(f"thread = {thread}")).count() == 4

    def read(thread):
        for _ in islice(endurance.queries(db), ROUND):
            assert ledger.agg(total="sum(amount)").to_arrow()["total"][0].as_py() == 0

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda thread: (write if thread % 2 else read)(thread), range(8)))
    rows = ledger.filter("thread >= 0").to_arrow().to_pylist()
    expected = [(thread, amount) for thread in (1, 3, 5, 7) for amount in (-20, -10, 10, 20)]
    assert sorted((row["thread"], row["amount"]) for row in rows) == expected
    assert endurance.scratch_files(db) == []
