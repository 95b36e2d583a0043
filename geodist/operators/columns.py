"""Steps that compute columns, and that keep rows by their values."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from geodist.operators import engine
from geodist.operators.base import Context, Step
from geodist.operators.batch import Batch, Values
from geodist.operators.expressions import Condition, Expression


@dataclass(eq=False)
class Compute(Step):
    outputs: Mapping[str, Expression]

    def apply(self, batch: Batch, context: Context) -> Batch:
        return Batch(batch.length, {name: expression.evaluate(batch) for name, expression in self.outputs.items()})


@dataclass(eq=False)
class Cast(Step):
    types: Mapping[str, pa.DataType]

    def apply(self, batch: Batch, context: Context) -> Batch:
        cast = {
            name: Values.of(engine.as_type(batch.array(name), kind, f"Cannot combine the columns named {name!r}"))
            for name, kind in self.types.items()
        }
        return batch.beside(Batch(batch.length, cast))


@dataclass(eq=False)
class KeepWhere(Step):
    condition: Condition

    def apply(self, batch: Batch, context: Context) -> Batch:
        for column, low, high, _ in self.condition.constraints:
            block, name, _ = batch.columns[column]
            known = block.value_range(name)
            if known and ((low is not None and known[1] < low) or (high is not None and known[0] > high)):
                return batch.take(np.empty(0, np.int32))
        holds = self.condition.expression.evaluate(batch).array().cast(pa.bool_())
        return batch.where(holds.fill_null(False).to_numpy(zero_copy_only=False))
