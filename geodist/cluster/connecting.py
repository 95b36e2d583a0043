"""Connects to a cluster, and checks that its workers can serve a database."""

import os
import pickle
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeGuard

from distributed import Client, SchedulerPlugin
from distributed.deploy.cluster import Cluster

from geodist.cluster.view import Watch
from geodist.errors import GeodistError, explained
from geodist.execution.memory import WorkerMemory, worker_memory
from geodist.storage.store import OWN_FOLDER, Store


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


def install(watch: Watch, plugin: SchedulerPlugin) -> None:
    async def register() -> None:
        await watch.from_scheduler(watch.client.register_plugin(plugin))

    with explained("The Dask scheduler needs geodist installed too", ImportError):
        watch.finish(register())


def check_workers(watch: Watch, database: Store) -> dict[str, WorkerMemory]:
    """Returns the memory of each worker that answered."""

    async def inspect(look: bytes, dask_worker: Any) -> tuple[dict[str, str], Any]:
        # Local, so that it travels by value and runs where geodist is missing.
        import asyncio
        import pickle

        found = await asyncio.to_thread(versions)
        try:
            return found, await asyncio.to_thread(lambda: pickle.loads(look)(dask_worker))
        except Exception as error:
            return found, str(error)

    def versions() -> dict[str, str]:
        """Operators travel as pickles, and aggregates as DuckDB's states. The others decide bytes and answers."""
        import contextlib
        import importlib.metadata

        found = {}
        for package in ("geodist-db", "duckdb", "pyarrow"):
            with contextlib.suppress(ImportError):
                found[package] = importlib.metadata.version(package)
        with contextlib.suppress(ImportError):
            found["GEOS"] = importlib.import_module("shapely").geos_version_string
            found["PROJ"] = importlib.import_module("pyproj").proj_version_str
        return found

    ours, look = versions(), pickle.dumps(partial(_look, database))
    answers = watch.finish(watch.on_each(inspect, look, is_patient=False))
    faults = [f"  {address} {fault}" for address in answers for fault in _faults(answers[address], ours, database)]
    if faults:
        raise GeodistError(
            "Every worker needs the client's versions, and the database under the same path:\n" + "\n".join(faults)
        )
    return {address: memory for address, (_, memory) in answers.items()}


def _look(database: Store, worker: Any) -> WorkerMemory:
    if not database.names(f"{database.root}/{OWN_FOLDER}"):
        raise GeodistError("no database is there")
    return worker_memory(worker)


def _faults(answer: Any, ours: dict[str, str], database: Store) -> list[str]:
    if isinstance(answer, Exception):
        return [f"failed: {answer!r}"]
    theirs, outcome = answer
    faults = [
        f"has {name} {theirs[name]}, not {wanted}" if name in theirs else f"lacks {name}"
        for name, wanted in ours.items()
        if theirs.get(name) != wanted
    ]
    return faults or ([f"cannot reach {database}: {outcome}"] if isinstance(outcome, str) else [])


def _close(client: Client) -> None:
    with suppress(OSError):  # The scheduler is gone.
        client.close(timeout=5)
