"""The one row of a subquery that is used as a value."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from geodist.batches.batch import Batch
from geodist.batches.context import Context
from geodist.errors import GeodistError
from geodist.geometry.schema import Schema
from geodist.operators.base import Operator

TOO_MANY_ROWS = "A subquery that is used as a value gave more than one row. Aggregate them, or add LIMIT 1."


@dataclass(eq=False)
class OnlyRow:
    """The input's row, or a row of nulls if it has none."""

    child: Operator
    schema: Schema

    def batches(self, context: Context) -> Iterator[Batch]:
        batches = list(islice(self.child.batches(context), 2))
        if sum(batch.length for batch in batches) > 1:
            raise GeodistError(TOO_MANY_ROWS)
        yield from batches or [Batch.from_arrow(pa.table({c.name: pa.nulls(1, c.type) for c in self.schema.columns}))]
