"""The cluster of worker processes that geodist and Dask DataFrame both get."""

import logging
from contextlib import ExitStack

from distributed import Client, LocalCluster

from benchmarks.engines.base import CORES

LOOPBACK = "127.0.0.1"


def start_cluster(cleanup: ExitStack, workers: int = CORES) -> Client:
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        silence_logs=logging.ERROR,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        worker_dashboard_address=f"{LOOPBACK}:0",
    )
    return cleanup.enter_context(Client(cleanup.enter_context(cluster)))
