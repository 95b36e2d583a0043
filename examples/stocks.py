"""Generated stock records, one file for each year, on three workers that each see only their own folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import geodist as gd

YEARS = [2010, 2011, 2012, 2013, 2014]
STOCKS = [124051, 128857, 131893, 136760, 139951, 145380]
YEARS_BY_WORKER = [(2010, 2014), (2011, 2013), (2012,)]


def records(year: int) -> pd.DataFrame:
    """A closing price for each stock and working day, by date."""
    days = pd.bdate_range(f"{year}-01-01", f"{year}-12-31")
    steps = np.random.default_rng(year).normal(0, 0.02, (len(days), len(STOCKS)))
    closing = (50 * np.exp(steps.cumsum(axis=0))).round(2)
    return pd.DataFrame(
        {"sid": np.tile(STOCKS, len(days)), "date": days.repeat(len(STOCKS)), "closing": closing.ravel()}
    )


@contextmanager
def database_on_three_workers() -> Iterator[gd.Database]:
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        TemporaryDirectory() as root,
        LocalCluster(n_workers=len(YEARS_BY_WORKER), threads_per_worker=2, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
        gd.connect(cluster=client) as db,
    ):
        for number, (address, years) in enumerate(zip(sorted(client.nthreads()), YEARS_BY_WORKER, strict=True)):
            folder = Path(root, f"worker-{number}")
            folder.mkdir()
            for year in years:
                records(year).to_parquet(folder / f"stock{year}.parquet")
            client.run(os.chdir, folder, workers=[address])
        yield db


def read_year(year: int) -> pd.DataFrame:
    """Runs on a worker. If the file is elsewhere, the call moves on."""
    path = Path(f"stock{year}.parquet")
    if not path.exists():
        raise gd.NotHere(f"no file for {year}")
    return pd.read_parquet(path)
