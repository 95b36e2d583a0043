"""A database: its tables, its versions and its workers."""

import os
import tempfile
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from dask.utils import parse_bytes

from geodist.api.checks import DEFAULT_TIMEOUT, check_timeout, checked, listed
from geodist.api.cursor import Cursor
from geodist.api.table import Table, as_plan, as_region
from geodist.errors import GeodistError, explained
from geodist.execution.calls import functions, zones
from geodist.execution.calls.status import Status, status
from geodist.execution.cursors.reader import PageReader
from geodist.execution.executor import Executor, Policy
from geodist.execution.local import LocalExecutor
from geodist.execution.session import Session
from geodist.execution.writes.commits import drop_table
from geodist.formats.options import ReadOptions
from geodist.geometry.crs import crs_name
from geodist.ingest.report import LoadReport
from geodist.kernels.jit import compile_kernels
from geodist.listings import Listing
from geodist.partitioning.base import Partitioning, whole_number
from geodist.storage.catalog import Catalog
from geodist.storage.checking import CheckReport, check
from geodist.storage.history import History, read_history
from geodist.storage.stores.locations import open_store
from geodist.storage.vacuum import VacuumReport, vacuum

if TYPE_CHECKING:
    from distributed import Client

    from geodist.cluster.executor import ClusterExecutor
    from geodist.expressions.syntax import Params

_MAX_THREADS = 4096
_MAX_WORKERS = 4096


@checked
class Database:
    """Named tables in a folder or a bucket. `gd.connect` opens one, and `db[name]` gives a table.

    >>> "places" in db
    True
    >>> db["places"].count()
    4
    """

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
        """The names of the tables, in alphabetical order.

        >>> db.tables
        ['districts', 'kinds', 'places']
        """
        return sorted(self._catalog.newest().tables)

    def sql(self, text: str, params: "Params" = None) -> Table | None:
        """Run one SQL statement. A query gives a Table that has not run yet, and any other statement runs at once.

        Args:
            text: The statement.
            params: A list of values for `?`, or a dict for `$name`. After FROM or JOIN, a value may be a Table.

        >>> db.sql("SELECT name FROM places WHERE visitors > ?", [400]).to_arrow().to_pylist()
        [{'name': 'School'}]
        """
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
        """Store data as a table, in one commit, and return that table.

        Args:
            name: The table's name.
            data: A file, glob, URL, (Geo)DataFrame, Dask frame, Arrow table or stream, or Table.
            partition: How to divide the rows among slots. By default a Table keeps its partitioning by key, other
                spatial data gets `gd.AdaptiveGrid()`, and the rest `gd.RoundRobin()`.
            region: Keep only the rows that meet it. It is a box (xmin, ymin, xmax, ymax) or shapely geometry in the
                data's CRS, or a GeoDataFrame, file or table with its own.
            margin: A distance, such as "2 km", by which to widen the region.
            cut: Cut the rows at the region's edge. By default they are kept whole.
            replace: Replace a table of that name.
            layer: The layer or sheet to read.
            columns: The columns to keep. The geometry is always kept.
            encoding: The encoding of the file's text.
            crs: The data's CRS, if it names none.
            to_crs: A CRS to transform into.
            geometry: One or more columns of WKB or WKT to read as geometry. Spatial operations use the first.
            x, y: Two columns of coordinates to make points from.
            delimiter, decimal: The marks between the cells of a CSV file, and before the fraction of a number.
            skip_rows: The number of rows above the header of a CSV file or sheet.
            as_text: The columns of a CSV file or sheet to keep as text, such as postcodes.

        >>> stops = pd.DataFrame({"stop": ["Zoo", "Park"], "lon": [7.47, 7.48], "lat": [51.47, 51.49]})
        >>> db.create_table("stops", stops, x="lon", y="lat", crs=4326).count()
        2
        """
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
        """Store each layer of an OpenStreetMap extract as a table, in one commit, and return a report.

        Features without geometry are left out.

        Args:
            source: The path or URL of an .osm.pbf file, or of a zip or folder of shapefiles.
            layers: The names of the layers to load. By default, all.
            partition: The partitioning that all the tables share. By default, `gd.AdaptiveGrid()`.
            region, margin, cut, replace, encoding, crs, to_crs: As in `create_table`.

        >>> report = db.load_osm("town", layers=["buildings"], region=(7.4, 51.45, 7.5, 51.55))
        >>> report["buildings"].kept == db["buildings"].count()
        True
        """
        from geodist.ingest import areas, loading

        area = areas.Area.of(as_region(region), margin, cut)
        options = ReadOptions(encoding=encoding, crs=crs, to_crs=to_crs)
        return loading.load_osm(self._session, source, area, layers, partition, replace, options)

    def drop_table(self, name: str) -> None:
        """Remove a table. Its files stay for the earlier versions, until `vacuum` removes those.

        Args:
            name: The table's name.

        >>> db.drop_table("kinds")
        """
        drop_table(self._session, name)

    # The database and its versions.

    @property
    def path(self) -> Path | str:
        """The database's folder, or its URL as text.

        >>> db.path.name
        'town.geodist'
        """
        return self._session.catalog.path

    def close(self) -> None:
        """Close the database, as the end of a `with` block does.

        A temporary database is deleted. A cluster or client that you brought keeps running.

        >>> db.close()
        """
        self._session.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all changes in a `with` block at its end, or none of them if it raises.

        This thread sees its changes at once, on the version with which the block began. If another writer has changed
        a table that the block both read and changed, its end raises `gd.ConflictError`.

        >>> with db.transaction():
        ...     shops = db.create_table("shops", places.filter("kind = 'shop'"))
        ...     moved = places.delete("kind = 'shop'")
        """
        with self._catalog.transaction():
            yield
            self._session.require_open()
        self._session.after_commit()

    @property
    def version(self) -> int:
        """The number of the present version. Each commit adds one, and `gd.connect(version=)` reads an earlier one.

        >>> db.version
        3
        """
        return self._catalog.newest().version

    def history(self) -> History:
        """The versions that can be read, oldest first, each with its `version`, `time`, `operation` and `tables`.

        >>> db.history()[-1].operation
        'create_table'
        """
        return read_history(self._catalog)

    def vacuum(
        self, *, keep_days: float | None = None, keep_versions: int | None = None, dry_run: bool = False
    ) -> VacuumReport:
        """Remove old versions, the files that only they need, and what killed writers left. It returns a report.

        The newest version stays, as does all that a running query, cursor, writer or `version=` connection needs.

        Args:
            keep_days: The days of history to keep. With neither this nor `keep_versions`, it is 7.
            keep_versions: The number of versions to keep.
            dry_run: Only report what would be removed.

        >>> db.vacuum(keep_versions=1).oldest_version
        3
        """
        return vacuum(self._catalog, keep_days, keep_versions, dry_run)

    def check(self) -> CheckReport:
        """Read every file of the present version, compare it with its checksums, and report the `problems`.

        >>> db.check().ok
        True
        """
        with self._session.job() as job:
            return check(self._catalog, lambda calls: job.run_all(calls, "check"))

    # Workers.

    @property
    def client(self) -> "Client":
        """The Dask client. An embedded database starts a cluster in this process for it, and from then on runs there.

        >>> db.client.submit(sum, [1, 2]).result()
        3
        """
        return self._cluster().client

    @property
    def dashboard_link(self) -> str:
        """The address of Dask's dashboard, which has a geodist page. It starts a cluster as `client` does.

        >>> db.dashboard_link
        'http://127.0.0.1:...'
        """
        return self._cluster().dashboard_link

    def status(self) -> Status:
        """What each worker holds: its zones, its cursors, and its tables with their bytes, loads and hits.

        >>> [worker.cursors for worker in db.status().workers.values()]
        [0]
        """
        return status(self._session)

    def measure_speeds(self, probe: Callable[[], object] | None = None) -> dict[str, float]:
        """Time each worker, and from now on give faster ones more slots. It returns their speeds against the median.

        Args:
            probe: A function of no arguments to time. By default, some standard work.

        >>> list(db.measure_speeds().values())
        [1.0]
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
        """Call a function on the workers, once for each argument, and return the results in that order.

        Args:
            function: It takes one argument. If it raises `gd.NotHere`, the call moves to another worker. If it yields
                frames, its result is a Cursor.
            args: A list of arguments.
            workers: The address at which all calls must run, or a list with one for each argument.
            timeout: The seconds for which such a cursor may be idle, or None for no limit.
            idempotent: Whether a call may safely run on several workers at once.

        >>> db.call(lambda n: n * n, [1, 2, 3])
        [1, 4, 9]
        """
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
        """A dict from the name of each zone to the addresses of the workers that hold it.

        >>> list(db.zones)
        ['north']
        """
        return zones.holders(self._session)

    def zone_hosts(self, names: Iterable[str], *, load: Callable[[str], object] | None = None) -> list[str | None]:
        """The address of the worker that holds each zone, or None if there is none.

        Args:
            names: A list of the zones' names.
            load: A function that makes a missing zone, on the worker with the fewest. It takes the name, and returns a
                dict or fills `gd.zone(name)`. It may raise `gd.NotHere`.

        >>> workers = db.zone_hosts(["south"], load=lambda name: {"taxis": 5})
        >>> db.call(lambda name: gd.zone(name)["taxis"], ["south"], workers=workers)
        [5]
        """
        return zones.zone_hosts(self._session, listed("zone_hosts takes a list of names", names), load)

    def read_zone(self, name: str, keys: Iterable[Hashable] | None = None) -> dict[str, dict[Hashable, Any]]:
        """Copy a zone's values from each worker that holds it, as a dict by the workers' addresses.

        Args:
            name: The zone's name.
            keys: The keys to copy. By default, all.

        >>> list(db.read_zone("north").values())
        [{'taxis': 3}]
        """
        return zones.read_zone(self._session, name, None if keys is None else listed("keys= takes a list", keys))

    def drop_zone(self, name: str) -> None:
        """Remove a zone from every worker.

        Args:
            name: The zone's name.

        >>> db.drop_zone("north")
        """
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


def connect(
    path: str | os.PathLike[str] | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    cluster: Any = None,
    dashboard: bool = False,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    create: bool = True,
    version: int | None = None,
    replicas: int = 1,
    standby: int = 0,
    redundancy: int = 1,
) -> Database:
    """Open a database, or create it.

    Args:
        path: A folder, or a URL such as "s3://bucket/prefix". With none, the database is temporary.
        storage_options: Options for s3fs, which add to the AWS settings.
        cluster: A Dask client, cluster, scheduler address or cluster file. By default the database is embedded: its
            work runs on threads in this process.
        dashboard: Start Dask's dashboard.
        memory_limit: A size for each worker process, such as "8 GB". Half holds cached columns, and tasks fit the rest.
        threads: The number of threads of an embedded database.
        create: Create the database if it does not exist.
        version: Open this earlier version, which can only be read.
        replicas: On a cluster, the number of workers that keep each cached slot in memory.
        standby: On a cluster, the number of workers that stay idle until another fails.
        redundancy: On a cluster, the number of workers that run each task at once: 1, 2 or 4.

    >>> with gd.connect("new.geodist", memory_limit="2 GB") as new:
    ...     new.tables
    []
    """
    if cluster is not None and threads is not None:
        raise GeodistError("threads= applies only to an embedded database; a cluster has its own threads.")
    policy = _policy(replicas, standby, redundancy)
    if cluster is None and policy != Policy():
        raise GeodistError("replicas=, standby= and redundancy= need a cluster=; an embedded database has one worker.")
    threads = None if threads is None else whole_number("threads", threads, _MAX_THREADS)
    with explained("memory_limit is a number of bytes or a size such as '8 GB'", ValueError, AttributeError):
        limit = None if memory_limit is None else whole_number("memory_limit", parse_bytes(memory_limit), 2**63)

    temporary = tempfile.TemporaryDirectory(prefix="geodist-") if path is None else None
    store = open_store(temporary.name if temporary else path, storage_options)
    catalog = Catalog(store, may_create=(create and version is None) or path is None)
    compile_kernels()  # Here, so that worker processes on this machine find them compiled.
    executor: Executor
    if cluster is None:
        executor = LocalExecutor(store, limit, threads)
    else:
        from geodist.cluster.executor import ClusterExecutor

        executor = ClusterExecutor.joining(cluster, catalog, limit, policy)
    database = Database(Session(catalog, executor, temporary, version))
    if dashboard:
        database._cluster().show_dashboard()
    return database


def _policy(replicas: int, standby: int, redundancy: int) -> Policy:
    if type(redundancy) is not int or redundancy not in (1, 2, 4):
        raise GeodistError(f"redundancy is 1, 2 or 4, not {redundancy!r}.")
    standby = whole_number("standby", standby, _MAX_WORKERS, least=0)
    return Policy(whole_number("replicas", replicas, _MAX_WORKERS), standby, redundancy)
