"""Scratch folders on a file system. A lock tells that a job is running, and the next job removes a killed one's."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from geodist.errors import explained


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    folder = parent / uuid.uuid4().hex
    with ExitStack() as cleanup:
        with explained(f"Cannot write to {parent}", OSError):
            parent.mkdir(exist_ok=True)
            # The guard keeps a sweep from meeting a lock file that its job has made but not yet locked.
            with FileLock(parent / "guard"):
                _sweep(parent)
                cleanup.enter_context(_removing(folder))
            folder.mkdir()
        yield folder


def running_jobs(parent: Path) -> set[str]:
    """The names of the folders that are in use. Those of killed jobs are removed."""
    parent.mkdir(exist_ok=True)
    with FileLock(parent / "guard"):
        _sweep(parent)
        return _jobs(parent)


@contextmanager
def _removing(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, then remove both. The system releases the lock of a process that dies."""
    lock = folder.with_suffix(".lock")
    held = FileLock(lock, blocking=False, thread_local=False)  # A task may make the folder that its job removes.
    held.acquire()
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        held.release()
        lock.unlink(missing_ok=True)


def _jobs(parent: Path) -> set[str]:
    return {entry.stem for entry in parent.iterdir()} - {"guard"}


def _sweep(parent: Path) -> None:
    for job in _jobs(parent):
        with suppress(Timeout, PermissionError), _removing(parent / job):
            pass
