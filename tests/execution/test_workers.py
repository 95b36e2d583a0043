"""Lookup tables, cached tables, zones and calls."""

import threading
import time
import warnings

import pandas as pd
import pyarrow as pa
import pytest
import shapely
from geometries import awkward, brute_force, frame, pairs
from relations import judge, random_table, rows_of, unordered
from waiting import eventually

import geodist as gd
from geodist.execution.workers.state import current_task
from geodist.logical.nodes import Cut


def holdings(db, name):
    return [worker.tables.get(name) for worker in db.status().workers.values()]


def resident_bytes(db):
    return [worker.resident_bytes for worker in db.status().workers.values()]


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer", "semi", "anti"])
def test_joins_with_a_lookup_table_on_either_side(db, how):
    few, many = random_table(0, 60), random_table(1, 400)
    tables = [db.create_table("a", few, partition=gd.Random(3)), db.create_table("b", many, partition=gd.Replicated())]
    kind = {"outer": "FULL"}.get(how, how)
    columns = ["id"] if how in ("semi", "anti") else ["id", "id_right"]
    for (left, right), (a, b), side in [(tables, (few, many), "right"), (tables[::-1], (many, few), "left")]:
        joined = left.join(right, "k", how=how)
        expected = judge(
            f"SELECT {', '.join(['a.id', 'b.id'][: len(columns)])} FROM a {kind} JOIN b USING (k)", a=a, b=b
        )
        assert unordered(rows_of(joined.select(columns))) == unordered(expected)
        assert f"the {side} side is a lookup table" in joined.explain()


def test_a_lookup_table_is_loaded_once_and_freed_when_replaced(anywhere):
    db = anywhere
    people = db.create_table("people", pa.table({"k": [n % 50 for n in range(1000)]}), partition=gd.RoundRobin(4))
    db.create_table("states", pa.table({"k": range(5000), "v": [1] * 5000}), partition=gd.Replicated())
    assert all(held.kind == "lookup" and held.bytes >= 80_000 for held in holdings(db, "states"))
    hits = []
    for _ in range(3):
        assert rows_of(people.join(db["states"], "k").agg(v="sum(v)")) == [(1000,)]
        hits.append(min(held.hits for held in holdings(db, "states")))
    assert db.call(lambda _: len(gd.lookup_table("states")), range(4)) == [5000] * 4
    assert {held.loads for held in holdings(db, "states")} == {1}
    assert 0 < hits[0] < hits[1] < hits[2]
    assert "states: lookup" in repr(db.status())

    db.create_table("states", pa.table({"k": range(50), "v": [2] * 50}), partition=gd.Replicated(), replace=True)
    eventually(lambda: max(resident_bytes(db)) < 80_000)
    assert rows_of(people.join(db["states"], "k").agg(v="sum(v)")) == [(2000,)]
    assert people.slots.map(lambda _: len(gd.lookup_table("states"))).collect() == [50] * 4
    db.drop_table("states")
    eventually(lambda: resident_bytes(db) == [held.bytes for held in holdings(db, "people")])


def test_spatial_joins_read_a_lookup_table_once(anywhere):
    left, right = awkward(0)[:60], awkward(1)
    table = anywhere.create_table("t", frame(left), partition=gd.AdaptiveGrid(4))
    lookup = anywhere.create_table("lookup", frame(right), partition=gd.Replicated())
    before = holdings(anywhere, "lookup")
    assert pairs(table.sjoin(lookup)) == brute_force(left, right, "intersects")
    for was, held in zip(before, holdings(anywhere, "lookup"), strict=True):
        assert held.loads == 1
        assert held.hits > was.hits


def test_a_second_client_finds_it_warm_and_sees_another_writer(client, tmp_path):
    def plugins():
        return [n for names in client.run(lambda dask_worker: [*dask_worker.plugins]).values() for n in names]

    gd.connect(cluster=client).close()  # One plugin stays on the scheduler for good.
    before = plugins(), set(client.cluster.scheduler.plugins)
    with gd.connect(tmp_path / "db", cluster=client) as db:
        db.create_table("t", pa.table({"k": range(9000)}), partition=gd.Replicated())
    with gd.connect(tmp_path / "db", cluster=client) as db:
        assert [held.loads for held in holdings(db, "t")] == [1, 1]
        with gd.connect(tmp_path / "db") as writer:
            writer.create_table("t", pa.table({"k": [7]}), partition=gd.Replicated(), replace=True)
        assert db.call(lambda _: gd.lookup_table("t")["k"].tolist(), [0, 1]) == [[7], [7]]
        assert max(resident_bytes(db)) < 1000
    assert (plugins(), set(client.cluster.scheduler.plugins)) == before


def test_a_task_cannot_change_a_lookup_table(db):
    rows = frame(shapely.points([(0, 0), (1, 1)])).assign(name=["a", "b"], tags=[{"a": 1}, {"a": 2}])
    db.create_table("t", rows, partition=gd.Replicated())

    def spoil(_):
        table = gd.lookup_table("t")
        seen = table.to_json()
        table["id"].array[0], table["name"].array[0] = 9, "z"
        table["tags"][0]["a"] = 9
        table.geometry.array[0] = shapely.Point(5, 5)
        del table["name"]
        return seen

    assert set(db.call(spoil, range(6))) == {db["t"].to_geopandas().to_json()}


def test_pinned_tables_outlast_pressure_and_large_ones_are_refused(tmp_path):
    numbers = pa.table({"k": range(200_000)})
    with gd.connect(tmp_path / "db", memory_limit=400_000) as db:
        db.create_table("small", numbers[:1000], partition=gd.Replicated())
        large = db.create_table("large", numbers, partition=gd.RoundRobin(20))
        for _ in range(2):
            assert large.join(db["small"], "k").count() == 1000
        assert holdings(db, "small")[0].loads == 1
        for pin in (large.cache, lambda: db.create_table("copy", large, partition=gd.Replicated())):
            with pytest.raises(gd.GeodistError, match=r"needs about 14,\d\d\d,\d\d\d bytes.*can hold 200,000 bytes"):
                pin()
        assert db.tables == ["large", "small"]
        assert len(list((db.path / "data").iterdir())) == 2


def test_cache_spreads_slots_and_uncache_frees_them(anywhere):
    table = anywhere.create_table("t", frame(awkward(0)), partition=gd.RoundRobin(6)).cache()
    held = holdings(anywhere, "t")
    assert sorted(slot for each in held for slot in each.slots) == list(range(6))
    assert {(each.kind, len(each.slots)) for each in held} == {("cached", 6 // len(held))}
    table.to_arrow()
    assert [(each.bytes, each.loads) for each in holdings(anywhere, "t")] == [(each.bytes, 1) for each in held]
    table.uncache()
    assert not any(resident_bytes(anywhere))


def test_a_table_made_and_cached_in_a_transaction_stays_cached(db):
    with db.transaction():
        db.create_table("t", pa.table({"k": range(9)}), partition=gd.RoundRobin(2)).cache().to_arrow()
    assert [held.kind for held in holdings(db, "t")] == ["cached"]


def test_an_old_version_is_freed_after_its_last_cursor(anywhere):
    def sizes(_):
        yield pa.table({"n": [0]})
        yield pa.table({"n": [len(gd.lookup_table("t"))]})

    table = anywhere.create_table("t", pa.table({"k": range(5000)}), partition=gd.Replicated())
    rows, [generated] = table.cursor(), anywhere.call(sizes, [0])
    anywhere.drop_table("t")
    assert len(rows.fetch()) == 5000
    assert generated.fetch()["n"].tolist() == [0, 5000]
    assert not any(resident_bytes(anywhere))


def test_a_zone_dropped_while_it_loads_can_be_loaded_again(db):
    db.zone_hosts(["z"], load=lambda name: current_task.get().worker.zones.drop(name) or {"n": 1})
    [host] = db.zone_hosts(["z"], load=lambda _: {"n": 2})
    assert db.read_zone("z") == {host: {"n": 2}}


def test_concurrent_updates_of_a_zone_lose_nothing(anywhere):
    def count(_):
        zone = gd.zone("z1")
        with zone.lock:
            total = zone.get("total", 0)
            time.sleep(0.001)
            zone["total"] = total + 1

    for total in (40, 80):
        anywhere.call(count, range(40))
        copies = anywhere.read_zone("z1")
        assert sum(zone["total"] for zone in copies.values()) == total
    assert anywhere.zones == {"z1": list(copies)}
    anywhere.drop_zone("z1")
    assert anywhere.zones == {}
    with pytest.raises(gd.GeodistError, match="Unknown zone 'z1'"):
        anywhere.read_zone("z1")


def test_zones_belong_to_one_database_and_outlast_a_client(client, tmp_path):
    with gd.connect(tmp_path / "a", cluster=client) as a, gd.connect(cluster=client) as b:
        [host] = a.zone_hosts(["z"], load=lambda _: {"n": 1, "handle": threading.Lock()})
        assert b.call(lambda _: len(gd.zone("z")), [0], workers=host) == [0]
        assert b.zone_hosts(["z"]) == [None]
    with gd.connect(tmp_path / "a", cluster=client) as a:
        assert a.read_zone("z", keys=["n"]) == {host: {"n": 1}}
        with pytest.raises(gd.GeodistError, match="'handle'.*keys="):
            a.read_zone("z")
        hosts = a.zone_hosts(["y", "z", "x", "w"], load=lambda name: gd.zone(name).update(name=name))
        assert hosts[0] != hosts[1] == host
        assert hosts.count(host) == 2


def test_a_failed_load_leaves_no_zone_and_zones_survive_db_client(db):
    def load(name):
        gd.zone(name)["half"] = 1
        raise ValueError("broken")

    with pytest.raises(gd.GeodistError, match="(?s)zone 'z'.*ValueError: broken"):
        db.zone_hosts(["z"], load=load)
    assert db.zones == {}
    hosts = db.zone_hosts(["z"], load=lambda _: {"n": 5})
    assert db.client.status == "running"
    assert db.call(lambda _: gd.zone("z")["n"], [0], workers=hosts) == [5]


def test_calls_keep_their_order_and_the_task_limit(anywhere, caplog):
    def slow(number):
        zone = gd.zone("z")
        with zone.lock:
            zone["now"] = zone.get("now", 0) + 1
            zone["most"] = max(zone.get("most", 0), zone["now"])
        time.sleep(0.002 * (number % 5))
        with zone.lock:
            zone["now"] -= 1
        return [number, (number,)]

    assert anywhere.call(slow, range(50)) == [[n, (n,)] for n in range(50)]
    workers = anywhere.status().workers
    assert all(zone["most"] <= workers[address].threads for address, zone in anywhere.read_zone("z").items())
    assert anywhere.call(slow, []) == []
    with pytest.raises(gd.GeodistError, match="(?s)the argument 0.*ZeroDivisionError"):
        anywhere.call(lambda n: 1 / n, [1, 0, 2])
    assert "Compute Failed" not in caplog.text

    def absent(year):
        raise gd.NotHere(f"no file for {year}")

    with pytest.raises(gd.GeodistError, match="argument 2010") as error:
        anywhere.call(absent, [2010])
    assert all(f"{address} (no file for 2010)" in str(error.value) for address in workers)


def test_what_cannot_travel_is_named(client):
    lock = threading.Lock()
    with gd.connect(cluster=client) as db:
        for function in (lambda _: lock.locked(), lambda _: threading.Lock()):
            with pytest.raises(gd.GeodistError, match="cannot be sent between processes"):
                db.call(function, [0])


def test_repairs_in_a_query_give_one_notice_at_the_users_line(db):
    bow_ties = frame([shapely.from_wkt("POLYGON ((0 0, 2 2, 2 0, 0 2, 0 0))")] * 3)
    table = db.create_table("t", bow_ties, partition=gd.RoundRobin(3))
    cut = table._then(Cut(table._plan, shapely.box(0, 0, 1.5, 1.5).wkb, "clip"))
    for run in (cut.to_arrow, lambda: cut.cursor().fetch(), lambda: db.create_table("u", cut)):
        with warnings.catch_warnings(record=True) as notices:
            # Others may come from any thread, or from what the collector finds of earlier tests.
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", ".*repaired")
            run()
        assert [(str(n.message), n.filename) for n in notices] == [
            ("3 invalid geometries were repaired for clip.", __file__)
        ]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda db: db.call(5, [1]), "function of one argument"),
        (lambda db: db.call(len, "text"), "list of arguments"),
        (lambda db: db.call(len, pd.DataFrame({"a": [1]})), "list of arguments"),
        (lambda db: db.call(len, [1, 2], workers=["embedded"]), "one address for each"),
        (lambda db: db.call(len, [1], workers=["elsewhere"]), "no worker 'elsewhere'"),
        (lambda db: db.call(len, [1], timeout=0), "timeout is a number"),
        (lambda db: db.call(gd.lookup_table, ["t"]), "not a lookup table"),
        (lambda db: db.call(gd.lookup_table, ["u"]), "Unknown table 'u'"),
        (lambda db: db.call(lambda _: db["t"].count(), [1]), "cannot run a query"),
        (lambda db: db.zone_hosts("z1"), "list of names"),
        (lambda db: db.zone_hosts(["z"], load=len), "returns a dict"),
        (lambda db: db.drop_zone("z"), "Unknown zone"),
        (lambda db: db["t"].limit(1).cache(), "stored table"),
        (lambda db: gd.zone("z"), "runs on a worker"),
        (lambda db: gd.Replicated(4), "one slot"),
    ],
)
def test_bad_uses(db, use, message):
    db.create_table("t", pa.table({"k": [1]}))
    with pytest.raises(gd.GeodistError, match=message):
        use(db)
