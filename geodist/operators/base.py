"""What operators share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from geodist.batches.batch import Batch
from geodist.batches.context import Context
from geodist.cancelling import until_cancelled
from geodist.geometry.extents import Extent
from geodist.storage.allocators import give_back
from geodist.storage.cache import resident

T = TypeVar("T")


class Operator(Hashable, Protocol):
    """Its batches are never empty, and come in the same order each time."""

    def batches(self, context: Context) -> Iterator[Batch]: ...


class Step(ABC):
    """Turns one batch into another."""

    @abstractmethod
    def apply(self, batch: Batch, context: Context) -> Batch: ...


@dataclass(eq=False)
class Apply:
    child: Operator
    step: Step

    def batches(self, context: Context) -> Iterator[Batch]:
        for batch in until_cancelled(self.child.batches(context)):
            if (result := self.step.apply(batch, context)).length:
                yield result


class Build(NamedTuple):
    """A join's input that many batches meet. A task computes and indexes it once."""

    operator: Operator
    bytes: int
    extent: Extent = None  # In a spatial join.

    def load(self, context: Context, index: Callable[[Batch], T]) -> list[T]:
        size = min(self.bytes, context.reused.limit)

        def compute() -> list[T]:
            if context.reused.make_room(size):
                give_back(resident.limit)
            return [index(batch) for batch in self.operator.batches(context)]

        return context.reused.get(self.operator, compute, lambda _: size)
