"""What the operators of one task share."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from geodist.storage.cache import Cache

_REUSED_BYTES = 256 << 20


class Context:
    """Lives as long as one task, or as one thread works on a stage."""

    def __init__(self, batch_bytes: int = _REUSED_BYTES) -> None:
        self.metrics: Counter[tuple[str, str]] = Counter()
        self.exchanges: Mapping[str, Any] = {}  # The buckets of the exchanges that the task depends on, by key.
        self.reused = Cache(min(_REUSED_BYTES, 2 * batch_bytes))
