"""A database: its tables, its versions and its workers."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from geodist.api.checks import DEFAULT_TIMEOUT, check_timeout, checked, listed
from geodist.api.cursor import Cursor
from geodist.api.table import Table, as_plan, as_region
from geodist.errors import GeodistError
from geodist.execution.calls import functions, zones
from geodist.execution.calls.status import Status, status
from geodist.execution.cursors.reader import PageReader
from geodist.execution.session import Session
from geodist.execution.writes.commits import drop_table
from geodist.formats.options import ReadOptions
from geodist.geometry.crs import crs_name
from geodist.ingest.report import LoadReport
from geodist.listings import Listing
from geodist.partitioning.base import Partitioning
from geodist.storage.catalog import Catalog
from geodist.storage.checking import CheckReport, check
from geodist.storage.history import History, read_history
from geodist.storage.vacuum import VacuumReport, vacuum

if TYPE_CHECKING:
    from distributed import Client

    from geodist.cluster.executor import ClusterExecutor
    from geodist.expressions.syntax import Params


@checked
class Database:
    def __init__(self, session: Session) -> None:
        self._session = session

    def __repr__(self) -> str:
        return f"<geodist.Database at {self.path}>"

    def __str__(self) -> str:
        return self._listing().text()

    def _repr_html_(self) -> str:
        return self._listing().html()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __getitem__(self, name: str) -> Table:
        return Table(self._session, self._session.scan(name))

    # Tables.

    @property
    def tables(self) -> list[str]:
        """Their names, in order. `db[name]` gives one."""
        return sorted(self._catalog.newest().tables)

    def sql(self, text: str, params: "Params" = None) -> Table | None:
        from geodist.api.statements.running import run_statement

        if isinstance(params, Mapping):
            params = {name: as_plan(value) for name, value in params.items()}
        elif isinstance(params, list | tuple):
            params = list(map(as_plan, params))
        plan = run_statement(self._session, text, params)
        return None if plan is None else Table(self._session, plan)

    def create_table(
        self,
        name: str,
        data: Any,
        *,
        partition: Partitioning | None = None,
        region: Any = None,
        margin: float | str | None = None,
        cut: bool = False,
        replace: bool = False,
        layer: str | None = None,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
        crs: Any = None,
        to_crs: Any = None,
        geometry: str | Sequence[str] | None = None,
        x: str | None = None,
        y: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        skip_rows: int | None = None,
        as_text: Sequence[str] | None = None,
    ) -> Table:
        from geodist.ingest import areas, loading

        options = ReadOptions(
            layer, columns, encoding, crs, to_crs, geometry, x, y, delimiter, decimal, skip_rows, as_text
        )
        area = areas.Area.of(as_region(region), margin, cut)
        loading.create_table(self._session, name, as_plan(data), partition, replace, options, area)
        return self[name]

    def load_osm(
        self,
        source: str | os.PathLike[str],
        *,
        region: Any = None,
        margin: float | str | None = None,
        cut: bool = False,
        layers: Sequence[str] | None = None,
        partition: Partitioning | None = None,
        replace: bool = False,
        encoding: str | None = None,
        crs: Any = None,
        to_crs: Any = None,
    ) -> LoadReport:
        from geodist.ingest import areas, loading

        area = areas.Area.of(as_region(region), margin, cut)
        options = ReadOptions(encoding=encoding, crs=crs, to_crs=to_crs)
        return loading.load_osm(self._session, source, area, layers, partition, replace, options)

    def drop_table(self, name: str) -> None:
        drop_table(self._session, name)

    # The database and its versions.

    @property
    def path(self) -> Path | str:
        """The database's folder, or its URL as text."""
        return self._session.catalog.path

    def close(self) -> None:
        """A temporary database is deleted. A cluster or client that the user brought keeps running."""
        self._session.close()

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

    # Workers.

    @property
    def client(self) -> "Client":
        return self._cluster().client

    @property
    def dashboard_link(self) -> str:
        return self._cluster().dashboard_link

    def status(self) -> Status:
        """What each worker holds: tables with their bytes, loads and hits, zones and cursors."""
        return status(self._session)

    def measure_speeds(self, probe: Callable[[], object] | None = None) -> dict[str, float]:
        """Time `probe()`, or some standard work, on each worker, and share out slots by the result from now on.

        Returns each worker's speed against the median.
        """
        if not (probe is None or callable(probe)):
            raise GeodistError(f"measure_speeds takes a function of no arguments, not {probe!r}.")
        return self._session.executor.measure_speeds(probe)

    def call(
        self,
        function: Callable[[Any], Any],
        args: Iterable[Any],
        *,
        workers: str | Iterable[str | None] | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        idempotent: bool = False,
    ) -> list[Any]:
        if not callable(function):
            raise GeodistError(f"call takes a function of one argument, not {function!r}.")
        arguments = listed("call takes a list of arguments, one for each call", args)
        given = [workers] * len(arguments) if isinstance(workers, str) else workers
        addresses = None if given is None else listed("workers= takes a list of addresses", given)
        results = functions.call(self._session, function, arguments, addresses, check_timeout(timeout), idempotent)
        return [Cursor(result) if isinstance(result, PageReader) else result for result in results]

    # Zones.

    @property
    def zones(self) -> dict[str, list[str]]:
        """The workers that hold each zone."""
        return zones.holders(self._session)

    def zone_hosts(self, names: Iterable[str], *, load: Callable[[str], object] | None = None) -> list[str | None]:
        return zones.zone_hosts(self._session, listed("zone_hosts takes a list of names", names), load)

    def read_zone(self, name: str, keys: Iterable[Hashable] | None = None) -> dict[str, dict[Hashable, Any]]:
        return zones.read_zone(self._session, name, None if keys is None else listed("keys= takes a list", keys))

    def drop_zone(self, name: str) -> None:
        """Drop it on every worker."""
        zones.drop_zone(self._session, name)

    # Private.

    @property
    def _catalog(self) -> Catalog:
        self._session.require_open()
        return self._session.catalog

    def _cluster(self) -> "ClusterExecutor":
        from geodist.cluster.executor import ClusterExecutor

        return cast(ClusterExecutor, self._session.leave_threads(ClusterExecutor.embedded))

    def _listing(self) -> Listing:
        version = self._catalog.newest()
        rows = [
            (name, table.rows, crs_name(table.schema.crs) if table.schema.geometry else "", str(table.partitioning))
            for name, table in sorted(version.tables.items())
        ]
        title = f"geodist.Database at {self.path}, version {version.version}"
        return Listing(title, [("table", "rows", "CRS", "partitioning"), *rows])
