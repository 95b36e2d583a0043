"""Brings a session's lookup tables to the workers that join later, for as long as its client lives."""

import asyncio
import threading
from contextlib import suppress
from typing import Any

from distributed import SchedulerPlugin, WorkerPlugin

from geodist.errors import GeodistError
from geodist.execution.workers.state import InSession, SessionConfig, TaskContext


class LoadLookups(WorkerPlugin):
    """It reaches late workers as it was first pickled, so it names only the database."""

    def __init__(self, config: SessionConfig) -> None:
        self.name = f"geodist-{config.session}"
        self._config = config

    async def setup(self, worker: Any) -> None:
        # An error would stop the worker from starting. A query or db.status() meets it again, and tells the user.
        with suppress(GeodistError):
            await asyncio.to_thread(InSession(self._config, None, _pin_and_load), worker=worker)

    def teardown(self, worker: Any) -> None:
        self._config.worker_state(worker).leave(self._config.session)


class EndWithClient(SchedulerPlugin):
    """Removes the worker plugin of the same name, and itself, if a client goes without closing its database."""

    def __init__(self, name: str, client: str) -> None:
        self.name = name
        self._client = client

    def remove_client(self, scheduler: Any, client: str) -> None:
        async def unregister() -> None:
            with suppress(ValueError, OSError):
                await scheduler.unregister_worker_plugin(None, self.name)

        if client == self._client:
            scheduler.remove_plugin(self.name)
            scheduler.loop.add_callback(unregister)


def _pin_and_load(task: TaskContext) -> None:
    def load() -> None:
        with suppress(GeodistError):
            task.worker.residency.load()

    task.worker.residency.follow(task.config.session, task.worker.catalog.newest(), None, task.worker.cache_bytes)
    threading.Thread(target=load, name="geodist-lookups", daemon=True).start()
