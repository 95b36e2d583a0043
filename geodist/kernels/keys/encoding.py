"""Keys as bytes that are equal, and ordered, as their values are. docs/internals/storage-format.md defines them."""

from typing import Annotated, NamedTuple

import numpy as np

from geodist.kernels.jit import ArrowBytes, ArrowOffsets, Flags, Ints, Longs, Words, inline, kernel
from geodist.kernels.memory import read_uint64, unchecked, wide, write_word

WORD = 8
PRESENT, NULL = 1, 2
SIGN = -(2**63)

_ONES = 0x0101010101010101
_INFINITY, _NAN = 0x7FF0 << 48, 0x7FF8 << 48


class Keys(NamedTuple):
    data: Flags  # With a spare word at the end, since it is read by words.
    offsets: Longs
    has_null: Flags


@inline
def _put(out: Flags, at: int, byte: int, writing: bool) -> int:
    if writing:
        out[at] = byte & 0xFF
    return at + 1


@kernel
def write_numbers(heads: Longs, tails: Longs, present: Flags, flip: int, cursors: Longs, out: Flags) -> None:
    """Append a column to each row's key: eight bytes of its head and four of its tail.

    `flip` is 0, or -1 for descending order. An empty `out` only measures.
    """
    data, writing = unchecked(out), len(out) > 0
    for row in range(len(present)):
        at = _put(data, cursors[row], wide(PRESENT if present[row] else NULL), writing)
        if present[row]:
            if writing:
                write_word(data, at + 4, tails[row] ^ flip, True)
                write_word(data, at, heads[row] ^ flip, True)
            at += WORD + 4
        cursors[row] = at


@kernel
def write_text(text: ArrowBytes, offsets: ArrowOffsets, present: Flags, flip: int, cursors: Longs, out: Flags) -> None:
    """As `write_numbers`. A zero byte becomes 00 FF, so that 00 00 can end the text."""
    data, source, writing = unchecked(out), unchecked(text), len(out) > 0
    for row in range(len(present)):
        at = _put(data, cursors[row], wide(PRESENT if present[row] else NULL), writing)
        if present[row]:
            start, stop = offsets[row], offsets[row + 1]
            while start + WORD <= stop:
                word = wide(read_uint64(source, start, False))
                if (word - _ONES) & ~word & (_ONES << 7):  # It has a zero byte.
                    break
                if writing:
                    write_word(data, at, word ^ flip, False)
                start, at = start + WORD, at + WORD
            for i in range(start, stop):
                at = _put(data, at, source[i] ^ flip, writing)
                if source[i] == 0:
                    at = _put(data, at, ~flip, writing)
            at = _put(data, _put(data, at, flip, writing), flip, writing)
        cursors[row] = at


@inline
def _word(data: Flags, at: int, stop: int) -> np.uint64:
    """Up to eight bytes, little-endian."""
    return read_uint64(data, at, False) & (~np.uint64(0) >> np.uint64(8 * max(WORD - (stop - at), 0)))


@inline
def hash_of(keys: Keys, row: int) -> np.uint64:
    start, stop = keys.offsets[row], keys.offsets[row + 1]
    state = np.uint64(stop - start)
    for at in range(start, stop, WORD):
        # The finalizer of SplitMix64.
        state ^= _word(keys.data, at, stop)
        state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


@inline
def same_key(a: Keys, row_a: int, b: Keys, row_b: int) -> bool:
    start_a, start_b = a.offsets[row_a], b.offsets[row_b]
    length = a.offsets[row_a + 1] - start_a
    if length != b.offsets[row_b + 1] - start_b:
        return False
    for i in range(0, length, WORD):
        if _word(a.data, start_a + i, start_a + length) != _word(b.data, start_b + i, start_b + length):
            return False
    return True


def hashes(keys: Keys) -> Words:
    out = np.empty(len(keys.has_null), np.uint64)
    _hashes(keys, out)
    return out


def count_before(ordered: Keys, needles: Keys, or_equal: bool, by_prefix: bool = False) -> Longs:
    """For each needle, how many of the ordered keys sort before it. By prefix, a key that starts with it equals it."""
    out = np.empty(len(needles.has_null), np.int64)
    _count_before(ordered, needles, or_equal, by_prefix, out)
    return out


@kernel
def _hashes(keys: Keys, out: Words) -> None:
    for row in range(len(out)):
        out[row] = hash_of(keys, row)


@inline
def _big_word(data: Flags, at: int, length: int) -> np.uint64:
    """From one to eight bytes, big-endian, so that words are ordered as their bytes are."""
    return read_uint64(data, at, True) & (~np.uint64(0) << np.uint64(8 * max(WORD - length, 0)))


@kernel
def order_floats(bits: Annotated[Longs, "read-only"], out: Longs) -> None:
    """Turn floats into words that, without sign, are ordered as they are. NaN is the greatest, and -0.0 is 0.0."""
    for row in range(len(out)):
        size = bits[row] & ~SIGN
        word = _NAN if size > _INFINITY else bits[row] if size else 0
        out[row] = word ^ (word >> 63 | SIGN)


@kernel
def first_words(keys: Keys, out: Words) -> None:
    for row in range(len(out)):
        start, stop = keys.offsets[row], keys.offsets[row + 1]
        out[row] = ~np.uint64(0) if keys.data[start] == NULL else _big_word(keys.data, start + 1, stop - start - 1)


def order_runs(keys: Keys, starts: Longs) -> Ints:
    """The stable order of keys within each run of rows."""
    order = np.arange(len(keys.has_null), dtype=np.int32)
    _merge_sort(keys, starts, order, np.empty_like(order))
    return order


@kernel
def _merge_sort(all_keys: Keys, starts: Longs, order: Ints, spare: Ints) -> None:
    keys, rows, held = unchecked(all_keys), unchecked(order), unchecked(spare)
    for run in range(len(starts) - 1):
        first, stop, width = starts[run], starts[run + 1], wide(1)
        while width < stop - first:
            for low in range(first, stop - width, 2 * width):
                middle, high = low + width, min(low + 2 * width, stop)
                if _compare(keys, wide(rows[middle - 1]), keys, wide(rows[middle]), False) <= 0:
                    continue
                for at in range(low, middle):
                    held[at] = rows[at]
                at, left, right = low, low, middle
                while left < middle:
                    takes_right = right < high and _compare(keys, wide(rows[right]), keys, wide(held[left]), False) < 0
                    rows[at] = rows[right] if takes_right else held[left]
                    at, left, right = at + 1, left + (not takes_right), right + takes_right
            width *= 2


@inline
def _compare(a: Keys, row_a: int, b: Keys, row_b: int, by_prefix: bool) -> int:
    start_a, start_b = a.offsets[row_a], b.offsets[row_b]
    length_a, length_b = a.offsets[row_a + 1] - start_a, b.offsets[row_b + 1] - start_b
    common = min(length_a, length_b)
    for i in range(0, common, WORD):
        ours, theirs = _big_word(a.data, start_a + i, common - i), _big_word(b.data, start_b + i, common - i)
        if ours != theirs:
            return wide(1 if ours > theirs else -1)
    return wide(min(length_a - length_b, 0) if by_prefix else length_a - length_b)


@kernel
def _count_before(ordered: Keys, needles: Keys, or_equal: bool, by_prefix: bool, out: Longs) -> None:
    for row in range(len(out)):
        low, high = wide(0), len(ordered.has_null)
        while low < high:
            middle = (low + high) // 2
            if _compare(unchecked(ordered), middle, unchecked(needles), row, by_prefix) < or_equal:
                low = middle + 1
            else:
                high = middle
        out[row] = low
