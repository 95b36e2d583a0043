"""One query or load: its stages, its scratch folder and its counts."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, NamedTuple, Self

from geodist.cluster.runner import Runner, T
from geodist.operators.base import Context, Operator
from geodist.operators.sinks import Sink
from geodist.partitioning.placement import place_slots
from geodist.plan.layout import Layout, Piece
from geodist.storage.cache import resident
from geodist.storage.scratch import scratch_folder

Tallies = Counter[tuple[str, str]]

_LIGHT_BYTES = 1 << 20


class Work(NamedTuple, Generic[T]):
    """A call that should run where a slot is resident."""

    call: Callable[[Context], T]
    slot: int
    slots: int
    bytes: int


@dataclass
class Drain(Generic[T]):
    operator: Operator
    sink: Sink[T]

    def __call__(self, context: Context) -> T:
        return self.sink(self.operator.batches(context))


def draining(piece: Piece, layout: Layout, sink: Sink[T]) -> Work[T]:
    return Work(Drain(piece.operator, sink), piece.slot, layout.slots, piece.bytes)


@dataclass
class Share(Generic[T]):
    """One task: some calls, each under its number in the stage."""

    calls: dict[int, Callable[[Context], T]]
    cache_bytes: int

    def __call__(self) -> tuple[dict[int, T], Tallies]:
        resident.limit = self.cache_bytes
        context = Context()
        return {number: call(context) for number, call in self.calls.items()}, context.tallies


class Job:
    def __init__(self, runner: Runner, scratch_parent: Path | None, is_long: bool = False) -> None:
        """A long job has a task for each piece, so that it balances itself and stops soon when interrupted."""
        self.runner = runner
        self.workers = runner.workers()
        self.threads = sum(worker.threads for worker in self.workers)
        self.tallies: Tallies = Counter()
        self.cleanup = ExitStack()
        self._scratch_parent = scratch_parent
        self._is_long = is_long

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    @cached_property
    def scratch(self) -> Path:
        if self._scratch_parent is None:
            return Path(self.cleanup.enter_context(TemporaryDirectory(prefix="geodist-")))
        return self.cleanup.enter_context(scratch_folder(self._scratch_parent))

    def run_all(self, calls: Sequence[Callable[[], Any]]) -> None:
        self.runner.run("unpack", calls)

    def drain(self, name: str, layout: Layout, sink: Sink[T]) -> list[T]:
        """The sink's result for each home piece."""
        # Threads that do little but run Python only get in each other's way.
        is_light = layout.is_stored and layout.bytes < _LIGHT_BYTES
        return self.run(name, [draining(piece, layout, sink) for piece in layout.home], is_light)

    def run(self, name: str, work: Sequence[Work[T]], is_light: bool = False) -> list[T]:
        """The results in order, from a few tasks for each thread."""
        workers = tuple((worker.address, worker.threads) for worker in self.workers)
        by_worker: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for number, each in enumerate(work):
            address = place_slots(each.slots, workers)[each.slot]
            by_worker[address][number if self._is_long else each.slot].append(number)
        tasks, addresses = [], []
        for worker in self.workers:
            units = [(sum(work[n].bytes for n in numbers), numbers) for numbers in by_worker[worker.address].values()]
            count = len(units) if self._is_long else 1 if is_light else worker.threads * self.runner.tasks_per_thread
            for numbers in _share_out(units, count):
                tasks.append(Share({number: work[number].call for number in numbers}, worker.cache_bytes))
                addresses.append(worker.address)
        results: dict[int, T] = {}
        for numbered, tallies in self.runner.run(name, tasks, addresses):
            results.update(numbered)
            self.tallies.update(tallies)
        return [results[number] for number in range(len(work))]


def _share_out(units: list[tuple[int, list[int]]], tasks: int) -> list[list[int]]:
    """Each unit, heaviest first, joins the lightest task."""
    shares: list[list[int]] = [[] for _ in range(min(tasks, len(units)))]
    loads = [(0, task) for task in range(len(shares))]
    for size, numbers in sorted(units, reverse=True):
        load, lightest = loads[0]
        shares[lightest] += numbers
        heapq.heapreplace(loads, (load + size + 1, lightest))
    return [sorted(share) for share in shares]
