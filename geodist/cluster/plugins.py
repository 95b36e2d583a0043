"""Brings a session's lookup tables to the workers that join later, for as long as its client lives."""

import asyncio
import threading
from contextlib import suppress
from typing import Any

from distributed import SchedulerPlugin, WorkerPlugin

from geodist.errors import GeodistError
from geodist.execution.workers.state import Scope, Scoped, Site


class LoadLookups(WorkerPlugin):
    """It reaches late workers as it was first pickled, so it names only the database."""

    def __init__(self, site: Site) -> None:
        self.name = f"geodist-{site.session}"
        self._site = site

    async def setup(self, worker: Any) -> None:
        # An error would stop the worker from starting. A query or db.status() meets it again, and tells the user.
        with suppress(GeodistError):
            await asyncio.to_thread(Scoped(self._site, None, _pin_and_load), worker)

    def teardown(self, worker: Any) -> None:
        self._site.host(worker).leave(self._site.session)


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


def _pin_and_load(scope: Scope) -> None:
    def load() -> None:
        with suppress(GeodistError):
            scope.host.residency.load()

    scope.host.residency.follow(scope.site.session, scope.host.folder.newest(), None, scope.host.cache_bytes)
    threading.Thread(target=load, name="geodist-lookups", daemon=True).start()
