"""geodist through its public API, with its defaults."""

import tempfile
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from distributed import Client

import geodist as gd
from benchmarks.engines.base import Engine, Run, Unsupported, process_peak_bytes
from benchmarks.engines.local_cluster import start_cluster
from benchmarks.workloads import (
    LOOKUP_KEYS,
    BoxFilter,
    FilterScan,
    Join,
    Lookup,
    Query,
    Scan,
    SelfJoin,
    Shuffle,
    ShuffleGroupBy,
    ShuffleJoin,
    TextFilter,
)


class Embedded(Engine):
    client: Client | None = None

    @cached_property
    def db(self) -> gd.Database:
        return self._connect(self.layout.database)

    def resident(self, query: Query) -> Run:
        db = self.db
        match query:
            case Join(table, predicate, other):
                return lambda: db[table].sjoin(db[other], predicate=predicate).count()
            case TextFilter(table):
                return lambda: db[table].filter(query.sql).count()
            case BoxFilter(table, box):
                return lambda: db[table].filter_bbox(box, predicate="within").count()
            case SelfJoin(_, key):
                return lambda: db[query.hashed_table].join(db[query.hashed_table], key).count()
            case FilterScan(table, key):
                wanted = gd.col(key).isin(self._some_keys(table, key))
                return lambda: len(db[table].filter(wanted).to_arrow())
            case Lookup(table, key) | Scan(table, key):
                keys, source = self._some_keys(table, key), query.hashed_table if isinstance(query, Lookup) else table
                return lambda: len(db[source].lookup(keys, on=key).to_arrow())
            case ShuffleJoin(table, key, _, other):
                pairs = self._values(table, query).join(self._values(other, query), key)
                return partial(_rows_and_sum, pairs, "value * value_right")
            case ShuffleGroupBy(table, key):
                groups = self._values(table, query).group_by(key).agg(total="sum(value)")
                return partial(_rows_and_sum, groups, "total * total")
        raise Unsupported

    def stored(self, join: Join) -> Run:
        return self.resident(join)

    def load(self, shapefile: Path) -> Run:
        folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.layout.root))
        db = self._connect(Path(folder, "load.geodist"))
        return lambda: db.create_table(shapefile.stem, shapefile).count()

    def _some_keys(self, table: str, key: str) -> list[str]:
        keys = pq.read_table(self.layout.parquet(table), columns=[key])[key]
        return keys.take(
            np.random.default_rng(0).choice(len(keys), min(len(keys), LOOKUP_KEYS), replace=False)
        ).to_pylist()

    def _values(self, table: str, query: Shuffle) -> gd.Table:
        return self.db[table].select(query.key, value=f"length({query.measured})")

    def _connect(self, path: Path) -> gd.Database:
        return self.cleanup.enter_context(gd.connect(path, cluster=self.client))


class OnProcesses(Embedded):
    @cached_property
    def client(self) -> Client:
        return start_cluster(self.cleanup)

    def peak_bytes(self) -> int:
        return process_peak_bytes() + sum(self.client.run(process_peak_bytes).values())


def _rows_and_sum(table: gd.Table, term: str) -> tuple[int, ...]:
    [row] = table.agg(rows="count(*)", checksum=f"coalesce(sum({term}), 0)").to_arrow().to_pylist()
    return tuple(row.values())
