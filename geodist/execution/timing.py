"""Each worker's time in a job, beside the time that its share of the work should have taken."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from geodist.execution.executor import Worker


class WorkerTime(NamedTuple):
    predicted: float  # Seconds for each of its threads.
    actual: float


class _Stage(NamedTuple):
    workers: Sequence[Worker]
    planned: Sequence[tuple[str, int]]  # Each task's worker and bytes.
    spent: Sequence[tuple[str, float]]  # Where it ran in the end, and its seconds.


class Timing:
    def __init__(self) -> None:
        self._stages: list[_Stage] = []

    def add(
        self, workers: Sequence[Worker], planned: Sequence[tuple[str, int]], spent: Sequence[tuple[str, float]]
    ) -> None:
        self._stages.append(_Stage(workers, planned, spent))

    def by_worker(self) -> dict[str, WorkerTime]:
        """Placement predicts shares, from bytes and speeds. A stage's measured total turns those into seconds."""
        predicted: dict[str, float] = defaultdict(float)
        actual: dict[str, float] = defaultdict(float)
        for workers, planned, spent in self._stages:
            known = defaultdict(lambda: Worker("", 1, 0), {worker.address: worker for worker in workers})
            effort = sum(seconds * known[address].speed for address, seconds in spent)
            total = sum(size + 1 for _, size in planned)
            for address, size in planned:
                predicted[address] += effort * (size + 1) / total / known[address].speed / known[address].threads
            for address, seconds in spent:
                actual[address] += seconds / known[address].threads
        return {a: WorkerTime(predicted[a], actual[a]) for a in sorted(predicted.keys() | actual.keys())}

    def report(self) -> str:
        return "\n".join(
            f"Worker {address}: predicted {time.predicted:.3f} s, actual {time.actual:.3f} s"
            for address, time in self.by_worker().items()
        )
