from contextlib import ExitStack
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

import geodist as gd
from geodist.settings import settings


@pytest.fixture
def db(tmp_path):
    with gd.connect(tmp_path / "test.geodist") as database:
        yield database


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real extracts in ../shared/data are absent")
    return folder


@pytest.fixture(scope="session")
def loopback():
    return {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="session")
def client(loopback):
    """Two real worker processes."""
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture(params=["threads", "in-process cluster", "worker processes"])
def anywhere(request, tmp_path):
    """A database on each of the three kinds of worker."""
    cluster = request.getfixturevalue("client") if request.param == "worker processes" else None
    with gd.connect(
        tmp_path / "anywhere.geodist",
        cluster=cluster,
        dashboard=request.param == "in-process cluster",
        threads=None if cluster else 2,
    ) as database:
        yield database


@pytest.fixture
def tune():
    """Changes some of the settings until the test ends."""
    with ExitStack() as changes:
        yield lambda **values: changes.enter_context(settings.override(**values))
