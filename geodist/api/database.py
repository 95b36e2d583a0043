"""A database and its catalog."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from geodist.api.checks import checked
from geodist.api.database_loading import Loading
from geodist.api.database_workers import Workers
from geodist.api.table import Table
from geodist.execution.session import Session
from geodist.geometry.crs import crs_name
from geodist.listings import Listing
from geodist.storage.catalog import Catalog
from geodist.storage.checking import CheckReport, check
from geodist.storage.history import History, read_history
from geodist.storage.manifest import Manifest, Tables
from geodist.storage.vacuum import VacuumReport, vacuum

if TYPE_CHECKING:
    from geodist.expressions.syntax import Params


@checked
class Database(Loading, Workers):
    """Named tables in a folder or a bucket. Make one with `connect`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __repr__(self) -> str:
        return f"<geodist.Database at {self.path}>"

    def __str__(self) -> str:
        return self._listing().text()

    def _repr_html_(self) -> str:
        return self._listing().html()

    def _listing(self) -> Listing:
        version = self._catalog.newest()
        rows = [
            (name, table.rows, crs_name(table.schema.crs) if table.schema.geometry else "", str(table.partitioning))
            for name, table in sorted(version.tables.items())
        ]
        title = f"geodist.Database at {self.path}, version {version.version}"
        return Listing(title, [("table", "rows", "CRS", "partitioning"), *rows])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """A temporary database is deleted. A cluster or client that the user brought keeps running."""
        self._session.close()

    @property
    def path(self) -> Path | str:
        """The database's folder, or its URL as text."""
        return self._session.catalog.path

    @property
    def tables(self) -> list[str]:
        """Their names, in order. `db[name]` gives one."""
        return sorted(self._catalog.newest().tables)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __getitem__(self, name: str) -> Table:
        return Table(self._session, self._session.scan(name))

    def drop_table(self, name: str) -> None:
        """Its files stay until a vacuum."""

        def without(base: Manifest) -> Tables:
            self._catalog.table(name, base)
            return {other: table for other, table in base.tables.items() if other != name}

        with self._catalog.transaction() as transaction:
            transaction.apply("drop_table", without)
        self._session.after_commit()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all changes in a `with` block at its end, or none if it raises.

        This thread sees them at once, on the version with which the block began. If another writer has changed a
        table that the block both read and changed, its end raises ConflictError.
        """
        with self._catalog.transaction():
            yield
            self._session.require_open()
        self._session.after_commit()

    @property
    def version(self) -> int:
        """The number that `connect(version=)` takes to read the database as it is now."""
        return self._catalog.newest().version

    def history(self) -> History:
        """The versions that can be read, oldest first, each with `version`, `time`, `operation` and `tables`."""
        return read_history(self._catalog)

    def vacuum(
        self, *, keep_days: float | None = None, keep_versions: int | None = None, dry_run: bool = False
    ) -> VacuumReport:
        """Remove old versions, the files that only they need, and what killed writers left.

        It keeps the last 7 days of history, unless told to keep other days or a number of versions. The newest version
        always stays, as does all that a running query, cursor, writer or `version=` connection needs.
        """
        return vacuum(self._catalog, keep_days, keep_versions, dry_run)

    def check(self) -> CheckReport:
        """Read every file of the present version on the workers, and compare it with its checksums."""
        with self._session.job() as job:
            return check(self._catalog, lambda calls: job.run_all(calls, "check"))

    def sql(self, text: str, params: "Params" = None) -> Table | None:
        """A query gives a lazy Table; any other statement runs at once. `params` fills `?` or `$name`."""
        from geodist.api.statements.running import run_statement

        return run_statement(self._session, text, params)

    @property
    def _catalog(self) -> Catalog:
        self._session.require_open()
        return self._session.catalog
