"""Brings a file or folder that only the client can see to where the workers can read it."""

import shutil
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

from geodist.errors import explained
from geodist.execution.executor import T
from geodist.execution.job import Job
from geodist.execution.workers.state import TaskContext


def shared(job: Job, path: Path) -> Path:
    """The path itself if every worker finds the same there, and otherwise a copy in the scratch folder.

    With no disk in common, only the client reads it.
    """
    if job.executor.config.is_embedded or not job.shares_disk or (sizes := _sizes(path)) is None:
        return path
    if all(seen == sizes for seen in views_of_workers(job, partial(_sizes, path)).values()):
        return path
    copy = job.disk / uuid.uuid4().hex / path.name
    with explained(f"Cannot copy {path} to {job.disk} for the workers", OSError):
        copy.parent.mkdir()
        if path.is_dir():
            # The folder may hold the database, and so this very copy.
            database = Path(job.executor.config.database.root)
            shutil.copytree(
                path, copy, ignore=lambda at, names: [n for n in names if Path(at, n).resolve() == database.resolve()]
            )
        else:
            shutil.copyfile(path, copy)
    return copy


def views_of_workers(job: Job, look: Callable[[TaskContext], T]) -> dict[str, T]:
    """A silent worker is taken to see what the others do. It is waited for only if none of them answers."""
    return job.executor.on_each(look, is_patient=False) or job.executor.on_each(look)


def _sizes(path: Path, task: TaskContext | None = None) -> dict[str, int] | None:
    try:
        files = filter(Path.is_file, path.iterdir()) if path.is_dir() else [path]
        return {file.name: file.stat().st_size for file in files}
    except OSError:
        return None
