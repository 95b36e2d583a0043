"""The expression that cuts each row at a mask."""

from dataclasses import dataclass

from geodist.batches.batch import Batch, Values
from geodist.batches.context import Context
from geodist.batches.matching import cut_at
from geodist.expressions.nodes import Computed


@dataclass(frozen=True, eq=False)
class Clipped(Computed):
    """Its inputs are `geometry`, and a valid `mask` that is the same in all rows."""

    keeps_dimension: bool

    def evaluate(self, batch: Batch) -> Values:
        return self.as_output(batch, Context())

    def as_output(self, batch: Batch, context: Context) -> Values:
        block, name, rows = self.inputs["mask"].evaluate(batch)
        mask = block.column(name)[0 if rows is None else int(rows[0])].as_py()
        return cut_at(
            self.inputs["geometry"].evaluate(batch), mask, self.result.crs, "clip", context, self.keeps_dimension
        )
