"""Values of any type as text: geometry as WKT, bytes in hexadecimal, lists and structs as JSON."""

from collections.abc import Sequence

import pyarrow as pa

from geodist.expressions import engine, nanoseconds
from geodist.geometry.schema import Column, Schema
from geodist.values.types import NANOSECONDS

_PROBLEM = "Cannot write the values as text"


def as_text(table: pa.Table, columns: Sequence[Column]) -> pa.Table:
    """The table with these columns spelled out."""
    if not columns:
        return table
    outputs = ", ".join(f"CAST({_readable(column, f'c{i}')} AS VARCHAR)" for i, column in enumerate(columns))
    inputs = {f"c{i}": _spelled_first(table[column.name]) for i, column in enumerate(columns)}
    texts = engine.run(f"SELECT {outputs} FROM rows", inputs, table.num_rows, {}, _PROBLEM)
    spelled = {column.name: text.cast(pa.large_string()) for column, text in zip(columns, texts.columns, strict=True)}
    return pa.table({name: spelled.get(name, table[name]) for name in table.column_names})


def as_json(table: pa.Table, schema: Schema) -> pa.ChunkedArray:
    """An object for each row. JSON has no NaN or infinity, so they are null."""
    members = []
    for i, column in enumerate(schema.columns):
        value = f"CASE WHEN isfinite(c{i}) THEN c{i} END" if pa.types.is_floating(column.type) else f"c{i}"
        members.append(f"${i + 1}, {_readable(column, value)}")
    inputs = {f"c{i}": _spelled_first(values) for i, values in enumerate(table.columns)}
    names = {str(i): name for i, name in enumerate(schema.names, start=1)}
    sql = f"SELECT CAST(json_object({', '.join(members)}) AS VARCHAR) FROM rows"
    return engine.run(sql, inputs, table.num_rows, names, _PROBLEM).column(0)


def _spelled_first(values: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """DuckDB would see only the ordinal of one of pandas' periods, and not the nanoseconds of a duration."""
    if values.type == NANOSECONDS:
        sql = f"SELECT {nanoseconds.TEXT.format('v')} FROM rows"
        return engine.run(sql, {"v": values.cast(pa.int64())}, len(values), {}, _PROBLEM).column(0)
    is_period = getattr(values.type, "extension_name", None) == "pandas.period"
    return pa.array(values.to_pandas().astype("string")) if is_period else values


def _readable(column: Column, value: str) -> str:
    if column.is_geometry:
        return f"ST_AsText(ST_GeomFromWKB({value}))"
    if pa.types.is_nested(column.type):
        return f"to_json({value})"
    return f"hex({value})" if column.type == pa.large_binary() else value
