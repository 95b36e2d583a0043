"""Runs plans into slot files, and puts those in tables."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product

from geodist.errors import explained
from geodist.execution.job import Job
from geodist.execution.task import Task
from geodist.execution.workers.residency import lookup_tables, require_room, to_pin
from geodist.geometry.schema import Schema
from geodist.logical.nodes import Node, Scan
from geodist.logical.snapshots import read_current
from geodist.operators.sinks import WriteSlotFile
from geodist.partitioning.base import Partitioning
from geodist.physical.plan import Partition, PhysicalPlan, arranged, merged
from geodist.storage.catalog import Catalog
from geodist.storage.manifest import Manifest, StoredTable, Tables
from geodist.storage.slot_files import SlotFile
from geodist.storage.transaction import Transaction, conflict

Check = Callable[[Manifest], None]


def write_tables(
    job: Job, catalog: Catalog, plans: Mapping[str, Node], partitioning: Partitioning, operation: str, check: Check
) -> Tables:
    """Store all plans under one partitioning, in one commit, if `check` accepts the version that it follows."""
    metrics = job.metrics.copy()

    def attempt(transaction: Transaction) -> Tables:
        job.metrics = metrics.copy()
        current = read_current(list(plans.values()), job.cleanup)
        moved = partitioned(job, current, partitioning)
        schemas = [plan.schema for plan in current]
        tables = dict(zip(plans, new_tables(job, transaction, moved, schemas), strict=True))

        def change(base: Manifest) -> Tables:
            check(base)
            _require_room(job, tables, base)
            return base.tables | tables

        transaction.apply(operation, change)
        return tables

    return catalog.atomically(attempt)


def partitioned(job: Job, plans: Sequence[Node], partitioning: Partitioning) -> list[PhysicalPlan]:
    for plan in plans:
        partitioning.needs(plan.schema)
    return job.repartition([(job.plan(plan, ordered=False), plan.schema) for plan in plans], partitioning)


def new_tables(
    job: Job, transaction: Transaction, moved: Sequence[PhysicalPlan], schemas: Sequence[Schema]
) -> list[StoredTable]:
    """A table for each freshly partitioned physical."""
    written = _write(job, transaction, list(zip(moved, schemas, strict=True)))
    return [
        StoredTable(schema, physical.partitioning, tuple(files))
        for physical, schema, files in zip(moved, schemas, written, strict=True)
        if physical.partitioning
    ]


def write_partitions(
    job: Job, transaction: Transaction, table: StoredTable, partitions: Sequence[Partition]
) -> list[SlotFile]:
    """A file for each partition that has rows, in their order. Each is one batch."""
    physical = PhysicalPlan(partitions, table.partitioning.slot_count, table.partitioning, True, "")
    return _write(job, transaction, [(physical, table.schema)])[0] if partitions else []


def swap_files(
    job: Job,
    transaction: Transaction,
    operation: str,
    scan: Scan,
    removed: Collection[SlotFile],
    rows: Iterable[Partition],
) -> None:
    """Take some files out of a table, and put some rows in. With none taken out, it commutes with other changes."""
    name, table, paths = scan.name, scan.table, {file.path for file in removed}
    buckets = defaultdict(list)
    for partition in rows:
        buckets[partition.slot, partition.copies].append(partition)
    partitions = [partition for held in buckets.values() for partition in merged(held, table.schema, job.batch_bytes)]
    added = write_partitions(job, transaction, table, partitions)
    grows = sum(sum(file.column_bytes) for file in added) > sum(sum(file.column_bytes) for file in removed)

    def change(base: Manifest) -> Tables:
        now = base.tables.get(name)
        if now is None or (now.schema, now.partitioning) != (table.schema, table.partitioning) or not now.has(paths):
            raise conflict(name)
        tables = {name: now.with_files(paths, added)}
        if grows:
            _require_room(job, tables, base)
        return base.tables | tables

    if paths or added:
        transaction.apply(operation, change)


def _write(job: Job, transaction: Transaction, tables: Sequence[tuple[PhysicalPlan, Schema]]) -> list[list[SlotFile]]:
    tasks = []
    for physical, schema in tables:
        home = transaction.new_home()
        seen: Counter[tuple[int, bool]] = Counter()
        for partition in arranged(physical, schema).partitions:
            folder = f"{home}/{'copies' if partition.copies else 'home'}"
            path = f"{folder}/slot-{partition.slot:05}-{seen[partition.slot, partition.copies]}.parquet"
            seen[partition.slot, partition.copies] += 1
            tasks.append(
                Task.draining(
                    partition, physical, WriteSlotFile(schema, job.scratch, path, partition.slot, partition.copies)
                )
            )
    results, (store, scratch) = job.run("write", tasks), job.scratch
    with explained(f"Cannot write to {store}", OSError):
        paths = iter(store.place(scratch, {file.path: name for file, name in filter(None, results)}))
    written = (result and replace(result[0], path=next(paths)) for result in results)
    return [[file for _ in physical.partitions if (file := next(written))] for physical, _ in tables]


def _require_room(job: Job, tables: Tables, base: Manifest) -> None:
    for name, worker in product(lookup_tables(tables), job.workers):
        require_room(name, to_pin(base.tables | tables, {}), worker.address, worker.cache_bytes)
