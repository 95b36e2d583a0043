"""A job's private folder, which every worker can reach. It goes when the job ends, or later if the job was killed."""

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


@contextmanager
def _removing(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, then remove both. The system releases the lock of a process that dies."""
    lock = folder.with_suffix(".lock")
    held = FileLock(lock, blocking=False)
    held.acquire()
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        held.release()
        lock.unlink(missing_ok=True)


def _sweep(parent: Path) -> None:
    for job in {entry.stem for entry in parent.iterdir()} - {"guard"}:
        with suppress(Timeout, PermissionError), _removing(parent / job):
            pass
