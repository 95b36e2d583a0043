"""What a database and its tables share: the folder, and the workers that run their jobs."""

import os
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from geodist.cluster.job import Job
from geodist.cluster.runner import Runner, T, ThreadRunner
from geodist.cluster.shuffle import Shuffle
from geodist.errors import GeodistError
from geodist.operators.sinks import Sink
from geodist.plan.lowering import lower
from geodist.plan.nodes import Node
from geodist.plan.rules import optimize, read_newest
from geodist.storage.folder import Folder

if TYPE_CHECKING:
    from geodist.cluster.distributed_runner import DistributedRunner


class Session:
    def __init__(self, folder: Folder, runner: Runner, temporary: tempfile.TemporaryDirectory[str] | None) -> None:
        self.folder = folder
        self._runner: Runner | None = runner
        self._temporary = temporary
        self._lock = threading.Lock()
        self._finalizers: list[weakref.finalize[..., Any]] = []

    @property
    def runner(self) -> Runner:
        self.require_open()
        assert self._runner is not None
        return self._runner

    def distributed(self) -> "DistributedRunner":
        """An embedded database starts a cluster in this process, and from then on runs there."""
        from geodist.cluster.distributed_runner import DistributedRunner

        with self._lock:
            runner = self.runner
            if isinstance(runner, ThreadRunner):
                runner = self._runner = DistributedRunner.embedded(runner)
        assert isinstance(runner, DistributedRunner)
        return runner

    def newest(self, plan: Node) -> Node:
        return self.newest_of([plan])[0]

    def newest_of(self, plans: Sequence[Node]) -> list[Node]:
        """The plans, reading the newest version of their tables."""
        self.require_open()
        return read_newest(plans)

    def require_open(self) -> None:
        if self._runner is None:
            raise GeodistError(f"The database at {self.folder.path} is closed.")

    def job(self, writes: bool = False) -> Job:
        # A database that we may only read can still be queried.
        has_scratch = writes or os.access(self.folder.manifests, os.W_OK)
        return Job(self.runner, self.folder.scratch if has_scratch else None, is_long=writes)

    def run(self, name: str, plan: Node, columns: tuple[str, ...], sink: Sink[T], ordered: bool = False) -> list[T]:
        """The sink's result for each piece of a plan."""
        with self.job() as job:
            return job.drain(name, lower(optimize(plan, ordered), frozenset(columns), Shuffle(job)), sink)

    def at_close(self, finalizer: "weakref.finalize[..., Any]") -> None:
        with self._lock:
            self._finalizers = [*(waiting for waiting in self._finalizers if waiting.alive), finalizer]

    def close(self) -> None:
        with self._lock:
            runner, self._runner = self._runner, None
        for finalizer in self._finalizers:
            finalizer()
        if runner is not None:
            # A cluster that outlives us keeps a lasting database warm for the next client.
            runner.close(self.folder.path if self._temporary or runner.is_embedded else None)
            if self._temporary is not None:
                self._temporary.cleanup()
