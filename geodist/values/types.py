"""The Arrow types in which columns are kept, and those in which users get them.

A type of DuckDB's that Arrow or Parquet lacks is kept as a tagged type: plain storage, under its name in SQL.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import pyarrow as pa

from geodist.geometry.schema import Schema

_VENDOR = "geodist"


def tagged(sql_type: str, storage: pa.DataType | None = None) -> pa.DataType:
    """By default, it holds the text that DuckDB casts a value to and reads back."""
    return pa.opaque(pa.large_string() if storage is None else storage, sql_type, _VENDOR)


INTERVAL = tagged("INTERVAL", pa.struct({"months": pa.int32(), "days": pa.int32(), "microseconds": pa.int64()}))
HUGEINT = tagged("HUGEINT", pa.decimal128(38, 0))  # All 128 bits are used, which is a little more than 38 digits.
UHUGEINT, UUID, JSON = tagged("UHUGEINT"), tagged("UUID"), tagged("JSON")
UUIDS = UUID, pa.uuid()  # Computed, and loaded.
NANOSECONDS = pa.duration("ns")

# For users: the usual type, and the one for values that do not fit in it.
_PUBLIC = {
    INTERVAL: (pa.duration("us"), pa.month_day_nano_interval()),
    HUGEINT: (pa.int64(), pa.decimal256(39, 0)),
    UHUGEINT: (pa.int64(), pa.decimal256(39, 0)),
}


def tag_of(kind: pa.DataType) -> str | None:
    return kind.type_name if isinstance(kind, pa.OpaqueType) and kind.vendor_name == _VENDOR else None


def enum_of(members: Sequence[str]) -> pa.DataType:
    return tagged(f"ENUM({', '.join(map(text_literal, members))})")


@lru_cache(maxsize=64)
def enum_members(kind: pa.DataType) -> pa.Array | None:
    """In their order. None for any other type."""
    if not (tag := tag_of(kind) or "").startswith("ENUM("):
        return None
    return pa.array([text.replace("''", "'") for text in re.findall(r"'((?:[^']|'')*)'", tag)], pa.large_string())


def text_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType)


def children(kind: pa.DataType) -> list[pa.DataType]:
    """Of a list, struct or map. A map is a list of structs."""
    return [kind.field(i).type for i in range(kind.num_fields)] if is_list(kind) or pa.types.is_struct(kind) else []


def with_children(kind: pa.DataType, types: Sequence[pa.DataType]) -> pa.DataType:
    if list(types) == children(kind):
        return kind
    fields = [kind.field(i).with_type(each) for i, each in enumerate(types)]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*children(types[0]))
    if pa.types.is_large_list(kind):
        return pa.large_list(fields[0])
    return pa.list_(fields[0], getattr(kind, "list_size", -1))


def leaves(kind: pa.DataType) -> Iterator[pa.DataType]:
    if not (inner := children(kind)):
        yield kind
    for child in inner:
        yield from leaves(child)


def with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    inner = children(kind)
    return with_children(kind, [with_leaves(child, change) for child in inner]) if inner else change(kind)


def public_type(kind: pa.DataType, wide: bool = False) -> pa.DataType:
    """The wide one holds any value."""

    def public(leaf: pa.DataType) -> pa.DataType:
        return _PUBLIC.get(leaf, (leaf.storage_type,) * 2)[wide] if tag_of(leaf) else leaf

    return with_leaves(kind, public)


def public_schema(schema: Schema) -> Schema:
    if not any(tag_of(leaf) for column in schema.columns for leaf in leaves(column.type)):
        return schema
    return replace(schema, columns=tuple(replace(c, type=public_type(c.type)) for c in schema.columns))


def kept_type(kind: pa.DataType) -> pa.DataType:
    """Of Arrow data from outside. Parquet cannot store Arrow's intervals."""
    return with_leaves(kind, lambda leaf: INTERVAL if leaf == pa.month_day_nano_interval() else leaf)


def type_name(kind: pa.DataType) -> str:
    """For messages."""
    return tag_of(kind) or str(public_type(kind))
