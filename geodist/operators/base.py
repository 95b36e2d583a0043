"""What operators share."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from geodist.operators.batch import Batch
from geodist.storage.cache import Cache

_REUSED_BYTES = 256 << 20


class Operator(Protocol):
    def batches(self, context: "Context") -> Iterator[Batch]: ...


@dataclass
class Context:
    """Lives as long as one task."""

    tallies: Counter[tuple[str, str]] = field(default_factory=Counter)
    reused: Cache = field(default_factory=lambda: Cache(_REUSED_BYTES))
