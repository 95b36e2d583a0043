"""Keys, their hash, and the partitionings that use them."""

import datetime
import decimal
import itertools
import struct

import numpy as np
import pyarrow as pa
import pytest
from geometries import awkward, brute_force, frame, pairs
from relations import partitionings, random_table, rows_of, unordered

import geodist as gd
from geodist.kernels.keys.encoding import hashes
from geodist.partitioning.keys import encode, to_binary

UTC = datetime.UTC


def documented_hash(key):
    """The hash as docs/internals/storage-format.md defines it."""
    state = len(key)
    for (word,) in struct.iter_unpack("<Q", key + bytes(-len(key) % 8)):
        state ^= word
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        state ^= state >> 31
    return state


# Stored tables depend on these. They never change.
@pytest.mark.parametrize(
    ("values", "key", "expected"),
    [
        ([1], "01bff000000000000080000000", 0x27B97312305D6F2A),
        ([-0.0], "01800000000000000080000000", 0xEC707B9647958CD0),
        ([-1], "01400fffffffffffff80000000", 0xBA8C1B96048DCBEC),
        ([2**53 + 1], "01c34000000000000080000001", 0xFEEA6351598B6F66),
        ([0.5], "01bfe000000000000080000000", 0xFB73B59A9A30579D),
        ([None], "02", 0x1E535EEDE31428F0),
        ([""], "010000", 0xDBD238973A2B148A),
        (["Hörde"], "0148c3b67264650000", 0xFD714A09D230C6A7),
        ([b"\0"], "0100ff0000", 0xF6159EE250BB8C03),
        ([datetime.datetime(1970, 1, 2, 0, 0, 0, 1, UTC)], "018000000000015180000003e8", 0xFFBD64E78B2F10E2),
        (["00601", 7], "013030363031000001c01c00000000000080000000", 0x58AF98A13A44EECB),
    ],
)
def test_hash_vectors(values, key, expected):
    keys = encode([pa.array([value]) for value in values])
    assert to_binary(keys)[0].as_py().hex() == key
    assert int(hashes(keys)[0]) == documented_hash(bytes.fromhex(key)) == expected


@pytest.mark.parametrize(
    ("value", "types"),
    [
        (1, [pa.int8(), pa.uint16(), pa.int32(), pa.uint64(), pa.float32(), pa.float64(), pa.decimal128(21, 0)]),
        (-1, [pa.int8(), pa.int32(), pa.float64(), pa.decimal128(24, 2)]),
        (2**60, [pa.uint64(), pa.float64()]),
        (2**53 + 1, [pa.uint64(), pa.decimal128(38, 0)]),
        (datetime.datetime(1969, 1, 2), [pa.date32(), pa.date64(), pa.timestamp("s"), pa.timestamp("ns")]),
    ],
)
def test_equal_values_of_other_types_are_one_key(value, types):
    plain = pa.array([value])
    assert len({to_binary(encode([plain.cast(kind, safe=False)]))[0].as_py() for kind in [plain.type, *types]}) == 1


@pytest.mark.parametrize(
    "ascending",
    [
        pa.array([-(2**63), -(2**63) + 1, -(2**53) - 1, -1, 0, 2**53, 2**53 + 1, 2**63 - 2, 2**63 - 1]),
        pa.array([0, 2**63, 2**64 - 2, 2**64 - 1], pa.uint64()),
        pa.array([-np.inf, -1.5, -5e-324, 0.0, 5e-324, np.inf, np.nan]),
        pa.array(["", "\0", "\0\0", "\0a", "a", "a\0", "a\1", "b", "é"]),
        pa.array([-1001, -1000, -1, 0, 1], pa.timestamp("ms")),
        pa.array([decimal.Decimal("-0.11"), decimal.Decimal("0.10")]),
        pa.array([False, True]),
    ],
)
def test_keys_sort_as_their_values(ascending):
    column = pa.concat_arrays([ascending, pa.nulls(1, ascending.type)])
    for descending in (False, True):
        *keys, null = to_binary(encode([column], [descending])).to_pylist()
        assert all(a < b for a, b in itertools.pairwise([*(keys[::-1] if descending else keys), null]))


def sizes(table):
    return table.slots.map(len).collect()


def test_slots_are_even(db):
    table = pa.table({"k": np.arange(12_003) ** 2})
    assert sizes(db.create_table("turns", table, partition=gd.RoundRobin(12))) == [1001] * 3 + [1000] * 9
    assert sizes(db["turns"].repartition(gd.RoundRobin(7))) == [1715] * 5 + [1714] * 2
    for partition in (gd.Random(12), gd.Hash("k", 12), gd.Range("k", 12)):
        assert all(800 < size < 1200 for size in sizes(db["turns"].repartition(partition)))
    first, again, other = (sizes(db["turns"].repartition(gd.Random(12, seed))) for seed in (1, 1, 2))
    assert first == again != other


def test_ranges_are_ordered_and_give_a_heavy_key_its_own_slot(db):
    table = db.create_table("t", pa.table({"k": [*range(100), *[50] * 100]}), partition=gd.Range("k", 8))
    slots = [slot["k"].tolist() for slot in table.slots]
    assert list(itertools.chain(*slots)) == sorted([*range(100), *[50] * 100])
    assert [50] * 101 in slots


@pytest.mark.parametrize("spell", [int, float, "{:05}".format])
def test_balanced_pairs_heavy_buckets_with_light_ones(db, spell):
    weights = {600: 80, 601: 10, 602: 50, 603: 40, 604: 1, 605: 30, 606: 5}  # 606 shares a bucket with 600.
    zips = [spell(code) for code, weight in weights.items() for _ in range(weight)]
    table = db.create_table("t", pa.table({"zip": zips}), partition=gd.Balanced("zip", 3))
    assert [sorted({int(code) for code in slot["zip"]}) for slot in table.slots] == [
        [600, 604, 606],
        [601, 602],
        [603, 605],
    ]


def test_spread_by_spreads_each_key_over_all_slots(db):
    people = pa.table({"zip": np.repeat([1, 2, 3], 400), "name": [f"n{i:03}" for i in range(400)] * 3})
    table = db.create_table("t", people, partition=gd.Balanced("zip", 4, spread_by="name"))
    assert sizes(table.filter("zip = 2")) == [100] * 4
    assert "3 of 4 slots pruned" in table.lookup([(2, "n123")]).explain()
    assert (table.lookup([(2, "n123")]).count(), table.lookup([2, 3]).count()) == (1, 800)


def test_repartition_from_any_to_any_and_reopen(db):
    shapes = awkward(0, 40)
    source = frame(shapes, k=np.arange(len(shapes)) % 7, t=[f"n{i % 5}" for i in range(len(shapes))])
    every = [*partitionings("k", "t"), gd.AdaptiveGrid(3), gd.CellGrid(0, 0, 3, 3, 4, 5)]
    tables = [db.create_table(f"t{i}", source, partition=partition) for i, partition in enumerate(every)]
    expected, joined = unordered(rows_of(tables[0])), brute_force(shapes, shapes, "intersects")
    with gd.connect(db.path) as reopened:
        assert [reopened[f"t{i}"].partitioning for i in range(len(every))] == [t.partitioning for t in tables]
    for table, (target, stored) in itertools.product(tables, zip(every, tables, strict=True)):
        moved = table.repartition(target)
        assert unordered(rows_of(moved)) == expected
        assert pairs(moved.sjoin(stored)) == joined
        if not isinstance(target, gd.Random | gd.RoundRobin):
            assert sizes(table.repartition(stored.partitioning)) == sizes(stored)
    assert db.create_table("kept", tables[0].repartition(gd.Hash("t", 9))).partitioning == gd.Hash("t", 9)


def test_refusals(db):
    table = db.create_table("t", random_table(0, 5).append_column("l", [[[1]] * 5]))
    for call, message in [
        (lambda: gd.Hash("k", 0), "from 1 to 65,536"),
        (lambda: gd.Range("k", 65_537), "from 1 to 65,536"),
        (lambda: gd.Random(2, seed="x"), "seed"),
        (lambda: gd.Hash([]), "column's name"),
        (lambda: gd.Balanced("k", spread_by="k"), "different"),
        (lambda: table.repartition(gd.Hash("kk")), "Unknown column 'kk'"),
        (lambda: table.repartition(gd.Hash("l")), "cannot be a key"),
        (lambda: table.repartition(gd.AdaptiveGrid()), "needs a geometry"),
        (lambda: table.repartition(4), "Expected a partitioning"),
    ]:
        with pytest.raises(gd.GeodistError, match=message):
            call()
