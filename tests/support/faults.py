"""Kills and freezes the workers of a test's own cluster."""

import os
import time
from contextlib import contextmanager, suppress

import dask
import psutil
from distributed import Client, LocalCluster, SchedulerPlugin
from waiting import eventually


@contextmanager
def own_cluster(loopback, workers):
    with (
        # LocalCluster gives a worker up for good if it is away 15 s after any of its deaths, even through a later one.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1 h"}),
        LocalCluster(n_workers=workers, threads_per_worker=1, silence_logs=100, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def processes(client):
    return {address: psutil.Process(pid) for address, pid in sorted(client.run(os.getpid).items())}


def kill(client, address):
    processes(client)[address].kill()
    eventually(lambda: address not in client.nthreads())


@contextmanager
def frozen(process):
    process.suspend()
    try:
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def wait_for_file(path):
    """For functions on workers, which cannot import the tests' modules."""
    return lambda: [time.sleep(0.02) for _ in iter(path.exists, True)]


class _OnSending(SchedulerPlugin):
    def __init__(self, scheduler, react):
        self.scheduler, self.react = scheduler, react

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "processing":
            self.react(key[0], self.scheduler.tasks[key].processing_on.address)


@contextmanager
def on_sending(client, react):
    """Calls `react(group, address)` as the scheduler, which is in this process, gives a task to a worker."""
    scheduler = client.cluster.scheduler
    scheduler.add_plugin(_OnSending(scheduler, react), name="on-sending")
    try:
        yield
    finally:
        scheduler.remove_plugin("on-sending")


@contextmanager
def once_sent(client, name, address, action):
    """Acts when a worker gets its first task of a group whose name starts like that."""
    done = []

    def react(group, worker):
        if not done and group.startswith(name) and worker == address:
            done.append(action())

    with on_sending(client, react):
        yield
    assert done
