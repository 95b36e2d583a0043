"""The hash join within one task, and look-ups by key."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from geodist.batches.batch import Batch
from geodist.batches.context import Context
from geodist.batches.repeats import expand, sizes_of
from geodist.geometry.joins.predicates import Mask
from geodist.kernels.jit import Ints
from geodist.kernels.keys.buckets import Buckets, group_rows
from geodist.kernels.keys.encoding import Keys, count_before
from geodist.kernels.keys.hash_table import ABSENT, HashedKeys, KeyTable, build_table, find_keys, hashed
from geodist.operators.base import Build, Operator, Step
from geodist.operators.joins.side import JoinSide
from geodist.operators.shuffle.exchange import resolved
from geodist.partitioning.keys import encode_exactly, has_own_keys

_COUNTED_ROWS = 1 << 24  # A later step may still make a constant column for them.


class Index(NamedTuple):
    table: KeyTable
    groups: Buckets | None  # The rows of each key, under its first row. None if no key repeats.


@dataclass(eq=False)
class JoinKeys:
    """Indexes the build side and probes it. A build row can come out alone only if all its partners are here."""

    probe: Operator
    build: Sequence[Build]
    probe_side: JoinSide
    build_side: JoinSide
    gives_pairs: bool

    def batches(self, context: Context) -> Iterator[Batch]:
        hits: dict[int, Mask] = {}
        builds = resolved(self.build, context)
        for probing in self.probe.batches(context):
            matched = np.zeros(probing.length, np.bool_)
            keys = hashed_keys(probing, self.probe_side.keys) if builds else None
            for number, built, index in self._indexed(builds, context):
                assert keys is not None
                found = find_keys(index.table, keys)
                is_found = found != ABSENT
                matched |= is_found
                if self.build_side.unpaired:
                    hits.setdefault(number, np.zeros(built.length + 1, np.bool_))[found[is_found]] = True
                if self.gives_pairs and is_found.any():
                    yield from self._pairs(probing, built, index, found, is_found)
            yield from self.probe_side.unpaired_rows(probing, matched)
        if self.build_side.unpaired:
            for number, built, index in self._indexed(builds, context):
                # A row with a null key has no first row, and so reads the spare False at the end.
                hit = hits.get(number, np.zeros(built.length + 1, np.bool_))
                yield from self.build_side.unpaired_rows(built, hit[index.table.first_rows])

    def _pairs(self, probing: Batch, built: Batch, index: Index, found: Ints, is_found: Mask) -> Iterator[Batch]:
        probing, built = probing.renamed(self.probe_side.outputs), built.renamed(self.build_side.outputs)
        if not probing.columns and not built.columns:
            # Only counted, so even a key with a huge product of rows takes no time.
            count = int(
                np.count_nonzero(is_found) if index.groups is None else sizes_of(index.groups, found[is_found]).sum()
            )
            yield from (Batch(min(_COUNTED_ROWS, count - start), {}) for start in range(0, count, _COUNTED_ROWS))
        elif index.groups is None:
            yield probing.where(is_found).beside(built.take(found[is_found]))
        else:
            for rows, positions in expand(index.groups, found[is_found], np.flatnonzero(is_found).astype(np.int32)):
                yield probing.take(positions).beside(built.take(rows))

    def _indexed(self, builds: Sequence[Build], context: Context) -> Iterator[tuple[int, Batch, Index]]:
        names = self.build_side.keys
        for number, build in enumerate(builds):
            for batch, index in build.load(context, lambda batch: (batch, key_index(batch, names))):
                yield number, batch, index


@dataclass(eq=False)
class SmallerSideBuilds:
    """One slot's join, either way round. How large an exchange makes a slot is known only when the task runs."""

    choices: tuple[JoinKeys, JoinKeys]

    def batches(self, context: Context) -> Iterator[Batch]:
        cheaper = min(self.choices, key=lambda join: sum(build.bytes for build in resolved(join.build, context)))
        return cheaper.batches(context)


@dataclass(eq=False)
class KeepKeys(Step):
    """The rows whose key is among some wanted ones, which are distinct."""

    names: tuple[str, ...]
    wanted: Keys
    ordered_by: tuple[str, ...]  # Columns, starting with `names`, by which each batch is ordered; or none.

    def apply(self, batch: Batch, context: Context) -> Batch:
        # Long decimals that share a stored key lie in no order.
        if not self.ordered_by or not all(has_own_keys(batch.array(name)) for name in self.ordered_by):
            return batch.where(find_keys(build_table(hashed(self.wanted)), hashed_keys(batch, self.names)) != ABSENT)
        keys = hashed_keys(batch, self.ordered_by).keys
        starts, stops = (count_before(keys, self.wanted, or_equal, by_prefix=True) for or_equal in (False, True))
        sizes = stops - starts
        return batch.take((np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())).astype(np.int32))


def hashed_keys(batch: Batch, names: Sequence[str]) -> HashedKeys:
    return batch.derive("keys", names, lambda: hashed(encode_exactly([batch.array(name) for name in names])))


def key_index(batch: Batch, names: Sequence[str]) -> Index:
    def build() -> Index:
        table = build_table(hashed_keys(batch, names))
        repeats = ((table.first_rows != np.arange(batch.length)) & (table.first_rows != ABSENT)).any()
        return Index(table, group_rows(table.first_rows, batch.length) if repeats else None)

    return batch.derive("key index", names, build)
