"""The nearest join within one task. Each probe row meets the build inputs, the closest first, while any may help."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from geodist.batches.batch import Batch, Values
from geodist.batches.context import Context
from geodist.batches.measuring import on_the_map
from geodist.batches.pairs import Matchable
from geodist.cancelling import until_cancelled
from geodist.geometry import wkb
from geodist.geometry.extents import extent_of, take_boxes
from geodist.geometry.joins.nearest import Search, gap_between, improve, may_be_within
from geodist.geometry.joins.pairs import ShapeColumn
from geodist.kernels.distance.nearest import Neighbours, no_neighbours
from geodist.kernels.index.shapes import EMPTY, Shapes
from geodist.kernels.jit import Ints, Longs
from geodist.kernels.keys.buckets import group_rows
from geodist.kernels.keys.hash_table import ABSENT, KeyTable, find_keys
from geodist.operators.base import Build, Operator
from geodist.operators.joins.hash import hashed_keys, key_index
from geodist.operators.joins.side import JoinSide
from geodist.operators.joins.ties import ranks_of
from geodist.settings import settings

_HEAP = 64  # Rows in one place, beyond which it pays to drop those that can never be chosen.


class _Order(NamedTuple):
    """A build batch as the search wants it: only its own rows, by key and then in Hilbert order."""

    positions: Ints
    ranks: Longs
    shapes: Shapes | None  # None if the block's index is just that.
    key_starts: Longs | None  # By the first row that has a key.


class _Candidates(NamedTuple):
    batch: Batch
    side: ShapeColumn
    order: _Order
    keys: KeyTable | None


@dataclass(eq=False)
class JoinNearest:
    probe: Operator
    nearby: Sequence[Build]
    probe_side: JoinSide
    build_side: JoinSide
    build_names: tuple[str, ...]  # All of them, since they decide ties.
    search: Search
    distance_name: str | None
    gives_pairs: bool

    def batches(self, context: Context) -> Iterator[Batch]:
        step = max(settings.batch_neighbours // self.search.k, 1)
        for batch in self.probe.batches(context):
            values = self._geometry(batch, self.probe_side)
            index, side = values.block.index(values.name), Matchable(values).input
            shapes = np.arange(batch.length, dtype=np.int32) if values.rows is None else values.rows
            shapes = shapes if index.ranks is None else index.ranks[shapes]
            positions = np.argsort(shapes, kind="stable").astype(np.int32)
            positions = positions[side.shapes.kinds[shapes[positions]] != EMPTY]
            matched = np.zeros(batch.length, np.bool_)
            for start in until_cancelled(range(0, len(positions), step)):
                run = positions[start : start + step]
                probing = batch.take(run)
                heaps, sources = self._search(probing, side, shapes[run], context)
                if self.probe_side.unpaired:
                    matched[run] = heaps.sources.reshape(len(run), -1).max(axis=1) >= 0
                if self.gives_pairs:
                    yield from self._pairs(probing.renamed(self.probe_side.outputs), heaps, sources)
            yield from self.probe_side.unpaired_rows(batch, matched)

    def _search(
        self, probing: Batch, side: ShapeColumn, shapes: Ints, context: Context
    ) -> tuple[Neighbours, list[_Candidates]]:
        search, names = self.search, self.probe_side.keys
        heaps = no_neighbours(len(shapes), search.k, search.limit)
        sources: list[_Candidates] = []
        extent = extent_of(take_boxes(side.shapes.boxes, slice(shapes[0], shapes[-1] + 1)))
        keys = hashed_keys(probing, names) if names else None
        for gap, _, number in sorted(
            (*gap_between(search.on_globe, extent, each.extent), i) for i, each in enumerate(self.nearby)
        ):
            if not may_be_within(search.on_globe, gap, heaps.distances[:: search.k].max()):
                break
            for built in self.nearby[number].load(context, self._candidates):
                starts, stops = np.zeros_like(shapes), np.full_like(shapes, len(built.order.ranks))
                if keys is not None and built.keys is not None and built.order.key_starts is not None:
                    found = find_keys(built.keys, keys)
                    starts, stops = (built.order.key_starts[found + i].astype(np.int32) for i in (0, 1))
                    stops[found == ABSENT] = 0
                improve(search, heaps, side, shapes, (starts, stops), built.side, built.order.ranks, len(sources))
                sources.append(built)
        return heaps, sources

    def _pairs(self, probing: Batch, heaps: Neighbours, sources: list[_Candidates]) -> Iterator[Batch]:
        for number, built in enumerate(sources):
            is_theirs = heaps.sources == number
            if not (count := int(np.count_nonzero(is_theirs))):
                continue
            chosen = slice(None) if count == len(is_theirs) else np.flatnonzero(is_theirs)
            pairs = Batch(count, {})
            if probing.columns:
                pairs = probing.take(np.arange(len(is_theirs), dtype=np.int32)[chosen] // heaps.k)
            if outputs := self.build_side.outputs:
                pairs = pairs.beside(built.batch.renamed(outputs).take(built.order.positions[heaps.rows[chosen]]))
            if self.distance_name is not None:
                pairs = pairs.beside(Batch(count, {self.distance_name: Values.of(pa.array(heaps.distances[chosen]))}))
            yield pairs

    def _geometry(self, batch: Batch, side: JoinSide) -> Values:
        return on_the_map(batch.columns[side.geometry]) if self.search.on_globe else batch.columns[side.geometry]

    def _candidates(self, batch: Batch) -> _Candidates:
        values, names = self._geometry(batch, self.build_side), self.build_side.keys
        keys = key_index(batch, names).table if names else None
        form = f"nearest {self.build_side.geometry!r} {names} {self.search.k} {self.search.on_globe}"
        order = batch.derive(form, self.build_names, lambda: self._order(batch, values, keys))
        shapes = order.shapes or values.block.index(values.name).shapes
        one = Batch(batch.length, {"": values})
        side = ShapeColumn(shapes, lambda rows: one.take(order.positions[rows]).array(""), np.empty(0, np.uint8), 0)
        return _Candidates(batch, side, order, keys)

    def _order(self, batch: Batch, values: Values, keys: KeyTable | None) -> _Order:
        values = values if values.rows is None else Values.of(values.array())
        index, ranks = values.block.index(values.name), ranks_of(batch, self.build_names)
        positions = whole = index.rows_of(np.arange(batch.length, dtype=np.int32))
        x, y = index.shapes.boxes[:2]
        if ((x[_HEAP:] == x[:-_HEAP]) & (y[_HEAP:] == y[:-_HEAP])).any():
            twins = ranks_of(batch, (self.build_side.geometry, *self.build_side.keys))
            by_twin = np.lexsort((ranks, twins))
            is_useful = np.ones(batch.length, np.bool_)
            is_useful[by_twin[self.search.k :]] = twins[by_twin[self.search.k :]] != twins[by_twin[: -self.search.k]]
            positions = positions[is_useful[positions]]
        key_starts = None
        if keys is not None:
            by_key, key_starts = group_rows(keys.first_rows[positions], batch.length)
            positions = positions[by_key]
        shapes = index.shapes if values.block is not batch.columns[self.build_side.geometry].block else None
        if positions is not whole:
            shapes = wkb.to_shapes(values.array().take(positions), "a side of a nearest join")
        return _Order(positions, ranks[positions], shapes, key_starts)
