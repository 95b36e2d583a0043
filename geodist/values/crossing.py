"""SQL that takes values between DuckDB's types and the storage of tagged types, at any depth."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import pyarrow as pa

from geodist.errors import GeodistError
from geodist.values.types import (
    HUGEINT,
    INTERVAL,
    JSON,
    children,
    enum_of,
    leaves,
    quoted,
    tag_of,
    tagged,
    with_children,
    with_leaves,
)

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

_TAGGED = {"interval": INTERVAL, "hugeint": HUGEINT} | {
    name: tagged(name.upper()) for name in ("uhugeint", "bignum", "uuid", "bit", "time with time zone")
}
_ORDERED = {
    INTERVAL: "normalized_interval({})",
    _TAGGED["time with time zone"]: "timetz_byte_comparable({})",
    _TAGGED["bit"]: "CAST({} AS VARCHAR)",
}
_LOADED = {"time_tz": _TAGGED["time with time zone"], "bit": _TAGGED["bit"]}  # As DuckDB names them in Arrow.
_NESTED = ("list", "array", "struct", "tuple", "map", "union")
# DuckDB's own export counts nanoseconds, which wrap around after 292 years of hours. The hours set that right.
_INTERVAL_WITH_HOURS = "struct_pack(wrapped := {0}, hours := hour({0}))"
_INTERVAL_OF_PARTS = "to_months(({0}).months) + to_days(({0}).days) + to_microseconds(({0}).microseconds)"


def outline(sql_type: "DuckDBPyType") -> pa.DataType:
    """Where the tagged types lie in one of DuckDB's. Null stands for the parts that its own export keeps whole."""
    if sql_type.id not in _NESTED:
        return _tagged_type(sql_type)
    members = [(name, outline(member)) for name, member in sql_type.children if isinstance(member, type(sql_type))]
    if all(kind == pa.null() for _, kind in members):
        return pa.null()
    match sql_type.id:
        case "list":
            return pa.large_list(members[0][1])
        case "array":
            return pa.list_(members[0][1], dict(sql_type.children)["size"])
        case "map":
            return pa.map_(*(pa.bool_() if kind == pa.null() else kind for _, kind in members))  # No key is null.
        case "union":
            raise GeodistError(f"A value of the type {sql_type} cannot leave its expression. Take out its members.")
    return pa.struct([(name or f"element{place}", kind) for place, (name, kind) in enumerate(members, start=1)])


def filled(outlined: pa.DataType, exported: pa.DataType) -> pa.DataType:
    """The type in which a result is kept, given the one in which its storage came."""
    if inner := children(outlined):
        return with_children(outlined, list(map(filled, inner, children(exported))))
    return outlined if tag_of(outlined) else exported


def readable_type(kind: pa.DataType) -> pa.DataType:
    """DuckDB lacks some of Arrow's types, and would cut the nanoseconds of a duration without a word."""

    def readable(leaf: pa.DataType) -> pa.DataType:
        if pa.types.is_decimal256(leaf) and leaf.precision <= HUGEINT.storage_type.precision:
            return pa.decimal128(leaf.precision, leaf.scale)
        return {pa.float16(): pa.float32(), pa.duration("ns"): pa.duration("us")}.get(leaf, leaf)

    return with_leaves(kind, lambda leaf: leaf if isinstance(leaf, pa.BaseExtensionType) else readable(leaf))


def to_storage(value: str, kind: pa.DataType) -> str:
    def stored(value: str, leaf: pa.DataType) -> str:
        if leaf == INTERVAL:
            return _INTERVAL_WITH_HOURS.format(value)
        return value if leaf == HUGEINT else f"CAST({value} AS VARCHAR)"

    return _with_leaves(value, kind, stored) if set(filter(tag_of, leaves(kind))) - {HUGEINT} else value


def from_storage(value: str, kind: pa.DataType) -> str:
    def read(value: str, leaf: pa.DataType) -> str:
        return _INTERVAL_OF_PARTS.format(value) if leaf == INTERVAL else f"CAST({value} AS {tag_of(leaf)})"

    return _with_leaves(value, kind, read)


def sort_key(value: str, kind: pa.DataType, descending: bool) -> str:
    """A key that ascends as ORDER BY would go. DuckDB's own function leaves out what that does to some types."""
    kind = with_leaves(kind, lambda leaf: _LOADED.get(getattr(leaf, "type_name", ""), leaf))
    ordered = _with_leaves(value, kind, lambda value, leaf: _ORDERED.get(leaf, "{}").format(value))
    return f"create_sort_key({ordered}, '{'DESC' if descending else 'ASC'} NULLS LAST')"


def _tagged_type(sql_type: "DuckDBPyType") -> pa.DataType:
    if sql_type.id == "variant":
        raise GeodistError("A VARIANT cannot leave its expression. Cast it to JSON, or to the type that it holds.")
    if sql_type.id == "enum":
        return enum_of(dict(sql_type.children)["values"])  # type: ignore[arg-type]
    return JSON if str(sql_type) == "JSON" else _TAGGED.get(sql_type.id, pa.null())


def _is_tuple(kind: pa.DataType) -> bool:
    """By the names that DuckDB makes up for its members."""
    names = kind.names if pa.types.is_struct(kind) else []
    return bool(names) and all(name == f"element{place}" for place, name in enumerate(names, start=1))


def _needs_sql(kind: pa.DataType) -> bool:
    return bool(tag_of(kind)) or _is_tuple(kind) or any(map(_needs_sql, children(kind)))


def _with_leaves(value: str, kind: pa.DataType, change: Callable[[str, pa.DataType], str], depth: int = 0) -> str:
    if tag_of(kind):
        return change(value, kind)
    if not _needs_sql(kind):
        return value
    if pa.types.is_struct(kind):
        fields = [
            _with_leaves(f"struct_extract_at({value}, {i})", f.type, change, depth) for i, f in enumerate(kind, start=1)
        ]
        if _is_tuple(kind):
            return f"CASE WHEN {value} IS NOT NULL THEN row({', '.join(fields)}) END"
        named = ", ".join(f"{quoted(name)} := {field}" for name, field in zip(kind.names, fields, strict=True))
        return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({named}) END"
    item = quoted(f"item {depth}")
    function = f"lambda {item}: {_with_leaves(item, children(kind)[0], change, depth + 1)}"
    if pa.types.is_map(kind):
        return f"map_from_entries(list_transform(map_entries({value}), {function}))"
    if pa.types.is_fixed_size_list(kind):
        members = [_with_leaves(f"({value})[1]", kind.value_type, change, depth + 1)] * kind.list_size
        return f"cast_to_type(list_transform({value}, {function}), array_value({', '.join(members)}))"
    return f"list_transform({value}, {function})"
