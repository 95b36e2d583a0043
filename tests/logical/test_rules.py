"""The optimizer's rules change plans, and no answer."""

import numpy as np
import pyarrow as pa
import pytest
import shapely
from geometries import frame
from relations import judge, random_table, rows_of, unordered

import geodist as gd
from geodist.logical import optimizer


def steps(table, word):
    return [line.strip() for line in table.explain().splitlines() if line.strip().startswith(word)]


@pytest.fixture
def tables(db):
    rng = np.random.default_rng(0)
    sizes = {"big": 3000, "wide": 2000, "small": 20, "tiny": 3}
    made = {
        name: pa.table({"id": range(rows), "k": rng.integers(0, 500, rows), "j": rng.integers(0, 40, rows)})
        for name, rows in sizes.items()
    }
    for name, rows in made.items():
        db.create_table(name, rows, partition=gd.Random(3))
    return made


@pytest.mark.parametrize("seed", range(12))
def test_joins_give_the_same_rows_in_any_order(db, tables, seed):
    rng = np.random.default_rng(seed)
    names = list(rng.permutation(list(tables)))
    sql = f"SELECT * FROM {names[0]}"
    for place, name in enumerate(names[1:], 1):
        other = names[rng.integers(place)]
        key = "k" if {name, other} == {"big", "wide"} else "id"
        sql += f" JOIN {name} ON {name}.{key} = {other}.{key if key == 'k' else 'j'}"
    sql += f" WHERE {rng.choice(names)}.j < 30"
    assert unordered(rows_of(db.sql(sql))) == unordered(judge(sql, **tables))


def test_the_smallest_join_comes_first_in_python_and_sql(db, tables):
    python = db["big"].join(db["wide"], "k").join(db["tiny"], left_on="j", right_on="id")
    sql = "SELECT big.id, wide.id FROM big JOIN wide USING (k) JOIN tiny ON big.j = tiny.id"
    for query in (python, db.sql(sql)):
        assert [step.split()[1] for step in steps(query, "Scan")] == ["big:", "tiny:", "wide:"]
    assert unordered(rows_of(python.select("id", "id_right"))) == unordered(judge(sql, **tables))


@pytest.mark.parametrize("predicate", ["intersects", "within"])
def test_spatial_joins_keep_their_columns_and_geometry_when_reordered(db, monkeypatch, predicate):
    x, y = np.random.default_rng(0).uniform(0, 100, (2, 600))
    points = db.create_table("points", frame(shapely.points(x, y)), partition=gd.AdaptiveGrid(3))
    cells = db.create_table("cells", frame(shapely.box(y - 5, x - 5, y + 5, x + 5)), partition=gd.AdaptiveGrid(2))
    district = db.create_table("district", frame([shapely.box(0, 0, 30, 30)]))
    query = points.sjoin(cells, predicate=predicate, right_geometry="cell").sjoin(district, predicate=predicate)
    assert [step.split()[1] for step in steps(query, "Scan")] == ["points:", "district:", "cells:"]
    reordered = query.to_arrow()
    monkeypatch.setattr(optimizer, "order_joins", lambda plan: plan)
    assert reordered.schema.equals(query.to_arrow().schema, check_metadata=True)
    assert sorted(zip(*reordered.to_pydict().values(), strict=True)) == sorted(rows_of(query))


@pytest.mark.parametrize("is_built_twice", [False, True])
def test_a_table_that_is_used_twice_is_computed_once(db, tables, is_built_twice):
    def totals():
        return db["big"].group_by("j").agg(total="sum(k)", rows="count(*)")

    first = totals()
    query = first.filter("rows > 70").join((totals() if is_built_twice else first).select("j", other="total"), "j")
    assert len(steps(query, "Scan")) == len(steps(query, "Reuse")) == 1
    expected = judge("SELECT j, sum(k), count(*), sum(k) FROM big GROUP BY j HAVING count(*) > 70", **tables)
    assert unordered(rows_of(query)) == unordered(expected)
    assert query.count() == first.join(first, "j", strategy="copartitioned").filter("rows > 70").count()


def test_parts_that_differ_in_a_value_are_not_shared(db, tables):
    parts = [db["big"].filter("k < ?", [most]).group_by("j").agg(rows="count(*)") for most in (100, 200)]
    expected = "SELECT j, count(*) FROM big WHERE k < {} GROUP BY j"
    expected = judge(f"{expected.format(100)} UNION ALL {expected.format(200)}", **tables)
    assert unordered(rows_of(parts[0].union_all(parts[1]))) == unordered(expected)


def test_nested_reuse_does_not_multiply(db, tables):
    query = db["small"].select("id", "k")
    for _ in range(25):
        query = query.join(query.select("id", other="k"), "id").select("id", k="(k + other) // 2")
    assert unordered(rows_of(query)) == unordered(judge("SELECT id, k FROM small", **tables))


def test_narrow_uses_of_a_join_keep_their_filters(db, tables):
    joined = db["big"].join(db["wide"], "k")
    query = joined.filter("id = 1").union_all(joined.filter("id = 2"))
    assert not steps(query, "Reuse")
    assert query.count() == judge("SELECT count(*) FROM big JOIN wide USING (k) WHERE big.id IN (1, 2)", **tables)[0][0]


def test_a_repeated_call_is_computed_once_unless_it_is_guarded(db):
    table = db.create_table("t", frame([shapely.box(0, 0, 2, 1)] * 2, text=["POINT (1 1)", "nothing"]))
    grown = "ST_Buffer(geometry, 1, 'join=mitre')"
    query = table.select(area=f"ST_Area({grown})", around=f"ST_Perimeter({grown}) + ST_Area({grown})")
    assert rows_of(query) == [(12, 26)] * 2
    assert query.explain().splitlines()[2].strip().lower().startswith("select st_buffer(")
    guarded = "CASE WHEN text <> 'nothing' THEN ST_{}(ST_GeomFromText(text)) END"
    assert unordered(rows_of(table.select(x=guarded.format("X"), y=guarded.format("Y")))) == unordered(
        [(1.0, 1.0), (None, None)]
    )


@pytest.mark.parametrize(
    "outputs",
    [
        "count(DISTINCT k)",
        "count(DISTINCT t) + count(DISTINCT k), sum(DISTINCT k), avg(DISTINCT v), count(*), max(t)",
        "count(DISTINCT v % 5) FILTER (k > 2), count(DISTINCT [k])",
        "count(DISTINCT k) FILTER (id < 0), sum(DISTINCT k) FILTER (id < 0)",
    ],
)
@pytest.mark.parametrize("ending", ["", "WHERE id < 0", "GROUP BY t"])
def test_distinct_aggregates_are_shared_out(db, tune, outputs, ending):
    tune(smallest_slot_bytes=100)
    db.create_table("a", rows := random_table(0, 400), partition=gd.Random(5))
    query = db.sql(sql := f"SELECT {outputs} FROM a {ending}")
    assert unordered(rows_of(query)) == unordered(judge(sql, a=rows))
    assert steps(query, "Exchange to Hash")
