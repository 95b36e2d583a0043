"""Connects to a cluster, and checks that its workers can serve a database."""

import os
import pickle
from contextlib import ExitStack, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeGuard

from distributed import Client, SchedulerPlugin
from distributed.deploy.cluster import Cluster

from geodist.cluster.watch import Watch
from geodist.errors import GeodistError, explained
from geodist.storage.store import OWN_FOLDER, Store

_MUST_MATCH = ("geodist-db", "duckdb")  # Operators travel as pickles, and aggregates as DuckDB's own state.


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


def check_workers(watch: Watch, database: Store) -> set[str]:
    """Returns the workers that answered."""

    async def inspect(packages: tuple[str, ...], look: bytes) -> tuple[list[str | None], str | None]:
        # Local, so that it travels by value and runs where geodist is missing.
        import asyncio
        import importlib.metadata
        import pickle

        def found(package: str) -> str | None:
            try:
                return importlib.metadata.version(package)
            except importlib.metadata.PackageNotFoundError:
                return None

        try:
            problem = None if await asyncio.to_thread(lambda: pickle.loads(look)()) else "no database is there"
        except Exception as error:
            problem = str(error)
        return [found(package) for package in packages], problem

    ours, faults = [version(package) for package in _MUST_MATCH], []
    look = pickle.dumps(partial(database.names, f"{database.root}/{OWN_FOLDER}"))
    answers = watch.finish(watch.on_each(inspect, _MUST_MATCH, look, is_patient=False))
    for address, answer in answers.items():
        faults += [f"  {address} {fault}" for fault in _faults(answer, ours, database)]
    if faults:
        raise GeodistError(
            "Every worker needs the client's versions, and the database under the same path:\n" + "\n".join(faults)
        )
    return set(answers)


def _faults(answer: Any, ours: list[str], database: Store) -> list[str]:
    if isinstance(answer, Exception):
        return [f"failed: {answer!r}"]
    theirs, problem = answer
    return [
        f"has {package} {found}, not {wanted}" if found else f"lacks {package}"
        for package, found, wanted in zip(_MUST_MATCH, theirs, ours, strict=True)
        if found != wanted
    ] + ([] if problem is None else [f"cannot reach {database}: {problem}"])


def _close(client: Client) -> None:
    with suppress(OSError):  # The scheduler is gone.
        client.close(timeout=5)
