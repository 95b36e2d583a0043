"""Lowers sorts, limits and samples."""

from dataclasses import replace

import numpy as np

from geodist.errors import GeodistError
from geodist.geometry.extents import union
from geodist.operators.ordering import Pick, Top
from geodist.operators.scans import Chain
from geodist.partitioning.tilings import Tiling
from geodist.plan import nodes
from geodist.plan.join_nodes import Join
from geodist.plan.layout import Exchange, Layout, Lower, Piece, arranged

_MOST_TOP_ROWS = 100_000  # Beyond this a limit follows a full sort, which runs on all workers.
_LARGEST_DRAW = 10**9 - 1  # Of numpy's hypergeometric distribution.


def lower_sort(sort: nodes.Sort, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    schema = sort.schema.keeping(needed.union(sort.order.keys))
    [moved] = exchange.repartition([(lower(sort.input, frozenset(schema.names), exchange), schema)], sort.order)
    ordered = arranged(moved, schema)
    description = f"Sort by {', '.join(sort.order.keys)} in {moved.slots} ranges"
    return replace(ordered, partitioning=None, description=description)


def lower_limit(limit: nodes.Limit, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    if isinstance(limit.input, nodes.Project):
        return lower(replace(limit.input, input=replace(limit, input=limit.input.input)), needed, exchange)
    needed = _steady(limit.input, needed)
    if isinstance(limit.input, nodes.Sort) and 0 < limit.count <= _MOST_TOP_ROWS:
        return _top(limit.input, limit.count, needed, exchange, lower)
    layout = lower(limit.input, needed, exchange)
    pieces: list[Piece] = []
    waiting, wave, missing = layout.home, exchange.threads, limit.count
    # Pieces are counted in growing waves, so a small limit reads only the first few.
    while waiting and missing:
        counts = exchange.count(replace(layout, pieces=waiting[:wave]), missing)
        for piece, count in zip(waiting, counts, strict=False):
            if taken := min(count, missing):
                pieces.append(_picked(piece, taken, count, None))
                missing -= taken
        waiting, wave = waiting[wave:], 4 * wave
    return _of_picks(layout, pieces, f"Limit {limit.count:,}")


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
    moves_rows = any(isinstance(node, Join | nodes.Group | nodes.Repartition) for node in input.walk())
    return frozenset(input.schema.names) if moves_rows else needed


def _top(sort: nodes.Sort, count: int, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    schema = sort.schema.keeping(needed.union(sort.order.keys))
    layout = lower(sort.input, frozenset(schema.names), exchange)
    tops = [piece._replace(operator=Top(piece.operator, sort.order, schema, count)) for piece in layout.home]
    stored = exchange.store(layout.becoming(tops, f"Top {count:,} of each piece"), schema)
    top = Top(Chain([piece.operator for piece in stored.pieces]), sort.order, schema, count)
    piece = Piece(top, 0, False, count, stored.bytes // max(len(tops), 1), union(p.extent for p in stored.pieces))
    return Layout([piece], 1, None, True, f"Top {count:,} by {', '.join(sort.order.keys)}", (stored,))


def _picked(piece: Piece, count: int, total: int, seed: int | None) -> Piece:
    size = piece.bytes * count // max(piece.rows, count)
    return piece._replace(operator=Pick(piece.operator, count, total, seed), rows=count, bytes=size)


def _of_picks(layout: Layout, pieces: list[Piece], description: str) -> Layout:
    """Copies were not picked with their rows, so a tiling is lost."""
    kept = None if isinstance(layout.partitioning, Tiling) else layout.partitioning
    return replace(layout.becoming(pieces, description), partitioning=kept, is_exact=True)
