"""Runs plans into slot files, and puts those in tables."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product

from geodist.errors import explained
from geodist.execution.job import Job, draining
from geodist.execution.workers.residency import lookup_tables, require_room, to_pin
from geodist.geometry.schema import Schema
from geodist.operators.sinks import WriteSlotFile
from geodist.partitioning.base import Partitioning
from geodist.physical.exchanges import Shuffle
from geodist.physical.plan import Layout, Piece, arranged, merged
from geodist.physical.planning import lay_out
from geodist.plan.nodes import Node, Scan
from geodist.plan.snapshots import read_current
from geodist.storage.folder import Folder
from geodist.storage.manifest import Manifest, StoredTable, Tables
from geodist.storage.slot_files import SlotFile
from geodist.storage.transaction import Transaction, conflict

Check = Callable[[Manifest], None]


def write_tables(
    job: Job, folder: Folder, plans: Mapping[str, Node], partitioning: Partitioning, operation: str, check: Check
) -> Tables:
    """Store all plans under one partitioning, in one commit, if `check` accepts the version that it follows."""
    tallies = job.tallies.copy()

    def attempt(transaction: Transaction) -> Tables:
        job.tallies = tallies.copy()
        current = read_current(list(plans.values()), job.cleanup)
        layouts = partition(job, current, partitioning)
        schemas = [plan.schema for plan in current]
        tables = dict(zip(plans, new_tables(job, transaction, layouts, schemas), strict=True))

        def change(base: Manifest) -> Tables:
            check(base)
            _require_room(job, tables, base)
            return base.tables | tables

        transaction.apply(operation, change)
        return tables

    return folder.atomically(attempt)


def partition(job: Job, plans: Sequence[Node], partitioning: Partitioning) -> list[Layout]:
    for plan in plans:
        partitioning.needs(plan.schema)
    shuffle = Shuffle(job)
    return shuffle.repartition([(lay_out(plan, shuffle, ordered=False), plan.schema) for plan in plans], partitioning)


def new_tables(
    job: Job, transaction: Transaction, layouts: Sequence[Layout], schemas: Sequence[Schema]
) -> list[StoredTable]:
    """A table for each freshly partitioned layout."""
    written = _write(job, transaction, list(zip(layouts, schemas, strict=True)))
    return [
        StoredTable(schema, layout.partitioning, tuple(files))
        for layout, schema, files in zip(layouts, schemas, written, strict=True)
        if layout.partitioning
    ]


def write_pieces(job: Job, transaction: Transaction, table: StoredTable, pieces: Sequence[Piece]) -> list[SlotFile]:
    """A file for each piece that has rows, in their order. Each is one batch."""
    layout = Layout(pieces, table.partitioning.slot_count, table.partitioning, True, "")
    return _write(job, transaction, [(layout, table.schema)])[0] if pieces else []


def swap_files(
    job: Job, transaction: Transaction, operation: str, scan: Scan, removed: Collection[SlotFile], rows: Iterable[Piece]
) -> None:
    """Take some files out of a table, and put some rows in. With none taken out, it commutes with other changes."""
    name, table, paths = scan.name, scan.table, {file.path for file in removed}
    buckets = defaultdict(list)
    for piece in rows:
        buckets[piece.slot, piece.copies].append(piece)
    pieces = [piece for held in buckets.values() for piece in merged(held, table.schema, job.batch_bytes)]
    added = write_pieces(job, transaction, table, pieces)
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


def _write(job: Job, transaction: Transaction, tables: Sequence[tuple[Layout, Schema]]) -> list[list[SlotFile]]:
    work = []
    for layout, schema in tables:
        home = transaction.new_home()
        seen: Counter[tuple[int, bool]] = Counter()
        for piece in arranged(layout, schema).pieces:
            folder = f"{home}/{'copies' if piece.copies else 'home'}"
            path = f"{folder}/slot-{piece.slot:05}-{seen[piece.slot, piece.copies]}.parquet"
            seen[piece.slot, piece.copies] += 1
            work.append(draining(piece, layout, WriteSlotFile(schema, job.scratch, path, piece.slot, piece.copies)))
    results, (store, scratch) = job.run("write", work), job.scratch
    with explained(f"Cannot write to {store}", OSError):
        paths = iter(store.place(scratch, {file.path: name for file, name in filter(None, results)}))
    written = (result and replace(result[0], path=next(paths)) for result in results)
    return [[file for _ in layout.pieces if (file := next(written))] for layout, _ in tables]


def _require_room(job: Job, tables: Tables, base: Manifest) -> None:
    for name, worker in product(lookup_tables(tables), job.workers):
        require_room(name, to_pin(base.tables | tables, {}), worker.address, worker.cache_bytes)
