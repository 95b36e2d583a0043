"""Joins and look-ups by named keys, which match where `=` holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from geodist.batches.batch import Batch
from geodist.expressions.casts import cast_to, compared_type
from geodist.expressions.nodes import Expression, Reference, Sql
from geodist.geometry.schema import Column, Schema
from geodist.logical.join_nodes import KeyJoin
from geodist.logical.nodes import Lookup, Node, Project, Rows
from geodist.partitioning.keys import has_own_keys, kind_of, require_comparable

_WHOLE_UP_TO = {pa.float32(): 2**24, pa.float64(): 2**53}


def matched(join: KeyJoin) -> Node:
    """The join, on casts of its keys where `=` would make them."""
    left, right = join.left.schema, join.right.schema
    pairs = [(left[ours], right[theirs]) for ours, theirs in zip(join.left_on, join.right_on, strict=True)]
    types = [None if _is_whole_and_double(*pair) else compared_type(*pair) for pair in pairs]
    if not any(kind is not None for kind in types):
        return join
    prefix = max(join.left.free_prefix, join.right.free_prefix)
    helpers = tuple(f"{prefix} {place}" for place in range(len(pairs)))
    ours, theirs = (
        _with_keys(join.left, join.left_on, types, helpers),
        _with_keys(join.right, join.right_on, types, helpers),
    )
    cast = KeyJoin(ours, theirs, join.how, join.strategy, helpers, helpers)
    renamed = {source: name for name, source in cast.right_columns.items()}
    sources = {name: name for name in left.names} | {name: renamed[s] for name, s in join.right_columns.items()}
    outputs: dict[str, Expression] = {name: Reference(cast.schema[source]) for name, source in sources.items()}
    for name in join.shared_keys if join.how in ("right", "outer") else ():
        both = {"a": outputs[name], "b": Reference(cast.schema[renamed[name]])}
        outputs[name] = Sql(
            join.schema[name], {k: cast_to(v, join.schema[name].type) for k, v in both.items()}, "coalesce(a, b)", {}
        )
    return Project(cast, outputs, join.schema.geometry)


def looked_up(plan: Node, keys: Mapping[str, pa.Array]) -> Node:
    """By the table's own keys if it can be, and otherwise as a join."""
    pairs = [_fitted(plan.schema[name], values) for name, values in keys.items()]
    if all(kind is None and has_own_keys(values) for kind, values in pairs):
        return Lookup(plan, tuple(keys), tuple(values for _, values in pairs))
    helpers = tuple(f"{plan.free_prefix} {place}" for place in range(len(keys)))
    table = pa.table([values for _, values in pairs], list(helpers))
    wanted = Rows(Schema(tuple(Column(field.name, field.type) for field in table.schema), None), table)
    rows = _with_keys(plan, list(keys), [kind for kind, _ in pairs], helpers)
    return Project.selecting(KeyJoin(rows, wanted, "semi", None, helpers, helpers), plan.schema.names)


def _with_keys(plan: Node, names: Sequence[str], types: Sequence[pa.DataType | None], helpers: Sequence[str]) -> Node:
    keys = zip(helpers, map(plan.references().__getitem__, names), types, strict=True)
    return Project.adding(plan, {helper: key if kind is None else cast_to(key, kind) for helper, key, kind in keys})


def _fitted(column: Column, values: pa.Array) -> tuple[pa.DataType | None, pa.Array]:
    """The type that the column must be cast to, if any, and the keys in the type in which they are compared."""
    given = replace(column, name="keys", type=values.type)
    if kind_of(given.type) != "text" or kind_of(column.type) not in ("date", "instant", "time", "duration"):
        require_comparable(column, given)
    if (kind := compared_type(column, given)) is None:
        return None, values
    values = cast_to(Reference(given), kind).evaluate(Batch.from_arrow(pa.table({"keys": values}))).array()
    if pa.types.is_integer(column.type) and (pc.max(pc.abs(values)).as_py() or 0) < _WHOLE_UP_TO.get(kind, 0):
        return None, values
    return kind if compared_type(column, replace(given, type=kind)) is not None else None, values


def _is_whole_and_double(*columns: Column) -> bool:
    """These are compared exactly, which differs only beyond 2^53, so that neither side has to leave its slots."""
    return any(c.type == pa.float64() for c in columns) and any(pa.types.is_integer(c.type) for c in columns)
