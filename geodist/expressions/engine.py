"""Runs SQL on Arrow columns with DuckDB: one connection for each thread, shut off from files and extensions."""

import threading
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from geodist.errors import GeodistError, explained
from geodist.formats.source import attribute
from geodist.geometry.buffers import single
from geodist.values import crossing
from geodist.values.arrays import converted
from geodist.values.types import quoted, type_name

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
AGGREGATE_MACROS = frozenset({"geomean", "geometric_mean", "wavg", "weighted_avg"}) | {
    f"json_group_{kind}" for kind in ("array", "object", "structure")
}
_ONE_BATCH = 1 << 30
_local = threading.local()


class Described(NamedTuple):
    sql_type: str
    type: pa.DataType


class FunctionNames(NamedTuple):
    all: frozenset[str]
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
    return [Described(name, attribute(field).type) for name, field in zip(sql_types, table.schema, strict=True)]


_remembered = lru_cache(maxsize=1024)(_described)


def sql_type(kind: pa.DataType) -> str:
    return describe("SELECT v FROM rows", {"v": kind}, {}, f"SQL has no type for {kind}")[0].sql_type


def as_type(values: pa.Array, kind: pa.DataType, problem: str) -> pa.Array:
    if values.type == kind:
        return values
    with explained(f"{problem}, as a value does not fit in {type_name(kind)}", pa.ArrowException):
        return converted(values, kind)


@cache
def function_names() -> FunctionNames:
    """In one query, since DuckDB takes 35 ms to list its functions."""
    kinds = (
        "function_type NOT IN ('table', 'pragma')",
        "function_type = 'aggregate'",
        "stability = 'VOLATILE'",
        "stability = 'CONSISTENT_WITHIN_QUERY'",
    )
    lists = ", ".join(f"list(function_name) FILTER ({kind})" for kind in kinds)
    [(every, aggregates, *others)] = _connection().execute(f"SELECT {lists} FROM duckdb_functions()").fetchall()
    return FunctionNames(*map(frozenset, (every, AGGREGATE_MACROS.union(aggregates), *others)))


@cache
def macro(name: str) -> tuple[list[str], str]:
    """Its parameters and its body."""
    sql = "SELECT parameters, macro_definition FROM duckdb_functions() WHERE function_name = ?"
    [(parameters, body)] = _connection().execute(sql, [name]).fetchall()
    return parameters, body


def _query(
    sql: str, columns: Mapping[str, Any], length: int, params: Mapping[str, Any], problem: str
) -> tuple[list[str], pa.Table]:
    import duckdb

    connection = _connection()
    with explained(problem, duckdb.Error, pa.ArrowException, OSError):
        inputs = {name: _readable(values, problem) for name, values in columns.items()}
        _local.rows.table = pa.table(inputs or {"nothing": pa.nulls(length, pa.bool_())})
        try:
            result = connection.sql(_with_inputs(sql, columns), params=dict(params) or None)
            return [str(kind) for kind in result.types], _fetched(result)
        finally:
            _local.rows.table = _Rows.table


def _readable(values: pa.Array | pa.ChunkedArray, problem: str) -> pa.Array | pa.ChunkedArray:
    if (kind := crossing.readable_type(values.type)) == values.type:
        return values
    try:
        return converted(single(pa.chunked_array(values)), kind)
    except pa.ArrowInvalid as error:
        raise GeodistError(
            f"{problem}: a duration has nanoseconds, and SQL's intervals count microseconds. "
            "Use epoch_ns(duration), or cut them off with duration::INTERVAL."
        ) from error


def _with_inputs(sql: str, columns: Mapping[str, Any]) -> str:
    """The query on `rows` whose tagged columns have their types in SQL."""
    values = {quoted(name): crossing.from_storage(quoted(name), each.type) for name, each in columns.items()}
    changed = ", ".join(f"{value} AS {name}" for name, value in values.items() if value != name)
    return f"WITH rows AS NOT MATERIALIZED (SELECT * REPLACE ({changed}) FROM rows) {sql}" if changed else sql


def _fetched(result: "duckdb.DuckDBPyRelation") -> pa.Table:
    outlines = list(map(crossing.outline, result.types))
    if all(map(pa.types.is_null, outlines)):
        return result.to_arrow_table(_ONE_BATCH)
    names = [f"c{place}" for place in range(1, len(outlines) + 1)]
    if (outputs := list(map(crossing.to_storage, names, outlines))) != names:
        # A lambda cannot name a column by its place.
        result = result.project(", ".join(f"#{name[1:]} AS {name}" for name in names)).project(", ".join(outputs))
    table = result.to_arrow_table(_ONE_BATCH)
    return pa.table(
        list(map(converted, map(single, table.columns), map(crossing.filled, outlines, table.schema.types))), names
    )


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
