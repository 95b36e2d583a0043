"""What a database and its tables share: the folder, and the workers that run their jobs."""

import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from geodist.errors import GeodistError
from geodist.execution.cursors.client import Feeds
from geodist.execution.executor import Runner, T, ThreadRunner
from geodist.execution.held_job import HeldJob
from geodist.execution.pins import Pins
from geodist.execution.workers.residency import lookup_tables
from geodist.execution.workers.state import free_files
from geodist.operators.sinks import Sink
from geodist.physical.exchanges import Shuffle
from geodist.physical.planning import lay_out
from geodist.plan.nodes import Node, Scan
from geodist.plan.snapshots import read_current
from geodist.storage.folder import Folder

if TYPE_CHECKING:
    from geodist.cluster.executor import DistributedRunner


class Session:
    def __init__(
        self,
        folder: Folder,
        runner: Runner,
        temporary: tempfile.TemporaryDirectory[str] | None,
        version: int | None = None,
    ) -> None:
        """With a `version`, it reads that one and changes nothing."""
        self.folder = folder
        self.pins = Pins(folder)
        self.feeds = Feeds(folder)
        self._runner: Runner | None = runner
        self._temporary = temporary
        self._followed = folder.committed()
        self._lock = threading.Lock()
        self._finalizers: list[weakref.finalize[..., Any]] = []
        if version is not None:
            try:
                self.at_close(weakref.finalize(self, folder.stay_at(version)))
            except GeodistError:
                self.close()
                raise
        if lookup_tables(folder.newest().tables):
            runner.serve_late_workers()

    @property
    def runner(self) -> Runner:
        self.require_open()
        assert self._runner is not None
        return self._runner

    def distributed(self) -> "DistributedRunner":
        """An embedded database starts a cluster in this process, and from then on runs there."""
        from geodist.cluster.executor import DistributedRunner

        with self._lock:
            runner = self.runner
            if isinstance(runner, ThreadRunner):
                runner = self._runner = DistributedRunner.embedded(runner)
        assert isinstance(runner, DistributedRunner)
        return runner

    def newest(self, plan: Node) -> Node:
        return self.newest_of([plan])[0]

    def newest_of(self, plans: Sequence[Node], held: ExitStack | None = None) -> list[Node]:
        """The plans, reading the newest version of their tables. No vacuum removes it until `held` closes."""
        self.require_open()
        return read_current(plans, held)

    def scan(self, name: str) -> Scan:
        self.require_open()
        return Scan(self.folder, name, self.folder.table(name))

    def require_open(self) -> None:
        if self._runner is None:
            raise GeodistError(f"The database at {self.folder.path} is closed.")

    def job(self, writes: bool = False) -> HeldJob:
        if writes:
            self.folder.require_writable()
        runner = self.runner
        job = HeldJob(runner, runner.workers(), self.folder, writes)
        with ExitStack() as on_failure:
            on_failure.callback(job.holds.close)
            self.pins.update(
                runner, job.workers, self.folder.committed() if self.folder.open_transaction else job.manifest
            )
            on_failure.pop_all()
        if writes:
            job.cleanup.callback(self.after_commit)
        return job

    def expect_user_code(self) -> None:
        """It may read any lookup table, and a transaction must know what it has read."""
        if transaction := self.folder.open_transaction:
            transaction.read.update(lookup_tables(transaction.view.tables))

    def after_commit(self) -> None:
        """Have the workers load new versions of pinned tables, and free the files that were replaced."""
        with suppress(GeodistError):  # The commit stands. The next query meets the problem, and reports it.
            before, self._followed = self._followed, self.folder.committed()
            self.pins.update(self.runner, self.runner.workers(), self._followed, load=True)
            if replaced := before.paths - self._followed.paths:
                self.runner.tell_each(partial(free_files, replaced))

    def run(self, name: str, plan: Node, columns: tuple[str, ...], sink: Sink[T], ordered: bool = False) -> list[T]:
        """The sink's result for each piece of a plan."""
        with self.job() as job:
            return job.drain(name, lay_out(job.held(plan), Shuffle(job), ordered=ordered, columns=columns), sink)

    def at_close(self, finalizer: "weakref.finalize[..., Any]") -> None:
        with self._lock:
            self._finalizers = [*(waiting for waiting in self._finalizers if waiting.alive), finalizer]

    def close(self) -> None:
        self.feeds.close(f"The database at {self.folder.path} is closed, and so is the cursor.")
        with self._lock:
            runner, self._runner = self._runner, None
        for finalizer in self._finalizers:
            finalizer()
        self.folder.store.rest()
        if runner is not None:
            # A cluster that outlives us keeps a lasting database warm for the next client.
            runner.close(is_final=self._temporary is not None)
            if self._temporary is not None:
                self._temporary.cleanup()
