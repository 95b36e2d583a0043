"""The spatial join within one task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from geodist.kernels.join import Owner
from geodist.operators.base import Context, Held, Operator
from geodist.operators.batch import Batch
from geodist.operators.pairs import Matchable, matching_positions


class JoinSide(NamedTuple):
    geometry: str
    outputs: Mapping[str, str]  # The column behind each of this side's output columns.


@dataclass(eq=False)
class JoinPieces:
    """Joins one streamed input with all the held inputs that it may meet."""

    streamed: Operator
    held: Sequence[Held]
    streamed_side: JoinSide
    held_side: JoinSide
    streamed_is_left: bool
    predicate: str
    owner: Owner | None

    def batches(self, context: Context) -> Iterator[Batch]:
        order = 1 if self.streamed_is_left else -1
        for ours in self.streamed.batches(context):
            geometry = Matchable(ours.columns[self.streamed_side.geometry])
            ours = ours.renamed(self.streamed_side.outputs)
            for held in self.held:
                for theirs, their_geometry in held.load(context, self._index):
                    left, right = (geometry, their_geometry)[::order]
                    for pairs in matching_positions(left, right, self.predicate, self.owner):
                        positions, partners = pairs[::order]
                        yield ours.take(positions).beside(theirs.take(partners))

    def _index(self, batch: Batch) -> tuple[Batch, Matchable]:
        return batch.renamed(self.held_side.outputs), Matchable(batch.columns[self.held_side.geometry])
