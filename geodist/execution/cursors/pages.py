"""Fits the pages of cursors to each other, and orders their rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import pyarrow as pa

from geodist.errors import GeodistError, explained
from geodist.execution.cursors.server import Page
from geodist.formats.source import conform
from geodist.geometry.buffers import single
from geodist.geometry.crs import require_same_crs
from geodist.geometry.schema import Schema
from geodist.logical.join_nodes import common_column
from geodist.partitioning.keyed import SortOrder
from geodist.partitioning.keys import to_binary


def common_schema(schemas: Sequence[Schema]) -> Schema:
    """Numbers widen to a type that holds all."""
    for schema in schemas:
        if odd := sorted(set(schema.names) ^ set(schemas[0].names)):
            raise GeodistError(f"Only some of the cursor's rows have the columns {', '.join(odd)}.")
    if all(schema is schemas[0] for schema in schemas):
        return schemas[0]
    first, *others = distinct = list(dict.fromkeys(schemas))
    for other in others:
        if other.geometry != first.geometry:
            raise GeodistError("The cursor's rows have different geometry columns.")
        require_same_crs(first.crs, other.crs, "one part of the cursor", "another")
    return replace(first, columns=tuple(reduce(common_column, (s[name] for s in distinct)) for name in first.names))


def united(pages: Sequence[Page]) -> Page:
    filled = {name for page in pages for name in set(page.schema.names) - _blank(page)}
    schema = common_schema([_untyped(page, _blank(page) & filled).schema for page in pages])
    return Page(pa.concat_tables([conformed(page, schema) for page in pages]), schema)


def conformed(page: Page, schema: Schema) -> pa.Table:
    if page.schema == schema:
        return page.table
    page = _untyped(page, _blank(page))
    common_schema([schema, page.schema])
    with explained("Later rows of the cursor do not fit the types of the first", pa.ArrowException):
        return pa.Table.from_arrays([conform(page.table, column) for column in schema.columns], schema=schema.arrow)


def _blank(page: Page) -> set[str]:
    """pandas takes a column without values for floats."""
    floats = (column.name for column in page.schema.columns if column.type == pa.float64())
    return {name for name in floats if page.table[name].null_count == len(page.table)}


def _untyped(page: Page, names: set[str]) -> Page:
    if not names:
        return page
    columns = tuple(replace(c, type=pa.null()) if c.name in names else c for c in page.schema.columns)
    return Page(page.table.drop_columns(list(names)), replace(page.schema, columns=columns))


def row_keys(page: Page, order: SortOrder) -> pa.Array:
    """Byte strings that compare as the rows do in a sort."""
    order.needs(page.schema)
    return to_binary(order.encode([single(page.table[name]) for name in order.keys]))
