"""Lowers an aggregation: in place if each group lies in one slot, and otherwise in parts and then whole."""

from dataclasses import replace

from geodist.geometry.schema import Schema
from geodist.operators.aggregates import AggregateSlot, ExportStates
from geodist.operators.scans import Chain
from geodist.partitioning.base import Partitioning, default_slots
from geodist.partitioning.dealt import RoundRobin
from geodist.partitioning.keyed import Hash, KeyPartitioning
from geodist.partitioning.keys import kind_of
from geodist.plan.layout import EVERYWHERE, Exchange, Layout, Lower, Piece, by_slot
from geodist.plan.nodes import Group


def lower_group(node: Group, exchange: Exchange, lower: Lower) -> Layout:
    grouping = node.grouping
    schema = Schema(grouping.inputs, None) if grouping.inputs else node.input.schema.keeping(())
    in_parts = grouping.has_parts
    layout = lower(node.input, frozenset(() if in_parts and not grouping.inputs else schema.names), exchange)
    names = [key.name for key in grouping.keys]
    is_local = isinstance(layout.partitioning, KeyPartitioning) and set(layout.partitioning.keys) <= set(names)

    # A slot of one stored batch is aggregated in one go. Anything that streams is folded as it comes.
    in_parts &= not (is_local and layout.is_stored and len(by_slot(layout.home)) == len(layout.home))
    if in_parts:
        parts = [piece._replace(operator=ExportStates(piece.operator, grouping)) for piece in layout.home]
        layout, schema = layout.becoming(parts, "Aggregate in parts"), Schema(grouping.states, None)
    if not is_local:
        hashable = [key.name for key in grouping.keys if kind_of(key.type)]
        target: Partitioning = (
            Hash(hashable, default_slots(layout.bytes, exchange.threads)) if hashable else RoundRobin(1)
        )
        [layout] = exchange.repartition([(layout, schema)], target)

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
