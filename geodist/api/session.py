"""What a database and its tables share: the folder, and the workers that run their jobs."""

import os
import tempfile
import threading
from typing import TYPE_CHECKING

from geodist.cluster.job import Job
from geodist.cluster.runner import Runner, T, ThreadRunner
from geodist.cluster.shuffle import Shuffle
from geodist.errors import GeodistError
from geodist.operators.sinks import Sink
from geodist.plan.lowering import lower
from geodist.plan.nodes import Node
from geodist.plan.rules import push_filters, read_newest
from geodist.storage.folder import Folder

if TYPE_CHECKING:
    from distributed import Client


class Session:
    def __init__(self, folder: Folder, runner: Runner, temporary: tempfile.TemporaryDirectory[str] | None) -> None:
        self.folder = folder
        self._runner: Runner | None = runner
        self._temporary = temporary
        self._lock = threading.Lock()

    @property
    def runner(self) -> Runner:
        self.require_open()
        assert self._runner is not None
        return self._runner

    def client(self, dashboard: bool = False) -> "Client":
        from geodist.cluster.distributed_runner import DistributedRunner

        with self._lock:
            runner = self.runner
            if isinstance(runner, ThreadRunner):
                runner = self._runner = DistributedRunner.embedded(runner, dashboard)
        assert isinstance(runner, DistributedRunner)
        return runner.client

    def newest(self, plan: Node) -> Node:
        """The plan, reading the newest version of its tables."""
        self.require_open()
        return read_newest(plan)

    def require_open(self) -> None:
        if self._runner is None:
            raise GeodistError(f"The database at {self.folder.path} is closed.")

    def job(self) -> Job:
        return Job(self.runner, self.folder.scratch)

    def run(self, name: str, plan: Node, columns: tuple[str, ...], sink: Sink[T]) -> list[T]:
        """The sink's result for each piece of a plan."""
        # A database that we may only read can still be queried.
        writable = os.access(self.folder.manifests, os.W_OK)
        with Job(self.runner, self.folder.scratch if writable else None) as job:
            return job.run_placed(name, lower(push_filters(plan), frozenset(columns), Shuffle(job)), sink)

    def close(self) -> None:
        with self._lock:
            runner, self._runner = self._runner, None
        if runner is not None:
            # A cluster that outlives us keeps a lasting database warm for the next client.
            runner.close(self.folder.path if self._temporary or runner.is_embedded else None)
            if self._temporary is not None:
                self._temporary.cleanup()
