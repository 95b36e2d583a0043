"""A hash table from a key to the first row that has it. Keys with a null are never found."""

from typing import NamedTuple

import numpy as np

from geodist.kernels.jit import Ints, Longs, Words, inline, kernel
from geodist.kernels.keys.encoding import Keys, hashes, same_key
from geodist.kernels.memory import prefetch, wide

ABSENT = -1

_ROW = (1 << 32) - 1
_AHEAD = 8


class HashedKeys(NamedTuple):
    keys: Keys
    hashes: Words


class KeyTable(NamedTuple):
    hashed: HashedKeys
    cells: Longs  # A tag and a row in each. There is a power of two of them, at most half in use.
    first_rows: Ints  # For each row, the first with its key.


def hashed(keys: Keys) -> HashedKeys:
    return HashedKeys(keys, hashes(keys))


def build_table(keys: HashedKeys) -> KeyTable:
    rows = len(keys.hashes)
    table = KeyTable(keys, np.full(2 << rows.bit_length(), ABSENT, np.int64), np.empty(rows, np.int32))
    _visit(table, keys, True, table.first_rows)
    return table


def find_keys(table: KeyTable, keys: HashedKeys) -> Ints:
    """For each key, the table's first row with it, or ABSENT."""
    found = np.empty(len(keys.hashes), np.int32)
    _visit(table, keys, False, found)
    return found


@inline
def _tag(keys: HashedKeys, row: int) -> int:
    """The hash's high bits. The low ones chose the slot, so within one they tell little."""
    return wide(keys.hashes[row] >> np.uint64(33))


@kernel
def _visit(table: KeyTable, keys: HashedKeys, inserting: bool, found: Ints) -> None:
    cells, held, last_cell = table.cells, table.hashed.keys, len(table.cells) - 1
    for row in range(len(found)):
        # A large table misses the processor's cache three times for each key, so later keys are asked for early.
        if row + 3 * _AHEAD < len(found):
            prefetch(cells, _tag(keys, row + 3 * _AHEAD) & last_cell)
            prefetch(held.offsets, max(cells[_tag(keys, row + 2 * _AHEAD) & last_cell], 0) & _ROW)
            prefetch(held.data, held.offsets[max(cells[_tag(keys, row + _AHEAD) & last_cell], 0) & _ROW])
        found[row] = ABSENT
        if keys.keys.has_null[row]:
            continue
        tag = _tag(keys, row)
        cell = tag & last_cell
        while cells[cell] != ABSENT and not (
            cells[cell] >> 32 == tag and same_key(held, cells[cell] & _ROW, keys.keys, row)
        ):
            cell = (cell + 1) & last_cell
        if inserting and cells[cell] == ABSENT:
            cells[cell] = tag << 32 | row
        if cells[cell] != ABSENT:
            found[row] = cells[cell] & _ROW
