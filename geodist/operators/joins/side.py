"""What one side of any join gives to the result."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import pyarrow as pa

from geodist.batches.batch import Batch, Values
from geodist.geometry.joins.predicates import Mask

Unpaired = Literal["matched", "unmatched"] | None


class JoinSide(NamedTuple):
    keys: tuple[str, ...]
    outputs: Mapping[str, str]  # The column behind each output that this side gives to a pair.
    unpaired: Unpaired  # Which of its rows come out once, with no partner.
    unpaired_outputs: Mapping[str, str]
    null_columns: Mapping[str, pa.DataType]  # The outputs that are null in those rows.
    is_left: bool
    geometry: str  # Empty if it has none.

    def unpaired_rows(self, batch: Batch, matched: Mask) -> Iterator[Batch]:
        if self.unpaired is not None:
            rows = batch.renamed(self.unpaired_outputs).where(matched if self.unpaired == "matched" else ~matched)
            nulls = {name: Values.repeating(pa.nulls(1, kind), rows.length) for name, kind in self.null_columns.items()}
            if rows.length:
                yield rows.beside(Batch(rows.length, nulls))
