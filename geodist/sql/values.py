"""The rows of a VALUES list."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from sqlglot import exp

from geodist.batches.batch import Batch
from geodist.errors import GeodistError
from geodist.expressions import engine
from geodist.expressions.binding.scalars import Bindings
from geodist.expressions.nodes import Expression
from geodist.expressions.syntax import call, to_sql
from geodist.geometry.buffers import single
from geodist.geometry.schema import Column, Schema
from geodist.logical.nodes import Rows
from geodist.sql.parsing import unsupported
from geodist.sql.query import has_subquery
from geodist.sql.trees import has_aggregate, has_window
from geodist.values.python import is_fine_duration, nanoseconds_of
from geodist.values.types import NANOSECONDS

ONE_ROW = Rows(Schema((Column("one row", pa.bool_()),), None), pa.table({"one row": [True]}))
_PROBLEM = "Cannot compute VALUES"

Resolve = Callable[[exp.Expr], exp.Expr]


def listed_rows(values: exp.Values, resolve: Resolve) -> Rows:
    """Each column has the type that holds all of its cells."""
    return _beside([_Cells(cells, resolve).computed(f"col{place}") for place, cells in enumerate(columns_of(values))])


def stored_rows(
    values: exp.Values, resolve: Resolve, targets: Sequence[Column], stored: Callable[[Rows, Column], Expression]
) -> Rows:
    """Each cell goes from its own type to that of its target, so that no other cell can change it."""
    columns = []
    for cells, target in zip(columns_of(values), targets, strict=True):
        places, arrays = [], []
        for own, rows in _by_type(cells, resolve, target):
            places += own
            arrays.append(stored(rows, target).evaluate(Batch.from_arrow(rows.table)).array())
        columns.append(_one_column(target, pa.concat_arrays(arrays).take(np.argsort(places))))
    return _beside(columns)


def columns_of(values: exp.Values) -> list[tuple[exp.Expr, ...]]:
    rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in values.expressions]
    if len({len(row) for row in rows}) != 1:
        raise GeodistError("All rows of VALUES need the same number of values.")
    return list(zip(*rows, strict=True))


class _Cells:
    def __init__(self, cells: Sequence[exp.Expr], resolve: Resolve) -> None:
        listed = resolve(exp.Array(expressions=[cell.copy() for cell in cells]))
        if has_subquery(listed) or has_aggregate([listed]) or has_window([listed]):
            raise unsupported("A subquery, an aggregate or a window function in VALUES")
        self.scope = Bindings(ONE_ROW.schema)
        self.trees: list[exp.Expr] = self.scope.rewrite(listed).expressions

    def computed(self, name: str, trees: Sequence[exp.Expr] | None = None) -> Rows:
        trees = self.trees if trees is None else trees
        marks = [mark for tree in trees for mark in tree.find_all(exp.Column, exp.Placeholder)]
        inputs = {m.name: self.scope.inputs[m.name] for m in marks if m.name in self.scope.inputs}
        params = {m.name: self.scope.params[m.name] for m in marks if isinstance(m, exp.Placeholder)}
        sql = f"SELECT unnest([{', '.join(map(to_sql, trees))}]) FROM rows"
        arrays = {alias: input.evaluate(Batch(1, {})).array() for alias, input in inputs.items()}
        values = single(engine.run(sql, arrays, 1, params, _PROBLEM)[0])
        # A column holds one of its cells, as a CASE does, and so is geometry if they are.
        return _one_column(Bindings(ONE_ROW.schema, inputs=inputs).result(exp.Case(), name, values.type), values)


def _by_type(cells: Sequence[exp.Expr], resolve: Resolve, target: Column) -> Iterator[tuple[list[int], Rows]]:
    """The places and values of the cells of each type."""
    fine = {i: c.meta["value"] for i, c in enumerate(cells) if isinstance(c, exp.Placeholder)}
    if fine := {
        place: value for place, value in fine.items() if is_fine_duration(value) and not isinstance(value, list)
    }:
        durations = pa.array(map(nanoseconds_of, fine.values()), NANOSECONDS)
        yield list(fine), _one_column(Column(target.name, NANOSECONDS), durations)
    if not (others := [place for place in range(len(cells)) if place not in fine]):
        return
    listed = _Cells([cells[place] for place in others], resolve)
    kinds = list(map(_plain_kind, listed.trees))
    if unknown := [call("typeof", tree) for tree, kind in zip(listed.trees, kinds, strict=True) if kind is None]:
        found = iter(listed.computed("type", unknown).table[0].to_pylist())
        kinds = [kind or next(found) for kind in kinds]
    groups = defaultdict(list)
    for place, kind in enumerate(kinds):
        groups[kind].append(place)
    for places in groups.values():
        yield [others[i] for i in places], listed.computed(target.name, [listed.trees[i] for i in places])


def _plain_kind(cell: exp.Expr) -> str | None:
    """For the common cells that lose nothing among their like, which spares DuckDB a look at them."""
    return "text" if cell.is_string else "whole" if cell.is_int and len(cell.name) < 19 else None


def _one_column(column: Column, values: pa.Array) -> Rows:
    return Rows(Schema((column,), None), pa.table({column.name: values}))


def _beside(parts: Sequence[Rows]) -> Rows:
    columns = tuple(part.schema.columns[0] for part in parts)
    schema = Schema(columns, next((column.name for column in columns if column.is_geometry), None))
    return Rows(schema, pa.Table.from_arrays([part.table[0] for part in parts], schema=schema.arrow))
