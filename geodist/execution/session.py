"""What a database and its tables share: the catalog, and the workers that run their jobs."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from geodist.errors import GeodistError
from geodist.execution.cursors.client import OpenCursors
from geodist.execution.executor import Executor, T
from geodist.execution.job import Job
from geodist.execution.local import LocalExecutor
from geodist.execution.pins import Pins
from geodist.execution.workers.residency import lookup_tables
from geodist.execution.workers.state import free_files
from geodist.logical.nodes import Node, Scan
from geodist.logical.snapshots import read_current
from geodist.operators.sinks import Sink
from geodist.storage.catalog import Catalog


class Session:
    def __init__(
        self,
        catalog: Catalog,
        executor: Executor,
        temporary: tempfile.TemporaryDirectory[str] | None,
        version: int | None = None,
    ) -> None:
        """With a `version`, it reads that one and changes nothing."""
        self.catalog = catalog
        self.pins = Pins(catalog)
        self.cursors = OpenCursors(catalog)
        self._executor: Executor | None = executor
        self._temporary = temporary
        self._followed = catalog.committed()
        self._lock = threading.Lock()
        self._finalizers: list[weakref.finalize[..., Any]] = []
        if version is not None:
            try:
                self.at_close(weakref.finalize(self, catalog.stay_at(version)))
            except GeodistError:
                self.close()
                raise
        if lookup_tables(catalog.newest().tables):
            executor.serve_late_workers()

    @property
    def executor(self) -> Executor:
        self.require_open()
        assert self._executor is not None
        return self._executor

    def leave_threads(self, start_cluster: Callable[[LocalExecutor], Executor]) -> Executor:
        """An embedded database runs on the cluster from now on. Any other keeps the executor that it has."""
        with self._lock:
            if isinstance(executor := self.executor, LocalExecutor):
                self._executor = start_cluster(executor)
            return self.executor

    def newest(self, plan: Node) -> Node:
        return self.newest_of([plan])[0]

    def newest_of(self, plans: Sequence[Node], held: ExitStack | None = None) -> list[Node]:
        """The plans, reading the newest version of their tables. No vacuum removes it until `held` closes."""
        self.require_open()
        return read_current(plans, held)

    def scan(self, name: str) -> Scan:
        self.require_open()
        return Scan(self.catalog, name, self.catalog.table(name))

    def require_open(self) -> None:
        if self._executor is None:
            raise GeodistError(f"The database at {self.catalog.path} is closed.")

    def job(self, writes: bool = False) -> Job:
        if writes:
            self.catalog.require_writable()
        executor = self.executor
        job = Job(executor, executor.workers(), self.catalog, writes)
        with ExitStack() as on_failure:
            on_failure.callback(job.holds.close)
            self.pins.update(
                executor,
                job.workers,
                self.catalog.committed() if self.catalog.open_transaction else job.manifests[self.catalog.view],
            )
            on_failure.pop_all()
        if writes:
            job.cleanup.callback(self.after_commit)
        return job

    def expect_user_code(self) -> None:
        """It may read any lookup table, and a transaction must know what it has read."""
        if transaction := self.catalog.open_transaction:
            transaction.read.update(lookup_tables(transaction.view.tables))

    def after_commit(self) -> None:
        """Have the workers load new versions of pinned tables, and free the files that were replaced."""
        with suppress(GeodistError):  # The commit stands. The next query meets the problem, and reports it.
            before, self._followed = self._followed, self.catalog.committed()
            self.pins.update(self.executor, self.executor.workers(), self._followed, load=True)
            if replaced := before.paths - self._followed.paths:
                self.executor.tell_each(partial(free_files, replaced))

    def run(self, name: str, plan: Node, columns: tuple[str, ...], sink: Sink[T], ordered: bool = False) -> list[T]:
        """The sink's result for each partition of a plan."""
        with self.job() as job:
            return job.drain(name, job.plan(job.held(plan), ordered=ordered, columns=columns), sink)

    def at_close(self, finalizer: "weakref.finalize[..., Any]") -> None:
        with self._lock:
            self._finalizers = [*(waiting for waiting in self._finalizers if waiting.alive), finalizer]

    def close(self) -> None:
        self.cursors.close(f"The database at {self.catalog.path} is closed, and so is the cursor.")
        with self._lock:
            executor, self._executor = self._executor, None
        for finalizer in self._finalizers:
            finalizer()
        self.catalog.store.rest()
        if executor is not None:
            # A cluster that outlives us keeps a lasting database warm for the next client.
            executor.close(is_final=self._temporary is not None)
            if self._temporary is not None:
                self._temporary.cleanup()
