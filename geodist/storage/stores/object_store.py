"""A database under a prefix in a bucket. A conditional put is the commit, and leases stand in for locks."""

import math
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache, partial
from itertools import pairwise, takewhile
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from geodist.errors import GeodistError, explained
from geodist.settings import settings
from geodist.storage.cache import Cache
from geodist.storage.stores.base import OWN_FOLDER, R, Release, Scratch, Store, T, Turn, runs
from geodist.storage.stores.bucket import Bucket, Taken
from geodist.storage.stores.leases import LEASE_SECONDS, Lease, Leases

_REQUESTS_AT_ONCE = 16
_PUT_ATTEMPTS = 3
_POLL_SECONDS = 0.1
# Turns only spare writers wasted work, so a killed one's can end soon.
_TURN_SECONDS = 3 * settings.lease_renewal_seconds
_FIRST_LINE_BYTES = 16 << 10

_fetched = Cache(limit=32 << 20)  # Runs of small parts, by path and offset. Their neighbours are often read next.


class ObjectStore(Store):
    is_mounted = False
    request_bytes = 2 << 20

    def __init__(self, root: str, options: Mapping[str, Any]) -> None:
        self.root = root
        self._bucket = Bucket(root, options)
        self._connection = uuid.uuid4().hex
        self._served: set[str] = set()  # On a worker: the clients' connections.
        with explained("storage_options= takes values that can be sent to workers", Exception):
            self._options = pickle.dumps(dict(sorted(options.items())))
        self._leases = Leases(self._bucket, f"{root}/{OWN_FOLDER}/leases")
        self._hold: Lease | None = None  # The latest.
        self._jobs: dict[str, Lease] = {}
        self._in_doubt: set[str] = set()
        self._refused = self._swept = -math.inf
        self._keeps_conditions = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.root, self._options, self._connection)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectStore) and (self.root, self._options) == (other.root, other._options)

    def __hash__(self) -> int:
        return hash(self.root)

    def names(self, folder: str) -> list[str]:
        return self._bucket.names(folder)

    def sizes(self, folder: str) -> dict[str, int]:
        return {path: entry.size for path, entry in self._bucket.entries(folder).items()}

    def stamp(self, path: str) -> Hashable:
        head = self._bucket.head(path)
        return None if head is None else (head.get("ETag"), head["LastModified"])

    def quick_size(self, path: str) -> None:
        return None

    def read(self, path: str) -> bytes:
        return self._bucket.read(path)

    def first_line(self, path: str) -> bytes:
        start = self._bucket.read(path, 0, _FIRST_LINE_BYTES)
        return b"".join((start if b"\n" in start else self.read(path)).partition(b"\n")[:2])

    def span(self, path: str, start: int, stop: int) -> pa.Buffer:
        def fetch() -> bytes:
            return _whole(self._bucket.read(path, start, stop), stop - start)

        return pa.py_buffer(_fetched.get((path, start), fetch, len) if stop - start <= self.request_bytes else fetch())

    @contextmanager
    def opened(self, path: str, ends: Sequence[int], parts: Collection[int]) -> Iterator[pa.NativeFile]:
        if len(parts) == len(ends):
            yield pa.BufferReader(_whole(self.read(path), ends[-1]))
            return
        content = np.zeros(ends[-1], np.uint8)  # Pages that are not filled take no memory.
        for start, stop in pairwise(runs(ends, self.request_bytes)):
            if any(start < ends[part] <= stop for part in parts):
                content[start:stop] = np.frombuffer(self.span(path, start, stop), np.uint8)
        try:
            yield pa.BufferReader(pa.py_buffer(content))
        except GeodistError:
            _fetched.drop(lambda key: key[0] == path)  # It is corrupt, and the user may restore it.
            raise

    def fetched(self, path: str, folder: Path) -> Path:
        self._bucket.download(path, file := folder / uuid.uuid4().hex)
        return file

    def each(self, call: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "geodist-requests") as pool:
            return list(pool.map(call, items))

    @contextmanager
    def writing(self, path: str) -> Iterator[pa.NativeFile]:
        with TemporaryDirectory(prefix="geodist-") as folder:  # It may be larger than memory.
            with pa.OSFile(str(draft := Path(folder, "draft")), "wb") as file:
                yield file
            self._bucket.upload(draft, path)

    def stage(self, scratch: str, relative: str, content: pa.Buffer) -> str:
        """Objects cannot be renamed, so they are written in their place. Attempts with equal bytes share one."""
        name, written = PurePosixPath(relative), content.to_pybytes()
        while not self._put_new(path := f"{self.root}/{relative}", written) and self.read(path) != written:
            relative = str(name.with_stem(f"{name.stem}-{uuid.uuid4().hex}"))
        return relative

    def place(self, scratch: str, staged: Mapping[str, str]) -> list[str]:
        """The transaction removes the other attempts as it ends."""
        return list(staged.values())

    def founding(self) -> AbstractContextManager[object]:
        return nullcontext()

    def publish(self, path: str, content: bytes, scratch: str) -> bool:
        self._require_conditions()
        if (lease := self._jobs.get(scratch)) and not lease.is_sound:
            raise OSError(
                f"this process was stopped or cut off for over {LEASE_SECONDS / 120:.0f} minutes, so a vacuum may have "
                "removed its files. Nothing was changed; try again"
            )
        self._in_doubt.add(scratch)  # Even after Ctrl-C the request goes on.
        try:
            is_ours = self._put_new(path, content)
        except PermissionError:
            self._in_doubt.discard(scratch)
            raise
        except OSError as error:
            version = int(PurePosixPath(path).stem)
            raise OSError(f"{error}. The history will tell whether this became version {version}") from None
        self._in_doubt.discard(scratch)
        return is_ours

    def is_in_doubt(self, scratch: str) -> bool:
        return scratch in self._in_doubt

    def remove(self, paths: Collection[str], homes: Iterable[str]) -> None:
        self._bucket.delete(paths)

    def may_write(self) -> bool:
        """As far as the last lease has shown."""
        return time.monotonic() - self._refused > LEASE_SECONDS

    def hold(self, manifest: str) -> Release | None:
        name, lease = PurePosixPath(manifest).name, self._hold
        if lease and lease.subject == f"hold-{name}" and self._leases.share(lease):
            return partial(self._leases.release, lease)
        try:
            lease = self._take(f"hold-{name}") if self.may_write() else None
        except PermissionError:
            lease = None
        if lease is None:  # Only the days that a vacuum keeps protect this reader.
            return (lambda: None) if self.stamp(manifest) else None
        with ExitStack() as undo:
            undo.callback(self._leases.drop, lease)
            # A vacuum tells its aim before it looks for holds, so at least one of us sees the other.
            while any(aim >= name for aim in self._subjects("remove-")):
                time.sleep(_POLL_SECONDS)
            if not self.stamp(manifest):
                return None
            undo.pop_all()
        self._hold = lease
        self.rest()
        return partial(self._leases.release, lease)

    def remove_unless_held(self, manifests: Sequence[str], patience: float, dry_run: bool) -> int:
        if not manifests:
            return 0
        self.rest()
        with self._leases.taken(f"remove-{PurePosixPath(manifests[-1]).name}") as aim:
            held = self._subjects("hold-", patience)
            free = list(takewhile(lambda path: PurePosixPath(path).name not in held, manifests))
            for path in () if dry_run else free:  # One by one, so that a failure leaves no gap.
                if not aim.is_sound:
                    raise OSError("this process was stopped or cut off for too long. Try again")
                self._bucket.delete([path])
        return len(free)

    @contextmanager
    def scratch(self) -> Iterator[Scratch]:
        with explained(f"Cannot write to {self.root}", OSError):
            lease = self._take("job")
        self._jobs[path := f"{self.scratch_parent}/{lease.id}"] = lease
        try:
            if time.monotonic() - self._swept > LEASE_SECONDS:
                with suppress(OSError):
                    self._sweep(0)
            yield Scratch(self, path)
        finally:
            del self._jobs[path]
            with suppress(OSError):
                self._bucket.delete(self.sizes(path))
            self._leases.abandon(lease) if self.is_in_doubt(path) else self._leases.drop(lease)
            _fetched.drop(lambda key: key[0].startswith(path))

    def running_jobs(self, patience: float) -> set[str]:
        self._sweep(patience)
        return {name for subject, name in self._leases.live(patience, removes_others=True) if subject == "job"}

    def turns(self, purpose: str) -> Turn:
        thread = threading.local()

        def turn(is_brief: bool) -> AbstractContextManager[object]:
            with ExitStack() as held:
                if not getattr(thread, "has_turn", False):
                    # Leases are named by when they were asked for, so writers go in about that order.
                    subject = f"{purpose}-{time.time_ns():020}"
                    if not is_brief:
                        held.enter_context(self._leases.taken(subject))
                        held.callback(setattr, thread, "has_turn", False)
                        thread.has_turn = True
                    last = f"{purpose}-~" if is_brief else subject
                    while any(
                        f"{purpose}-" < n < last and age < _TURN_SECONDS for n, age in self._leases.ages().items()
                    ):
                        time.sleep(_POLL_SECONDS)
                return held.pop_all()

        return turn

    def rest(self) -> None:
        self._leases.drop_idle()

    def _take(self, subject: str) -> Lease:
        try:
            lease = self._leases.take(subject)
        except PermissionError:
            self._refused = time.monotonic()
            raise
        self._refused = -math.inf
        return lease

    def _subjects(self, kind: str, patience: float = 0) -> set[str]:
        return {subject.removeprefix(kind) for subject, _ in self._leases.live(patience) if subject.startswith(kind)}

    def _sweep(self, patience: float) -> None:
        """In this order, since a job has its lease before it has any file."""
        self._swept, jobs = time.monotonic(), set(self.names(self.scratch_parent))
        for job in jobs and jobs - {name for _, name in self._leases.live(patience)}:
            self._bucket.delete(self.sizes(f"{self.scratch_parent}/{job}"))

    def _put_new(self, path: str, content: bytes) -> bool:
        """Whether the object is this call's. A put whose answer was lost is repeated, and then meets its own object."""
        token, attempts = uuid.uuid4().hex, _PUT_ATTEMPTS
        while True:
            try:
                self._bucket.put_new(path, content, writer=token)
                return True
            except PermissionError:
                raise
            except OSError:
                if head := self._bucket.head(path):
                    return token in head.get("Metadata", {}).values()
                if not (attempts := attempts - 1):
                    raise
            time.sleep(_POLL_SECONDS)

    def _require_conditions(self) -> None:
        if not self._keeps_conditions:
            with self._leases.taken("probe") as probe:
                try:
                    self._bucket.put_new(self._leases.path(probe), b"")
                except Taken:
                    self._keeps_conditions = True
                except OSError as error:
                    raise OSError(f"a put with If-None-Match, which commits need, failed: {error}") from None
                else:
                    raise OSError("the server ignores If-None-Match on a put, so commits could be lost")


def _unpickled(root: str, options: bytes, connection: str) -> ObjectStore:
    """A worker keeps its sockets from task to task, and reads its AWS settings again for each new connection."""
    store = _kept(root, options)
    if store._served and connection not in store._served:
        store._bucket = Bucket(root, pickle.loads(options))
    store._served.add(connection)
    return store


@lru_cache(maxsize=16)
def _kept(root: str, options: bytes) -> ObjectStore:
    store = ObjectStore(root, pickle.loads(options))
    # Stores that come back from here must equal their client's, and equal options may be pickled as other bytes.
    store._options = options
    return store


def _whole(content: bytes, size: int) -> bytes:
    if len(content) != size:
        raise OSError(f"the server has {len(content):,} bytes where {size:,} were written")
    return content
