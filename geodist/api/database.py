"""Opening a database, and its catalog."""

import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from dask.utils import parse_bytes

from geodist.api.report import LoadReport
from geodist.api.session import Session
from geodist.api.table import Table
from geodist.cluster.runner import Runner, ThreadRunner
from geodist.errors import GeodistError, explained
from geodist.kernels.jit import compile_kernels
from geodist.partitioning.base import Partitioning, whole_number
from geodist.plan.nodes import Scan
from geodist.storage.folder import Folder, Tables
from geodist.storage.manifest import Manifest

if TYPE_CHECKING:
    from distributed import Client

_MAX_THREADS = 4096


def connect(
    path: str | os.PathLike[str] | None = None,
    *,
    cluster: Any = None,
    dashboard: bool = False,
    memory_limit: int | str | None = None,
    threads: int | None = None,
) -> "Database":
    """Open the database in a folder, or create it. With no path it is temporary.

    Work runs on threads in this process, unless `cluster` is a Dask client, cluster or scheduler address. Up to half
    of `memory_limit`, such as "8 GB", holds resident columns in each worker process.
    """
    if not isinstance(path, str | os.PathLike | None) or "://" in str(path) or path == "":
        raise GeodistError(f"A database's path is a folder on a local or mounted file system, not {path!r}.")
    if cluster is not None and threads is not None:
        raise GeodistError("threads= applies only to an embedded database; a cluster has its own threads.")
    threads = None if threads is None else whole_number("threads", threads, _MAX_THREADS)
    with explained("memory_limit is a number of bytes or a size such as '8 GB'", ValueError, AttributeError):
        limit = None if memory_limit is None else whole_number("memory_limit", parse_bytes(memory_limit), 2**63)

    temporary = tempfile.TemporaryDirectory(prefix="geodist-") if path is None else None
    folder = Folder(Path(temporary.name if temporary else path or ""))
    compile_kernels()  # Here, so that worker processes on this machine find them compiled.
    runner: Runner
    if cluster is None:
        runner = ThreadRunner(limit, threads)
    else:
        from geodist.cluster.distributed_runner import DistributedRunner

        runner = DistributedRunner.joining(cluster, folder.manifests, limit)
    session = Session(folder, runner, temporary)
    if dashboard:
        session.distributed()
    return Database(session)


class Database:
    """Named tables in a folder. Make one with `connect`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __repr__(self) -> str:
        return f"<geodist.Database at {self.path}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """A temporary database is deleted. A cluster or client that the user brought keeps running."""
        self._session.close()

    @property
    def path(self) -> Path:
        return self._session.folder.path

    @property
    def client(self) -> "Client":
        """The Dask client. An embedded database starts a cluster in this process for it, and runs on that."""
        return self._session.distributed().client

    @property
    def dashboard_link(self) -> str:
        return self._session.distributed().dashboard_link

    @property
    def tables(self) -> list[str]:
        return sorted(self._folder.newest().tables)

    def __iter__(self) -> Iterator[str]:
        return iter(self.tables)

    def __getitem__(self, name: str) -> Table:
        return Table(self._session, Scan(self._folder, name, self._folder.table(name)))

    def drop_table(self, name: str) -> None:
        def without(base: Manifest) -> Tables:
            self._folder.table(name, base)
            return {other: table for other, table in base.tables.items() if other != name}

        self._folder.commit("drop_table", without)

    def load_osm(
        self,
        source: str | os.PathLike[str],
        *,
        region: Any = None,
        cut: bool = False,
        layers: Sequence[str] | None = None,
        partition: Partitioning | None = None,
        replace: bool = False,
        encoding: str | None = None,
        crs: Any = None,
    ) -> LoadReport:
        """Load the layers of an OSM extract, a zip or folder of shapefiles, on one tiling and in one commit.

        `region` is a box (xmin, ymin, xmax, ymax) or shapely geometry in the data's CRS, or a GeoDataFrame or file with
        its own. Features that intersect it are kept whole, unless `cut`. Features without geometry are left out.
        """
        from geodist.api import loading

        return loading.load_osm(self._session, source, region, cut, layers, partition, replace, encoding, crs)

    def create_table(
        self,
        name: str,
        data: Any,
        *,
        partition: Partitioning | None = None,
        region: Any = None,
        cut: bool = False,
        replace: bool = False,
        layer: str | None = None,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
        crs: Any = None,
    ) -> Table:
        """Store a shapefile, (Geo)Parquet file, glob of either, (Geo)DataFrame, Arrow stream or Table under a name.

        `region` and `cut` are as in `load_osm`. `columns` picks attributes; the geometry always comes too. `crs`
        declares a missing CRS.
        """
        from geodist.api import loading

        data = data._newest if isinstance(data, Table) else data
        repaired = loading.create_table(
            self._session, name, data, region, cut, partition, replace, layer, columns, encoding, crs
        )
        if repaired:
            warnings.warn(f"{repaired:,} invalid geometries were repaired in order to be cut.", stacklevel=2)
        return self[name]

    @property
    def _folder(self) -> Folder:
        self._session.require_open()
        return self._session.folder
