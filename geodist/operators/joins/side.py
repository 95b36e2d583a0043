"""What one side of any join gives to the result."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import pyarrow as pa

from geodist.batches.batch import Batch, Values
from geodist.geometry.joins.predicates import Mask

Lone = Literal["matched", "unmatched"] | None


class JoinSide(NamedTuple):
    keys: tuple[str, ...]
    outputs: Mapping[str, str]  # The column behind each output that this side gives to a pair.
    lone: Lone  # Which of its rows come out once, with no partner.
    lone_outputs: Mapping[str, str]
    blanks: Mapping[str, pa.DataType]  # The outputs that are null in those rows.
    is_left: bool
    geometry: str  # Empty if it has none.

    def lone_rows(self, batch: Batch, matched: Mask) -> Iterator[Batch]:
        if self.lone is not None:
            rows = batch.renamed(self.lone_outputs).where(matched if self.lone == "matched" else ~matched)
            nulls = {name: Values.repeating(pa.nulls(1, kind), rows.length) for name, kind in self.blanks.items()}
            if rows.length:
                yield rows.beside(Batch(rows.length, nulls))
