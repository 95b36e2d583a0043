"""Runs SQL on Arrow columns with DuckDB: one connection for each thread, shut off from files and extensions."""

import threading
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from geodist.errors import GeodistError, explained
from geodist.formats.source import attribute
from geodist.geometry.buffers import present

if TYPE_CHECKING:
    import duckdb

_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "arrow_large_buffer_size": True,
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}
# DuckDB sums integers in 128 bits, which Arrow shows as decimals. Its intervals can be neither stored nor sorted.
_KEPT_AS = {"HUGEINT": pa.int64(), "UHUGEINT": pa.int64(), "INTERVAL": pa.duration("us")}
_ONE_BATCH = 1 << 30
_local = threading.local()


class Described(NamedTuple):
    sql_type: str
    type: pa.DataType


class FunctionNames(NamedTuple):
    aggregates: frozenset[str]
    volatile: frozenset[str]
    clocks: frozenset[str]


class _Rows:
    """Stands for each query's input in turn, since to register a table costs as much as a small query."""

    table = pa.table({"nothing": pa.nulls(0, pa.bool_())})

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


def run(sql: str, columns: Mapping[str, Any], length: int, params: Mapping[str, Any], problem: str) -> pa.Table:
    """The result of a query on the table `rows`."""
    return _query(sql, columns, length, params, problem)[1]


def describe(sql: str, types: Mapping[str, pa.DataType], params: Mapping[str, Any], problem: str) -> list[Described]:
    """Check a query on no rows, and give the types that geodist keeps its results in."""
    if params:
        return _described(sql, tuple(types.items()), problem, params)
    return list(_remembered(sql, tuple(types.items()), problem))


def _described(
    sql: str, types: tuple[tuple[str, pa.DataType], ...], problem: str, params: Mapping[str, Any] | None = None
) -> list[Described]:
    sql_types, table = _query(sql, {name: pa.nulls(0, kind) for name, kind in types}, 0, params or {}, problem)
    return [
        Described(name, _KEPT_AS.get(name) or attribute(field).type)
        for name, field in zip(sql_types, table.schema, strict=True)
    ]


_remembered = lru_cache(maxsize=1024)(_described)


def as_type(values: pa.Array, kind: pa.DataType, problem: str) -> pa.Array:
    with explained(f"{problem}, as a value does not fit in {kind}", pa.ArrowException):
        if pa.types.is_interval(values.type):
            fields = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
            parts = np.frombuffer(values.buffers()[1], fields, len(values), 16 * values.offset)
            missing = present(values) == 0
            if parts["months"][~missing].any():
                raise GeodistError(f"{problem}: an interval of months or years has no fixed length.")
            return pa.array(
                parts["days"].astype(np.int64) * 86_400_000_000 + parts["nanoseconds"] // 1000, kind, mask=missing
            )
        if pa.types.is_null(kind):
            return pa.nulls(len(values))
        return values if values.type == kind else values.cast(kind)


@cache
def function_names() -> FunctionNames:
    """In one query, since DuckDB takes 35 ms to list its functions."""
    kinds = ("function_type = 'aggregate'", "stability = 'VOLATILE'", "stability = 'CONSISTENT_WITHIN_QUERY'")
    lists = ", ".join(f"list(function_name) FILTER ({kind})" for kind in kinds)
    [names] = _connection().execute(f"SELECT {lists} FROM duckdb_functions()").fetchall()
    return FunctionNames(*map(frozenset, names))


def _query(
    sql: str, columns: Mapping[str, Any], length: int, params: Mapping[str, Any], problem: str
) -> tuple[list[str], pa.Table]:
    import duckdb

    connection = _connection()
    with explained(problem, duckdb.Error, pa.ArrowException, OSError):
        _local.rows.table = pa.table(dict(columns) or {"nothing": pa.nulls(length, pa.bool_())})
        try:
            result = connection.sql(sql, params=dict(params) or None)
            return [str(kind) for kind in result.types], result.to_arrow_table(_ONE_BATCH)
        finally:
            _local.rows.table = _Rows.table


@cache
def _database() -> "duckdb.DuckDBPyConnection":
    """It has no threads of its own: each query runs on the one that asks."""
    import duckdb

    return duckdb.connect(config=_SETTINGS)


def _connection() -> "duckdb.DuckDBPyConnection":
    if not hasattr(_local, "connection"):
        _local.connection = _database().cursor()
        _local.connection.execute("SET TimeZone = 'UTC'")  # Workers in other zones must agree.
        _local.rows = _Rows()
        _local.connection.register("rows", _local.rows)
    connection: duckdb.DuckDBPyConnection = _local.connection
    return connection
