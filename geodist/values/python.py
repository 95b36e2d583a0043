"""Python's, numpy's and pandas' values, as parameters for DuckDB and as Arrow arrays."""

from collections.abc import KeysView, Mapping, ValuesView
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import compress
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa

from geodist.errors import GeodistError
from geodist.values.arrays import converted
from geodist.values.types import kept_type

_SIMPLE = frozenset({type(None), bool, int, float, str, bytes, date, datetime, time, timedelta, Decimal, UUID})
_DECIMAL_DIGITS = 38


class Spelled(NamedTuple):
    """A value as text, which a cast in SQL reads back."""

    text: Any
    sql_type: str


def plain_value(value: Any) -> Any:
    """A copy in Python's own types. A time that is finer than those stays pandas'."""
    if type(value) in _SIMPLE:
        return value
    if isinstance(value, pa.Time64Scalar) and value.type.unit == "ns" and value.is_valid and value.value % 1000:
        return Spelled(value.cast(pa.string()).as_py(), "TIME_NS")
    if isinstance(value, pa.MonthDayNano):
        if value.nanoseconds % 1000:
            raise GeodistError(f"An interval counts microseconds, and {value!r} is finer.")
        return Spelled(f"{value.months} months {value.days} days {value.nanoseconds // 1000} microseconds", "INTERVAL")
    if isinstance(value, Spelled):
        return value
    if isinstance(value, pa.Scalar):
        return plain_value(value.as_py())
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return plain_value(list(value) if pa.types.is_time64(value.type) else value.to_pylist())
    if isinstance(value, Mapping):
        return {key: plain_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | range | KeysView | ValuesView):
        return [item if type(item) in _SIMPLE else plain_value(item) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):  # By name, as pandas is slow to import.
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _numpy_time(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
        return plain_value(list(value) if value.ndim else value[()])
    if isinstance(value, np.longdouble):
        return float(value)
    return plain_value(value.tolist()) if hasattr(value, "tolist") and not isinstance(value, type) else value


def is_fine(value: Any) -> bool:
    """Whether a timestamp or duration has nanoseconds, which DuckDB would not bind."""
    if isinstance(value, datetime | timedelta):
        return bool(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0))
    return False


def is_fine_duration(value: Any) -> bool:
    """Or a list that has one."""
    if isinstance(value, list):
        return not set(map(type, value)) <= _SIMPLE and any(map(is_fine_duration, value))
    return isinstance(value, timedelta) and is_fine(value)


def nanoseconds_of(duration: timedelta) -> int:
    return timedelta.__floordiv__(duration, timedelta(microseconds=1)) * 1000 + getattr(duration, "nanoseconds", 0)


def parameter(value: Any) -> tuple[Any, str | None]:
    """What to bind for a plain value, and the type to which SQL must then cast it, if any."""
    if isinstance(value, dict):
        if any(parameter(item)[1] for item in value.values()):
            raise GeodistError(f"{value!r:.200} cannot be bound without loss. Bind its values one by one.")
        return value, None
    if isinstance(value, list):
        return _listed(value)
    if isinstance(value, Spelled):
        return value.text, value.sql_type
    if is_fine(value) and isinstance(value, datetime):
        return _fine_timestamp(value)
    if is_fine(value):
        raise GeodistError(f"An interval counts microseconds, and {value!r} is finer. Round it, or compare with it.")
    if isinstance(value, Decimal) and len(f"{value:f}".lstrip("-0").replace(".", "")) > _DECIMAL_DIGITS:
        raise GeodistError(f"A decimal may have {_DECIMAL_DIGITS} digits, and {value} has more.")
    if not isinstance(value, (*_SIMPLE, bytearray, memoryview)):
        raise GeodistError(f"A {type(value).__name__} is no value for SQL. Give a number, text, a time or a list.")
    return value, None


def as_array(values: Any, from_pandas: bool = False) -> pa.Array | pa.ChunkedArray:
    """Arrow guesses a type from the first of some objects, and cuts the others to fit."""
    if isinstance(values, list) or getattr(values, "dtype", None) == np.dtype(object):
        try:
            array = pa.array(values, from_pandas=from_pandas)
        except OverflowError:  # Arrow never guesses this type, which S2's cell ids need.
            array = pa.array(values, pa.uint64(), from_pandas=from_pandas)
        if _holds_times(array.type):
            array = _times(values if isinstance(values, list) else values.tolist(), array, from_pandas)
    else:
        array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=from_pandas)
    kind = kept_type(array.type)
    return array if kind == array.type else converted(pa.chunked_array(array).combine_chunks(), kind)


def _holds_times(kind: pa.DataType) -> bool:
    return pa.types.is_temporal(kind) or any(_holds_times(kind.field(i).type) for i in range(kind.num_fields))


def _times(objects: list[Any], guessed: pa.Array, from_pandas: bool) -> pa.Array:
    kind = guessed.type
    if pa.types.is_struct(kind):
        fields = [
            as_array([row.get(n) if isinstance(row, dict) else None for row in objects], from_pandas)
            for n in kind.names
        ]
        return pa.StructArray.from_arrays(fields, kind.names, mask=guessed.is_null())
    if pa.types.is_list(kind):
        rows = (row for row, is_there in zip(objects, guessed.is_valid().to_pylist(), strict=True) if is_there)
        members = as_array([member for row in rows for member in row], from_pandas)
        return pa.ListArray.from_arrays(guessed.offsets, members, mask=guessed.is_null())
    present = list(compress(objects, np.asarray(guessed.is_valid()).tolist())) if guessed.null_count else objects
    if pa.types.is_interval(kind) or _are_alike(present):
        return guessed
    there = guessed.is_valid().to_pylist()
    values = [plain_value(value) if is_there else None for value, is_there in zip(objects, there, strict=True)]
    known = [value for value in values if value is not None]
    if strays := [value for value in known if not isinstance(value, date | time | timedelta)]:
        raise pa.ArrowInvalid(f"{strays[0]!r} stands among times")
    zones = {getattr(value, "tzinfo", None) is not None for value in known}
    if len(zones) > 1 or (pa.types.is_time(kind) and True in zones):
        raise pa.ArrowInvalid("a time zone would be lost, as only timestamps can have one, and then all of them")
    unit = "ns" if any(map(is_fine, known)) else getattr(kind, "unit", "us")
    if pa.types.is_duration(kind):
        return pa.array(values, pa.duration(unit))
    if not any(isinstance(value, datetime) for value in known):
        return guessed
    days = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    return pa.array(days, pa.timestamp(unit, getattr(kind, "tz", None)))


def _are_alike(objects: list[Any]) -> bool:
    """The usual column, which takes no step in Python for each row."""
    types = set(map(type, objects))
    if types in ({datetime}, {time}):
        return set(map(attrgetter("tzinfo"), objects)) == {None}
    return types in ({date}, {timedelta})


def _numpy_time(value: np.datetime64 | np.timedelta64) -> Any:
    if isinstance(value, np.timedelta64) and (unit := np.datetime_data(value.dtype)[0]) in ("Y", "M"):
        return Spelled(f"{value.astype(np.int64)} {'years' if unit == 'Y' else 'months'}", "INTERVAL")
    coarse = value.astype(f"{value.dtype.kind}8[us]")
    if np.isnat(value) or coarse == value:
        if isinstance(plain := coarse.tolist(), int):
            raise GeodistError(f"{value!r} is beyond the years 1 to 9999. Give it as text.")
        return plain
    import pandas as pd

    return pd.Timestamp(value) if isinstance(value, np.datetime64) else pd.Timedelta(value)


def _fine_timestamp(value: datetime) -> tuple[str, str]:
    if value.tzinfo is None:
        return value.isoformat(), "TIMESTAMP_NS"
    return value.astimezone(UTC).isoformat(), "TIMESTAMPTZ_NS"


def _listed(values: list[Any]) -> tuple[Any, str | None]:
    if set(map(type, values)) <= _SIMPLE - {Decimal}:
        return values, None
    pairs = list(map(parameter, values))
    if not (types := {sql_type for _, sql_type in pairs if sql_type}):
        return values, None
    if len(types) > 1:
        raise GeodistError(f"A list cannot mix the types {' and '.join(sorted(types))}.")
    return [_text(value) for value, _ in pairs], f"{min(types)}[]"


def _text(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_text, value))
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
    return None if value is None else str(value)
