"""What the scheduler knows for every client: the workers' health, speeds and roles, and the slots' places."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from distributed import SchedulerPlugin

from geodist.cluster.dask_internals import add_handlers, forget_old_task_groups
from geodist.cluster.health import HealthCheck
from geodist.cluster.placement import Placement
from geodist.cluster.view import Member
from geodist.execution.executor import Policy

_NOISE = 1.2  # Hosts whose speeds differ by less than this factor count as equal.


class Registry(SchedulerPlugin):
    """It only answers questions. It runs nothing by itself, and never stops or removes a worker."""

    name = "geodist-registry"
    idempotent = True

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._health = HealthCheck(scheduler)
        self._joined = dict.fromkeys(sorted(scheduler.workers, key=lambda a: _natural(scheduler.workers[a].name)))
        self._placements: dict[Policy, Placement] = {}
        self._host_speeds: dict[str, float] = {}
        self._speeds: dict[str, float] = {}
        add_handlers(
            scheduler,
            geodist_roster=self.roster,
            geodist_holders=self.holders,
            geodist_speeds=self.speeds,
            geodist_locate=self.locate,
        )

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self._joined[worker] = None

    def remove_worker(self, scheduler: Any, worker: str, **_: Any) -> None:
        self._joined.pop(worker, None)
        self._speeds.pop(worker, None)
        self._health.forget(worker)

    def update_graph(self, scheduler: Any, *, annotations: dict[str, dict[Any, Any]], **_: Any) -> None:
        if span := next(iter(annotations.get("span", {}).values()), None):
            forget_old_task_groups(scheduler, span)

    def roster(self, policy: Sequence[int]) -> list[tuple[Any, ...]]:
        """The fields of each `Member`."""
        workers = self._scheduler.workers
        health = {address: self._health.health(workers[address]) for address in self._joined if address in workers}
        placement = self._placements.setdefault(Policy(*policy), Placement(Policy(*policy)))
        placement.update([address for address in health if health[address] != "frozen"])
        usual = median(self._host_speeds.values() or [1])
        members = []
        for address in sorted(health):
            worker = workers[address]
            ratio = self._host_speeds.get(worker.host, usual) / usual
            speed = self._speeds.get(address, 1.0 if 1 / _NOISE < ratio < _NOISE else ratio)
            is_spare = address in placement.spares
            members.append((address, worker.nthreads, worker.host, health[address], speed, is_spare))
        return members

    def holders(self, policy: Sequence[int], database: str, slots: int, costs: Sequence[int] | None) -> list[list[str]]:
        members = [Member(*fields) for fields in self.roster(policy)]
        weights = {member.address: member.threads * member.speed for member in members}
        hosts = {member.address: member.host for member in members}
        return self._placements[Policy(*policy)].holders(database, slots, costs, weights, hosts)

    def locate(self, keys: Sequence[Any]) -> list[list[str]]:
        """The workers that are running each task, or that hold its result."""
        tasks = [self._scheduler.tasks.get(key) for key in keys]
        return [[w.address for w in task.who_has or [task.processing_on] if w] if task else [] for task in tasks]

    def speeds(self, of_hosts: dict[str, float], of_workers: dict[str, float]) -> None:
        """A host keeps its first measurement, so that noise moves no slots."""
        self._host_speeds = of_hosts | self._host_speeds
        self._speeds |= of_workers


def _natural(name: object) -> tuple[int, str]:
    return len(str(name)), str(name)
