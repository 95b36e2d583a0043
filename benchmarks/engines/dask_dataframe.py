"""Dask DataFrame on worker processes, with persisted Arrow strings and whichever way to shuffle proves fastest."""

from collections.abc import Callable
from functools import cached_property, partial
from uuid import uuid4

import dask.dataframe as dd
import pandas as pd
from distributed import Client, wait

from benchmarks.engines.base import CORES, Engine, Run, Unsupported, timed
from benchmarks.engines.local_cluster import start_cluster
from benchmarks.workloads import LookupJoin, Query, Shuffle, ShuffleGroupBy, ShuffleJoin

SHUFFLE_METHODS = ("p2p", "tasks")
PARTITIONS = 2 * CORES


class DaskDataFrame(Engine):
    @cached_property
    def client(self) -> Client:
        return start_cluster(self.cleanup)

    def resident(self, query: Query) -> Run:
        if not isinstance(query, Shuffle):
            raise Unsupported
        frames = [self._persist(table, query) for table in query.tables]
        runs = [
            partial(_answer, form, method, query, frames) for form in FORMS[type(query)] for method in SHUFFLE_METHODS
        ]
        timed(runs[0])  # so that none is judged on cold workers
        return min(runs, key=lambda run: timed(run)[1])

    def _persist(self, table: str, query: Shuffle) -> dd.DataFrame:
        frame = dd.read_parquet(self.layout.parquet(table), columns=[query.key, query.measured], split_row_groups=True)
        frame = self.client.persist(frame.repartition(npartitions=PARTITIONS))
        wait(frame)
        return frame


def _join(key: str, method: str, left: dd.DataFrame, right: dd.DataFrame) -> dd.Series:
    pairs = left.merge(right, on=key, shuffle_method=method)
    return pairs.map_partitions(lambda part: part["value_x"] * part["value_y"])


def _group(key: str, method: str, rows: dd.DataFrame) -> dd.Series:
    return rows.groupby(key, sort=False)["value"].sum(split_out=PARTITIONS, shuffle_method=method) ** 2


def _shuffle_then_group(key: str, method: str, rows: dd.DataFrame) -> dd.Series:
    """Without Dask's first round of sums, which saves nothing when few keys repeat."""
    shuffled = rows.shuffle(key, shuffle_method=method, ignore_index=True)
    return shuffled.map_partitions(lambda part: part.groupby(key, sort=False)["value"].sum() ** 2)


def _broadcast(key: str, method: str, left: dd.DataFrame, right: dd.DataFrame) -> dd.Series:
    """A side of one partition goes to every worker."""
    return _join(key, method, left, right.repartition(npartitions=1))


FORMS = {LookupJoin: [_join, _broadcast], ShuffleJoin: [_join], ShuffleGroupBy: [_group, _shuffle_then_group]}


def _answer(form: Callable[..., dd.Series], method: str, query: Shuffle, frames: list[dd.DataFrame]) -> tuple[int, ...]:
    # New task names, or the scheduler may answer from the last run's results before it has released them.
    values = [frame.map_partitions(_values, query.key, query.measured, salt=uuid4().hex) for frame in frames]
    terms = form(query.key, method, *values)
    parts = terms.map_partitions(lambda part: pd.DataFrame({"rows": [len(part)], "checksum": [part.sum()]}))
    return tuple(parts.compute().sum())


def _values(part: pd.DataFrame, key: str, measured: str, salt: str) -> pd.DataFrame:
    return part[[key]].assign(value=part[measured].str.len())
