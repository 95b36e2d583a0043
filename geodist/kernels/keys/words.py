"""Orders rows by one word each, which is many times faster than by their keys."""

import numpy as np

from geodist.kernels.jit import Ints, Longs, Words, kernel
from geodist.kernels.memory import unchecked, wide


def sort_words(words: Words) -> tuple[Ints, Longs, Longs]:
    """Their order, but for their lowest bits, which make room for the row. Also where runs of ties start and stop."""
    row_bits, least = len(words).bit_length(), words.min(initial=~np.uint64(0))
    spread = int(words.max(initial=least) - least)
    packed = np.empty_like(words)
    _pack(words, int(least.view(np.int64)), max(spread.bit_length() + row_bits - 64, 0), row_bits, packed)
    packed.sort()
    order, borders = np.empty(len(words), np.int32), np.empty(len(words) + 1, np.int64)
    count = _unpack(packed, row_bits, order, borders)
    return order, borders[0:count:2], borders[1:count:2]


def count_below(ordered: Words, words: Words) -> Ints:
    """For each word, how many of the ordered ones are lower. The last of those must be as high as any."""
    _count_below(ordered, words, counts := np.zeros(len(words), np.int32))
    return counts


@kernel
def _pack(words: Words, least: int, dropped_bits: int, row_bits: int, out: Words) -> None:
    for row in range(len(words)):
        out[row] = (words[row] - np.uint64(least)) >> np.uint64(dropped_bits) << np.uint64(row_bits) | np.uint64(row)


@kernel
def _unpack(packed: Words, row_bits: int, order: Ints, borders: Longs) -> int:
    count, was_tied, rows = wide(0), False, np.uint64((1 << row_bits) - 1)
    for at in range(len(packed)):
        order[at] = packed[at] & rows
        is_tied = at + 1 < len(packed) and packed[at] ^ packed[at + 1] <= rows
        borders[count] = at + was_tied
        count, was_tied = count + (is_tied != was_tied), is_tied
    return count


@kernel
def _count_below(ordered: Words, words: Words, counts: Ints) -> None:
    """All searches take each step together, so that none waits for a load or mispredicts a branch."""
    size = len(ordered)
    while size > 1:
        half = size >> 1
        for row in range(len(words)):
            counts[row] += half * (unchecked(ordered)[counts[row] + half - 1] < words[row])
        size -= half
