"""append, update, delete and compact."""

import datetime as dt
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely
from geometries import awkward, brute_force, frame, pairs
from waiting import eventually

import geodist as gd
from geodist.execution.writes.compaction import MOST_SMALL_FILES

PARTITIONINGS = [
    gd.AdaptiveGrid(5),
    gd.CellGrid(0, 0, 3, 3, 4, 5),
    gd.Hash("k", 3),
    gd.Range("k", 3),
    gd.Balanced("k", 3, spread_by="v"),
    gd.RoundRobin(3),
    gd.Random(2),
    gd.Replicated(),
]


def files(db, name="t"):
    return db._session.catalog.table(name).files


def rows_of(table):
    return Counter(zip(*table.select("id", "k", "v", "geometry").to_arrow().to_pydict().values(), strict=True))


def points(xs, start=0):
    return frame(shapely.points(xs, xs)).assign(id=np.arange(start, start + len(xs)))


class Model:
    """A table, and a list of the (id, k, v, shape) that it should have. Some rows are there twice."""

    def __init__(self, db, partitioning, seed):
        self.db, self.chance, self.next_id = db, np.random.default_rng(seed), 0
        self.rows = self.new_rows(40)
        self.table = db.create_table("t", self.frame(self.rows), partition=partitioning)
        self.past = {}

    def new_rows(self, count, far=0):
        rows = []
        for _ in range(count):
            self.next_id += 1
            x, y, width, height, k, v = self.chance.integers(0, [12, 12, 5, 5, 8, 100]).tolist()
            x += far
            shapes = [shapely.Point(x, y), shapely.box(x, y, x + width + 1, y + height + 1), None]
            rows.append((self.next_id, k or None, v, shapes[self.chance.choice(3, p=[0.3, 0.6, 0.1])]))
        return rows + rows[:1]

    def frame(self, rows):
        ids, keys, values, shapes = zip(*rows, strict=True)
        return frame(list(shapes), k=pd.array(keys, "Int64"), v=values).assign(id=ids)

    def step(self):
        table, db, rest = self.table, self.db, int(self.chance.integers(5))
        where, hits = f"id % 5 = {rest}", sum(row[0] % 5 == rest for row in self.rows)

        def edit(change):
            self.rows = [change(*row) if row[0] % 5 == rest else row for row in self.rows]

        match self.chance.integers(11):
            case 0 | 1 | 2:
                new = self.new_rows(int(self.chance.integers(1, 30)), far=-40 * (rest == 0))
                assert table.append(self.frame(new)) == len(new)
                self.rows = self.rows + new
            case 3:
                assert table.delete(where) == hits
                self.rows = [row for row in self.rows if row[0] % 5 != rest]
            case 4:
                assert table.update(where, v="v + 1") == hits
                edit(lambda id, k, v, shape: (id, k, v + 1, shape))
            case 5:
                db.sql(f"UPDATE t SET k = v % 7, v = id WHERE {where}")
                edit(lambda id, k, v, shape: (id, v % 7, id, shape))
            case 6:
                assert table.update(where, geometry="ST_Translate(geometry, 3, -2)") == hits
                edit(lambda id, k, v, shape: (id, k, v, shapely.transform(shape, lambda xy: xy + np.array([3, -2]))))
            case 7:
                near = "FROM t u WHERE u.id % 23 = ? AND ST_Intersects(t.geometry, u.geometry)"
                db.sql(f"DELETE FROM t WHERE EXISTS ({near})", [rest])
                masks = [row[3] for row in self.rows if row[0] % 23 == rest] or [None]
                self.rows = [row for row in self.rows if not shapely.intersects(row[3], masks).any()]
            case 8:
                table.compact()
                assert max(Counter((file.slot, file.copies) for file in files(db)).values(), default=1) == 1
            case 9:
                assert table.delete("k = ?", [rest]) == sum(row[1] == rest for row in self.rows)
                self.rows = [row for row in self.rows if row[1] != rest]
            case 10:
                before = self.rows
                try:
                    with db.transaction():
                        self.step()
                        self.step()
                        self.verify()
                        if rest < 2:
                            raise KeyboardInterrupt
                except KeyboardInterrupt:
                    self.rows = before

    def expected(self):
        return Counter((id, k, v, shapely.to_wkb(shape)) for id, k, v, shape in self.rows)

    def verify(self):
        table = self.table
        assert rows_of(table) == self.expected()
        shapes = np.array([row[3] for row in self.rows], object)
        met = shapely.intersects(shapes[:, None], shapes)
        # Values from both sides, so that a stale copy shows.
        joined = table.sjoin(table).select("id", "v", "id_right", "v_right").to_arrow().to_pydict()
        wanted = Counter((*self.rows[a][:3:2], *self.rows[b][:3:2]) for a, b in np.argwhere(met))
        assert Counter(zip(*joined.values(), strict=True)) == wanted
        keys = Counter(row[1] for row in self.rows)
        assert table.lookup([2, 5], on="k").count() == keys[2] + keys[5]
        assert table.join(table, on="k").count() == sum(n * n for key, n in keys.items() if key is not None)

    def verify_groups(self):
        keys = Counter(row[1] for row in self.rows)
        counted = self.table.group_by("k").agg(n="count(*)", ids="count(DISTINCT id)").to_arrow().to_pydict()
        assert Counter(zip(counted["k"], counted["n"], strict=True)) == Counter(keys.items())
        ranks = self.db.sql("SELECT k, row_number() OVER (PARTITION BY k) AS n FROM t").to_arrow().to_pydict()
        assert Counter(zip(*ranks.values(), strict=True)) == Counter((k, n + 1) for k in keys for n in range(keys[k]))
        ordered = self.table.sort("k").to_arrow()["k"].drop_null().to_pylist()
        assert ordered == sorted(key for key in keys.elements() if key is not None)

    def run(self, steps):
        for _ in range(steps):
            self.step()
            self.verify()
            self.past[self.db.version] = self.expected()
        self.verify_groups()
        self.db.vacuum(keep_versions=4)
        for commit in self.db.history()[-4:]:
            if commit.version in self.past:
                with gd.connect(self.db.path, version=commit.version) as old:
                    assert rows_of(old["t"]) == self.past[commit.version]
        self.db.vacuum(keep_versions=1)
        assert len(list(self.db.path.glob("data/*/*/*"))) == len(files(self.db))
        assert self.db.check().ok


@pytest.mark.parametrize("seed", range(len(PARTITIONINGS) + 2))
def test_random_changes_against_a_model(db, seed):
    Model(db, PARTITIONINGS[seed % len(PARTITIONINGS)], seed).run(16)


def test_random_changes_on_worker_processes(tmp_path, client):
    with gd.connect(tmp_path / "db", cluster=client) as db:
        Model(db, gd.AdaptiveGrid(4), 11).run(7)


def test_awkward_geometries_keep_their_copies_right(db):
    shapes = np.array(awkward(0), object)
    rows = frame(shapes)
    table = db.create_table("t", rows[::2], partition=gd.CellGrid(0, 0, 2, 2, 4, 5))
    table.append(rows[1::2])
    assert pairs(table.sjoin(table)) == brute_force(shapes, shapes, "intersects")
    table.delete("id % 3 = 0")
    shapes[::3] = None
    assert pairs(table.sjoin(table)) == brute_force(shapes, shapes, "intersects")


def test_a_change_writes_only_what_it_touches(db):
    table = db.create_table("t", points(np.arange(80.0)).assign(v=0), partition=gd.AdaptiveGrid(8))

    def replaced(change):
        before = {file.path for file in files(db)}
        change()
        after = {file.path for file in files(db)}
        return len(before - after), len(after - before)

    assert replaced(lambda: table.update("id = 3", v=1)) == (1, 1)
    assert replaced(lambda: table.delete("id = 45")) == (1, 1)
    assert replaced(lambda: table.append(points([-1e6], 100).assign(v=0))) == (0, 1)
    assert replaced(lambda: table.update("id = 25", geometry=shapely.Point(1e6, 1e6))) == (1, 2)
    assert table.filter_bbox((9e5, 9e5, 2e6, 2e6)).to_arrow()["id"].to_pylist() == [25]
    version = db.version
    assert (table.delete("id < 0"), table.update("id < 0", v=2), table.append(points([]).assign(v=0))) == (0, 0, 0)
    assert db.version == version


@pytest.mark.parametrize("partitioning", [gd.Hash("id", 2), gd.RoundRobin(2)])
def test_small_appends_are_folded_and_leave_large_files_alone(db, partitioning):
    table = db.create_table("t", pa.table({"id": np.arange(100_000)}), partition=partitioning)
    large = {file.path for file in files(db)}
    for number in range(1, 31):
        table.append(pa.table({"id": [-number]}))
        assert max(Counter(file.slot for file in files(db)).values()) <= MOST_SMALL_FILES
    assert large < {file.path for file in files(db)}
    assert table.lookup(range(-40, 10), on="id").count() == 40
    assert min(table.filter("id < 0").slots.map(len).collect()) > 5
    assert [commit.operation for commit in db.history()[2:]] == ["append"] * 30


@pytest.mark.parametrize("partitioning", [gd.AdaptiveGrid(4), gd.Range("id", 4)])
def test_compact_refits_what_is_lopsided_and_keeps_tables_together(db, partitioning):
    table = db.create_table("t", points(np.arange(40.0)), partition=partitioning)
    renamed = table.partitioning.with_key("key") if partitioning.kind == "range" else table.partitioning
    other = db.create_table("other", table.rename({"id": "key"}), partition=renamed)
    version = db.version
    table.compact()
    assert db.version == version
    table.append(points(np.arange(40.0, 1000), 40))
    table.compact()
    assert max(table.slots.map(len).collect()) < 300
    assert table.partitioning.matches(other.partitioning)
    assert table.sjoin(other).count() == table.join(other, left_on="id", right_on="key").count() == 40
    assert db.history()[-1].tables == ("other", "t")


@pytest.mark.parametrize(
    ("partitioning", "theirs", "ours"),
    [
        ("range(k, slots => 4)", "'x' || id", "id"),
        (
            "adaptive_grid(4)",
            "ST_SetSRID(ST_Point(id + 99, id + 99), 25832)",
            "ST_SetSRID(ST_Point(id / 9, 1), 4326)",
        ),
    ],
)
def test_compact_parts_tables_that_cannot_be_joined(db, partitioning, theirs, ours):
    db.create_table("ids", pa.table({"id": np.arange(800)}))
    for name, value in (("other", theirs), ("t", ours)):
        db.sql(f"CREATE TABLE {name} PARTITION BY {partitioning} AS SELECT {value} AS k FROM ids WHERE false")
        db.sql(f"INSERT INTO {name} SELECT {value} FROM ids")
    db["t"].compact()
    assert max(file.rows for file in files(db)) < 300
    assert db.history()[-1].tables == ("t",)


def test_compact_splits_a_table_that_has_outgrown_its_one_slot(db):
    table = db.create_table("t", points([0.0]))
    table.append(points(np.arange(150_000.0)))
    table.compact()
    assert len(table.slots) > 1
    assert table.count() == 150_001


def test_append_takes_what_create_table_takes(db, tmp_path):
    rows = points([1.0, 2.0])
    table = db.create_table("t", rows)
    rows.to_parquet(tmp_path / "rows.parquet")
    rows.to_file(tmp_path / "rows.shp")
    narrow = rows[["geometry", "id"]].astype({"id": "int8"})
    for data in (tmp_path / "rows.parquet", tmp_path / "rows.shp", table.limit(2).to_arrow(), narrow):
        assert table.append(data) == 2
    assert table.append(rows.set_crs(None, allow_override=True), crs=25832) == 2
    assert table.append(table) == 12
    assert table.append(rows.to_crs(4326), to_crs=25832) == 2
    (tmp_path / "rows.csv").write_text("id,geometry\n0,POINT (1 1)\n1,POINT (2 2)\n")
    assert table.append(tmp_path / "rows.csv", geometry="geometry", crs=25832, region=(0, 0, 1.5, 1.5)) == 1
    assert table.to_geopandas().id.value_counts().to_dict() == {0: 14, 1: 13}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t, rows: t.append(rows.assign(more=1)), "has the columns more"),
        (lambda t, rows: t.append(rows.drop(columns="id")), "has the columns id"),
        (lambda t, rows: t.append(rows.assign(id="x")), "'id' is int64"),
        (lambda t, rows: t.append(rows.assign(id=[1, 1.5])), "does not fit in the column 'id'"),
        (lambda t, rows: t.append(rows.assign(s=[{"a": 1, "b": 2}] * 2)), "'s' is struct"),
        (lambda t, rows: t.append(rows.to_crs(4326)), "CRS mismatch"),
        (lambda t, rows: t.append(rows.set_crs(None, allow_override=True)), "CRS mismatch"),
        (lambda t, rows: t.append(t.to_crs(4326)), "CRS mismatch"),
        (lambda t, rows: t.append(rows, colour=1), "Unknown read option 'colour'"),
        (lambda t, rows: t.update(geometry="ST_Transform(geometry, 4326)"), "CRS mismatch"),
        (lambda t, rows: t.update(geometry="id"), "is geometry"),
        (lambda t, rows: t.update(id="id / 2"), "does not fit in the column 'id'"),
        (lambda t, rows: t.update(di=1), "Unknown column 'di'"),
        (lambda t, rows: t.update("id = 1"), "needs a column to set"),
        (lambda t, rows: t.delete(None), "SQL text"),
        (lambda t, rows: t.filter("id = 1").delete("true"), "not a query"),
    ],
)
def test_refusals_write_nothing(db, change, message):
    rows = points([1.0, 2.0]).assign(s=[{"a": 1}] * 2)
    table = db.create_table("t", rows)
    before = sorted(db.path.rglob("*"))
    with pytest.raises(gd.GeodistError, match=message):
        change(table, rows)
    assert sorted(db.path.rglob("*")) == before


def test_new_values_take_their_column_s_type(db):
    columns = {"f": pa.array([0], pa.float32()), "day": [dt.date.min], "n": pa.array([1], pa.int8()), "text": ["x"]}
    table = db.create_table("t", pa.table(columns))
    schema = table.schema
    table.update(f=0.1, day="'2020-01-31'", n=gd.col("n") + 1, text=None)
    assert table.to_arrow().to_pylist() == [{"f": np.float32(0.1), "day": dt.date(2020, 1, 31), "n": 2, "text": None}]
    assert table.schema == schema


def test_pinned_tables_follow_changes(anywhere):
    db = anywhere
    names = db.create_table("names", pd.DataFrame({"id": [1]}), partition=gd.Replicated())
    cached = db.create_table("cached", pd.DataFrame({"id": [1, 2]}), partition=gd.RoundRobin(4)).cache()

    def looked_up():
        return db.call(lambda _: sorted(gd.lookup_table("names").id), [0])[0]

    names.append(pd.DataFrame({"id": [2, 3]}))
    assert looked_up() == [1, 2, 3]
    with db.transaction():
        names.delete("id = 2")
        assert looked_up() == [1, 3]
        cached.append(pd.DataFrame({"id": [3, 4]}))
    assert looked_up() == [1, 3]
    held = [worker.tables["cached"] for worker in db.status().workers.values()]
    assert {slot for each in held for slot in each.slots} == {0, 1, 2, 3}
    assert {each.kind for each in held} == {"cached"}


def test_workers_free_the_files_that_a_change_replaced(anywhere):
    table = anywhere.create_table("t", pa.table({"id": np.arange(10_000)}), partition=gd.RoundRobin(1))
    for number in range(4):
        table.delete("id = ?", [number])
    table.to_arrow()
    eventually(lambda: 70_000 < sum(worker.resident_bytes for worker in anywhere.status().workers.values()) < 100_000)


def test_a_lookup_table_cannot_outgrow_its_workers():
    with gd.connect(memory_limit="100 kB") as db:
        table = db.create_table("t", pa.table({"id": [1]}), partition=gd.Replicated())
        with pytest.raises(gd.GeodistError, match="too large to pin"):
            table.append(pa.table({"id": np.arange(10_000)}))
        assert table.count() == 1


@pytest.mark.parametrize("name", ["../../escape", "a/b c", "q\"uo'te", "Straße 東", "#row", "#0", "self"])
def test_odd_names(db, tmp_path, name):
    quoted = '"' + name.replace('"', '""') + '"'
    db.sql(f"CREATE TABLE {quoted} PARTITION BY hash({quoted}, 2) AS SELECT 1 AS {quoted}")
    db.sql(f"INSERT INTO {quoted} ({quoted}) VALUES (2), (3)")
    db.sql(f"UPDATE {quoted} SET {quoted} = {quoted}.{quoted} * 10 WHERE {quoted} > 1")
    db.sql(f"DELETE FROM {quoted} WHERE {quoted} = 20")
    db[name].append(pa.table({name: [4]}))
    db[name].update(gd.col(name) == 4, **{name: 5})
    db[name].compact()
    assert db[name].sort(name).to_arrow().to_pydict() == {name: [1, 5, 30]}
    assert db.history()[-1].tables == (name,)
    db.sql(f"DROP TABLE {quoted}")
    db.vacuum(keep_days=0)
    assert list(tmp_path.iterdir()) == [db.path]
    assert not list(db.path.glob("data/*"))
