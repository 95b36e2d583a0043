"""A database in a folder, on a file system with hard links and file locks."""

import os
import sys
import uuid
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from filelock import FileLock

from geodist.errors import explained
from geodist.storage.stores.base import OWN_FOLDER, R, Release, Scratch, Store, T, Turn
from geodist.storage.stores.scratch_folders import running_jobs, scratch_folder

if sys.platform != "win32":  # There, an open file cannot be removed, so to open a manifest is to hold it.
    import fcntl

_TURN_POLL_SECONDS = 0.003

_WORTH_MAPPING = 4 << 20


@dataclass(frozen=True, repr=False)
class LocalStore(Store):
    root: str

    is_mounted = True
    request_bytes = 16 << 10

    def names(self, folder: str) -> list[str]:
        try:
            return [entry.name for entry in Path(folder).iterdir()]
        except FileNotFoundError:
            return []

    def sizes(self, folder: str) -> dict[str, int]:
        sizes = {}
        for parent, _, names in os.walk(folder):
            for file in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):  # Its writer removed it as it ended.
                    sizes[f"{folder}/{file.relative_to(folder).as_posix()}"] = file.stat().st_size
        return sizes

    def stamp(self, path: str) -> Hashable:
        try:
            status = os.stat(path)  # noqa: PTH116 - Runs in each query, and Path costs more than stat.
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns

    def quick_size(self, path: str) -> int:
        return os.stat(path).st_size  # noqa: PTH116

    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def first_line(self, path: str) -> bytes:
        with Path(path).open("rb") as file:
            return file.readline()

    def span(self, path: str, start: int, stop: int) -> pa.Buffer:
        # Touching a mapped page can make megabytes around it resident, and a shuffle reads a little of many files.
        with pa.memory_map(path) if stop - start >= _WORTH_MAPPING else pa.OSFile(path) as file:
            file.seek(start)
            return file.read_buffer(stop - start)

    def opened(self, path: str, ends: Sequence[int], parts: Collection[int]) -> pa.NativeFile:
        return pa.OSFile(path)

    def fetched(self, path: str, folder: Path) -> Path:
        return Path(path)

    def each(self, call: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return list(map(call, items))

    def writing(self, path: str) -> pa.NativeFile:
        return pa.OSFile(path, "wb")

    def stage(self, scratch: str, relative: str, content: pa.Buffer) -> str:
        """In the scratch folder, so that a job that is killed leaves no file in `data`."""
        write_synced(Path(scratch, name := uuid.uuid4().hex), content)
        return name

    def place(self, scratch: str, staged: Mapping[str, str]) -> list[str]:
        folders, data = {Path(scratch, relative).parent for relative in staged}, Path(self.root, "data")
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        for relative, name in staged.items():
            Path(scratch, name).rename(Path(scratch, relative))
        data.mkdir(exist_ok=True)
        for home in {folder.parent for folder in folders}:
            for directory in (*home.iterdir(), home):
                _sync_folder(directory)
            home.rename(data / home.name)
        _sync_folder(data)
        _sync_folder(data.parent)
        return list(staged)

    @contextmanager
    def founding(self) -> Iterator[None]:
        root = Path(self.root)
        (root / OWN_FOLDER).mkdir(parents=True, exist_ok=True)
        yield
        _sync_folder(root)
        _sync_folder(root.parent)

    def publish(self, path: str, content: bytes, scratch: str) -> bool:
        manifest, draft = Path(path), Path(scratch, f"{uuid.uuid4().hex}.draft")
        try:
            write_synced(draft, content)
            if not _link(draft, manifest):
                return False
        finally:
            draft.unlink(missing_ok=True)
        with explained(f"Version {int(manifest.stem)} is committed, but may not survive a power cut", OSError):
            _sync_folder(manifest.parent)
        return True

    def is_in_doubt(self, scratch: str) -> bool:
        return False

    def remove(self, paths: Collection[str], homes: Iterable[str]) -> None:
        for path in paths:
            Path(path).unlink(missing_ok=True)
        for home in map(Path, homes):
            for folder in (home / "home", home / "copies", home):
                with suppress(OSError):
                    folder.rmdir()

    def may_write(self) -> bool:
        return os.access(f"{self.root}/{OWN_FOLDER}", os.W_OK)

    def hold(self, manifest: str) -> Release | None:
        with suppress(FileNotFoundError), ExitStack() as held:
            descriptor = os.open(manifest, os.O_RDONLY)
            held.callback(os.close, descriptor)
            if sys.platform != "win32":
                fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.stat(manifest)  # noqa: PTH116 - A vacuum may have had the lock first.
            return held.pop_all().close
        return None

    def remove_unless_held(self, manifests: Sequence[str], patience: float, dry_run: bool) -> int:
        removed = 0
        with suppress(PermissionError if sys.platform == "win32" else BlockingIOError):
            for path in map(Path, manifests):
                with ExitStack() as claimed:
                    if sys.platform != "win32":
                        fcntl.flock(claimed.enter_context(path.open("r+b")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if not dry_run:
                        path.unlink()
                removed += 1
        _sync_folder(Path(self.root, OWN_FOLDER))  # No manifest may come back after a power cut without its files.
        return removed

    @contextmanager
    def scratch(self) -> Iterator[Scratch]:
        with scratch_folder(Path(self.scratch_parent)) as folder:
            yield Scratch(self, str(folder))

    def running_jobs(self, patience: float) -> set[str]:
        return running_jobs(Path(self.scratch_parent))

    def turns(self, purpose: str) -> Turn:
        lock = FileLock(Path(self.root, OWN_FOLDER, f"{purpose}.lock"))
        return lambda is_brief: lock.acquire(poll_interval=_TURN_POLL_SECONDS)

    def rest(self) -> None:
        """Nothing is kept."""


def write_synced(path: Path, content: pa.Buffer | bytes) -> None:
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _link(file: Path, name: Path) -> bool:
    """Whether the file now has this name too. Unlike a rename, a link fails if the name is taken."""
    try:
        name.hardlink_to(file)
    except OSError as error:
        # NFS repeats a request whose answer was lost, and so can report an error for a link that it has made.
        if file.stat().st_nlink > 1:
            return True
        if isinstance(error, FileExistsError):
            return False
        raise
    return True


def _sync_folder(path: Path) -> None:
    with suppress(PermissionError):  # Windows cannot open a folder, and needs no such sync.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
