"""Connects to a cluster, and checks that its workers can serve a database."""

import os
import pickle
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeGuard

from distributed import Client, SchedulerPlugin
from distributed.deploy.cluster import Cluster

from geodist.cluster.view import ClusterView
from geodist.errors import GeodistError, explained
from geodist.execution.memory import WorkerMemory, worker_memory
from geodist.execution.workers.state import SessionConfig
from geodist.execution.workers.versions import library_versions, version_faults
from geodist.storage.stores.base import OWN_FOLDER


def is_cluster_file(cluster: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(cluster, os.PathLike) or (isinstance(cluster, str) and cluster.endswith(".toml"))


def open_client(cluster: object, owned: ExitStack) -> Client:
    if isinstance(cluster, Client):
        return cluster
    if is_cluster_file(cluster):
        from geodist.cluster.deploy.control import connect_to

        client = connect_to(Path(cluster))
    elif isinstance(cluster, Cluster | str):
        client = Client(cluster, set_as_default=False)
    else:
        raise GeodistError(
            f"cluster= takes a Dask Client, cluster or address, or a .toml file, not a {type(cluster).__name__}."
        )
    owned.callback(_close, client)
    return client


def install(view: ClusterView, plugin: SchedulerPlugin) -> None:
    async def register() -> None:
        await view.from_scheduler(view.client.register_plugin(plugin))

    with explained("The Dask scheduler needs geodist installed too", ImportError):
        view.finish(register())


def check_workers(view: ClusterView, config: SessionConfig) -> dict[str, WorkerMemory]:
    """Returns the memory of each worker that answered."""

    async def inspect(look: bytes, dask_worker: Any) -> Any:
        # Local, so that it travels by value and runs where geodist is missing or has other modules.
        import asyncio
        import importlib.metadata
        import pickle

        try:
            if (found := importlib.metadata.version("geodist-db")) != ours:
                return f"has geodist-db {found}, not {ours}"
        except ImportError:
            return "lacks geodist-db"
        return await asyncio.to_thread(lambda: pickle.loads(look)(dask_worker))

    ours, look = dict(config.versions)["geodist-db"], pickle.dumps(partial(_look, config))
    answers = view.finish(view.on_each(inspect, look, is_patient=False))
    if faults := [f"  {address} {found}" for address, found in answers.items() if not isinstance(found, WorkerMemory)]:
        raise GeodistError(
            "Every worker needs the client's versions, and the database under the same path:\n" + "\n".join(faults)
        )
    return answers


def _look(config: SessionConfig, worker: Any) -> WorkerMemory | str:
    """The worker's memory, or what is wrong with it."""
    if faults := version_faults(dict(config.versions), library_versions()):
        return ", and ".join(faults)
    try:
        is_there = config.database.names(f"{config.database.root}/{OWN_FOLDER}")
    except (OSError, GeodistError) as error:
        return f"cannot reach {config.database}: {error}"
    return worker_memory(worker) if is_there else f"cannot reach {config.database}: no database is there"


def _close(client: Client) -> None:
    with suppress(OSError):  # The scheduler is gone.
        client.close(timeout=5)
