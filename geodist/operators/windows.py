"""Window functions over the rows of one slot."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from geodist.batches.batch import Batch, Values, concatenated
from geodist.batches.context import Context
from geodist.expressions import engine
from geodist.expressions.nodes import Sql
from geodist.geometry.buffers import single
from geodist.geometry.schema import Schema
from geodist.operators.base import Operator

_PROBLEM = "Cannot compute a window function"


@dataclass(eq=False)
class ComputeWindows:
    """Takes all rows of some windows. Only the columns that the functions read go through DuckDB."""

    child: Operator
    schema: Schema
    calls: Mapping[str, Sql]

    def batches(self, context: Context) -> Iterator[Batch]:
        if not (held := list(self.child.batches(context))):
            return
        batch, calls = concatenated(held, self.schema), self.calls.values()
        columns = {alias: values for call in calls for alias, values in call.arrays(batch).items()}
        columns["position"] = pa.array(np.arange(batch.length, dtype=np.int32))
        params = {name: value for call in calls for name, value in call.params.items()}
        sql = f'SELECT "position", {", ".join(call.sql for call in calls)} FROM rows'
        positions, *results = map(single, engine.run(sql, columns, batch.length, params, _PROBLEM).columns)
        added = {
            name: Values.of(engine.as_type(values, call.result.type, _PROBLEM))
            for (name, call), values in zip(self.calls.items(), results, strict=True)
        }
        yield batch.take(positions.to_numpy().copy()).beside(Batch(batch.length, added))
