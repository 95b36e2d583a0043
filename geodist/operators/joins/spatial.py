"""The spatial join within one task: each batch of the probe side meets the build inputs near it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from geodist.batches.batch import Batch
from geodist.batches.context import Context
from geodist.batches.measuring import on_the_map, within_distance
from geodist.batches.pairs import Matchable, Pairs, as_positions, matching_positions
from geodist.errors import GeodistError
from geodist.geometry.extents import extent_of, meet
from geodist.geometry.joins.distances import pairs_within, widened
from geodist.geometry.units import Distance
from geodist.kernels.jit import Floats, Ints
from geodist.kernels.keys.hash_table import ABSENT, KeyTable, find_keys
from geodist.kernels.predicates.join import Owner
from geodist.operators.base import Build, Operator, Step
from geodist.operators.joins.hash import hashed_keys, key_index
from geodist.operators.joins.side import JoinSide

Match = tuple[Batch, Ints, Ints]  # A build batch, positions in the probe batch, and their partners in the build one.


class Reach(NamedTuple):
    distance: Distance
    column: str | None = None  # Of the left side. It multiplies the distance, row by row.


@dataclass(eq=False)
class Portion(Step):
    """One of several runs of a batch's rows. In Hilbert order, each lies in a place of its own."""

    number: int
    count: int

    def apply(self, batch: Batch, context: Context) -> Batch:
        start, stop = (batch.length * number // self.count for number in (self.number, self.number + 1))
        return batch.take(np.arange(start, stop, dtype=np.int32))


@dataclass(eq=False)
class DistinctNumbers(Step):
    column: str

    def apply(self, batch: Batch, context: Context) -> Batch:
        return Batch.from_arrow(pa.table({self.column: batch.array(self.column).unique()}))


class _Indexed:
    """One batch of a side, with what matching needs of it."""

    def __init__(self, side: JoinSide, reach: Reach | None, batch: Batch, once: bool = False) -> None:
        self.batch, self._key_names = batch, side.keys
        self.values = batch.columns[side.geometry]
        if reach and reach.distance.on_globe:
            self.values = on_the_map(self.values)
        self.geometry = Matchable(self.values, once)
        self._matched = np.zeros(batch.length if once else 0, np.bool_)
        self.limits = np.array([reach.distance.amount if reach else 0.0])
        self.farthest = float(self.limits[0])
        self.row_limits: Floats | None = None  # If rows that share a shape may differ in theirs.
        if reach and reach.column is not None:
            self.farthest = np.inf
            if side.is_left:
                limits = _distances(batch, reach.column) * reach.distance.amount
                self.limits, self.farthest = self.geometry.greatest(limits), float(np.fmax.reduce(limits, initial=0))
                if self.geometry.has_repeats:
                    self.row_limits = limits
        if once and (self._key_names or self.row_limits is not None):
            self.geometry.input = self.geometry.input._replace(is_screened=True)

    def note_matched(self, positions: Ints) -> None:
        """Where the kernel cannot tell which of its pairs count."""
        if self.geometry.input.is_screened:
            self.geometry.strike(new := np.unique(positions[~self._matched[positions]]))
            self._matched[new] = True

    @cached_property
    def keys(self) -> KeyTable:
        return key_index(self.batch, self._key_names).table


@dataclass(eq=False)
class PartitionPair:
    """Finds the partners of probe rows among build ones."""

    nearby: Sequence[Build]
    probe: JoinSide
    build: JoinSide
    predicate: str
    reach: Reach | None = None
    owner: Owner | None = None

    def matches(self, batch: Batch, context: Context, once: bool = False) -> Iterator[Match]:
        """With `once`, a row that has a partner need not get its others."""
        keys = self.probe.keys
        if not self.nearby:
            return
        probing = _Indexed(self.probe, self.reach, batch, once)
        window = probing.geometry.input.extent
        if len(self.nearby) > 1 and probing.values.rows is not None:
            window = extent_of(probing.values.boxes())
        if self.reach:
            window = widened(self.reach.distance.on_globe, window, probing.farthest)
        probe_keys = hashed_keys(batch, keys) if keys else None
        for build in (each for each in self.nearby if meet(each.extent, window)):
            for built in build.load(context, partial(_Indexed, self.build, self.reach)):
                pairs = self._pairs(probing, built)
                if probe_keys is not None:
                    table = built.keys
                    pairs = _with_equal_keys(pairs, find_keys(table, probe_keys), table.first_rows)
                for positions, partners in pairs:
                    probing.note_matched(positions)
                    yield built.batch, positions, partners

    def _pairs(self, probing: _Indexed, built: _Indexed) -> Pairs:
        left, right = (probing, built) if self.probe.is_left else (built, probing)
        if self.reach is None:
            pairs = matching_positions(left.geometry, right.geometry, self.predicate, self.owner)
        else:
            shapes = pairs_within(self.reach.distance.on_globe, left.geometry.input, right.geometry.input, left.limits)
            pairs = as_positions(left.geometry, right.geometry, shapes)
            if left.row_limits is not None:
                pairs = _within_own_limits(pairs, left, right, left.row_limits, self.reach.distance.on_globe)
        return pairs if self.probe.is_left else ((second, first) for first, second in pairs)


@dataclass(eq=False)
class JoinPartitions:
    """If probe rows are to come out alone, the build side must have all their partners."""

    probe: Operator
    pair: PartitionPair
    gives_pairs: bool

    def batches(self, context: Context) -> Iterator[Batch]:
        side, build_side = self.pair.probe, self.pair.build
        for batch in self.probe.batches(context):
            probing, matched = batch.renamed(side.outputs), np.zeros(batch.length if side.unpaired else 0, np.bool_)
            for built, positions, partners in self.pair.matches(batch, context, once=not self.gives_pairs):
                if side.unpaired:
                    matched.put(positions, True)
                if self.gives_pairs:
                    yield probing.take(positions).beside(built.renamed(build_side.outputs).take(partners))
            yield from side.unpaired_rows(batch, matched)


def _with_equal_keys(pairs: Pairs, probing: Ints, built: Ints) -> Pairs:
    """Each key is given as the first build row that has it."""
    for positions, partners in pairs:
        keys = probing[positions]
        if (equal := (keys == built[partners]) & (keys != ABSENT)).any():
            yield positions[equal], partners[equal]


def _within_own_limits(pairs: Pairs, left: _Indexed, right: _Indexed, limits: Floats, on_globe: bool) -> Pairs:
    for probing, built in pairs:
        if (kept := within_distance(left.values.at(probing), right.values.at(built), limits[probing], on_globe)).any():
            yield probing[kept], built[kept]


def _distances(batch: Batch, column: str) -> Floats:
    """NaN for null."""
    distances: Floats = batch.array(column).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if (wrong := (distances < 0) | (distances == np.inf)).any():
        raise GeodistError(f"A distance must be finite and not negative, and one row's is {distances[wrong][0]}.")
    return distances
