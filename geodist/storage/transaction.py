"""Changes that wait for one commit, and the files that they wrote."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from geodist.errors import ConflictError, GeodistError, explained
from geodist.storage.manifest import Manifest, Tables, changed_tables, dump_manifest
from geodist.storage.stores.base import Release
from geodist.storage.versions import Versions

Change = Callable[[Manifest], Tables]


class Transaction:
    """Each change is applied at once to a snapshot, and at the commit to the version that is then the newest."""

    def __init__(self, versions: Versions) -> None:
        self.is_open = True
        self.read: set[str] = set()  # The tables on whose rows the changes may depend.
        self._store = versions.store
        self._versions = versions
        self._changes: list[tuple[str, Change]] = []
        self._homes: list[str] = []
        self._tried: int | None = None
        self._shown: tuple[Manifest, int] | None = None
        self._users = 1
        self._lock = threading.Lock()
        with ExitStack() as cleanup:
            # First, so that a writer whose scratch folder is still its own has also held its version all along.
            self._scratch = cleanup.enter_context(self._store.scratch()).path
            self._base, release = versions.hold_newest()
            cleanup.callback(release)
            cleanup.callback(self._remove_unused)
            self._cleanup = cleanup.pop_all()
        self.view = self._base

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    def new_home(self) -> str:
        """A folder for slot files. It is named after the scratch folder, which keeps a vacuum away from it."""
        home = f"data/{Path(self._scratch).name}-{len(self._homes)}"
        self._homes.append(f"{self._store.root}/{home}")
        return home

    def apply(self, operation: str, change: Change) -> None:
        self.view = replace(self.view, tables=change(self.view))
        self._changes.append((operation, change))

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        view, changes = self.view, len(self._changes)
        try:
            yield
        except BaseException:
            self.view, self._changes = view, self._changes[:changes]
            raise

    def commit(self) -> None:
        operation = ", ".join(dict.fromkeys(operation for operation, _ in self._changes))
        at_stake = self.read.intersection(changed_tables(self._base.tables, self.view.tables))
        while True:
            newest = result = self._versions.newest()
            if clashes := sorted(at_stake.intersection(changed_tables(self._base.tables, newest.tables))):
                raise conflict(clashes[0])
            for _, change in self._changes:
                result = replace(result, tables=change(result))
            self._tried = newest.version + 1
            if self._versions.publish(newest, operation, result.tables, self._scratch):
                return

    def hold(self) -> tuple[int, Release]:
        """Keep its files for a job, which may outlive it. Workers find its changes under a negative version."""
        if self.has_changes and (self._shown is None or self._shown[0] is not self.view):
            version = -2 - secrets.randbits(62)
            path = f"{self._scratch}/{version}.json"
            with explained(f"Cannot write to {self._scratch}", OSError), self._store.writing(path) as file:
                file.write(dump_manifest(self.view))
            self._shown = self.view, version
        with self._lock:
            self._users += 1
        return self._shown[1] if self._shown and self.has_changes else self._base.version, self.release

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            is_last = not self._users
        if is_last:
            self._cleanup.close()

    def _remove_unused(self) -> None:
        """An interrupt may come just after the commit, so the manifest says what stays. A vacuum gets what is left."""
        store = self._store
        if not self._homes or store.is_in_doubt(self._scratch):
            return
        with suppress(OSError, GeodistError):
            used: set[str] = set()
            if self._tried is not None:
                with suppress(FileNotFoundError):
                    used.update(f"{store.root}/{path}" for path in self._versions.file_paths(self._tried))
            written = {path for files in store.each(store.sizes, self._homes) for path in files}
            store.remove(written - used, self._homes)


def conflict(table: str) -> ConflictError:
    return ConflictError(f"Another writer changed the table {table!r} meanwhile. Nothing was changed; try again.")
