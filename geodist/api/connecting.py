"""Opens a database."""

import os
import tempfile
from collections.abc import Mapping
from typing import Any

from dask.utils import parse_bytes

from geodist.api.database import Database
from geodist.errors import GeodistError, explained
from geodist.execution.executor import Executor, Policy
from geodist.execution.local import LocalExecutor
from geodist.execution.session import Session
from geodist.kernels.jit import compile_kernels
from geodist.partitioning.base import whole_number
from geodist.storage.catalog import Catalog
from geodist.storage.stores.locations import open_store

_MAX_THREADS = 4096
_MAX_WORKERS = 4096


def connect(
    path: str | os.PathLike[str] | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    cluster: Any = None,
    dashboard: bool = False,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    create: bool = True,
    version: int | None = None,
    replicas: int = 1,
    standby: int = 0,
    redundancy: int = 1,
) -> Database:
    """Open a database, or create it.

    Args:
        path: A folder, or a URL such as "s3://bucket/prefix". With none, the database is temporary.
        storage_options: Options for s3fs, which add to the AWS settings.
        cluster: A Dask client, cluster, scheduler address or cluster file. By default the database is embedded: its
            work runs on threads in this process.
        dashboard: Start Dask's dashboard.
        memory_limit: A size for each worker process, such as "8 GB". Half holds cached columns, and tasks fit the rest.
        threads: The number of threads of an embedded database.
        create: Create the database if it does not exist.
        version: Open this earlier version, which can only be read.
        replicas: On a cluster, the number of workers that keep each cached slot in memory.
        standby: On a cluster, the number of workers that stay idle until another fails.
        redundancy: On a cluster, the number of workers that run each task at once: 1, 2 or 4.

    >>> with gd.connect("new.geodist", memory_limit="2 GB") as new:
    ...     new.tables
    []
    """
    if cluster is not None and threads is not None:
        raise GeodistError("threads= applies only to an embedded database; a cluster has its own threads.")
    policy = _policy(replicas, standby, redundancy)
    if cluster is None and policy != Policy():
        raise GeodistError("replicas=, standby= and redundancy= need a cluster=; an embedded database has one worker.")
    threads = None if threads is None else whole_number("threads", threads, _MAX_THREADS)
    with explained("memory_limit is a number of bytes or a size such as '8 GB'", ValueError, AttributeError):
        limit = None if memory_limit is None else whole_number("memory_limit", parse_bytes(memory_limit), 2**63)

    temporary = tempfile.TemporaryDirectory(prefix="geodist-") if path is None else None
    store = open_store(temporary.name if temporary else path, storage_options)
    catalog = Catalog(store, may_create=(create and version is None) or path is None)
    compile_kernels()  # Here, so that worker processes on this machine find them compiled.
    executor: Executor
    if cluster is None:
        executor = LocalExecutor(store, limit, threads)
    else:
        from geodist.cluster.executor import ClusterExecutor

        executor = ClusterExecutor.joining(cluster, catalog, limit, policy)
    database = Database(Session(catalog, executor, temporary, version))
    if dashboard:
        database._cluster().show_dashboard()
    return database


def _policy(replicas: int, standby: int, redundancy: int) -> Policy:
    if type(redundancy) is not int or redundancy not in (1, 2, 4):
        raise GeodistError(f"redundancy is 1, 2 or 4, not {redundancy!r}.")
    standby = whole_number("standby", standby, _MAX_WORKERS, least=0)
    return Policy(whole_number("replicas", replicas, _MAX_WORKERS), standby, redundancy)
