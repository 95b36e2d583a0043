"""One query or load: its stages, its scratch folder and its counts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, Self

from geodist.cluster.runner import Runner, T
from geodist.operators.base import Context, Operator
from geodist.operators.sinks import Sink
from geodist.partitioning.placement import place_slots
from geodist.plan.layout import Layout
from geodist.storage.cache import resident
from geodist.storage.scratch import scratch_folder

Tallies = Counter[tuple[str, str]]


@dataclass
class Pieces(Generic[T]):
    """One task: some pieces, each with its number in the stage and its sink."""

    work: list[tuple[int, Operator, Sink[T]]]
    cache_bytes: int

    def __call__(self) -> tuple[list[tuple[int, T]], Tallies]:
        resident.limit = self.cache_bytes
        context = Context()
        results = [(number, sink(operator.batches(context), number)) for number, operator, sink in self.work]
        return results, context.tallies


class Job:
    def __init__(self, runner: Runner, scratch_parent: Path | None) -> None:
        self.runner = runner
        self.workers = runner.workers()
        self.threads = sum(worker.threads for worker in self.workers)
        self.tallies: Tallies = Counter()
        self._scratch_parent = scratch_parent
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @cached_property
    def scratch(self) -> Path:
        if self._scratch_parent is None:
            return Path(self._cleanup.enter_context(TemporaryDirectory(prefix="geodist-")))
        return self._cleanup.enter_context(scratch_folder(self._scratch_parent))

    def run_all(self, calls: Sequence[Callable[[], Any]]) -> None:
        self.runner.run("unpack", calls)

    def run_each(self, name: str, work: Sequence[tuple[Operator, Sink[T]]]) -> list[T]:
        """A task for each piece, on any worker: for long work on data that is not resident."""
        cache_bytes = min(worker.cache_bytes for worker in self.workers)
        return self._run(name, [Pieces([(number, *each)], cache_bytes) for number, each in enumerate(work)], None)

    def run_placed(self, name: str, layout: Layout, sink: Sink[T]) -> list[T]:
        """The sink's result for each home piece, from a few tasks on the workers that keep those slots."""
        pieces = layout.home
        placement = place_slots(layout.slots, tuple((worker.address, worker.threads) for worker in self.workers))
        by_worker: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for number, piece in enumerate(pieces):
            by_worker[placement[piece.slot]][piece.slot].append(number)
        tasks, addresses = [], []
        for worker in self.workers:
            slots = [(sum(pieces[n].bytes for n in numbers), numbers) for numbers in by_worker[worker.address].values()]
            for numbers in _share_out(slots, worker.threads * self.runner.tasks_per_thread):
                tasks.append(Pieces([(n, pieces[n].operator, sink) for n in numbers], worker.cache_bytes))
                addresses.append(worker.address)
        return self._run(name, tasks, addresses)

    def _run(self, name: str, tasks: list[Pieces[T]], addresses: list[str] | None) -> list[T]:
        results: dict[int, T] = {}
        for numbered, tallies in self.runner.run(name, tasks, addresses):
            results.update(numbered)
            self.tallies.update(tallies)
        return [results[number] for number in range(len(results))]


def _share_out(slots: list[tuple[int, list[int]]], tasks: int) -> list[list[int]]:
    """Each slot, heaviest first, joins the lightest task."""
    shares: list[list[int]] = [[] for _ in range(min(tasks, len(slots)))]
    loads = [0] * len(shares)
    for size, numbers in sorted(slots, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest] += numbers
        loads[lightest] += size + 1
    return [sorted(share) for share in shares]
