"""geodist through its public API, with its defaults."""

import os
import shutil
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from distributed import Client

import geodist as gd
from benchmarks import spatialbench
from benchmarks.engines.base import Engine, Run, Unsupported, area_of, process_peak_bytes
from benchmarks.engines.local_cluster import start_cluster
from benchmarks.engines.sql import join_sql
from benchmarks.workloads import (
    APPENDED_ROWS,
    Append,
    BoxFilter,
    Dissolve,
    Fetch,
    FetchedJoin,
    FilterScan,
    Join,
    LoneJoin,
    Lookup,
    Near,
    Nearest,
    Overlay,
    Plot,
    Query,
    Read,
    Scan,
    SelfJoin,
    Shuffle,
    ShuffleGroupBy,
    ShuffleJoin,
    SqlJoin,
    TextFilter,
    Write,
)


class Embedded(Engine):
    client: Client | None = None

    @cached_property
    def db(self) -> gd.Database:
        return self._connect(self.layout.database)

    def resident(self, query: Query) -> Run:
        db = self.db
        match query:
            case SqlJoin():
                return lambda: _row(db.sql(join_sql(query)))
            case Fetch(table, "all"):
                return lambda: len(db[table].to_arrow())
            case Fetch(table, "stream"):
                return lambda: sum(map(len, db[table].cursor().batches()))
            case Fetch(table, "first"):
                return partial(_first_rows, db[table])
            case Read(table, suffix):
                fresh = self._connect(self.scratch("new.geodist"))
                return lambda: fresh.create_table(table, self.layout.file(table, suffix), replace=True).count()
            case Write(table, suffix):
                return self.writing(suffix, db[table].to_parquet if suffix == "parquet" else db[table].to_file)
            case Plot(table):
                return self.writing("png", lambda path: db[table].plot().figure.savefig(path))
            case Append(table):
                rows = db[table].sample(min(APPENDED_ROWS, db[table].count()), seed=0).to_arrow()
                copy = self.scratch("copy.geodist")
                shutil.copytree(db.path, copy, copy_function=os.link, ignore=shutil.ignore_patterns("scratch"))
                target = self._connect(copy)[table]
                return lambda: (target.append(rows), len(rows))[1]
            case FetchedJoin(table, predicate, other):
                return lambda: len(db[table].sjoin(db[other], predicate=predicate).to_arrow())
            case Join(table, predicate, other):
                return lambda: db[table].sjoin(db[other], predicate=predicate).count()
            case LoneJoin(table, other, how):
                return lambda: db[table].sjoin(db[other], how).count()
            case Near(table, other, distance, unit):
                return lambda: db[table].sjoin(db[other], predicate="dwithin", distance=f"{distance} {unit}").count()
            case Nearest(table, other, k, in_metres):
                left, right = (db[name if in_metres else f"{name}_planar"] for name in (table, other))
                term = "sum(d) / 1000" if in_metres else "sum(d)"
                return lambda: _row(left.sjoin_nearest(right, k, distance_col="d").agg(rows="count(*)", total=term))
            case Overlay(table, other, how):
                return lambda: area_of(db[table].overlay(db[other], how).to_geopandas())
            case Dissolve(table, by):
                return lambda: (len(groups := db[table].dissolve(by).to_geopandas()), area_of(groups))
            case TextFilter(table):
                return lambda: db[table].filter(query.sql).count()
            case BoxFilter(table, box):
                return lambda: db[table].filter_bbox(box, predicate="within").count()
            case SelfJoin(_, key):
                return lambda: db[query.hashed_table].join(db[query.hashed_table], key).count()
            case FilterScan(table, key):
                wanted = gd.col(key).isin(self.some_keys(query))
                return lambda: len(db[table].filter(wanted).to_arrow())
            case Lookup(table, key) | Scan(table, key):
                keys, source = self.some_keys(query), query.hashed_table if isinstance(query, Lookup) else table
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
        db = self._connect(self.scratch("new.geodist"))
        return lambda: db.create_table(shapefile.stem, shapefile).count()

    def spatialbench_asker(self, numbers: tuple[int, ...], is_resident: bool) -> Callable[[int], object]:
        return lambda number: self.db.sql(spatialbench.published(number)).to_arrow()

    def load_spatialbench(self) -> Run:
        from loaders.spatialbench import load

        db = self._connect(self.scratch("new.geodist"))
        return lambda: load(db, self.layout.spatialbench)["trip"]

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


class OnOneProcess(OnProcesses):
    @cached_property
    def client(self) -> Client:
        return start_cluster(self.cleanup, workers=1)


def _first_rows(table: gd.Table) -> int:
    with table.cursor() as cursor:
        return min(len(cursor.batches().read_next_batch()), 1000)


def _rows_and_sum(table: gd.Table, term: str) -> tuple[int, ...]:
    return _row(table.agg(rows="count(*)", checksum=f"coalesce(sum({term}), 0)"))


def _row(table: gd.Table) -> tuple[int, ...]:
    [row] = table.to_arrow().to_pylist()
    return tuple(row.values())
