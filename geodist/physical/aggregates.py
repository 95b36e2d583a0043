"""Lowers an aggregation: in place if each group lies in one slot, and otherwise in parts and then whole."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from geodist.geometry.schema import Schema
from geodist.operators.aggregates import AggregateSlot, ExportStates, Grouping
from geodist.operators.constants import Emit
from geodist.operators.ordering import Pick
from geodist.partitioning.dealt import RoundRobin
from geodist.partitioning.keyed import Hash, KeyPartitioning
from geodist.partitioning.keys import kind_of
from geodist.physical.plan import (
    EVERYWHERE,
    Exchange,
    Layout,
    Lower,
    Piece,
    by_slot,
    chained,
    one_piece,
    slots_for,
    weight,
)
from geodist.physical.unions import settled_parts, with_unions
from geodist.plan.nodes import Group, Node, Project, RowFilter, Scan

_TRIAL_ROWS = 1 << 15
_SHARE_OF_A_SLOT = 1 / 8  # Of the memory limit.


def lower_group(node: Group, exchange: Exchange, lower: Lower) -> Layout:
    unions = {name: each.union for name, each in node.grouping.aggregates.items() if each.union}
    plain = Grouping(node.grouping.keys, {n: each._replace(union=None) for n, each in node.grouping.aggregates.items()})
    # An input that only reads is read again for each union. Any other is computed once.
    needed, shared = node.input.schema.keeping([column.name for column in node.grouping.inputs]), None
    if unions and not all(map(_only_reads, node.input.walk())):
        shared = exchange.store(lower(node.input, frozenset(needed.names), exchange), needed)

    def rows(names: Iterable[str]) -> Layout:
        return shared or lower(node.input, frozenset(names), exchange)

    schema = Schema(plain.inputs, None) if plain.inputs else needed.keeping(())
    groups = _aggregated(rows(() if plain.has_parts and not plain.inputs else schema.names), schema, plain, exchange)
    if not unions:
        return groups
    keys, geometry = tuple(key.name for key in plain.keys), node.input.schema.geometry
    parts = {
        name: settled_parts(rows(union.geometry.names.union(keys)), geometry, keys, union, exchange)
        for name, union in unions.items()
    }
    return with_unions(groups, Schema(plain.outputs, None), keys, parts, exchange)


def _only_reads(node: Node) -> bool:
    if isinstance(node, Project):
        return not any(each.result.is_geometry for name, each in node.outputs.items() if name not in node.sources)
    return isinstance(node, Scan | RowFilter)


def _aggregated(layout: Layout, schema: Schema, grouping: Grouping, exchange: Exchange) -> Layout:
    if grouping.only_counts:
        row = pa.table(dict.fromkeys(grouping.aggregates, pa.array([sum(exchange.count(layout, None))])))
        return Layout([Piece(Emit(row), 0, False, 1, row.nbytes, EVERYWHERE)], 1, None, True, "Count", (layout,))
    in_parts = grouping.has_parts
    names = [key.name for key in grouping.keys]
    hashable = [key.name for key in grouping.keys if kind_of(key.type)]
    is_local = isinstance(layout.partitioning, KeyPartitioning) and set(layout.partitioning.keys) <= set(names)
    is_local = is_local and _slots_fit(layout, exchange)

    def moved(layout: Layout, schema: Schema) -> Layout:
        # With no slot count, the shuffle measures its input first. That of a join is too unsure to go by.
        count = slots_for([layout], exchange) if layout.is_stored else None
        return exchange.repartition([(layout, schema)], Hash(hashable, count) if hashable else RoundRobin(1))[0]

    if not is_local and (not in_parts or (hashable and _has_few_repeats(layout, grouping, exchange))):
        layout, is_local = moved(layout, schema), True
    # A slot of one stored batch is aggregated in one go. Anything that streams is folded as it comes.
    in_parts &= not (is_local and layout.is_stored and len(by_slot(layout.home)) == len(layout.home))
    if in_parts:
        parts = [
            piece._replace(operator=ExportStates(piece.operator, grouping, exchange.batch_bytes))
            for piece in layout.home
        ]
        layout = layout.becoming(parts, "Aggregate in parts")
        layout = layout if is_local else moved(layout, Schema(grouping.states, None))

    # With no keys there is one row, even from no input.
    slots = by_slot(layout.home) or ({} if names else {0: []})
    pieces = [one_piece(AggregateSlot(chained(held), grouping, in_parts), slot, held) for slot, held in slots.items()]
    description = f"Aggregate by {', '.join(names) or 'nothing'}" + ", slot by slot" * is_local
    return replace(layout.becoming(pieces, description), is_stored=False)


def _slots_fit(layout: Layout, exchange: Exchange) -> bool:
    """All groups of a slot are held at once."""
    slots = by_slot(layout.home).values()
    heaviest = max((sum(weight(piece.rows, piece.bytes) for piece in pieces) for pieces in slots), default=0)
    return heaviest <= exchange.memory_limit * _SHARE_OF_A_SLOT


def _has_few_repeats(layout: Layout, grouping: Grouping, exchange: Exchange) -> bool:
    """Whether nearly each row of a trial is a group of its own, so that parts would be no smaller than rows."""
    largest = max(layout.home, key=lambda piece: piece.rows, default=None)
    if largest is None or largest.rows < _TRIAL_ROWS or not (layout.is_stored and layout.is_exact):
        return False
    trial = ExportStates(
        Pick(largest.operator, _TRIAL_ROWS, largest.rows), Grouping(grouping.keys, {}), exchange.batch_bytes
    )
    [groups] = exchange.count(layout.becoming([largest._replace(operator=trial, rows=0)], ""), None)
    return groups > 0.9 * _TRIAL_ROWS
