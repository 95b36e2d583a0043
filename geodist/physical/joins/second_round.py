"""The lone rows of a lookup table in a spatial join, found without bringing the other side's rows to it."""

from collections.abc import Callable

import pyarrow as pa

from geodist.geometry.schema import Column, Schema
from geodist.operators.key_join import JoinKeys, KeySide
from geodist.operators.spatial_join import DistinctNumbers
from geodist.physical.joins.pairing import Input
from geodist.physical.numbering import with_numbers
from geodist.physical.plan import Exchange, Layout, as_held


def lone_rows(lookup: Input, join_with: Callable[[Input], Layout], exchange: Exchange) -> Layout:
    """A first round gathers the numbers of the rows that have partners."""
    name = "#" * (1 + max(map(len, lookup.schema.names)))
    numbered = with_numbers(lookup.layout, name)
    pieces = numbered.pieces
    only_numbers = lookup.side._replace(columns=lookup.side.columns._replace(outputs={name: name}))
    pairs = join_with(Input(numbered, lookup.schema, only_numbers))
    schema = Schema((Column(name, pa.int64()),), None)
    stored = exchange.store(pairs.then(DistinctNumbers(name), ""), schema)
    matched = as_held(stored.home, schema, exchange)
    sides = lookup.side.columns._replace(keys=(name,)), KeySide((name,), {}, None, {}, {})
    extents = [piece.extent if lookup.side.is_left else None for piece in pieces]
    lone = [
        piece._replace(operator=JoinKeys(piece.operator, matched, *sides, False), extent=extent)
        for piece, extent in zip(pieces, extents, strict=True)
    ]
    return Layout(lone, lookup.layout.slots, None, False, "with a second round for its lone rows")
