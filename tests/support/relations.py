"""Seeded plain tables, and single-process DuckDB as the judge of queries on them."""

import duckdb
import numpy as np
import pyarrow as pa

import geodist as gd


def partitionings(key, spread):
    return [
        gd.Random(3, seed=1),
        gd.RoundRobin(4),
        gd.Hash(key, 5),
        gd.Range(key, 3),
        gd.Balanced(key, 4),
        gd.Balanced(key, 3, spread_by=spread),
    ]


def random_table(seed, rows, keys=12, key_type=None):
    rng = np.random.default_rng(seed)

    def with_nulls(values, kind=None):
        return pa.array(values, kind, mask=rng.random(rows) < 0.1)

    return pa.table(
        {
            "k": with_nulls(np.minimum(rng.zipf(1.4, rows), keys) - 2 + seed % 2, key_type),
            "t": with_nulls(
                rng.choice(np.array(["", "a", "a\0", "ab", "NULL", "é", "00601"], object), rows), pa.string()
            ),
            "v": with_nulls(rng.integers(-50, 50, rows)),
            "f": with_nulls(rng.integers(-8, 8, rows) / 4),
            "id": np.arange(rows),
        }
    )


def judge(sql, **tables):
    with duckdb.connect() as connection:
        for name, table in tables.items():
            connection.register(name, table)
        return connection.execute(sql).fetchall()


def rows_of(table):
    found = table.to_arrow()
    return list(zip(*(column.to_pylist() for column in found.columns), strict=True))


def unordered(rows):
    def cell(value):
        return (value is None, round(value, 9) if isinstance(value, float) else 0 if value is None else value)

    return sorted(tuple(map(cell, row)) for row in rows)
