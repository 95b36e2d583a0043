"""The client's end of a cursor: pulls pages from the workers, a little ahead of the reader."""

import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

import pyarrow as pa

from geodist.errors import GeodistError
from geodist.execution.cursors.server import SHORTEST_LEASE, Lease, Page, PartitionStream, Pulled, Stream
from geodist.execution.executor import MOST_LOSSES, Executor, WorkerLost
from geodist.execution.job import Job
from geodist.execution.task import Metrics
from geodist.execution.ticker import Ticker
from geodist.execution.workers.state import TaskContext, free_files
from geodist.geometry.schema import Schema
from geodist.logical.nodes import Node
from geodist.operators.base import Operator
from geodist.operators.scans import Chain
from geodist.physical.plan import Partition, PhysicalPlan
from geodist.settings import settings
from geodist.storage.allocators import give_back
from geodist.storage.catalog import Catalog

CLOSED = "The cursor is closed."

_GENERATED_BYTES = 16 << 20
_AHEAD_BYTES = 256 << 20
_RENEWALS_PER_LEASE = 4

# Dask sends tables in plain tuples and lists as Arrow IPC. In any other container it pickles them, which is slower and
# sends all of a slice's parent.
_Sent = tuple[list[pa.Table], list[Schema], bool, Metrics]


def new_lease(executor: Executor, timeout: float | None) -> Lease:
    return Lease(executor.config.session, uuid.uuid4().hex, timeout)


class CursorClient(ABC):
    """It ends once, for a reason that every later use is told."""

    def __init__(self, job: Job, lease: Lease) -> None:
        self.job = job
        self.lease = lease
        self.schema: Schema | None = None
        self.renewed = self._used = time.monotonic()
        self.is_abandoned = False
        self.ending: str | None = None
        self.is_drained = False
        self._lock = threading.RLock()

    @abstractmethod
    def next_pages(self) -> list[Page]:
        """Perhaps none. Sets `is_drained` with the last."""

    @abstractmethod
    def _stop_pulling(self) -> bool:
        """Whether a worker may still hold a stream."""

    @property
    def has_ended(self) -> bool:
        return self.ending is not None

    def close(self) -> None:
        self.end(CLOSED)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._lock:
            if self.ending is not None:
                raise GeodistError(self.ending)
            try:
                yield
            finally:
                self._used = time.monotonic()

    def end(self, reason: str) -> None:
        with self._lock, self.job.cleanup:
            if self.ending is None:
                self.ending = reason
                if self._stop_pulling():
                    with suppress(GeodistError):  # A cluster that cannot be reached lets the lease run out.
                        self.job.executor.on_each(partial(_close, self.lease.cursor), is_patient=False)

    def end_if_idle(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                timeout = self.lease.timeout
                if self.is_abandoned or (timeout is not None and time.monotonic() - self._used > timeout):
                    self.end(_timed_out(timeout))
            finally:
                self._lock.release()


@dataclass(eq=False)
class _CursorPartition:
    """Some consecutive partitions, as one stream on one worker."""

    number: int
    operator: Operator
    slot: int
    bytes: int  # An estimate.
    position: int = 0
    address: str | None = None
    pull: Future[_Sent] | None = None


class TableCursorClient(CursorClient):
    """Nothing runs until the first page is asked for."""

    def __init__(self, job: Job, plan: Node, timeout: float | None) -> None:
        super().__init__(job, new_lease(job.executor, timeout))
        self._plan, self.schema = plan, plan.schema
        self._slots = 0
        self._is_tight = False
        self._parts: deque[_CursorPartition] = deque()

    def next_pages(self) -> list[Page]:
        is_first = not self._slots
        if is_first:
            self.job.find_workers()
            plan = self.job.run_exchanges(self.job.plan(self._plan, ordered=True))
            self._slots = plan.slots
            self._is_tight = any(worker.budget.is_tight(worker.threads, plan.bytes) for worker in self.job.workers)
            self._parts.extend(self._parts_of(plan))
        pages = self._advance(is_first) if self._parts else []
        if not self._parts:
            self.is_drained = True
            self.job.give_notices()
        return pages

    def _advance(self, is_first: bool) -> list[Page]:
        part = self._parts[0]
        for losses in range(1, MOST_LOSSES + 1):
            # A reader who wants only a few rows waits for one small pull.
            self._pull(part, settings.first_pull_bytes) if is_first else self._pull_ahead()
            assert part.pull is not None
            try:
                pulled = _received(part.pull)
                break
            except WorkerLost:
                if losses == MOST_LOSSES:
                    raise
                self.job.find_workers()
                part.pull = part.address = None
        part.pull = None
        part.position += sum(page.table.num_rows for page in pulled.pages)
        self.job.metrics.update(pulled.metrics)
        if pulled.is_last:
            self._parts.popleft()
        if not is_first:
            self._pull_ahead()
        return pulled.pages

    def _pull_ahead(self) -> None:
        parts = list(islice(self._parts, 2 * self.job.threads))
        room = ahead = min(_AHEAD_BYTES, 4 * self.job.batch_bytes)
        working = sum(worker.budget.working_bytes for worker in self.job.workers if not worker.is_standby)
        for part in parts:
            # A part keeps its partition in memory between pulls.
            if (working := working - min(part.bytes, settings.partition_bytes)) < 0 and part is not parts[0]:
                break
            # An estimate may be far too low, so each part is held to its share.
            share = min(settings.pull_bytes, ahead // 3, max(2 * part.bytes, ahead // len(parts)))
            if (room := room - share) < 0:
                break
            self._pull(part, share)

    def _pull(self, part: _CursorPartition, most_bytes: int) -> None:
        if part.pull is None:
            part.address = part.address or self._placement()[part.slot]
            resume = partial(_resume, part.operator, self._plan.schema, part.position, self.job.batch_bytes)
            call = partial(_pull, self.lease, part.number, part.position, most_bytes, resume)
            part.pull = self.job.start("cursor", partial(_giving_back, call) if self._is_tight else call, part.address)

    def _placement(self) -> list[str]:
        return [holders[0] for holders in self.job.executor.holders(self._slots)]

    def _parts_of(self, plan: PhysicalPlan) -> list[_CursorPartition]:
        groups: list[list[Partition]] = []
        size, placement = 0, self._placement()
        most_bytes = min(settings.pull_bytes // 2, self.job.batch_bytes, plan.bytes // (2 * self.job.threads))
        for partition in plan.home:
            size += partition.bytes
            is_near = bool(groups) and placement[groups[-1][0].slot] == placement[partition.slot]
            if groups and size <= max(most_bytes if is_near else 0, settings.smallest_pull_bytes):
                groups[-1].append(partition)
            else:
                groups.append([partition])
                size = partition.bytes
        return [
            _CursorPartition(n, Chain([p.operator for p in group]), group[0].slot, sum(p.bytes for p in group))
            for n, group in enumerate(groups)
        ]

    def _stop_pulling(self) -> bool:
        parts, self._parts = self._parts, deque()
        for part in parts:
            if part.pull is not None:
                part.pull.cancel()
        return any(part.address for part in parts)


class GeneratorCursorClient(CursorClient):
    """A generator cannot be run again from the middle, so it ends with its worker."""

    def __init__(self, job: Job, lease: Lease, address: str, what: str) -> None:
        super().__init__(job, lease)
        self._address = address
        self._what = what
        self._position = 0
        self._pull: Future[_Sent] | None = None

    def next_pages(self) -> list[Page]:
        try:
            pulled = _received(self._pull or self._start())
        except WorkerLost as error:
            raise GeodistError(
                f"The worker {self._address} was lost with the generator for {self._what}, after "
                f"{self._position:,} rows. A generator cannot resume; call it again."
            ) from error
        self._position += sum(page.table.num_rows for page in pulled.pages)
        self.is_drained = pulled.is_last
        self._pull = None if pulled.is_last else self._start()
        return pulled.pages

    def _start(self) -> Future[_Sent]:
        gone = partial(_gone, self.lease.timeout)
        return self.job.start(
            "cursor", partial(_pull, self.lease, 0, self._position, _GENERATED_BYTES, gone), self._address
        )

    def _stop_pulling(self) -> bool:
        if self._pull is not None:
            self._pull.cancel()
        self._pull = None
        return not self.is_drained


class OpenCursors:
    """A session's open cursors. Ends those left idle, and renews the others' leases on the workers."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._open: set[CursorClient] = set()
        self._ticker = Ticker(self._tick, lambda: bool(self._open))

    def add(self, cursor: CursorClient) -> None:
        self._open.add(cursor)
        cursor.job.cleanup.callback(self._remove, cursor)
        self._ticker.update()

    def close(self, reason: str) -> None:
        for cursor in self._open.copy():
            cursor.end(reason)
        self._ticker.join()

    def _remove(self, cursor: CursorClient) -> None:
        self._open.discard(cursor)
        self._ticker.update()
        if all(other.job.version != cursor.job.version for other in self._open.copy()):
            self._free_replaced(cursor.job)

    def _free_replaced(self, job: Job) -> None:
        """A cursor that outlives its version reads files again that the commit had freed."""
        with suppress(GeodistError):
            newest = self._catalog.committed()
            if newest.version != job.version and (replaced := self._catalog.at(job.version).paths - newest.paths):
                job.executor.on_each(partial(free_files, replaced), is_patient=False)

    def _tick(self) -> None:
        for cursor in self._open.copy():
            cursor.end_if_idle()
        now, timed = time.monotonic(), [(f, f.lease.timeout) for f in self._open.copy() if f.lease.timeout is not None]
        if any(now - cursor.renewed > max(timeout, SHORTEST_LEASE) / _RENEWALS_PER_LEASE for cursor, timeout in timed):
            with suppress(GeodistError):
                timed[0][0].job.executor.tell_each(partial(_renew, {cursor.lease for cursor, _ in timed}))
            for cursor, _ in timed:
                cursor.renewed = now


def _timed_out(timeout: float | None) -> str:
    return f"The cursor timed out: it was idle for more than its timeout of {timeout} s, and has been freed."


def _pull(
    lease: Lease,
    number: int,
    position: int,
    most_bytes: int,
    reopen: Callable[[TaskContext], Stream],
    task: TaskContext,
) -> _Sent:
    pages, is_last, metrics = task.worker.streams.pull(lease, number, position, most_bytes, partial(reopen, task))
    return [page.table for page in pages], [page.schema for page in pages], is_last, metrics


def _giving_back(pull: Callable[[TaskContext], _Sent], task: TaskContext) -> _Sent:
    give_back(task.cache_bytes)
    return pull(task)


def _received(pull: Future[_Sent]) -> Pulled:
    tables, schemas, is_last, metrics = pull.result()
    return Pulled(list(map(Page, tables, schemas)), is_last, metrics)


def _resume(operator: Operator, schema: Schema, position: int, batch_bytes: int, task: TaskContext) -> Stream:
    return PartitionStream(operator, schema, position, batch_bytes)


def _gone(timeout: float | None, task: TaskContext) -> Stream:
    silence = "" if timeout is None else f", or it timed out after {timeout} s without word from the client"
    raise GeodistError(f"The cursor's generator is no longer on {task.worker.address}: the worker restarted{silence}.")


def _renew(leases: set[Lease], task: TaskContext) -> None:
    task.worker.streams.renew(leases)


def _close(cursor: str, task: TaskContext) -> None:
    task.worker.streams.close(cursor)
