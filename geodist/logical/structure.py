"""Tells whether two nodes or expressions that were built apart compute the same."""

from collections.abc import Hashable, Mapping
from dataclasses import fields
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from geodist.expressions.aggregates import Grouping
from geodist.expressions.nodes import Condition, Expression
from geodist.geometry.schema import Column, Schema
from geodist.partitioning.base import Partitioning

_PLAIN = (str, bytes, int, float, Decimal, date, time, timedelta, type(None))


def structure_of(item: Any) -> Hashable:
    """Equal only for items that mean the same. A node's inputs count by identity, as does all that is unknown."""
    return type(item), *(_key(getattr(item, field.name)) for field in fields(item) if field.init)


def _key(value: object) -> Hashable:
    if isinstance(value, _PLAIN):
        return type(value).__name__, repr(value)  # Python takes 1, 1.0 and True for equal, and SQL does not.
    if isinstance(value, Column | Schema | Partitioning | pa.DataType | frozenset):
        return value
    if isinstance(value, Expression | Condition | Grouping):
        return structure_of(value)
    if isinstance(value, Mapping):
        return tuple(map(_key, value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    if isinstance(value, pa.Array) and len(value) == 1:
        return value.type, pa.record_batch([value], ["value"]).serialize().to_pybytes()
    return id(value)
