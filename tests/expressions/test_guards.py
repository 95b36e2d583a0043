"""A condition that can fail never sees the rows that the query removes by other means."""

import pyarrow as pa
import pytest
from relations import rows_of

import geodist as gd


@pytest.fixture
def tables(db):
    rows = {
        "id": [1, 2, 3, 4],
        "v": [0, 3, 0, 2],
        "s": ["x", "5", "y", "1"],
        "w": ["?", "POINT(1 1)", "?", "POINT(0 0)"],
    }
    db.create_table("a", pa.table(rows), partition=gd.RoundRobin(2))
    db.create_table("good", pa.table({"id": [2, 4]}))
    return db


@pytest.mark.parametrize(
    "risky", ["a.id % v = 2", "a.id // v = 0", "s::INT > 2", "s = 5", "ST_X(ST_GeomFromText(w)) = 1"]
)
def test_guards(tables, risky):
    for query in [
        f"SELECT id FROM (FROM a WHERE abs(v) > 0) a WHERE {risky}",
        f"SELECT id FROM a WHERE abs(v) > 0 AND {risky}",
        f"SELECT id FROM a WHERE id > 7 OR (v <> 0 AND {risky})",
        f"SELECT id FROM a WHERE (v = 0 OR {risky}) AND abs(v) > 0",
        f"SELECT a.id FROM a JOIN good USING (id) WHERE {risky}",
        f"SELECT a.id FROM good JOIN a ON {risky} AND a.id = good.id",
        f"SELECT a.id FROM a, good g, good h WHERE a.id = g.id AND g.id = h.id AND {risky}",
        f"SELECT a.id FROM a LEFT JOIN good g ON a.id = g.id WHERE g.id IS NOT NULL AND {risky}",
        f"SELECT a.id FROM a SEMI JOIN good USING (id) WHERE {risky}",
        f"SELECT id FROM a WHERE id IN (FROM good) AND {risky}",
    ]:
        assert rows_of(tables.sql(query)) == [(2,)], query
    table, risky = tables["a"], risky.removeprefix("a.")
    assert table.filter("abs(v) > 0").filter(risky).count() == table.filter(f"v <> 0 AND {risky}").count() == 1
    assert table.delete(f"v = 0 OR {risky}") == 3


def test_a_row_that_the_join_keeps_still_fails(tables):
    with pytest.raises(gd.GeodistError, match="Could not convert"):
        tables.sql("SELECT 1 FROM a JOIN good ON a.id = good.id - 1 WHERE s::INT > 2").count()


def test_a_condition_still_guards_the_keys_of_its_join(tables):
    query = "SELECT a.id FROM a JOIN good ON s::INT + 1 = good.id WHERE regexp_matches(s, '[0-9]') AND v + 1 > 0"
    assert rows_of(tables.sql(query)) == [(4,)]
