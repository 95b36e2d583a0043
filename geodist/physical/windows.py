"""Lowers window functions: rows with equal keys meet in one slot, and a task computes that slot."""

from dataclasses import replace

from geodist.operators.windows import ComputeWindows
from geodist.partitioning.dealt import RoundRobin
from geodist.partitioning.keyed import Hash, KeyPartitioning
from geodist.partitioning.keys import kind_of
from geodist.physical.plan import Exchange, Layout, Lower, by_slot, chained, one_piece
from geodist.plan.nodes import Window


def lower_window(node: Window, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    calls = {name: call for name, call in node.calls.items() if name in needed}
    if not calls:
        return lower(node.input, needed, exchange)
    schema = node.input.schema.keeping(needed.union(node.keys, *(call.names for call in calls.values())))
    layout = lower(node.input, frozenset(schema.names), exchange)
    is_local = isinstance(layout.partitioning, KeyPartitioning) and set(layout.partitioning.keys) <= set(node.keys)
    if not is_local:
        hashable = [key for key in node.keys if kind_of(schema[key].type)]
        [layout] = exchange.repartition([(layout, schema)], Hash(hashable) if hashable else RoundRobin(1))
    pieces = [
        one_piece(ComputeWindows(chained(held), schema, calls), slot, held, 8 * len(calls) * sum(p.rows for p in held))
        for slot, held in by_slot(layout.home).items()
    ]
    description = f"Window by {', '.join(node.keys) or 'nothing'}" + ", slot by slot" * is_local
    return replace(layout.becoming(pieces, description), is_stored=False, is_exact=layout.is_exact)
