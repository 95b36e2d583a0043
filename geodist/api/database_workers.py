"""A database's methods that concern its workers."""

from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any

from geodist.errors import GeodistError
from geodist.execution.calls import functions as calling
from geodist.execution.calls import zones
from geodist.execution.calls.status import Status, status
from geodist.execution.cursors.reader import DEFAULT_TIMEOUT
from geodist.execution.session import Session

if TYPE_CHECKING:
    from distributed import Client


class Workers:
    _session: Session

    @property
    def client(self) -> "Client":
        """The Dask client. An embedded database starts a cluster in this process for it, and runs on that."""
        return self._session.distributed().client

    @property
    def dashboard_link(self) -> str:
        """The address of Dask's dashboard, which has a geodist page."""
        return self._session.distributed().dashboard_link

    def status(self) -> Status:
        """What each worker holds: tables with their bytes, loads and hits, zones and cursors."""
        return status(self._session)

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

        A call that raises `gd.NotHere` moves to another worker, unless `workers` pins it: that has one address for each
        argument, or one for all. A generator of frames gives a cursor, which may be idle for `timeout` seconds.
        `idempotent` says that a call may safely run on several workers at once.
        """
        return calling.call(self._session, function, args, workers, timeout, idempotent)

    def measure_speeds(self, probe: Callable[[], object] | None = None) -> dict[str, float]:
        """Time `probe()`, or some standard work, on each worker, and share out slots by the result from now on.

        Returns each worker's speed against the median.
        """
        if not (probe is None or callable(probe)):
            raise GeodistError(f"measure_speeds takes a function of no arguments, not {probe!r}.")
        return self._session.executor.measure_speeds(probe)

    @property
    def zones(self) -> dict[str, list[str]]:
        """The workers that hold each zone."""
        return zones.holders(self._session)

    def zone_hosts(self, names: Iterable[str], *, load: Callable[[str], object] | None = None) -> list[str | None]:
        """The worker that holds each zone, or None.

        `load(name)` makes a missing one on the worker with the fewest zones. It fills `gd.zone(name)` or returns a
        dict, and may raise `gd.NotHere`.
        """
        return zones.zone_hosts(self._session, names, load)

    def read_zone(self, name: str, keys: Iterable[Hashable] | None = None) -> dict[str, dict[Hashable, Any]]:
        """A copy of the zone's values, or of those under `keys`, from each worker that holds it."""
        return zones.read_zone(self._session, name, keys)

    def drop_zone(self, name: str) -> None:
        """Drop it on every worker."""
        zones.drop_zone(self._session, name)
