"""The rows of a VALUES list."""

from collections.abc import Callable

import pyarrow as pa
from sqlglot import exp

from geodist.errors import GeodistError
from geodist.geometry.buffers import single
from geodist.geometry.schema import Column, Schema
from geodist.operators import engine
from geodist.operators.batch import Batch
from geodist.operators.binding import Scope
from geodist.operators.syntax import to_sql
from geodist.plan.nodes import Rows
from geodist.sql.parsing import unsupported
from geodist.sql.query import has_subquery
from geodist.sql.trees import has_aggregate, has_window

ONE_ROW = Rows(Schema((Column("one row", pa.bool_()),), None), pa.table({"one row": [True]}))
_PROBLEM = "Cannot compute VALUES"


def listed_rows(values: exp.Values, resolve: Callable[[exp.Expr], exp.Expr]) -> Rows:
    rows = [row.expressions if isinstance(row, exp.Tuple) else [row] for row in values.expressions]
    if len({len(row) for row in rows}) != 1:
        raise GeodistError("All rows of VALUES need the same number of values.")
    columns, arrays = [], []
    for position, cells in enumerate(zip(*rows, strict=True)):
        listed = resolve(exp.Array(expressions=[cell.copy() for cell in cells]))
        if has_subquery(listed) or has_aggregate([listed]) or has_window([listed]):
            raise unsupported("A subquery, an aggregate or a window function in VALUES")
        scope = Scope(ONE_ROW.schema)
        sql = f"SELECT unnest({to_sql(scope.rewrite(listed))}) FROM rows"
        [described] = engine.describe(sql, scope.types, scope.params, _PROBLEM)
        inputs = {alias: input.evaluate(Batch(1, {})).array() for alias, input in scope.inputs.items()}
        table = engine.run(sql, inputs, 1, scope.params, _PROBLEM)
        # A column holds one of its cells, as a CASE does, and so is geometry if they are.
        columns.append(scope.result(exp.Case(), f"col{position}", described.type))
        arrays.append(engine.as_type(single(table[0]), described.type, _PROBLEM))
    schema = Schema(tuple(columns), next((column.name for column in columns if column.is_geometry), None))
    return Rows(schema, pa.Table.from_arrays(arrays, schema=schema.arrow))
