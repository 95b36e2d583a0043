"""Lowers rows that a query spells out, and the one row of a scalar subquery."""

from dataclasses import replace

import pyarrow as pa

from geodist.errors import GeodistError
from geodist.geometry.extents import extent_of
from geodist.operators.batch import Batch
from geodist.operators.constants import Emit
from geodist.physical.plan import EVERYWHERE, Exchange, Layout, Lower, Piece
from geodist.plan.nodes import Rows, Single

TOO_MANY_ROWS = "A subquery that is used as a value gave more than one row. Aggregate them, or add LIMIT 1."


def lower_rows(node: Rows) -> Layout:
    table, geometry = node.table, node.schema.geometry
    extent = extent_of(Batch.from_arrow(table).boxes(geometry)) if geometry else EVERYWHERE
    pieces = [Piece(Emit(table), 0, False, table.num_rows, table.nbytes, extent)] if table.num_rows else []
    return Layout(pieces, 1, None, True, f"Values: {table.num_rows:,} rows", is_exact=True)


def lower_single(node: Single, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    schema = node.schema.keeping(needed)
    stored = exchange.store(lower(node.input, frozenset(schema.names), exchange), schema)
    if not stored.home:
        nulls = pa.table({column.name: pa.nulls(1, column.type) for column in schema.columns})
        return replace(lower_rows(Rows(schema, nulls)), description="Single row", inputs=(stored,))
    # `explain` has stored nothing, and so has only estimates.
    if stored.is_exact and sum(piece.rows for piece in stored.home) > 1:
        raise GeodistError(TOO_MANY_ROWS)
    pieces = [piece._replace(rows=1, bytes=piece.bytes // max(piece.rows, 1)) for piece in stored.home]
    return stored.becoming(pieces, "Single row")
