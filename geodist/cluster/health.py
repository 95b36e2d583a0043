"""Tells, on the scheduler, a worker that is frozen from one that is only busy."""

import asyncio
from typing import Any, Literal

from distributed.core import Status
from distributed.metrics import time

from geodist.cluster.dask_internals import heartbeat_interval, run_on
from geodist.settings import settings

Health = Literal["ok", "silent", "frozen"]

TICK = 0.25  # seconds

_NANNY_PATIENCE = 10  # seconds


def silence_limit(workers: int) -> float:
    return settings.missed_heartbeats * heartbeat_interval(workers)


async def ends_within(task: asyncio.Future[Any], seconds: float) -> bool:
    """Counts ticks and not time, so that a stall of this process is not held against another."""
    for _ in range(round(seconds / TICK)):
        if (await asyncio.wait([task], timeout=TICK))[0]:
            return True
    return False


class HealthCheck:
    """A task that holds the interpreter's lock stops its worker's heartbeat too, so silence alone proves nothing.

    The worker's nanny is another process on the same host. The worker is frozen if the nanny finds it stopped, or does
    not answer either.
    """

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._probes: dict[str, asyncio.Task[None]] = {}
        self._frozen: dict[str, float] = {}  # With its last heartbeat. Any later one clears it.
        self._paused_since: dict[str, float] = {}

    def health(self, worker: Any) -> Health:
        if worker.status != Status.paused or worker.executing:
            self._paused_since.pop(worker.address, None)
        elif time() - self._paused_since.setdefault(worker.address, time()) > settings.pause_seconds:
            return "frozen"  # No task will end and give back the memory that keeps it paused.
        if time() - worker.last_seen < silence_limit(len(self._scheduler.workers)):
            return "ok" if worker.status == Status.running else "silent"  # Paused or retiring, it starts no task.
        if self._frozen.get(worker.address) == worker.last_seen:
            return "frozen"
        if worker.nanny and worker.address not in self._probes:
            self._probes[worker.address] = asyncio.create_task(
                self._probe(worker.address, worker.nanny, worker.last_seen)
            )
        return "silent"

    def forget(self, address: str) -> None:
        self._frozen.pop(address, None)
        self._paused_since.pop(address, None)

    async def _probe(self, address: str, nanny: str, last_seen: float) -> None:
        asking = asyncio.ensure_future(self._is_stopped(nanny))
        try:
            if not await ends_within(asking, _NANNY_PATIENCE) or (not asking.exception() and asking.result()):
                self._frozen[address] = last_seen
            await asyncio.sleep(TICK)
        finally:
            asking.cancel()
            del self._probes[address]

    async def _is_stopped(self, nanny: str) -> bool:
        def is_stopped(dask_worker: Any) -> bool:  # Local, so it travels by value and the nanny imports no geodist.
            import psutil

            return psutil.Process(dask_worker.pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)

        return await run_on(self._scheduler, nanny, is_stopped, 2 * _NANNY_PATIENCE) is True
