"""The spatial join within one task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from geodist.kernels.join import Owner
from geodist.operators.base import Context, Operator
from geodist.operators.batch import Batch
from geodist.operators.pairs import Matchable, matching_positions


class JoinSide(NamedTuple):
    geometry: str
    outputs: Mapping[str, str]  # The column behind each of this side's output columns.


class Held(NamedTuple):
    """An input that several pieces meet. A task computes it once."""

    operator: Operator
    bytes: int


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
                for theirs, their_geometry in self._load(held, context):
                    left, right = (geometry, their_geometry)[::order]
                    for pairs in matching_positions(left, right, self.predicate, self.owner):
                        positions, partners = pairs[::order]
                        yield Batch(len(positions), {**ours.take(positions).columns, **theirs.take(partners).columns})

    def _load(self, held: Held, context: Context) -> list[tuple[Batch, Matchable]]:
        geometry, outputs = self.held_side

        def load() -> list[tuple[Batch, Matchable]]:
            return [(b.renamed(outputs), Matchable(b.columns[geometry])) for b in held.operator.batches(context)]

        return context.reused.get(id(held.operator), load, lambda _: held.bytes)
