"""Lowers an aggregation: in place if each group lies in one slot, and otherwise in parts and then whole."""

from dataclasses import replace

from geodist.geometry.schema import Schema
from geodist.operators.aggregates import AggregateSlot, ExportStates, Grouping
from geodist.operators.ordering import Pick
from geodist.operators.scans import Chain
from geodist.partitioning.base import default_slots
from geodist.partitioning.dealt import RoundRobin
from geodist.partitioning.keyed import Hash, KeyPartitioning
from geodist.partitioning.keys import kind_of
from geodist.plan.layout import EVERYWHERE, Exchange, Layout, Lower, Piece, by_slot
from geodist.plan.nodes import Group

_TRIAL_ROWS = 1 << 15


def lower_group(node: Group, exchange: Exchange, lower: Lower) -> Layout:
    grouping = node.grouping
    schema = Schema(grouping.inputs, None) if grouping.inputs else node.input.schema.keeping(())
    in_parts = grouping.has_parts
    layout = lower(node.input, frozenset(() if in_parts and not grouping.inputs else schema.names), exchange)
    names = [key.name for key in grouping.keys]
    hashable = [key.name for key in grouping.keys if kind_of(key.type)]
    is_local = isinstance(layout.partitioning, KeyPartitioning) and set(layout.partitioning.keys) <= set(names)

    def moved(layout: Layout, schema: Schema) -> Layout:
        # With no slot count, the shuffle measures its input first. That of a join is too unsure to go by.
        count = default_slots(layout.bytes, exchange.threads) if layout.is_stored else None
        return exchange.repartition([(layout, schema)], Hash(hashable, count) if hashable else RoundRobin(1))[0]

    if not is_local and (not in_parts or (hashable and _has_few_repeats(layout, grouping, exchange))):
        layout, is_local = moved(layout, schema), True
    # A slot of one stored batch is aggregated in one go. Anything that streams is folded as it comes.
    in_parts &= not (is_local and layout.is_stored and len(by_slot(layout.home)) == len(layout.home))
    if in_parts:
        parts = [piece._replace(operator=ExportStates(piece.operator, grouping)) for piece in layout.home]
        layout = layout.becoming(parts, "Aggregate in parts")
        layout = layout if is_local else moved(layout, Schema(grouping.states, None))

    # With no keys there is one row, even from no input.
    slots = by_slot(layout.home) or ({} if names else {0: []})
    pieces = [
        Piece(
            AggregateSlot(Chain([piece.operator for piece in held]), grouping, in_parts),
            slot,
            False,
            sum(piece.rows for piece in held),
            sum(piece.bytes for piece in held),
            EVERYWHERE,
        )
        for slot, held in slots.items()
    ]
    description = f"Aggregate by {', '.join(names) or 'nothing'}" + ", slot by slot" * is_local
    return replace(layout.becoming(pieces, description), is_stored=False)


def _has_few_repeats(layout: Layout, grouping: Grouping, exchange: Exchange) -> bool:
    """Whether nearly each row of a trial is a group of its own, so that parts would be no smaller than rows."""
    largest = max(layout.home, key=lambda piece: piece.rows, default=None)
    if largest is None or largest.rows < _TRIAL_ROWS or not (layout.is_stored and layout.is_exact):
        return False
    trial = ExportStates(Pick(largest.operator, _TRIAL_ROWS, largest.rows), Grouping(grouping.keys, {}))
    [groups] = exchange.count(layout.becoming([largest._replace(operator=trial, rows=0)], ""), None)
    return groups > 0.9 * _TRIAL_ROWS
