"""Runs plans into slot files, and commits them as tables."""

import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from geodist.cluster.job import Job
from geodist.cluster.shuffle import Shuffle
from geodist.errors import explained
from geodist.operators.sinks import WriteSlotFile
from geodist.partitioning.base import Partitioning
from geodist.plan.layout import Layout
from geodist.plan.lowering import lower
from geodist.plan.nodes import Node
from geodist.plan.rules import prepare
from geodist.storage.folder import Folder, Tables, sync_folder
from geodist.storage.manifest import Manifest, StoredTable
from geodist.storage.slot_files import SlotFile


def write_tables(
    job: Job,
    folder: Folder,
    plans: Mapping[str, Node],
    partitioning: Partitioning,
    operation: str,
    check: Callable[[Manifest], None],
) -> Tables:
    """Store all plans under one partitioning, in one commit, if `check` accepts the version that it follows."""
    prepared = [prepare(plan) for plan in plans.values()]
    for plan in prepared:
        partitioning.check(plan.schema)
    shuffle = Shuffle(job)
    inputs = [(lower(plan, frozenset(plan.schema.names), shuffle), plan.schema) for plan in prepared]
    layouts = shuffle.repartition(inputs, partitioning)

    # Files are written in the scratch folder and moved last, so a job that is killed leaves none in `data`.
    # A table's name is never part of a path.
    homes = [f"data/{uuid.uuid4().hex}" for _ in layouts]
    paths = [_file_paths(home, layout) for home, layout in zip(homes, layouts, strict=True)]
    staged = {(job.scratch / path).parent for table in paths for path in table}
    with explained(f"Cannot write to {folder.path}", OSError):
        for directory in staged:
            directory.mkdir(parents=True)
    work = [
        (piece.operator, WriteSlotFile(plan.schema, job.scratch / path, job.scratch))
        for plan, layout, table in zip(prepared, layouts, paths, strict=True)
        for piece, path in zip(layout.pieces, table, strict=True)
    ]
    written = iter(job.run_each("write", work))
    tables = {}
    for name, plan, layout, table in zip(plans, prepared, layouts, paths, strict=True):
        files = tuple(
            SlotFile(path, piece.slot, piece.copies, piece.rows, piece.extent, piece.bytes, *next(written))
            for piece, path in zip(layout.pieces, table, strict=True)
        )
        assert layout.partitioning is not None
        tables[name] = StoredTable(plan.schema, layout.partitioning, files)

    filled = [home for home, table in zip(homes, paths, strict=True) if table]

    def change(base: Manifest) -> Tables:
        try:
            check(base)
        except Exception:
            for home in filled:
                shutil.rmtree(folder.path / home, ignore_errors=True)
            raise
        return base.tables | tables

    _promote(job.scratch, folder.path, filled, staged)
    folder.commit(operation, change)
    return tables


def _file_paths(home: str, layout: Layout) -> list[str]:
    seen: Counter[tuple[int, bool]] = Counter()
    paths = []
    for piece in layout.pieces:
        role, number = "copies" if piece.copies else "home", seen[piece.slot, piece.copies]
        paths.append(f"{home}/{role}/slot-{piece.slot:05}-{number}.parquet")
        seen[piece.slot, piece.copies] += 1
    return paths


def _promote(scratch: Path, database: Path, homes: list[str], staged: set[Path]) -> None:
    with explained(f"Cannot write to {database}", OSError):
        (database / "data").mkdir(exist_ok=True)
        for directory in {*staged, *(directory.parent for directory in staged)}:
            sync_folder(directory)
        for home in homes:
            (scratch / home).rename(database / home)
        sync_folder(database / "data")
        sync_folder(database)
