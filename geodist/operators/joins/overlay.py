"""Operators that need the overlap of each probe row with its partners: overlays, and the largest overlap."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import shapely

from geodist.batches import measuring
from geodist.batches.batch import Batch, Values, runs
from geodist.batches.context import Context
from geodist.errors import explained
from geodist.geometry import wkb
from geodist.geometry.crs import Crs
from geodist.geometry.cut import intersection, of_dimension
from geodist.geometry.extents import Extent, meeting
from geodist.geometry.globe.antimeridian import kept_on_the_map
from geodist.geometry.joins.pairs import verdicts
from geodist.geometry.joins.predicates import Mask
from geodist.geometry.overlay import made_valid, without
from geodist.geometry.units import is_lonlat
from geodist.geometry.wkb import Objects
from geodist.kernels.index.shapes import EMPTY, IRREGULAR, LINES
from geodist.kernels.jit import Flags, Floats, Ints, Longs
from geodist.kernels.predicates.join import YES
from geodist.operators.base import Operator, Step
from geodist.operators.joins.spatial import Match, PartitionPair
from geodist.operators.joins.ties import ranks_of

_VERTICES_AT_ONCE = 1 << 20
_OBJECT_VERTICES = 16  # What an object takes besides its own.
_PROBLEM = "GEOS could not overlay a pair of rows"


@dataclass(eq=False)
class Repair(Step):
    column: str
    counted_in: Extent  # Repairs of rows that meet it are counted.

    def apply(self, batch: Batch, context: Context) -> Batch:
        values = batch.columns[self.column]
        size = len(values.block.boxes(values.name).xmin)
        if 4 * batch.length < size:
            values, size = Values.of(values.array()), batch.length
        valid, changed = measuring.mended(values, "valid", lambda: np.ones(size, np.bool_), made_valid)
        if self.counted_in is not None:
            rows = changed if values.rows is None else values.rows[np.isin(values.rows, changed)]
            context.metrics["overlay", "repaired"] += int(
                meeting(values._replace(rows=rows).boxes(), self.counted_in).sum()
            )
        return batch.beside(Batch(batch.length, {self.column: valid}))


@dataclass(eq=False)
class KeepDimensions(Step):
    """Drops empty rows too."""

    column: str
    dimensions: tuple[int, ...]

    def apply(self, batch: Batch, context: Context) -> Batch:
        side, rows = measuring.shapes_of(batch.columns[self.column])
        kinds = side.shapes.kinds[rows]
        odd = kinds == IRREGULAR
        kinds[odd] = shapely.get_dimensions(side.objects(rows[odd]).all())
        return batch.where(np.isin(kinds, self.dimensions))


@dataclass(eq=False)
class OverlayPartitions:
    """Both sides are valid. Only the left side probes for what is in common, and the task has all its partners."""

    probe: Operator
    pair: PartitionPair
    output: str | None  # The result's geometry column, if it is needed.
    gives_common: bool
    gives_rest: bool
    keeps_dimension: bool
    crs: Crs

    def batches(self, context: Context) -> Iterator[Batch]:
        for batch in self.probe.batches(context):
            geometry = batch.columns[self.pair.probe.geometry]
            # Rows with nothing left: empty ones, and then those that lie in a partner.
            is_gone: Mask = _kinds(geometry) == EMPTY
            crossing: list[Match] = []
            for built, positions, partners in self.pair.matches(batch, context):
                probing, others = batch.take(positions), built.take(partners)
                inside = _surely_inside(self._geometry(probing), self._other(others))
                if self.gives_common:
                    yield from self._common(probing, others, inside)
                if self.gives_rest:
                    is_gone[positions[inside]] = True
                    crossing.append((built, positions[~inside], partners[~inside]))
            if self.gives_rest:
                yield from self._rest(batch, is_gone, crossing)

    def _common(self, probing: Batch, built: Batch, inside: Mask) -> Iterator[Batch]:
        pairs = probing.renamed(self.pair.probe.outputs)
        pairs = pairs.beside(built.renamed(self.pair.build.outputs))
        a, b = self._geometry(probing), self._other(built)
        around = ~inside
        around[around] = _surely_inside(b.at(around), a.at(around))
        inside, around = _unchanged(a, inside), _unchanged(b, around)
        unsettled = ~inside & ~around
        yield from self._with(pairs.where(inside), a.at(inside))
        if self.keeps_dimension:
            around &= _kinds(b) >= _kinds(a)
        yield from self._with(pairs.where(around), b.at(around))
        chosen = np.flatnonzero(unsettled).astype(np.int32)
        for run in (chosen[places] for places in _bounded(np.minimum(_vertices(a), _vertices(b))[chosen])):
            first, second = _objects(a.at(run)), _objects(b.at(run))
            with explained(_PROBLEM, shapely.errors.GEOSException):
                pieces = shapely.intersection(first, second)
            yield from self._pieces(pairs.take(run), pieces, first)

    def _rest(self, batch: Batch, is_gone: Mask, crossing: list[Match]) -> Iterator[Batch]:
        side = self.pair.probe
        counts = _partner_counts(batch, crossing) * ~is_gone
        [unpaired] = side.unpaired_rows(batch, np.zeros(batch.length, np.bool_))
        whole = ~is_gone & (counts == 0)
        yield from self._with(unpaired.where(whole), self._geometry(batch).at(whole))
        cut = np.flatnonzero(counts).astype(np.int32)
        weights = _vertices(self._geometry(batch)) + counts * _OBJECT_VERTICES
        for built, positions, partners in crossing:
            np.add.at(weights, positions, _vertices(self._other(built).at(partners)))
        for places in _bounded(weights[cut]):
            run, others, owners = cut[places], [], []
            for built, positions, partners in crossing:
                here = (run[0] <= positions) & (positions <= run[-1]) & ~is_gone[positions]
                others.append(_objects(self._other(built).at(partners[here])))
                owners.append(run.searchsorted(positions[here]))
            sources = _objects(self._geometry(batch).at(run))
            with explained(_PROBLEM, shapely.errors.GEOSException):
                pieces = without(sources, np.concatenate(others), np.concatenate(owners).astype(np.int32))
            yield from self._pieces(unpaired.take(run), pieces, sources)

    def _pieces(self, rows: Batch, pieces: Objects, sources: Objects) -> Iterator[Batch]:
        pieces = of_dimension(pieces, sources) if self.keeps_dimension else pieces
        solid = ~shapely.is_empty(pieces)
        return self._with(rows.where(solid), Values.of(wkb.from_objects(kept_on_the_map(pieces[solid], self.crs))))

    def _with(self, rows: Batch, geometry: Values) -> Iterator[Batch]:
        if rows.length:
            yield rows if self.output is None else rows.beside(Batch(rows.length, {self.output: geometry}))

    def _geometry(self, probing: Batch) -> Values:
        return probing.columns[self.pair.probe.geometry]

    def _other(self, built: Batch) -> Values:
        return built.columns[self.pair.build.geometry]


@dataclass(eq=False)
class JoinLargestOverlap:
    """Each probe row with one partner: by the area in common, then the length, then the number of points."""

    probe: Operator
    pair: PartitionPair
    build_names: tuple[str, ...]  # All of them, since they decide ties.
    crs: Crs

    def batches(self, context: Context) -> Iterator[Batch]:
        side = self.pair.probe
        for batch in self.probe.batches(context):
            matches = list(self.pair.matches(batch, context))
            counts = _partner_counts(batch, matches)
            contested = [
                (built, positions[rivals], partners[rivals])
                for built, positions, partners in matches
                for rivals in [counts[positions] > 1]
            ]
            winners = self._winners(batch, contested) if counts.max() > 1 else [np.empty(0, np.bool_)] * len(matches)
            for (built, positions, partners), wins in zip(matches, winners, strict=True):
                kept = counts[positions] == 1
                kept[~kept] = wins
                if kept.any():
                    others = built.renamed(self.pair.build.outputs).take(partners[kept])
                    yield batch.renamed(side.outputs).take(positions[kept]).beside(others)
            yield from side.unpaired_rows(batch, counts > 0)

    def _winners(self, batch: Batch, matches: list[Match]) -> list[Mask]:
        ranks, sizes = [], []
        for built, probing, partners in (match for match in matches if len(match[1])):
            distinct, places = np.unique(partners, return_inverse=True)
            ranks.append(ranks_of(built.take(distinct), self.build_names)[places])
            a, b = batch.columns[self.pair.probe.geometry], built.columns[self.pair.build.geometry]
            a, b = a.at(probing), b.at(partners)
            sizes += [self._sizes(a.at(run), b.at(run)) for run in _bounded(_vertices(a))]
        positions = np.concatenate([probing for _, probing, _ in matches])
        order = np.lexsort((np.concatenate(ranks), *-np.concatenate(sizes, axis=1)[::-1], positions))
        wins = np.empty(len(order), np.bool_)
        wins[order] = np.diff(positions[order], prepend=-1) != 0
        return np.split(wins, np.cumsum([len(probing) for _, probing, _ in matches[:-1]], dtype=np.int64))

    def _sizes(self, a: Values, b: Values) -> Floats:
        with explained(_PROBLEM, shapely.errors.GEOSException):
            common, crosses = _objects(a, made_valid), ~_surely_inside(a, b)
            pieces = intersection(common[crosses], _objects(b.at(crosses), made_valid))
            common[crosses] = kept_on_the_map(pieces, self.crs)
        values, on_globe = Values.of(wkb.from_objects(common)), is_lonlat(self.crs)
        return np.array([measuring.areas(values, on_globe), measuring.lengths(values, on_globe), _vertices(values)])


def _vertices(values: Values) -> Ints:
    side, rows = measuring.shapes_of(values)
    paths = side.shapes.paths
    return paths.starts[paths.row_starts[rows + 1]] - paths.starts[paths.row_starts[rows]]


def _bounded(vertices: Ints | Longs) -> list[Ints]:
    """Runs of positions that are few enough to be geometry objects at once."""
    spans = runs(vertices.astype(np.int64) + _OBJECT_VERTICES, _VERTICES_AT_ONCE) if len(vertices) else []
    return [np.arange(start, stop, dtype=np.int32) for start, stop in spans]


def _surely_inside(a: Values, b: Values) -> Mask:
    found: Mask = verdicts("covered_by", *measuring.shapes_of(a), *measuring.shapes_of(b)) == YES
    return found


def _unchanged(values: Values, inside: Mask) -> Mask:
    """Those that GEOS would give back as they are. It dissolves a line that runs over itself."""
    block, name, rows = values
    if not (inside & (_kinds(values) == LINES)).any():
        return inside
    simple: Mask = block.derive(("simple", name), lambda: shapely.is_simple(wkb.to_objects(block.column(name))))
    return inside & (simple if rows is None else simple[rows])


def _kinds(values: Values) -> Flags:
    side, rows = measuring.shapes_of(values)
    return side.shapes.kinds[rows]


def _objects(values: Values, change: Callable[[Objects], Objects] = np.asarray) -> Objects:
    side, rows = measuring.shapes_of(values)
    return side.objects(rows).each(change)


def _partner_counts(batch: Batch, matches: list[Match]) -> Longs:
    positions = np.concatenate([np.empty(0, np.int32), *(positions for _, positions, _ in matches)])
    return np.bincount(positions, minlength=batch.length)
