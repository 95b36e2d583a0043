"""A database's folder: opening it, the version that a caller sees, and committing the next."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from numbers import Integral
from pathlib import Path
from typing import TypeVar

from geodist.errors import ConflictError, GeodistError, explained, unknown
from geodist.storage.manifest import Manifest, StoredTable, load_manifest
from geodist.storage.stores.base import OWN_FOLDER, Release, Store
from geodist.storage.transaction import Transaction
from geodist.storage.versions import NOTHING, Versions

T = TypeVar("T")

_MOST_REPEATS = 8


class Catalog:
    def __init__(self, store: Store, may_create: bool = True) -> None:
        """Open the database in the store, or create one if nothing is there."""
        self.store = store
        self.path = Path(store.root) if store.is_mounted else store.root
        self.versions = Versions(store)
        self._past: Manifest | None = None
        self._transaction: ContextVar[Transaction | None] = ContextVar("geodist_transaction", default=None)
        self._turn = store.turns("commit")
        with explained(f"Cannot open a database at {self.path}", OSError):
            # An empty _geodist folder is left by a creation that was killed or is still under way.
            foreign = may_create and any(name != OWN_FOLDER for name in store.names(store.root))
            if may_create and not self.versions.numbers():
                if foreign:
                    raise GeodistError(f"{self.path} is not a geodist database: it has other files and no manifest.")
                with store.founding():
                    self.versions.publish(NOTHING, "create", {}, self.versions.folder)
        self.newest()

    @property
    def open_transaction(self) -> Transaction | None:
        """The calling thread's."""
        transaction = self._transaction.get()
        return transaction if transaction and transaction.is_open else None

    @property
    def view(self) -> object:
        """Equal for all connections in which the caller sees the same version."""
        return self.open_transaction or self._past or self.store.root

    def newest(self) -> Manifest:
        """What the caller sees: its transaction's changes, the past version that was asked for, or the last commit."""
        transaction = self.open_transaction
        return transaction.view if transaction else self.committed()

    def committed(self) -> Manifest:
        return self._past or self.versions.newest()

    def at(self, version: int) -> Manifest:
        """A version that a job holds."""
        if (newest := self.committed()).version == version:
            return newest
        with explained(f"Version {version} of the database at {self.path} is missing or unreadable", OSError):
            for job in self.store.names(self.store.scratch_parent) if version < 0 else ():
                path = f"{self.store.scratch_parent}/{job}/{version}.json"
                with suppress(FileNotFoundError, NotADirectoryError):
                    return load_manifest(self.store.read(path), path)
            return self.versions.read(version)

    def table(self, name: str, manifest: Manifest | None = None) -> StoredTable:
        tables = (manifest or self.newest()).tables
        if not isinstance(name, str) or name not in tables:
            raise unknown("table", name, sorted(tables))
        return tables[name]

    def stay_at(self, version: int) -> Release:
        """From now on show only this version, and hold it."""
        if isinstance(version, bool) or not isinstance(version, Integral):
            raise GeodistError(f"version= takes a number from db.history(), not {version!r}.")
        if not 0 <= version <= self.committed().version or not (release := self.versions.hold(version)):
            numbers = self.versions.numbers()
            why = " A vacuum has removed it." if 0 <= version < numbers[0] else ""
            raise GeodistError(f"There is no version {version}; {self.path} has {numbers[0]} to {numbers[-1]}.{why}")
        try:
            self._past = self.at(version)
        except GeodistError:
            release()
            raise
        return release

    def hold(self, version: int | None = None) -> tuple[int, Release]:
        """Keep vacuums from what the caller sees, or from a version that it holds already, and from all later ones."""
        if not self.open_transaction and version is not None and (release := self.versions.hold(version)):
            return version, release
        return self.hold_newest()[1:]

    def hold_newest(self) -> tuple[Manifest, int, Release]:
        """What the caller sees, and the number under which workers find it."""
        if transaction := self.open_transaction:
            return transaction.view, *transaction.hold()
        if self._past and (release := self.versions.hold(self._past.version)):
            return self._past, self._past.version, release
        manifest, release = self.versions.hold_newest()
        return self._past or manifest, manifest.version, release

    def require_writable(self) -> None:
        if self._past:
            raise GeodistError(f"This connection reads version {self._past.version}, and cannot change the database.")

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Commits at its end. Within another, it only takes back its own changes if it fails."""
        self.require_writable()
        if outer := self.open_transaction:
            with outer.savepoint():
                yield outer
            return
        transaction = Transaction(self.versions)
        self._transaction.set(transaction)
        try:
            yield transaction
            if transaction.has_changes:
                with explained(f"Cannot commit to the database at {self.path}", OSError), self._our_turn():
                    transaction.commit()
        finally:
            transaction.is_open = False
            self._transaction.set(None)
            transaction.release()

    def atomically(self, work: Callable[[Transaction], T]) -> T:
        """Do work that can be repeated. After a conflict it runs again while other commits wait."""
        try:
            with self.transaction() as transaction:
                return work(transaction)
        except ConflictError:
            if self.open_transaction:
                raise
        with explained(f"Cannot commit to the database at {self.path}", OSError):
            turn = self._turn(False)
        with turn:
            # In a bucket, a commit that was already on its way does not wait.
            for _ in range(_MOST_REPEATS):
                with suppress(ConflictError), self.transaction() as transaction:
                    return work(transaction)
            with self.transaction() as transaction:
                return work(transaction)

    def _our_turn(self) -> AbstractContextManager[object]:
        return self._turn(True)
