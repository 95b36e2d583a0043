"""Keys as byte strings that are equal, and ordered, as their values are. docs/storage-format.md defines them."""

from typing import NamedTuple

import numpy as np

from geodist.kernels.jit import ArrowBytes, ArrowOffsets, Flags, Longs, Words, inline, kernel
from geodist.kernels.memory import read_uint64, unchecked, wide

WORD = 8
PRESENT, NULL = 1, 2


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
    """Append a column to each row's key: eight bytes of its head and four of its tail. An empty `out` only measures."""
    data, writing = unchecked(out), len(out) > 0
    for row in range(len(present)):
        at = _put(data, cursors[row], wide(PRESENT if present[row] else NULL), writing)
        if present[row]:
            for shift in range(56, -1, -8):
                at = _put(data, at, heads[row] >> shift ^ flip, writing)
            for shift in range(24, -1, -8):
                at = _put(data, at, tails[row] >> shift ^ flip, writing)
        cursors[row] = at


@kernel
def write_text(text: ArrowBytes, offsets: ArrowOffsets, present: Flags, flip: int, cursors: Longs, out: Flags) -> None:
    """As `write_numbers`. A zero byte becomes 00 FF, so that 00 00 can end the text."""
    data, source, writing = unchecked(out), unchecked(text), len(out) > 0
    for row in range(len(present)):
        at = _put(data, cursors[row], wide(PRESENT if present[row] else NULL), writing)
        if present[row]:
            for i in range(offsets[row], offsets[row + 1]):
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
def _compare(a: Keys, row_a: int, b: Keys, row_b: int, by_prefix: bool) -> int:
    start_a, start_b = a.offsets[row_a], b.offsets[row_b]
    length_a, length_b = a.offsets[row_a + 1] - start_a, b.offsets[row_b + 1] - start_b
    for i in range(min(length_a, length_b)):
        if a.data[start_a + i] != b.data[start_b + i]:
            return wide(a.data[start_a + i]) - wide(b.data[start_b + i])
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
