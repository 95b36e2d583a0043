"""Partitionings that keep all rows with one key in one slot, in key order."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geodist.errors import GeodistError
from geodist.geometry.buffers import taken
from geodist.geometry.schema import Schema
from geodist.kernels.jit import Floats, Ints, Longs, Words
from geodist.kernels.keys.buckets import Buckets
from geodist.kernels.keys.encoding import NULL, Keys, count_before, hashes
from geodist.kernels.keys.words import count_below
from geodist.partitioning.base import SAMPLE_ROWS, Partitioning, RowSource
from geodist.partitioning.keys import (
    encode,
    exactly_ordered,
    from_bytes,
    is_plain_number,
    key_kind,
    key_order,
    kind_of,
    leading_words,
    split_numbers,
    to_binary,
)
from geodist.values.arrays import untagged

Names = str | Sequence[str]
Slots = NDArray[np.integer]

_WORTH_WORDS = 64  # rows


class KeyPartitioning(Partitioning):
    key: Names

    def __post_init__(self) -> None:
        super().__post_init__()
        names = column_names("A key", self.key)
        object.__setattr__(self, "key", names[0] if len(names) == 1 else names)

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that decide the slot, by which rows are ordered within it."""
        return column_names("A key", self.key)

    def with_key(self, *names: str) -> Self:
        """The same slots for a table whose key columns have other names."""
        if len(names) != len(self.keys):
            raise GeodistError(f"{self} has {len(self.keys)} key columns, not {len(names)}.")
        return replace(self, key=names)

    @abstractmethod
    def slots_of(self, columns: Sequence[pa.Array]) -> Slots:
        """The slot of each row, given an array for each of `keys`."""

    def needs(self, schema: Schema) -> tuple[str, ...]:
        for name in self.keys:
            key_kind(schema[name])
        return self.keys

    def renamed(self, names: Mapping[str, str], keeps_geometry: bool) -> Self | None:
        return self.with_key(*(names[key] for key in self.keys)) if names.keys() >= set(self.keys) else None

    def matches(self, other: Partitioning) -> bool:
        if not isinstance(other, KeyPartitioning) or len(other.keys) != len(self.keys):
            return False
        return super().matches(other.with_key(*self.keys))

    def route(self, rows: RowSource, schema: Schema, first_row: int) -> Buckets:
        return self.at_home(self.slots_of(self._arrays(rows)))

    def arrange(self, rows: RowSource, schema: Schema) -> Ints:
        return key_order(*self.parts(self._arrays(rows)))

    def parts(self, columns: Sequence[pa.Array]) -> tuple[Sequence[pa.Array], Sequence[bool]]:
        """The columns that make up a key, and whether each descends."""
        return columns, [False] * len(columns)

    def encode(self, columns: Sequence[pa.Array]) -> Keys:
        return encode(*self.parts(columns))

    def _arrays(self, rows: RowSource) -> list[pa.Array]:
        return [rows.array(name) for name in self.keys]


@dataclass(frozen=True)
class Hash(KeyPartitioning):
    """Divide the rows by the hash of a key, which is the same in every process and release.

    Args:
        key: A column, or a list of them.
        slots: The number of slots. By default, geodist chooses it.

    >>> by_id = db.create_table("by_id", places, partition=gd.Hash("id", 4))
    >>> by_id.lookup([3]).count()
    1
    """

    kind: ClassVar[str] = "hash"
    key: Names
    slots: int | None = None

    def slots_of(self, columns: Sequence[pa.Array]) -> Slots:
        return hashes(encode(columns)) % self.slot_count


class KeySample(NamedTuple):
    keys: pa.Array  # Encoded.
    weights: Floats


@dataclass(frozen=True)
class Range(KeyPartitioning):
    """Divide the rows by ranges of a key, so that all slots hold about as many rows.

    Args:
        key: A column, or a list of them.
        slots: The number of slots. By default, geodist chooses it.

    >>> by_visitors = db.create_table("by_visitors", places, partition=gd.Range("visitors", 2))
    """

    kind: ClassVar[str] = "range"
    key: Names
    slots: int | None = None
    # The encoded keys at which the second and later slots start, in hexadecimal.
    bounds: tuple[str, ...] | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "bounds", _checked(self.bounds, self.slots, -1))

    @property
    def needs_sample(self) -> bool:
        return self.bounds is None

    def sample(self, rows: RowSource, schema: Schema) -> KeySample:
        size = min(rows.length, SAMPLE_ROWS)
        chosen = np.random.default_rng(0).choice(rows.length, size, replace=False)
        keys = self.encode([column.take(chosen) for column in self._arrays(rows)])
        return KeySample(to_binary(keys), np.full(size, rows.length / size))

    def fitted(self, samples: Sequence[KeySample]) -> Self:
        if not samples:
            return replace(self, bounds=("",) * (self.slot_count - 1))
        keys = pa.concat_arrays([sample.keys for sample in samples])
        order = pc.array_sort_indices(keys).to_numpy()
        weights = np.concatenate([sample.weights for sample in samples])[order].cumsum()
        marks = np.searchsorted(weights, weights[-1] * np.arange(1, self.slot_count) / self.slot_count, side="right")
        starts = keys.take(order[np.minimum(marks, len(order) - 1)]).to_pylist()
        # A key that fills more than a slot gets one to itself: the next starts just after it.
        bounds = [key + b"\0" * (key == before) for before, key in zip([None, *starts], starts, strict=False)]
        return replace(self, bounds=tuple(bound.hex() for bound in bounds))

    def slots_of(self, columns: Sequence[pa.Array]) -> Slots:
        if not is_plain_number(columns[0].type) or len(columns[0]) < _WORTH_WORDS:
            return count_before(self._bounds, self.encode(columns), or_equal=True)
        # Only rows whose word is also a bound's need their whole key.
        _, descending = self.parts([column[:0] for column in columns])
        words, bounds = leading_words(columns[0], descending[0]), self._bound_words
        slots = count_below(bounds, words)
        if len(close := np.flatnonzero(bounds.take(slots) == words).astype(np.int32)):
            slots[close] = count_before(self._bounds, self.encode([taken(c, close) for c in columns]), or_equal=True)
        return slots

    @cached_property
    def _bound_words(self) -> Words:
        """With the greatest word after them."""
        words = [
            int(bound[2:18].ljust(16, "0"), 16) if bound < f"{NULL:02}" else 2**64 - 1 for bound in self.bounds or ()
        ]
        return np.array([*words, 2**64 - 1], np.uint64)

    @cached_property
    def _bounds(self) -> Keys:
        assert self.bounds is not None
        return from_bytes([bytes.fromhex(bound) for bound in self.bounds])


@dataclass(frozen=True)
class SortOrder(Range):
    """The ranges of a sort. Its slots, one after another, are the sorted table. It is never stored."""

    descending: tuple[bool, ...] = field(default=(), kw_only=True)

    def parts(self, columns: Sequence[pa.Array]) -> tuple[Sequence[pa.Array], Sequence[bool]]:
        pairs = zip(columns, self.descending, strict=True)
        parts = [(part, down) for column, down in pairs for part in exactly_ordered(column)]
        return [part for part, _ in parts], [down for _, down in parts]

    def first(self, rows: RowSource, count: int) -> Ints:
        """The positions of the first rows in this order."""
        return key_order(*self.parts(self._arrays(rows)), count)

    def cut_also_at(self, other: Self) -> tuple[Self, list[int]]:
        """Ranges with the bounds of both, and the one at which each of these ranges starts."""
        assert self.bounds is not None and other.bounds is not None
        bounds = tuple(sorted({*self.bounds, *other.bounds}))
        return replace(self, slots=len(bounds) + 1, bounds=bounds), [0, *(bisect_right(bounds, b) for b in self.bounds)]

    def can_split(self, slot: int) -> bool:
        around = (self.bounds or ())[max(slot - 1, 0) : slot + 1]
        return len(around) == 2 and around[1] == around[0] + "00"


@dataclass(frozen=True)
class Balanced(KeyPartitioning):
    """Divide the rows by a key whose values are very unevenly common.

    Keys fall into twice as many buckets as there are slots, and each slot takes a heavy bucket and a light one. A whole
    number, also one written as text such as a ZIP code, picks its bucket by its remainder, so neighbouring keys part.

    Args:
        key: A column, or a list of them.
        slots: The number of slots. By default, geodist chooses it.
        spread_by: A column by whose ranges, of equal weight, the rows of each key are spread over all slots.

    >>> by_kind = db.create_table("by_kind", places, partition=gd.Balanced("kind", 2))
    """

    kind: ClassVar[str] = "balanced"
    key: Names
    slots: int | None = None
    spread_by: str | None = None
    bucket_slots: tuple[int, ...] | None = field(default=None, repr=False, kw_only=True)
    bounds: tuple[str, ...] | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        column_names("The key and spread_by", self.keys)
        object.__setattr__(self, "bounds", _checked(self.bounds, self.slots, -1))
        object.__setattr__(self, "bucket_slots", _checked(self.bucket_slots, self.slots, self.slots or 0))

    @property
    def keys(self) -> tuple[str, ...]:
        return super().keys if self.spread_by is None else (*super().keys, self.spread_by)

    def with_key(self, *names: str) -> Self:
        renamed = super().with_key(*names) if self.spread_by is None or len(names) != len(self.keys) else None
        return renamed or replace(self, key=names[:-1], spread_by=names[-1])

    @property
    def needs_sample(self) -> bool:
        return self.bucket_slots is None

    def sample(self, rows: RowSource, schema: Schema) -> tuple[Longs, KeySample | None]:
        weights = np.bincount(self._buckets(self._arrays(rows)), minlength=2 * self.slot_count)
        return weights, None if self._spread is None else self._spread.sample(rows, schema)

    def fitted(self, samples: Sequence[tuple[Longs, Any]]) -> Self:
        weights = sum((weights for weights, _ in samples), np.zeros(2 * self.slot_count, np.int64))
        ranks = np.argsort(np.argsort(-weights, kind="stable"))
        bucket_slots = np.minimum(ranks, ranks.max() - ranks)
        bounds = None if self._spread is None else self._spread.fitted([keys for _, keys in samples]).bounds
        return replace(self, bucket_slots=tuple(bucket_slots.tolist()), bounds=bounds)

    def slots_of(self, columns: Sequence[pa.Array]) -> Slots:
        slots = np.array(self.bucket_slots)[self._buckets(columns)]
        return slots if self._spread is None else (slots + self._spread.slots_of(columns[-1:])) % self.slot_count

    @cached_property
    def _spread(self) -> Range | None:
        return None if self.spread_by is None else Range(self.spread_by, self.slots, bounds=self.bounds)

    def _buckets(self, columns: Sequence[pa.Array]) -> Longs:
        key, count = columns[: len(super().keys)], 2 * self.slot_count
        buckets = (hashes(encode(key)) % count).astype(np.int64)
        numbers, kind = untagged(key[0]), kind_of(key[0].type)
        if len(key) > 1 or kind not in ("number", "text"):
            return buckets
        if kind == "text":
            is_number = pc.and_(pc.ascii_is_decimal(numbers), pc.less_equal(pc.binary_length(numbers), 18))
            numbers = pc.if_else(is_number, numbers, None).cast(pa.int64())
        floats, remainders = split_numbers(numbers)
        whole = np.isfinite(floats) & (floats == np.floor(floats)) & numbers.is_valid().to_numpy(zero_copy_only=False)
        buckets[whole] = (np.fmod(floats[whole], count).astype(np.int64) + remainders[whole]) % count
        return buckets


def column_names(what: str, value: object) -> tuple[str, ...]:
    names = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise GeodistError(f"{what} must be a column's name or a list of different ones, not {value!r}.")
    return names


def _checked(fit: Sequence[Any] | None, slots: int | None, more_than_slots: int) -> tuple[Any, ...] | None:
    if fit is not None and len(fit) != (slots or 0) + more_than_slots:
        raise GeodistError(f"This partitioning was fitted for another slot count than {slots}.")
    return None if fit is None else tuple(fit)
