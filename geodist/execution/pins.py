"""Keeps the workers' pinned tables in step with a session's view of the database."""

import threading
from collections.abc import Mapping, Sequence
from functools import partial

from geodist.execution.executor import Executor, Worker
from geodist.execution.workers.residency import Slots, lookup_tables, require_room, to_pin
from geodist.execution.workers.state import EMBEDDED, TaskContext
from geodist.partitioning.placement import SLOT_OVERHEAD
from geodist.storage.catalog import Catalog
from geodist.storage.manifest import Manifest, StoredTable


class Pins:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._cached: frozenset[str] = frozenset()
        self._seen: object = None
        self._sent: tuple[object, ...] = ()
        self._is_loaded = False
        self._lock = threading.RLock()

    def cache(self, name: str, executor: Executor, manifest: Manifest) -> None:
        with self._lock:
            workers, cached = executor.workers(), self._cached | {name}
            self.update(executor, workers, manifest)
            shares = _shares(executor, manifest.tables, cached, workers)
            for worker in workers:
                require_room(name, to_pin(manifest.tables, shares[worker.address]), worker.address, worker.cache_bytes)
            self._cached = cached
            self.update(executor, workers, manifest, load=True)

    def uncache(self, name: str, executor: Executor, manifest: Manifest) -> None:
        with self._lock:
            self._cached -= {name}
            self.update(executor, executor.workers(), manifest)

    def update(self, executor: Executor, workers: Sequence[Worker], manifest: Manifest, load: bool = False) -> None:
        """Tell the workers, if what they should pin has changed. With `load`, wait until they have read it."""
        with self._lock:
            if (seen := (manifest, workers, self._cached)) == self._seen and not load:
                return
            # A table that an open transaction has made is pinned once that commits.
            pending = transaction.view if (transaction := self._catalog.open_transaction) else manifest
            self._cached = self._cached.intersection(manifest.tables | pending.tables)
            cached = self._cached.intersection(manifest.tables)
            if len(workers) > 1:
                executor.weigh_slots(_costs(manifest.tables))
            lookups = lookup_tables(manifest.tables)
            files = {name: manifest.tables[name].files for name in cached | lookups.keys()}
            shares = _shares(executor, manifest.tables, cached, workers)
            wanted = (files, workers, shares) if files else ()
            if wanted != self._sent or (wanted and load and not self._is_loaded):
                if lookups:
                    executor.serve_late_workers()
                if executor.config.is_embedded:
                    shares = {EMBEDDED: shares[workers[0].address]}
                executor.on_each(partial(_follow, shares, load), is_patient=False)
                self._is_loaded = load
            self._seen, self._sent = seen, wanted


def _shares(
    executor: Executor, tables: Mapping[str, StoredTable], names: frozenset[str], workers: Sequence[Worker]
) -> dict[str, Slots]:
    """Each worker's slots of these tables: the ones that queries will ask it for, and its replicas."""
    shares: dict[str, dict[str, set[int]]] = {worker.address: {name: set() for name in names} for worker in workers}
    for name in names & tables.keys():
        for slot, holders in enumerate(executor.holders(tables[name].partitioning.slot_count)):
            for address in shares.keys() & holders:
                shares[address][name].add(slot)
    return dict(shares)


def _costs(tables: Mapping[str, StoredTable]) -> dict[int, list[int]]:
    """Tables with one number of slots are weighed together, so that those partitioned alike stay together."""
    costs: dict[int, list[int]] = {}
    for name in tables.keys() - lookup_tables(tables).keys():
        slots = tables[name].partitioning.slot_count
        sizes = costs.setdefault(slots, [SLOT_OVERHEAD] * slots)
        for file in tables[name].files:
            sizes[file.slot] += sum(file.column_bytes)
    return costs


def _follow(shares: Mapping[str, Slots], load: bool, task: TaskContext) -> None:
    state = task.worker
    state.residency.follow(
        task.config.session, state.catalog.newest(), shares.get(state.address, {}), state.cache_bytes
    )
    if load:
        state.residency.load()
