"""The client's view of a cluster. No wait on it outlasts the worker or the scheduler that it waits for."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from distributed import Client

from geodist.cluster.dask_internals import call_scheduler
from geodist.cluster.health import TICK, Health, ends_within
from geodist.errors import GeodistError
from geodist.execution.executor import Policy, T
from geodist.settings import settings


class Member(NamedTuple):
    address: str
    threads: int
    host: str
    health: Health
    speed: float
    is_standby: bool


class ClusterView:
    """Its coroutines run on the Dask client's event loop."""

    def __init__(self, client: Client, policy: Policy) -> None:
        self.client: Any = client
        self.policy = policy
        self.members: dict[str, Member] = {}
        self._asked = 0.0
        self._asking: asyncio.Future[None] | None = None
        self._background: set[asyncio.Future[Any]] = set()

    def begin(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        try:
            self.require_running()
        except GeodistError:
            work.close()
            raise
        return asyncio.run_coroutine_threadsafe(work, self.client.loop.asyncio_loop)

    def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Ctrl-C cancels the work."""
        future = self.begin(work)
        try:
            while True:
                try:
                    future.exception(4 * TICK)
                except TimeoutError:
                    self.require_running()  # A client that is closed takes its loop along.
                else:
                    return future.result()
        finally:
            future.cancel()

    def require_running(self) -> None:
        if self.client.status == "connecting":
            raise GeodistError("The connection to the Dask scheduler was lost.")
        if self.client.status != "running":
            raise GeodistError(f"The Dask client is {self.client.status}.")

    def health(self, address: str) -> Health:
        """A worker that has left is as good as frozen."""
        return self.members[address].health if address in self.members else "frozen"

    async def ask(self, question: str, **arguments: Any) -> Any:
        self.require_running()
        return await self.from_scheduler(call_scheduler(self.client, question, **arguments))

    async def from_scheduler(self, answer: Awaitable[T]) -> T:
        task = self.in_background(answer)
        try:
            for _ in range(round(settings.wait_for_scheduler_seconds / TICK)):
                if await ends_within(task, TICK):
                    return task.result()
                self.require_running()
        finally:
            task.cancel()
        raise GeodistError(f"The Dask scheduler has not answered for {settings.wait_for_scheduler_seconds} s.")

    async def refresh(self) -> None:
        """All who wait share one question in each tick."""
        if self._asking is None or (self._asking.done() and time.monotonic() - self._asked > TICK / 2):
            self._asking = self.in_background(self._read_roster())
        await asyncio.shield(self._asking)

    async def living(self) -> list[Member]:
        """The workers as of now. If there are none, it waits for one."""
        for _ in range(round(settings.wait_for_workers_seconds / TICK)):
            await self._read_roster()
            if members := [member for member in self.members.values() if member.health != "frozen"]:
                return members
            await asyncio.sleep(TICK)
        hint = " Its workers are frozen, or paused for lack of memory." if self.members else ""
        raise GeodistError(
            f"The Dask cluster has had no worker that answers for {settings.wait_for_workers_seconds} s.{hint}"
        )

    async def on_each(self, function: Callable[..., Any], *arguments: Any, is_patient: bool) -> dict[str, Any]:
        """The answer or error of each worker, except those that are lost, and silent ones unless `is_patient`."""
        await self._read_roster()
        asked = {
            address: self.in_background(
                self.client.run(function, *arguments, workers=[address], on_error="return", asynchronous=True)
            )
            for address in self.members
            if self.health(address) != "frozen"
        }
        await self._until_answered(asked, ("ok", "silent") if is_patient else ("ok",))
        answers = {address: task.result()[address] for address, task in asked.items() if task.done()}
        return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}

    async def broadcast(self, sending: Callable[[], Awaitable[Any]]) -> None:
        """For Dask's own calls that wait for every worker. They go on in the background if one does not answer."""
        await self._read_roster()
        task = self.in_background(sending())
        while not await ends_within(task, TICK):
            asked = list(self.members)
            await self.refresh()
            if any(self.health(address) != "ok" for address in asked):
                return
        task.result()

    def in_background(self, work: Awaitable[T]) -> asyncio.Future[T]:
        """Nobody need wait for it, or look at its error."""
        task = asyncio.ensure_future(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    def close(self) -> None:
        for task in self._background.copy():
            if not task.get_loop().is_closed():
                task.get_loop().call_soon_threadsafe(task.cancel)

    async def _until_answered(self, asked: Mapping[str, asyncio.Future[Any]], awaited: tuple[Health, ...]) -> None:
        while waiting := [task for a, task in asked.items() if not task.done() and self.health(a) in awaited]:
            if (await asyncio.wait(waiting, timeout=TICK))[1]:
                await self.refresh()

    async def _read_roster(self) -> None:
        asked = time.monotonic()
        roster = await self.ask("geodist_roster", policy=tuple(self.policy))
        if asked >= self._asked:  # Answers may overtake each other.
            self._asked, self.members = asked, {fields[0]: Member(*fields) for fields in roster}
