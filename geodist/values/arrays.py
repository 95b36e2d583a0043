"""Converts Arrow arrays from one type to another. No value changes: `pa.ArrowInvalid` says if one would."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geodist.geometry.buffers import byte_buffers, present
from geodist.kernels.jit import Longs
from geodist.values.types import HUGEINT, INTERVAL, children, is_list, public_type, tag_of

_HOUR = 3600 * 10**6  # microseconds
_DAY = 24 * _HOUR
_MONTH_DAY_NANO = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_UUID_DIGITS = np.delete(np.arange(36), [8, 13, 18, 23])


def converted(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Text that goes into a tagged type must be as DuckDB writes it."""
    given = values.type
    if given == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if (is_list(given) and is_list(kind)) or (pa.types.is_struct(given) and pa.types.is_struct(kind)):
        return _nested(values, kind)
    if tag_of(kind) and given == kind.storage_type:
        return pa.ExtensionArray.from_storage(kind, values)
    if given == INTERVAL:
        return _from_interval(values, kind)
    if kind == INTERVAL:
        return _to_interval(values)
    if given == pa.uuid():
        return converted(_uuid_texts(values), kind)
    if kind == pa.uuid() and public_type(given) == pa.large_string():
        return _uuid_bytes(converted(values, pa.large_string()))
    if isinstance(given, pa.BaseExtensionType):
        return converted(values.storage, kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, converted(values, kind.storage_type))
    return _cast(values, kind)


def exported(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """In the usual type for users if all values fit, and otherwise in the wide one."""

    def in_type(kind: pa.DataType) -> pa.ChunkedArray:
        return values if kind == values.type else pa.chunked_array([converted(c, kind) for c in values.chunks], kind)

    with suppress(pa.ArrowInvalid):
        return in_type(public_type(values.type))
    return in_type(public_type(values.type, wide=True))


def interval_parts(values: pa.Array) -> list[Longs]:
    """Months, days and microseconds. They are 0 for a null."""
    return [np.asarray(part.fill_null(0) if part.null_count else part, np.int64) for part in values.storage.flatten()]


def _nested(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_struct(kind):
        if values.type.names != kind.names:
            return values.cast(kind)
        fields = list(map(converted, values.flatten(), children(kind)))
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=values.is_null())
    members = converted(pc.list_flatten(_as_list(values)), children(kind)[0])
    offsets = np.r_[0, np.asarray(pc.list_value_length(_as_list(values)).fill_null(0)).cumsum()]
    if pa.types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, *members.flatten(), type=kind, mask=values.is_null())
    return pa.LargeListArray.from_arrays(offsets, members, mask=values.is_null()).cast(kind)


def _as_list(values: pa.Array) -> pa.Array:
    return values.view(pa.list_(values.type.field(0))) if pa.types.is_map(values.type) else values


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow narrows floats, rounds decimals and drops the time of day without a word."""
    given = values.type
    if pa.types.is_decimal(given) and pa.types.is_floating(kind):
        cast = values.cast(pa.string()).cast(kind)  # Only the way through text rounds correctly.
        is_same = cast.cast(pa.string()).cast(given).equals(values) or cast.cast(given).equals(values)
    elif pa.types.is_floating(given) or pa.types.is_timestamp(given):
        cast = values.cast(kind)
        back = cast.cast(pa.string()) if pa.types.is_decimal(kind) else cast
        before, after = (np.asarray(each.drop_null()) for each in (values, back.cast(given)))
        is_same = np.array_equal(before, after, equal_nan=True)
    elif pa.types.is_integer(given) and pa.types.is_duration(kind):
        return values.cast(pa.int64()).cast(kind)
    else:
        is_narrow = pa.types.is_integer(given) and pa.types.is_decimal(kind)  # Arrow would go by the types alone.
        return (values.cast(HUGEINT.storage_type) if is_narrow else values).cast(kind)
    if not is_same:
        raise pa.ArrowInvalid(f"some values would change in {kind}")
    return cast


def _from_interval(values: pa.Array, kind: pa.DataType) -> pa.Array:
    months, days, microseconds = interval_parts(values)
    if kind == pa.month_day_nano_interval():
        parts = np.empty(len(values), _MONTH_DAY_NANO)
        parts["months"], parts["days"], parts["nanoseconds"] = months, days, pc.multiply_checked(microseconds, 1000)
        return pa.Array.from_buffers(kind, len(values), [values.is_valid().buffers()[1], pa.py_buffer(parts)])
    if months.any():
        raise pa.ArrowInvalid("an interval of months or years has no fixed length")
    ticks = pc.add_checked(pc.multiply_checked(days, _DAY), values.storage.flatten()[2])
    return ticks.view(pa.duration("us")).cast(kind)


def _to_interval(values: pa.Array) -> pa.Array:
    """From Arrow's intervals, from durations, or from what `crossing.to_storage` gives."""
    if pa.types.is_struct(values.type):
        values, hours = values.flatten()
        parts, in_hours = _month_day_nano(values), np.asarray(hours.fill_null(0)) * _HOUR
        fields = [parts["months"], parts["days"], in_hours + (parts["nanoseconds"] - in_hours * 1000) // 1000]
    elif pa.types.is_interval(values.type):
        parts = _month_day_nano(values)
        ticks = pa.array(parts["nanoseconds"], pa.duration("ns"), mask=present(values) == 0)
        fields = [parts["months"], parts["days"], _microseconds(ticks)]
    else:
        # As in the difference of two timestamps, whole days are days.
        rest = np.fmod(whole := _microseconds(values), _DAY)
        fields = [np.zeros(len(values), np.int32), ((whole - rest) // _DAY).astype(np.int32), rest]
    storage = pa.StructArray.from_arrays(fields, fields=list(INTERVAL.storage_type), mask=values.is_null())
    return pa.ExtensionArray.from_storage(INTERVAL, storage)


def _month_day_nano(values: pa.Array) -> NDArray[np.void]:
    return np.frombuffer(values.buffers()[1], _MONTH_DAY_NANO, len(values), 16 * values.offset)


def _microseconds(durations: pa.Array) -> Longs:
    return np.asarray(durations.cast(pa.duration("us")).view(pa.int64()).fill_null(0))


def _uuid_texts(values: pa.Array) -> pa.Array:
    octets = np.frombuffer(values.buffers()[1], np.uint8, 16 * len(values), 16 * values.offset).reshape(-1, 16)
    texts = np.full((len(values), 36), ord("-"), np.uint8)
    texts[:, _UUID_DIGITS[::2]], texts[:, _UUID_DIGITS[1::2]] = _HEX_DIGITS[octets >> 4], _HEX_DIGITS[octets & 15]
    buffers = [values.is_valid().buffers()[1], pa.py_buffer(np.arange(len(values) + 1) * 36), pa.py_buffer(texts)]
    return pa.Array.from_buffers(pa.large_string(), len(values), buffers)


def _uuid_bytes(texts: pa.Array) -> pa.Array:
    data, offsets, _ = byte_buffers(texts.fill_null("0" * 36))
    digits = _HEX_DIGITS.searchsorted(data[offsets[0] : offsets[-1]].reshape(-1, 36)[:, _UUID_DIGITS]).astype(np.uint8)
    octets = np.ascontiguousarray(digits[:, ::2] << 4 | digits[:, 1::2])
    storage = pa.Array.from_buffers(pa.binary(16), len(texts), [texts.is_valid().buffers()[1], pa.py_buffer(octets)])
    return pa.ExtensionArray.from_storage(pa.uuid(), storage)


def untagged(values: pa.Array) -> pa.Array:
    """Text or numbers, for the types whose values are equal when those are."""
    kind = values.type
    if kind == HUGEINT:
        with suppress(pa.ArrowInvalid):
            return values.storage.cast(pa.int64())
        return values
    is_text = isinstance(kind, pa.UuidType | pa.JsonType) or (tag_of(kind) and kind != INTERVAL)
    return converted(values, pa.large_string()) if is_text else values
