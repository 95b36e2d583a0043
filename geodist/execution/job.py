"""One query or load: its stages, its scratch folder and its counts."""

import contextvars
import heapq
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Generic, NamedTuple, Self

from geodist.cancelling import cancelled_by_ctrl_c, until_cancelled
from geodist.errors import notice
from geodist.execution.executor import Holders, Runner, T, Worker
from geodist.execution.in_memory_shuffle import Shelf
from geodist.execution.memory import gate
from geodist.execution.progress import Progress
from geodist.execution.timing import Timing
from geodist.execution.workers.state import Scope, Scoped
from geodist.operators.base import Context, Operator
from geodist.operators.sinks import Sink
from geodist.partitioning.placement import SLOT_OVERHEAD, place_slots
from geodist.physical.plan import Layout, Piece, weight
from geodist.storage.local_store import LocalStore
from geodist.storage.spill import Spiller, spill_parts
from geodist.storage.store import Scratch

Tallies = Counter[tuple[str, str]]

_LIGHT_BYTES = 1 << 20
_HEAVY_BYTES = 256 << 20  # A thread's share is cut into tasks of at least this, so that idle workers can steal from it.
_MOST_TASKS = 8  # For a thread.
_SCANNED = re.compile(r"^ *Scan (.+?): ", re.MULTILINE)
_OPERATOR = re.compile(r"^\w+(?: join)?")
_LONGEST_LABEL = 80


class Work(NamedTuple, Generic[T]):
    """A call that should run where a slot is resident."""

    call: Callable[[Context], T]
    slot: int
    slots: int
    bytes: int
    is_idempotent: bool = False  # The caller's word for it, where the call runs a user's function.


@dataclass
class Drain(Generic[T]):
    operator: Operator
    sink: Sink[T]
    weight: int

    def __call__(self, context: Context) -> T:
        return self.sink(until_cancelled(self.operator.batches(context)))


def draining(piece: Piece, layout: Layout, sink: Sink[T]) -> Work[T]:
    return Work(Drain(piece.operator, sink, weight(piece.rows, piece.bytes)), piece.slot, layout.slots, piece.bytes)


@dataclass
class Share(Generic[T]):
    """One task: some calls, each under its number in the stage."""

    calls: dict[int, Callable[[Context], T]]
    batch_bytes: int
    is_tight: bool
    contexts: dict[int, Context]  # By thread. Where tasks are not pickled, those of a stage share them.

    def __call__(self, scope: Scope) -> tuple[dict[int, T], Tallies, str, float]:
        if (thread := threading.get_ident()) not in self.contexts:
            self.contexts[thread] = Context(self.batch_bytes)
        context, started, results = self.contexts[thread], time.perf_counter(), {}
        context.tallies = Counter()
        for number, call in until_cancelled(self.calls.items()):
            # A user's function is not held up, since it may wait for another.
            if self.is_tight and isinstance(call, Drain):
                with gate.admitting(call.weight, scope.budget):
                    results[number] = call(context)
                    if context.reused.bytes == context.reused.limit:
                        context.reused.make_room(1)  # It holds an input that is larger than it should be.
            else:
                results[number] = call(context)
        return results, context.tallies, scope.host.address, time.perf_counter() - started


class Job:
    def __init__(
        self,
        runner: Runner,
        workers: tuple[Worker, ...],
        version: int,
        writes: bool = False,
    ) -> None:
        """A job that writes has a task for each piece, so that it balances itself and stops soon when interrupted."""
        self.runner = runner
        self.workers = workers
        self.version = version
        self.tallies: Tallies = Counter()
        self.timing = Timing()
        self.cleanup = ExitStack()
        self.holds = self.cleanup.enter_context(ExitStack())  # What results that outlive the job do not need.
        self._writes = writes
        self._started = time.perf_counter()
        self._stages: list[str] = []
        self._span: contextvars.Context | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.cleanup.close()
        if self._span is not None:
            self.runner.log_query(self._stages, time.perf_counter() - self._started, failure is not None)
        if failure is None:
            self.give_notices()

    def give_notices(self) -> None:
        """A load takes its own repairs out of the tallies first, since it reports those itself."""
        for (purpose, what), count in self.tallies.items():
            if what == "repaired" and count:
                notice(
                    f"{count:,} invalid {'geometry was' if count == 1 else 'geometries were'} repaired for {purpose}."
                )

    @property
    def threads(self) -> int:
        return sum(worker.threads for worker in self.workers if not worker.is_standby)

    @cached_property
    def batch_bytes(self) -> int:
        """One size for the job, so that a task gives the same batches on any worker."""
        return min(worker.budget.batch_bytes(worker.threads) for worker in self.workers)

    def find_workers(self) -> None:
        self.workers = self.runner.workers()

    def sibling(self) -> "Job":
        """Another job on the same version, which may outlive this one."""
        return Job(self.runner, self.workers, self.version)

    def start(self, name: str, call: Callable[[Scope], T], address: str) -> Future[T]:
        return self.runner.start(name, Scoped(self.runner.site, self.version, call), address)

    @cached_property
    def scratch(self) -> Scratch:
        store = self.runner.site.database
        if self._writes or store.may_write():
            return self.cleanup.enter_context(store.scratch())
        # A database that we may only read can still be queried.
        return Scratch(LocalStore(folder := self._temporary_folder()), folder)

    @cached_property
    def spiller(self) -> Spiller:
        if not self.runner.shares_memory:
            return partial(spill_parts, scratch=self.scratch)
        room = self.workers[0].budget.shelf_bytes(self.threads)
        return self.holds.enter_context(closing(Shelf(room, lambda: self.scratch)))

    @cached_property
    def disk(self) -> Path:
        """A folder for libraries that need real files. The workers see it only if the job `shares_disk` with them."""
        return Path(self.scratch.path if self.runner.site.database.is_mounted else self._temporary_folder())

    @property
    def shares_disk(self) -> bool:
        return self.runner.site.is_embedded or self.runner.site.database.is_mounted

    def _temporary_folder(self) -> str:
        return self.cleanup.enter_context(TemporaryDirectory(prefix="geodist-"))

    def run_all(self, calls: Sequence[Callable[[], T]], name: str = "open") -> list[T]:
        return self._run_stage(name, calls)

    def drain(self, name: str, layout: Layout, sink: Sink[T]) -> list[T]:
        """The sink's result for each home piece."""
        # Threads that do little but run Python only get in each other's way.
        is_light = layout.is_stored and layout.bytes < _LIGHT_BYTES
        return self.run(self.label(name, layout), [draining(piece, layout, sink) for piece in layout.home], is_light)

    def run(self, name: str, work: Sequence[Work[T]], is_light: bool = False, is_long: bool = False) -> list[T]:
        """The results in order, from a few tasks for each thread, or from one for each call if they are long."""
        is_long = is_long or self._writes
        is_repeatable = all(each.is_idempotent or isinstance(each.call, Drain) for each in work)
        holders = self._holders(work)
        # Workers that share every task take turns at those that may run only once.
        turns = 1 if is_repeatable else self.runner.policy.redundancy
        by_worker: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        choices = []
        for number, each in enumerate(work):
            choice = holders[each.slots][each.slot]
            if first := each.slot % min(turns, len(choice)):
                choice = (*choice[first:], *choice[:first])
            choices.append(choice)
            by_worker[choice[0]][number if is_long else each.slot].append(number)
        threads = {worker.address: worker.threads for worker in self.workers}
        total = sum(each.call.weight for each in work if isinstance(each.call, Drain))
        is_tight = any(worker.budget.is_tight(worker.threads, total) for worker in self.workers)
        tasks, addresses, sizes = [], [], []
        contexts: dict[int, Context] = {}
        for address, groups in by_worker.items():
            units = [(sum(work[n].bytes for n in numbers), numbers) for numbers in groups.values()]
            count = len(units) if is_long else 1 if is_light else self._task_count(units, threads.get(address, 1))
            for numbers in _share_out(units, count):
                share = Share({n: work[n].call for n in numbers}, self.batch_bytes, is_tight, contexts)
                tasks.append(Scoped(self.runner.site, self.version, share))
                addresses.append(choices[numbers[0]])
                sizes.append(sum(work[n].bytes for n in numbers))
        results: dict[int, T] = {}
        spent = []
        if is_light and self.runner.shares_memory:
            self.runner.refuse_nested()
            outcomes = [cancelled_by_ctrl_c(task) for task in tasks]  # Sooner done than another thread is awake.
        else:
            outcomes = self._run_stage(name, tasks, addresses, is_repeatable)
        for numbered, tallies, address, seconds in outcomes:
            results.update(numbered)
            self.tallies.update(tallies)
            spent.append((self.workers[0].address if self.runner.site.is_embedded else address, seconds))
        self.timing.add(self.workers, [(c[0], size) for c, size in zip(addresses, sizes, strict=True)], spent)
        return [results[number] for number in range(len(work))]

    def label(self, stage: str, *layouts: Layout) -> str:
        """A name for the dashboard, with the last operator and the tables. Dask would cut it at a hyphen."""
        if not self.runner.labels_tasks or not layouts:
            return stage
        tables = dict.fromkeys(name for layout in layouts for name in _SCANNED.findall(layout.explain()))
        operator = _OPERATOR.findall(layouts[0].description)
        return re.sub(r"\W+", "_", " ".join([stage, *operator, *tables]))[:_LONGEST_LABEL].strip("_")

    def _run_stage(
        self, name: str, calls: Sequence[Callable[[], T]], addresses: Holders | None = None, is_repeatable: bool = False
    ) -> list[T]:
        self._stages.append(name)
        self._span = self._span or self.runner.new_span(name)
        with closing(Progress(name, len(calls), self._started)) as progress:
            run = partial(self.runner.run, name, calls, addresses, is_repeatable, progress.note)
            return run() if self._span is None else self._span.copy().run(run)

    def _holders(self, work: Sequence[Work[T]]) -> dict[int, Holders]:
        """For each number of slots. Rows in scratch files are resident nowhere, so their slots are free to move."""
        holders = {slots: self.runner.holders(slots) for slots in {each.slots for each in work}}
        if len(self.workers) > 1 and "scratch" in vars(self) and self.runner.policy.redundancy == 1:
            weights = [(w.address, w.threads * w.speed) for w in self.workers if not w.is_standby]
            costs = {slots: [SLOT_OVERHEAD] * slots for slots in holders}
            for each in work:
                costs[each.slots][each.slot] += each.bytes
            for slots, usual in holders.items():
                placed = place_slots(slots, weights, costs[slots], [choice[0] for choice in usual])
                holders[slots] = [old if old[0] == new else (new,) for old, new in zip(usual, placed, strict=True)]
        return holders

    def _task_count(self, units: list[tuple[int, list[int]]], threads: int) -> int:
        """On a cluster, a light share leaves no task in a queue, to be stolen by a worker that lacks its slots."""
        if self.runner.shares_memory:
            return len(units)
        heavy = sum(size for size, _ in units) // (threads * _HEAVY_BYTES) if len(self.workers) > 1 else 0
        return threads * max(min(heavy, _MOST_TASKS), 1)


def _share_out(units: list[tuple[int, list[int]]], tasks: int) -> list[list[int]]:
    """Each unit, heaviest first, joins the lightest task."""
    shares: list[list[int]] = [[] for _ in range(min(tasks, len(units)))]
    loads = [(0, task) for task in range(len(shares))]
    for size, numbers in sorted(units, reverse=True):
        load, lightest = loads[0]
        shares[lightest] += numbers
        heapq.heapreplace(loads, (load + size + 1, lightest))
    return [sorted(share) for share in shares]
