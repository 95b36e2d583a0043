"""What operators share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from geodist.operators.batch import Batch
from geodist.storage.cache import Cache

T = TypeVar("T")

_REUSED_BYTES = 256 << 20


@dataclass
class Context:
    """Lives as long as one task."""

    tallies: Counter[tuple[str, str]] = field(default_factory=Counter)
    reused: Cache = field(default_factory=lambda: Cache(_REUSED_BYTES))


class Operator(Protocol):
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
        for batch in self.child.batches(context):
            if (result := self.step.apply(batch, context)).length:
                yield result


class Held(NamedTuple):
    """A join's input that many batches meet. A task computes and indexes it once."""

    operator: Operator
    bytes: int

    def load(self, context: Context, index: Callable[[Batch], T]) -> list[T]:
        return context.reused.get(
            id(self.operator),
            lambda: [index(batch) for batch in self.operator.batches(context)],
            lambda _: min(self.bytes, _REUSED_BYTES),
        )
