"""Each of these fails when Dask changes something that geodist uses and that is not public."""

import time
import urllib.request

import dask
import pytest
from distributed import Client, LocalCluster
from tornado.web import RequestHandler
from waiting import eventually

from geodist.cluster import dask_internals


@pytest.fixture(scope="module")
def client():
    addresses = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(processes=False, n_workers=1, silence_logs=100, **addresses) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


def test_the_client_still_batches_by_a_deadline(client):
    assert "next_deadline" in vars(client.scheduler_comm)
    dask_internals.send_now(client)
    assert client.submit(abs, -1).result() == 1


def test_fetch_gives_values_or_the_lost_keys(client):
    (future := client.submit(abs, -2, key=("value", 1))).result()
    assert client.sync(dask_internals.fetch, client, [future.key]) == ({("value", 1): 2}, ())
    values, lost = client.sync(dask_internals.fetch, client, [future.key, ("absent", 1)])
    assert (values, list(lost)) == ({}, [("absent", 1)])


def test_the_scheduler_takes_handlers_and_pages(client):
    class Page(RequestHandler):
        def initialize(self, scheduler):
            self.write(str(len(scheduler.workers)))

        def get(self):
            pass

    scheduler = client.cluster.scheduler
    dask_internals.add_handlers(scheduler, double=lambda number: 2 * number)
    assert client.sync(dask_internals.call_scheduler, client, "double", number=4) == 8
    dask_internals.add_page(scheduler, "/count", Page)
    with urllib.request.urlopen(f"http://127.0.0.1:{scheduler.http_server.port}/count") as page:
        assert page.read() == b"1"


def test_the_scheduler_runs_a_function_on_a_worker(client):
    scheduler, [address] = client.cluster.scheduler, client.nthreads()
    assert client.sync(dask_internals.run_on, scheduler, address, lambda dask_worker: dask_worker.address, 5) == address
    assert client.sync(dask_internals.run_on, scheduler, address, lambda: 1 / 0, 5) is None
    assert dask_internals.heartbeat_interval(3) == 0.5


def test_graphs_share_a_span_that_forgets_old_groups(client, tune):
    tune(kept_task_groups=2)
    span, scheduler = dask_internals.lasting_span("shared"), client.cluster.scheduler
    with dask.annotate(span=span):
        for number in range(4):
            client.submit(abs, number, key=f"group{number}").result()
    groups = scheduler.extensions["spans"].spans[span["ids"][0]].groups
    assert len(groups) == 4
    eventually(lambda: all(group.done for group in groups))
    dask_internals.forget_old_task_groups(scheduler, span)
    assert len(groups) == 1


def test_a_task_notices_its_release(client, tmp_path):
    def endless():
        is_cancelled = dask_internals.cancellation_test()
        (tmp_path / f"started-{is_cancelled()}").touch()
        while not is_cancelled():
            time.sleep(0.01)
        (tmp_path / "stopped").touch()

    future = client.submit(endless)
    eventually((tmp_path / "started-False").exists)
    future.release()
    eventually((tmp_path / "stopped").exists)
