"""Lowers sorts, limits and samples."""

from dataclasses import replace

import numpy as np

from geodist.errors import GeodistError
from geodist.geometry.extents import union
from geodist.operators.ordering import Arrange, Pick, Skip, Top
from geodist.operators.scans import Chain
from geodist.partitioning.tilings import Tiling
from geodist.physical.numbering import Lowered
from geodist.physical.plan import EVERYWHERE, Exchange, Layout, Lower, Piece, arranged, merged
from geodist.plan import nodes
from geodist.plan.join_nodes import Join

_MOST_TOP_ROWS = 100_000  # Beyond this a limit follows a full sort, which runs on all workers.
_ONE_TASK_BYTES = 1 << 20  # So few rows are sorted before they could be sampled and moved.
_MANY_BYTES = 512 << 20
_LARGEST_DRAW = 10**9 - 1  # Of numpy's hypergeometric distribution.


def lower_sort(sort: nodes.Sort, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    schema = sort.schema.keeping(needed.union(sort.order.keys))
    layout = lower(sort.input, frozenset(schema.names), exchange)
    schema = replace(schema, geometry=None)  # A range of keys lies everywhere, so its extent is not worth finding.
    if not (layout.is_stored and layout.is_exact):
        # Many rows are sorted as they are computed. Few are stored first, since one task may do for them.
        is_large = layout.bytes > min(_MANY_BYTES, exchange.memory_limit) and len(layout.home) >= 4 * exchange.threads
        layout = replace(layout, is_exact=False) if is_large else exchange.store(layout, schema)
    if layout.is_exact and layout.bytes <= _ONE_TASK_BYTES:
        pieces = [
            piece._replace(slot=0, extent=EVERYWHERE) for piece in merged(layout.home, schema, exchange.batch_bytes)
        ]
        if len(pieces) <= 1:
            ordered = layout.then(Arrange(sort.order, schema), f"Sort by {', '.join(sort.order.keys)}", pieces)
            return replace(ordered, slots=1, partitioning=None, is_exact=True)
    [moved] = exchange.repartition([(layout, schema)], sort.order)
    ordered = arranged(moved, schema)
    description = f"Sort by {', '.join(sort.order.keys)} in {moved.slots} ranges"
    pieces = [piece._replace(extent=EVERYWHERE) for piece in ordered.pieces]
    return replace(ordered, pieces=pieces, partitioning=None, description=description)


def lower_limit(limit: nodes.Limit, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    return _limited(limit.input, limit.count, needed, frozenset(limit.schema.names), exchange, lower)


def _limited(
    input: nodes.Node, limit: int, needed: frozenset[str], visible: frozenset[str], exchange: Exchange, lower: Lower
) -> Layout:
    """`visible` are the columns that any query on these rows can need."""
    if isinstance(input, nodes.Project):
        # Outputs are computed for the kept rows only.
        sources = [frozenset().union(*(input.outputs[name].names for name in names)) for names in (needed, visible)]
        layout = _limited(input.input, limit, sources[0], sources[1], exchange, lower)
        return lower(replace(input, input=Lowered(input.input.schema, layout)), needed, exchange)
    needed = visible if _moves_rows(input) else needed
    if isinstance(input, nodes.Sort) and 0 < limit <= _MOST_TOP_ROWS:
        return _top(input, limit, needed, exchange, lower)
    layout = lower(input, needed, exchange)
    pieces: list[Piece] = []
    waiting, wave, missing = layout.home, exchange.threads, limit
    # Pieces are counted in growing waves, so a small limit reads only the first few.
    while waiting and missing:
        counts = exchange.count(replace(layout, pieces=waiting[:wave]), missing)
        for piece, count in zip(waiting, counts, strict=False):
            if taken := min(count, missing):
                pieces.append(_picked(piece, taken, count, None))
                missing -= taken
        waiting, wave = waiting[wave:], 4 * wave
    return _of_picks(layout, pieces, f"Limit {limit:,}")


def lower_offset(offset: nodes.Offset, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    layout = lower(offset.input, _steady(offset.input, needed), exchange)
    pieces, surplus = [], offset.count
    for piece, count in zip(layout.home, exchange.count(layout, surplus + 1), strict=True):
        if count > surplus:
            pieces.append(piece._replace(operator=Skip(piece.operator, surplus)) if surplus else piece)
        surplus = max(surplus - count, 0)
    return replace(_of_picks(layout, pieces, f"Offset {offset.count:,}"), is_exact=False)


def lower_sample(sample: nodes.Sample, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    schema = sample.schema.keeping(_steady(sample.input, needed))
    layout = lower(sample.input, frozenset(schema.names), exchange)
    if not layout.is_stored:
        layout = exchange.store(layout, schema)
    counts = exchange.count(layout, None)
    if (total := sum(counts)) > _LARGEST_DRAW:
        raise GeodistError(f"sample takes up to {_LARGEST_DRAW:,} rows, and this table has {total:,}.")
    size = min(sample.size, total) if isinstance(sample.size, int) else round(sample.size * total)
    chance = np.random.default_rng(sample.seed)
    shares = chance.multivariate_hypergeometric(np.array(counts, np.int64), size).tolist()
    pieces = [
        _picked(piece, share, count, int(chance.integers(2**63)))
        for piece, share, count in zip(layout.home, shares, counts, strict=True)
        if share
    ]
    return _of_picks(layout, pieces, f"Sample {sample.size:,}")


def _steady(input: nodes.Node, needed: frozenset[str]) -> frozenset[str]:
    """Rows are picked by position. Where the columns read can change a plan, and so positions, all are read."""
    return frozenset(input.schema.names) if _moves_rows(input) else needed


def _moves_rows(input: nodes.Node) -> bool:
    return any(isinstance(node, Join | nodes.Group | nodes.Repartition | nodes.Window) for node in input.walk())


def _top(sort: nodes.Sort, count: int, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    schema = sort.schema.keeping(needed.union(sort.order.keys))
    layout = lower(sort.input, frozenset(schema.names), exchange)
    tops = [piece._replace(operator=Top(piece.operator, sort.order, schema, count)) for piece in layout.home]
    stored = exchange.store(layout.becoming(tops, f"Top {count:,} of each piece"), schema)
    top = Top(Chain([piece.operator for piece in stored.pieces]), sort.order, schema, count)
    piece = Piece(top, 0, False, count, stored.bytes // max(len(tops), 1), union(p.extent for p in stored.pieces))
    return Layout([piece], 1, None, False, f"Top {count:,} by {', '.join(sort.order.keys)}", (stored,))


def _picked(piece: Piece, count: int, total: int, seed: int | None) -> Piece:
    size = piece.bytes * count // max(piece.rows, count)
    return piece._replace(operator=Pick(piece.operator, count, total, seed), rows=count, bytes=size)


def _of_picks(layout: Layout, pieces: list[Piece], description: str) -> Layout:
    """Copies were not picked with their rows, so a tiling is lost."""
    kept = None if isinstance(layout.partitioning, Tiling) else layout.partitioning
    return replace(layout.becoming(pieces, description), partitioning=kept, is_exact=True)
