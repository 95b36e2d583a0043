"""A job whose version no vacuum removes."""

from geodist.execution.executor import Runner, Worker
from geodist.execution.job import Job
from geodist.plan.nodes import Node
from geodist.plan.snapshots import read_current
from geodist.storage.folder import Folder


class HeldJob(Job):
    def __init__(self, runner: Runner, workers: tuple[Worker, ...], folder: Folder, writes: bool) -> None:
        self.manifest, version, release = folder.hold_newest()
        super().__init__(runner, workers, version, writes)
        self.holds.callback(release)
        self._folder = folder
        self._view = folder.view

    def held(self, plan: Node) -> Node:
        """The plan on a version that is held, since a vacuum may have taken the one on which it was built."""
        [current] = read_current([plan], self.holds, {self._view: self.manifest})
        # The caller relies on the columns, which differ if a table has just been replaced.
        return current if current is plan or current.schema == plan.schema else plan

    def sibling(self) -> Job:
        job = super().sibling()
        job.cleanup.callback(self._folder.hold(self.version)[1])
        return job
