"""Runs tasks on a Dask cluster."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dask.base import annotate
from dask.highlevelgraph import HighLevelGraph
from distributed import Client, KilledWorker, LocalCluster
from distributed.deploy.cluster import Cluster

from geodist.cluster.runner import CACHE_SHARE, Runner, T, ThreadRunner, Worker, make_tasks
from geodist.errors import GeodistError, explained
from geodist.storage.cache import forget

_LOOPBACK = "127.0.0.1:0"
_WAIT_FOR_WORKERS = 60  # seconds
_CACHE_WITHOUT_LIMIT = 4 << 30
_LOST = (OSError, TimeoutError, KilledWorker, CancelledError)


class DistributedRunner(Runner):
    # With no task waiting in a queue, none is stolen by a worker that lacks its slots.
    tasks_per_thread = 1

    def __init__(self, client: Client, owned: ExitStack, memory_limit: int | None, is_embedded: bool) -> None:
        self.is_embedded = is_embedded
        self.client = client
        self._owned = owned
        self._memory_limit = memory_limit

    @classmethod
    def joining(cls, cluster: object, folder: Path, memory_limit: int | None) -> "DistributedRunner":
        if not isinstance(cluster, Client | Cluster | str):
            raise GeodistError(f"cluster= takes a Dask Client, cluster or address, not a {type(cluster).__name__}.")
        with (
            ExitStack() as owned,
            explained(f"Cannot use the Dask cluster {cluster}", ValueError, RuntimeError, *_LOST),
        ):
            client = cluster if isinstance(cluster, Client) else Client(cluster, set_as_default=False)
            if client is not cluster:
                owned.callback(client.close)
            blind = [address for address, sees in client.run(Path.is_dir, folder).items() if not sees]
            if blind:
                raise GeodistError(
                    f"These workers cannot reach {folder.parent}: {', '.join(blind)}. "
                    "The database must have the same path on every worker."
                )
            return cls(client, owned.pop_all(), memory_limit, is_embedded=False)

    @classmethod
    def embedded(cls, threads: ThreadRunner) -> "DistributedRunner":
        """A cluster inside this process. Its one worker shares the process's resident columns."""
        with ExitStack() as owned:
            cluster = LocalCluster(
                processes=False,
                n_workers=1,
                threads_per_worker=threads.threads,
                dashboard_address=_LOOPBACK,
                worker_dashboard_address=_LOOPBACK,
                memory_limit=0,  # It would count the user's own memory, and pause.
            )
            owned.callback(threads.close, None)
            owned.callback(cluster.close)
            client = Client(cluster, set_as_default=False)
            owned.callback(client.close)
            return cls(client, owned.pop_all(), threads.memory_limit, is_embedded=True)

    @property
    def dashboard_link(self) -> str:
        link = urlsplit(str(self.client.dashboard_link))
        # An in-process address names the machine, but the page is served on loopback alone.
        return (link._replace(netloc=f"127.0.0.1:{link.port}") if self.is_embedded else link).geturl()

    def workers(self) -> tuple[Worker, ...]:
        if self.client.status != "running":
            raise GeodistError(f"The Dask client is {self.client.status}.")
        with explained("The Dask cluster has no worker, or cannot be reached", RuntimeError, *_LOST):
            while not (workers := self.client.scheduler_info(n_workers=-1).get("workers")):
                self.client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS)
        return tuple(
            Worker(address, worker["nthreads"], self._cache_bytes(worker["memory_limit"]))
            for address, worker in sorted(workers.items())
        )

    def run(self, name: str, calls: Sequence[Callable[[], T]], addresses: Sequence[str] | None = None) -> list[T]:
        graph = make_tasks(name, calls)
        if not graph:
            return []
        # Restrictions are loose, since a strict one would wait for ever for a worker that has died.
        placed: dict[str, Any] = {}
        if addresses is not None:
            by_key = {key: [address] for key, address in zip(graph, addresses, strict=True)}
            placed = {"workers": by_key.get, "allow_other_workers": True}
        with explained("The Dask cluster failed", *_LOST), annotate(**placed):
            layers = HighLevelGraph.from_collections(name, graph)
            try:
                return list(self.client.get(layers, list(graph)))
            except TypeError as error:
                if "Could not serialize" not in str(error):
                    raise
                raise GeodistError(
                    f"A function, what it refers to or its result cannot be sent between processes: {error.__cause__}"
                ) from error

    def close(self, forgotten: Path | None) -> None:
        with self._owned, suppress(RuntimeError, *_LOST):
            if forgotten is not None and self.client.status == "running":
                self.client.run(forget, f"{forgotten}/", on_error="ignore")

    def _cache_bytes(self, worker_limit: int | None) -> int:
        limit = min(filter(None, (self._memory_limit, worker_limit)), default=None)
        return _CACHE_WITHOUT_LIMIT if limit is None else int(limit * CACHE_SHARE)
