"""Runs plans into slot files, and commits them as tables."""

import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from geodist.cluster.job import Job, draining
from geodist.cluster.shuffle import Shuffle
from geodist.errors import GeodistError, explained
from geodist.geometry.extents import meet, union
from geodist.geometry.schema import Schema
from geodist.operators.regions import KeepUnlessHomeIn
from geodist.operators.sinks import WriteSlotFile
from geodist.partitioning.base import Partitioning
from geodist.plan.layout import Layout, arranged
from geodist.plan.lowering import lower
from geodist.plan.nodes import Node, Scan
from geodist.plan.rules import optimize
from geodist.storage.folder import Folder, Tables, sync_folder
from geodist.storage.manifest import Manifest, StoredTable
from geodist.storage.slot_files import SlotFile

Check = Callable[[Manifest], None]


def write_tables(
    job: Job, folder: Folder, plans: Mapping[str, Node], partitioning: Partitioning, operation: str, check: Check
) -> Tables:
    """Store all plans under one partitioning, in one commit, if `check` accepts the version that it follows."""
    layouts = _partition(job, list(plans.values()), partitioning)
    schemas = [plan.schema for plan in plans.values()]
    tables = {
        name: StoredTable(schema, layouts[0].partitioning or partitioning, tuple(files))
        for name, schema, files in zip(
            plans, schemas, _write(job, list(zip(layouts, schemas, strict=True))), strict=True
        )
    }
    _commit(job, folder, tables, operation, check)
    return tables


def replace_slot(job: Job, scan: Scan, slot: int, rows: Node) -> None:
    """Other slots keep their files, except those that hold copies of the old rows."""
    table, schema = scan.table, scan.schema
    by_value = bool(table.partitioning.needs(schema))
    [new] = _partition(job, [rows], table.partitioning if by_value else replace(table.partitioning, slots=1))
    if not by_value:
        new = replace(
            new, pieces=[piece._replace(slot=slot) for piece in new.pieces], slots=table.partitioning.slot_count
        )
    if strays := [piece for piece in new.home if piece.slot != slot]:
        raise GeodistError(
            f"{sum(piece.rows for piece in strays):,} of the rows do not belong in slot {slot} under "
            f"{table.partitioning}; some belong in slot {strays[0].slot}. Nothing was changed."
        )
    old = lower(scan, frozenset(schema.names), Shuffle(job))
    extent = union(piece.extent for piece in old.home if piece.slot == slot)
    stale = [file.copies and file.slot != slot and meet(file.extent, extent) for file in table.files]
    thinned = old.then(
        KeepUnlessHomeIn(table.partitioning, schema, slot), "", [p for p, s in zip(old.pieces, stale, strict=True) if s]
    )
    [written] = _write(job, [(replace(new, pieces=[*new.pieces, *thinned.pieces]), schema)])
    kept = [f for f, s in zip(table.files, stale, strict=True) if not s and (f.copies or f.slot != slot)]
    files = tuple(sorted([*kept, *written], key=lambda file: (file.slot, file.copies)))

    def check(base: Manifest) -> None:
        if scan.folder.table(scan.name, base).files != table.files:
            raise GeodistError(f"Another writer changed {scan.name!r} meanwhile. Nothing was changed; try again.")

    _commit(job, scan.folder, {scan.name: replace(table, files=files)}, "put", check)


def _partition(job: Job, plans: list[Node], partitioning: Partitioning) -> list[Layout]:
    for plan in plans:
        partitioning.needs(plan.schema)
    shuffle = Shuffle(job)
    inputs = [(lower(optimize(plan, False), frozenset(plan.schema.names), shuffle), plan.schema) for plan in plans]
    layouts = shuffle.repartition(inputs, partitioning)
    return [arranged(layout, plan.schema) for layout, plan in zip(layouts, plans, strict=True)]


def _write(job: Job, tables: Sequence[tuple[Layout, Schema]]) -> list[list[SlotFile]]:
    """Files are written in the scratch folder and moved last, so a job that is killed leaves none in `data`."""
    work, folders = [], set()
    for layout, schema in tables:
        home = f"data/{uuid.uuid4().hex}"  # A table's name is never part of a path.
        seen: Counter[tuple[int, bool]] = Counter()
        for piece in layout.pieces:
            folders.add(folder := f"{home}/{'copies' if piece.copies else 'home'}")
            path = f"{folder}/slot-{piece.slot:05}-{seen[piece.slot, piece.copies]}.parquet"
            seen[piece.slot, piece.copies] += 1
            work.append(draining(piece, layout, WriteSlotFile(schema, job.scratch, path, piece.slot, piece.copies)))
    with explained(f"Cannot write to {job.scratch}", OSError):
        for folder in folders:
            (job.scratch / folder).mkdir(parents=True)
    written = iter(job.run("write", work))
    return [[file for _ in layout.pieces if (file := next(written))] for layout, _ in tables]


def _commit(job: Job, folder: Folder, tables: Tables, operation: str, check: Check) -> None:
    data, homes = folder.path / "data", list(job.scratch.glob("data/*"))
    with explained(f"Cannot write to {folder.path}", OSError):
        data.mkdir(exist_ok=True)
        for home in homes:
            for directory in (*home.iterdir(), home):
                sync_folder(directory)
            home.rename(data / home.name)
        sync_folder(data)
        sync_folder(folder.path)

    def change(base: Manifest) -> Tables:
        try:
            check(base)
        except GeodistError:
            for home in homes:
                shutil.rmtree(data / home.name, ignore_errors=True)
            raise
        return base.tables | tables

    folder.commit(operation, change)
