"""Turns columns into keys, in which `1`, `1.0` and every integer width are alike."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geodist.errors import GeodistError
from geodist.geometry.buffers import byte_buffers, present, taken
from geodist.geometry.schema import Column
from geodist.kernels.jit import Flags, Floats, Ints, Longs, Words
from geodist.kernels.keys.encoding import (
    SIGN,
    WORD,
    Keys,
    first_words,
    order_floats,
    order_runs,
    write_numbers,
    write_text,
)
from geodist.kernels.keys.words import sort_words
from geodist.values.arrays import interval_parts, untagged
from geodist.values.types import HUGEINT, INTERVAL, JSON, UUID, enum_members, type_name

_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EXACT_DIGITS = 15
_DIGITS_IN_A_WORD = 18
_LONG_RUN = 1024
_KINDS = {
    "number": (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal),
    "boolean": (pa.types.is_boolean,),
    "text": (pa.types.is_large_string, pa.types.is_string),
    "bytes": (pa.types.is_large_binary, pa.types.is_binary, pa.types.is_fixed_size_binary),
    "instant": (lambda kind: pa.types.is_timestamp(kind) and kind.tz is not None,),
    "date": (pa.types.is_date, pa.types.is_timestamp),
    "time": (pa.types.is_time,),
    "duration": (pa.types.is_duration,),
    "null": (pa.types.is_null,),
}


def kind_of(kind: pa.DataType) -> str | None:
    """Keys of one kind can be compared. None if the type cannot be a key."""
    if isinstance(kind, pa.BaseExtensionType):
        is_text = kind in (JSON, UUID) or isinstance(kind, pa.UuidType | pa.JsonType) or enum_members(kind) is not None
        return "text" if is_text else "number" if kind == HUGEINT else "duration" if kind == INTERVAL else None
    return next((name for name, tests in _KINDS.items() if any(test(kind) for test in tests)), None)


def key_kind(column: Column) -> str:
    if (kind := kind_of(column.type)) is None:
        raise GeodistError(f"The column {column.name!r} cannot be a key, since its type is {type_name(column.type)}.")
    return kind


def require_comparable(left: Column, right: Column) -> None:
    kinds = {key_kind(left), key_kind(right)} - {"null"}
    if len(kinds) > 1:
        raise GeodistError(
            f"The keys {left.name!r} ({key_kind(left)}, {type_name(left.type)}) and {right.name!r} ({key_kind(right)}, "
            f"{type_name(right.type)}) have incompatible types. Cast one of them first."
        )


def has_own_keys(column: pa.Array) -> bool:
    """False if it has decimals so long that different ones could get the same key."""
    return not _is_decimal(column.type) or not _long_decimals(untagged(column)).any()


def _is_decimal(kind: pa.DataType) -> bool:
    return bool(kind == HUGEINT or pa.types.is_decimal(kind))


def _halves(column: pa.Array) -> tuple[Longs, Longs]:
    """The low and the high word of numbers of 128 bits."""
    words = np.frombuffer(column.buffers()[1], np.int64, 2 * len(column), 16 * column.offset)
    return words[::2], words[1::2]


def _long_decimals(column: pa.Array) -> NDArray[np.bool_]:
    """Those that are neither 64-bit integers, nor told from all others by their nearest float."""
    if column.type == HUGEINT:
        return np.asarray(pc.and_(column.is_valid(), _as_integers(column).is_null()))
    if not pa.types.is_decimal(column.type) or column.type.precision <= _EXACT_DIGITS:
        return np.zeros(len(column), np.bool_)
    digits = pc.binary_length(pc.ascii_trim(_digits(column), "-0"))
    is_large = pc.greater_equal(pc.abs(column.cast(pa.float64())), 10.0**_EXACT_DIGITS)
    is_long = pc.and_(pc.or_(pc.greater(digits, _EXACT_DIGITS), is_large), _as_integers(column).is_null())
    return np.asarray(is_long.fill_null(False))


def _digits(decimals: pa.Array) -> pa.Array:
    """Without the point, and so without an exponent."""
    if decimals.type == HUGEINT:
        return decimals.cast(pa.large_string())
    wide = decimals.cast(pa.decimal256(76, decimals.type.scale))
    return wide.view(pa.decimal256(76, 0)).cast(pa.large_string())


def encode_exactly(columns: Sequence[pa.Array]) -> Keys:
    """As `encode`, but a long decimal is followed by its digits. Such keys are never stored, and have no order."""
    columns = list(map(untagged, columns))
    keys = encode(columns)
    for place, column in enumerate(columns):
        if (is_long := _long_decimals(column)).any():
            _refuse_greatest_integers(column.filter(is_long))
            digits = pc.binary_replace_slice(pc.ascii_rtrim(_digits(column), "0"), 0, 0, f" {place}:")
            texts = pc.if_else(is_long, digits, "").cast(pa.large_binary())
            joined = pc.binary_join_element_wise(to_binary(keys), texts, pa.scalar(b"", pa.large_binary()))
            data, offsets, _ = byte_buffers(joined)
            keys = Keys(np.append(data[: offsets[-1]], np.zeros(WORD, np.uint8)), offsets.copy(), keys.has_null)
    return keys


def _refuse_greatest_integers(long: pa.Array) -> None:
    """The few decimals at the ends of 64-bit integers are stored under another key than those integers."""
    if pa.types.is_decimal(long.type) and not long.type.scale:
        ends = (pa.scalar(Decimal(end)) for end in (SIGN, ~SIGN))
        if pc.any(pc.and_(pc.greater_equal(long, next(ends)), pc.less_equal(long, next(ends)))).as_py():
            raise GeodistError(f"A key of type {long.type} lies at the limit of 64 bits. Cast it to HUGEINT first.")


def exactly_ordered(column: pa.Array) -> list[pa.Array]:
    """Columns whose keys sort as this one's values do, however many digits those have."""
    if (members := enum_members(column.type)) is not None:
        return [pc.index_in(column.storage, members)]
    if column.type == HUGEINT:
        # Most are sums that fit in a word, and so are told apart by the first part alone.
        low, high = _halves(column)
        near = np.where(high == low >> 63, low, (high >> 63) ^ ~SIGN)
        return [pa.array(part, mask=present(column) == 0) for part in (near, high, low.view(np.uint64))]
    if not pa.types.is_decimal(column.type):
        return [column]
    if pa.types.is_decimal128(column.type) and column.type.precision <= _DIGITS_IN_A_WORD:
        return [pa.array(_halves(column)[0], mask=present(column) == 0)]
    wide = column.cast(pa.decimal256(column.type.precision, column.type.scale))
    words = np.frombuffer(wide.buffers()[1], np.uint64, 4 * len(wide), 32 * wide.offset).reshape(-1, 4)
    parts = [words[:, 3].view(np.int64), words[:, 2], words[:, 1], words[:, 0]]
    return [pa.array(part, mask=present(column) == 0) for part in parts]


def _as_integers(decimals: pa.Array) -> pa.Array:
    """Null for those that have a scale or do not fit."""
    if decimals.type == HUGEINT:
        low, high = _halves(decimals)
        return pa.array(low, mask=(present(decimals) == 0) | (high != low >> 63))
    if decimals.type.scale:
        return pa.nulls(len(decimals), pa.int64())
    fits = pc.less(pc.abs(decimals.cast(pa.float64())), 2.0**63)
    return pc.if_else(fits, decimals, pa.scalar(None, decimals.type)).cast(pa.int64())


def encode(columns: Sequence[pa.Array], descending: Sequence[bool] = ()) -> Keys:
    """Nulls sort last, in either direction."""
    flips = [-int(down) for down in descending] or [0] * len(columns)
    writers = [partial(_writer(untagged(column)), flip) for column, flip in zip(columns, flips, strict=True)]
    offsets = np.zeros(len(columns[0]) + 1, np.int64)
    for write in writers:
        write(offsets[1:], np.empty(0, np.uint8))
    np.cumsum(offsets, out=offsets)
    data, cursors = np.empty(offsets[-1] + WORD, np.uint8), offsets.copy()
    has_null = np.zeros(len(columns[0]), np.uint8)
    for column, write in zip(columns, writers, strict=True):
        write(cursors, data)
        if column.null_count:
            has_null |= present(column) ^ 1
    return Keys(data, offsets, has_null)


def to_binary(keys: Keys) -> pa.Array:
    buffers = [None, pa.py_buffer(keys.offsets), pa.py_buffer(keys.data)]
    return pa.Array.from_buffers(pa.large_binary(), len(keys.has_null), buffers)


def from_bytes(encoded: Sequence[bytes]) -> Keys:
    data = np.frombuffer(bytearray(b"".join(encoded) + bytes(WORD)), np.uint8)
    return Keys(data, np.cumsum([0, *map(len, encoded)], dtype=np.int64), np.zeros(len(encoded), np.uint8))


def split_keys(keys: Keys, starts: Longs) -> list[Keys]:
    """Runs of keys, each with no more bytes than its own."""
    return [
        Keys(
            keys.data[keys.offsets[a] : keys.offsets[b] + WORD],
            keys.offsets[a : b + 1] - keys.offsets[a],
            keys.has_null[a:b],
        )
        for a, b in pairwise(starts.tolist())
    ]


def is_plain_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def leading_words(column: pa.Array, descending: bool = False) -> Words:
    """The first eight bytes of each value's key. A row with a lower word has the lower key."""
    if not is_plain_number(column.type):
        first_words(encode([column], [descending]), words := np.empty(len(column), np.uint64))
        return words
    heads = _ordered_bits(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    words = (np.invert(heads, out=heads) if descending else heads).view(np.uint64)
    if column.null_count:
        words[present(column) == 0] = ~np.uint64(0)
    return words


def key_order(columns: Sequence[pa.Array], descending: Sequence[bool], count: int | None = None) -> Ints:
    """The stable order of rows by their keys, or its first `count`.

    Sorting words is many times faster than sorting keys, which are made only for small runs of ties.
    """
    words, rows = leading_words(columns[0], descending[0]), None
    if len(words) and words.min() == words.max():
        if len(columns) > 1 and _is_constant(columns[0]):
            return key_order(columns[1:], descending[1:], count)
        return order_runs(encode(columns, descending), np.array([0, len(words)]))[:count]
    if count is not None and count < len(words):
        rows = np.flatnonzero(words <= np.partition(words, count - 1)[count - 1]).astype(np.int32)
        words = words[rows]
    order, starts, stops = sort_words(words)
    order, is_long = order if rows is None else rows[order], stops - starts >= _LONG_RUN
    for start, stop in zip(starts[is_long].tolist(), stops[is_long].tolist(), strict=True):
        tied, wanted = order[start:stop], count and max(count - start, 1)
        first = tied[key_order([taken(column, tied) for column in columns], descending, wanted)]
        tied[: len(first)] = first
    if len(sizes := (stops - starts)[~is_long]):
        ends = sizes.cumsum()
        places = np.repeat(stops[~is_long] - ends, sizes) + np.arange(ends[-1])
        tied = order[places]
        order[places] = tied[
            order_runs(encode([taken(column, tied) for column in columns], descending), np.r_[0, ends])
        ]
    return order[:count]


def _is_constant(column: pa.Array) -> bool:
    return not isinstance(column.type, pa.BaseExtensionType) and len(column.unique()) == 1


def _ordered_bits(floats: Floats) -> Longs:
    order_floats(floats.view(np.int64), words := np.empty(len(floats), np.int64))
    return words


def split_numbers(column: pa.Array) -> tuple[Floats, Longs]:
    """Each number as the nearest float64, and what an integer has beyond that."""
    if _is_decimal(column.type):
        # Only the way through text rounds correctly, and so alike for every scale.
        floats, _ = split_numbers(column.cast(pa.string()).cast(pa.float64()))
        return floats, split_numbers(_as_integers(column))[1]
    if not (pa.types.is_integer(column.type) and column.type.bit_width == 64):
        floats = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) + 0.0  # -0.0 becomes 0.0
        return floats, np.zeros(len(column), np.int64)
    exact = column.fill_null(0).to_numpy()
    floats = exact.astype(np.float64)
    # Halved, since the largest integers round to a float that their type cannot hold.
    remainders = (exact - (floats / 2).astype(exact.dtype) * exact.dtype.type(2)).view(np.int64)
    return floats, np.where(np.abs(floats) < 2.0**53, 0, remainders)


def _writer(column: pa.Array) -> Callable[[int, Longs, Flags], None]:
    kind = kind_of(column.type)
    if kind in ("text", "bytes"):
        is_large = pa.types.is_large_string(column.type) or pa.types.is_large_binary(column.type)
        return partial(write_text, *byte_buffers(column if is_large else column.cast(pa.large_binary())))
    if kind in ("number", "boolean", "null"):
        floats, remainders = split_numbers(column)
        return partial(write_numbers, _ordered_bits(floats), remainders + 2**31, present(column))
    if column.type == INTERVAL:  # As in SQL, a month counts as 30 days.
        months, days, microseconds = interval_parts(column)
        seconds, fraction = np.divmod(microseconds, _TICKS["us"])
        seconds += (30 * months + days) * 86_400
        return partial(write_numbers, seconds ^ SIGN, fraction * 1000, present(column))
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    ticks = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32()).fill_null(0).to_numpy()
    seconds, fraction = np.divmod(ticks.astype(np.int64), _TICKS[column.type.unit])
    return partial(write_numbers, seconds ^ SIGN, fraction * (10**9 // _TICKS[column.type.unit]), present(column))
