"""The steps of a union by groups. Rows become single parts, and parts that touch are united where they lie."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geodist.batches.batch import Batch, Values
from geodist.batches.context import Context
from geodist.batches.pairs import Matchable, matching_positions
from geodist.errors import explained
from geodist.expressions.aggregates import Union
from geodist.geometry import wkb
from geodist.geometry.buffers import byte_offsets
from geodist.geometry.cut import single_parts
from geodist.geometry.extents import extent_of, meeting
from geodist.geometry.functions.constructors import FLAVOUR, LINE, collected
from geodist.geometry.functions.signatures import Lists
from geodist.geometry.joins.predicates import Mask
from geodist.geometry.schema import Column, Schema
from geodist.geometry.union import are_parts, components, united, valid_parts
from geodist.kernels.index.boxes import Boxes
from geodist.kernels.jit import Ints
from geodist.kernels.keys.buckets import group_rows
from geodist.operators.base import Operator, Step
from geodist.partitioning.keys import encode, exactly_ordered, to_binary

GROUP, PART, ORIGIN = "#group", "#part", "#origin"
# Parts with one origin came out of one union, so they do not overlap. A settled part is in the result as it is.
UNTOUCHED, SETTLED = -1, -2
PARTS = Schema((Column(GROUP, pa.large_binary()), Column(PART, wkb.WKB, True), Column(ORIGIN, pa.int64())), PART)
_PAIRS_FOR_A_PART = 64  # Where more overlap, finding them all would cost more than it saves.
_NOTHING = shapely.GeometryCollection().wkb


def _parts(groups: pa.Array, parts: pa.Array, origins: object) -> pa.Table:
    return pa.table([groups, parts, np.broadcast_to(np.asarray(origins, np.int64), len(parts))], PARTS.arrow)


def _group_keys(batch: Batch, keys: Sequence[str]) -> pa.Array:
    columns = [column for key in keys for column in exactly_ordered(batch.array(key))]
    return to_binary(encode(columns)) if keys else pa.repeat(pa.scalar(b"", pa.large_binary()), batch.length)


@dataclass(eq=False)
class LabelGroups(Step):
    keys: tuple[str, ...]

    def apply(self, batch: Batch, context: Context) -> Batch:
        return batch.beside(Batch(batch.length, {GROUP: Values.of(_group_keys(batch, self.keys))}))


@dataclass(eq=False)
class IntoParts(Step):
    """A group with geometry but no part gets a null one, so that its union is empty and not null."""

    keys: tuple[str, ...]
    union: Union

    def apply(self, batch: Batch, context: Context) -> Batch:
        values = self.union.geometry.evaluate(batch)
        column, groups = values.array(), _group_keys(batch, self.keys)
        with explained("GEOS could not repair a geometry for the union", shapely.errors.GEOSException):
            parts, rows, repairs = valid_parts(column, _are_parts(values, column))
        context.metrics[self.union.what, "repaired"] += repairs
        bare = groups.filter(np.asarray(column.is_valid()) & (np.bincount(rows, minlength=batch.length) == 0)).unique()
        tables = [_parts(groups.take(rows), parts, UNTOUCHED), _parts(bare, pa.nulls(len(bare), wkb.WKB), UNTOUCHED)]
        return Batch.from_arrow(pa.concat_tables(tables))


def _are_parts(values: Values, column: pa.Array) -> Mask:
    """Checking validity is most of the work on rows that lie apart, so a block keeps the answer."""
    block, name, rows = values
    if 2 * len(column) < len(block.column(name)):
        return are_parts(column)
    whole = block.derive(("are parts", name), lambda: are_parts(block.column(name)))
    return whole if rows is None else whole[rows]


@dataclass(eq=False)
class UniteNeighbours:
    """Unites the parts of one partition. What reaches the extent of no other partition is then settled."""

    child: Operator
    others: Boxes
    origin: int
    least_bytes: int  # Of connected polygons that are worth uniting before all their neighbours are known.

    def batches(self, context: Context) -> Iterator[Batch]:
        if tables := [batch.to_arrow(PARTS) for batch in self.child.batches(context)]:
            with explained("GEOS could not unite the geometries", shapely.errors.GEOSException):
                result = self._unite(_distinct(pa.concat_tables(tables)))
            if result.num_rows:
                yield Batch.from_arrow(result)

    def _unite(self, table: pa.Table) -> pa.Table:
        batch = Batch.from_arrow(table)
        keys, parts, origins = batch.array(GROUP), batch.array(PART), np.asarray(batch.array(ORIGIN))
        found = wkb.survey(parts)
        roots = _touching(batch, np.asarray(keys.dictionary_encode().indices), origins, np.asarray(parts.is_valid()))

        def in_component(marked: Mask) -> Mask:
            return np.asarray(np.bincount(roots, marked, len(roots))[roots] > 0)

        # A line that was split at a rounded point no longer lies on another that it overlapped, and would be there
        # twice. So connected lines wait until they are all in one partition. Few polygons do too, and round alike then.
        at_border, has_lines = self._at_border(found.boxes), in_component(found.type_codes % FLAVOUR == LINE)
        is_small = np.bincount(roots, np.diff(byte_offsets(parts)))[roots] < self.least_bytes
        waits = (has_lines | is_small) & in_component(at_border)
        merges = ~waits & (has_lines | (np.bincount(roots)[roots] > 1))
        unions = united(wkb.to_objects(parts.filter(merges)), roots[merges], len(roots))
        pieces, rows = single_parts(unions)
        merged = wkb.from_objects(shapely.normalize(pieces))
        origins = np.where(waits, origins, np.where(at_border, self.origin, SETTLED))
        new_origins = np.where(self._at_border(wkb.survey(merged).boxes), self.origin, SETTLED)
        return pa.concat_tables(
            [_parts(keys, parts, origins).filter(~merges), _parts(keys.take(rows), merged, new_origins)]
        )

    def _at_border(self, boxes: Boxes) -> Mask:
        reached = np.zeros(len(boxes.xmin), np.bool_)
        for xmin, ymin, xmax, ymax in np.column_stack(self.others)[meeting(self.others, extent_of(boxes))]:
            reached |= meeting(boxes, (xmin, ymin, xmax, ymax))
        return reached


def _distinct(table: pa.Table) -> pa.Table:
    """In an order that does not depend on how the rows came."""
    table = table.sort_by([(GROUP, "ascending"), (PART, "ascending"), (ORIGIN, "ascending")])
    repeats = pc.and_(*(pc.equal(table[name][1:], table[name][:-1]) for name in (GROUP, PART))).fill_null(False)
    return table.filter(np.r_[True, ~np.asarray(repeats, np.bool_)])


def _touching(batch: Batch, groups: Ints, origins: np.typing.NDArray[np.int64], is_solid: Mask) -> Ints:
    """For each part, the first of those that must be united with it."""
    rows = np.flatnonzero(is_solid & (np.bincount(groups)[groups] > 1)).astype(np.int32)
    links, budget = [np.empty((2, 0), np.int32)], _PAIRS_FOR_A_PART * len(rows)
    if len(rows):
        side = Matchable(Values.of(batch.array(PART).take(rows)))
        for left, right in matching_positions(side, side, "intersects"):
            a, b = rows[left[left < right]], rows[right[left < right]]
            if (budget := budget - len(a)) < 0:
                firsts = rows[np.searchsorted(groups[rows], groups[rows])]
                return components(batch.length, rows, firsts)
            linked = (groups[a] == groups[b]) & ((origins[a] != origins[b]) | (origins[a] == UNTOUCHED))
            links.append(np.stack([a[linked], b[linked]]))
    return components(batch.length, *np.concatenate(links, axis=1))


@dataclass(eq=False)
class KeepSettled(Step):
    is_settled: bool

    def apply(self, batch: Batch, context: Context) -> Batch:
        return batch.where((np.asarray(batch.array(ORIGIN)) == SETTLED) == self.is_settled)


@dataclass(eq=False)
class AttachUnions:
    """Gives each group's row its settled parts as one geometry, by joining their bytes."""

    groups: Operator
    parts: Mapping[str, Operator]

    def batches(self, context: Context) -> Iterator[Batch]:
        tables = {
            name: pa.concat_tables([PARTS.arrow.empty_table(), *(b.to_arrow(PARTS) for b in parts.batches(context))])
            for name, parts in self.parts.items()
        }
        for batch in self.groups.batches(context):
            unions = {name: Values.of(_assembled(table, batch.array(GROUP))) for name, table in tables.items()}
            yield batch.beside(Batch(batch.length, unions))


def _assembled(table: pa.Table, groups: pa.Array) -> pa.Array:
    table = table.sort_by(PART)
    owners = np.asarray(pc.index_in(table[GROUP], groups).fill_null(-1), np.int32)
    rows, starts = group_rows(np.where(np.asarray(table[PART].is_valid()), owners, -1).astype(np.int32), len(groups))
    members, counts = table[PART].take(rows).combine_chunks(), np.diff(starts)
    alone = members.take(pa.array(starts[:-1], mask=counts != 1))
    several = counts[owners[rows]] > 1
    many = collected(Lists(members.filter(several), owners[rows][several], len(groups)))
    has_geometry = np.bincount(owners + 1, minlength=len(groups) + 1)[1:] > 0
    return pc.coalesce(alone, many, pc.if_else(has_geometry, pa.scalar(_NOTHING, wkb.WKB), pa.scalar(None, wkb.WKB)))
