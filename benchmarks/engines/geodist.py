"""geodist through its public API, with its defaults."""

import tempfile
from functools import cached_property
from pathlib import Path

from distributed import Client, LocalCluster

import geodist as gd
from benchmarks.engines.base import CORES, Engine, Run, Unsupported, process_peak_bytes
from benchmarks.workloads import BoxFilter, Join, Query, TextFilter

LOOPBACK = "127.0.0.1"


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
        raise Unsupported

    def stored(self, join: Join) -> Run:
        return self.resident(join)

    def load(self, shapefile: Path) -> Run:
        folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.layout.root))
        db = self._connect(Path(folder, "load.geodist"))
        return lambda: db.create_table(shapefile.stem, shapefile).count()

    def _connect(self, path: Path) -> gd.Database:
        return self.cleanup.enter_context(gd.connect(path, cluster=self.client))


class OnProcesses(Embedded):
    @cached_property
    def client(self) -> Client:
        cluster = LocalCluster(
            n_workers=CORES,
            threads_per_worker=1,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
        )
        return self.cleanup.enter_context(Client(self.cleanup.enter_context(cluster)))

    def peak_bytes(self) -> int:
        return process_peak_bytes() + sum(self.client.run(process_peak_bytes).values())
