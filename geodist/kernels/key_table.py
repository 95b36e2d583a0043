"""A hash table from a key to the first row that has it. Keys with a null are never found."""

from typing import NamedTuple

import numpy as np

from geodist.kernels.jit import Ints, Words, inline, kernel
from geodist.kernels.keys import Keys, hashes, same_key
from geodist.kernels.memory import wide

ABSENT = -1


class HashedKeys(NamedTuple):
    keys: Keys
    hashes: Words


class KeyTable(NamedTuple):
    hashed: HashedKeys
    cells: Ints  # A power of two of them, at most half in use.
    first_rows: Ints  # For each row, the first with its key.


def hashed(keys: Keys) -> HashedKeys:
    return HashedKeys(keys, hashes(keys))


def build_table(keys: HashedKeys) -> KeyTable:
    rows = len(keys.hashes)
    table = KeyTable(keys, np.full(2 << rows.bit_length(), ABSENT, np.int32), np.empty(rows, np.int32))
    _visit(table, keys, True, table.first_rows)
    return table


def find_keys(table: KeyTable, keys: HashedKeys) -> Ints:
    """For each key, the table's first row with it, or ABSENT."""
    found = np.empty(len(keys.hashes), np.int32)
    _visit(table, keys, False, found)
    return found


@inline
def _cell_of(table: KeyTable, last_cell: int, keys: HashedKeys, row: int) -> int:
    # The low bits chose the slot, so within one they tell little.
    cell = wide(keys.hashes[row] >> np.uint64(32)) & last_cell
    while table.cells[cell] != ABSENT:
        other = wide(table.cells[cell])
        if table.hashed.hashes[other] == keys.hashes[row] and same_key(table.hashed.keys, other, keys.keys, row):
            break
        cell = (cell + 1) & last_cell
    return cell


@kernel
def _visit(table: KeyTable, keys: HashedKeys, inserting: bool, found: Ints) -> None:
    for row in range(len(found)):
        if keys.keys.has_null[row]:
            found[row] = ABSENT
            continue
        cell = _cell_of(table, len(table.cells) - 1, keys, row)
        if inserting and table.cells[cell] == ABSENT:
            table.cells[cell] = row
        found[row] = table.cells[cell]
