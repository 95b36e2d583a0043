"""How calls travel to a cluster's workers, and their errors back."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from distributed.protocol.pickle import dumps, loads

from geodist.cancelling import cancellable
from geodist.cluster import dask_internals
from geodist.errors import GeodistError, NotHere, explained

T = TypeVar("T")

UNSENDABLE = "A function, what it refers to or its result cannot be sent between processes"


class Envelope(Generic[T]):
    """A call that is pickled once. Dask would walk it to make a token, and pickle it again on the scheduler."""

    def __init__(self, call: Callable[..., T]) -> None:
        with explained(UNSENDABLE, Exception):
            self._pickled = dumps(call)

    def __call__(self, *dependencies: Any) -> T:
        """As a Dask task."""
        try:
            return cancellable(dask_internals.cancellation_test(), partial(self._opened(), *dependencies))
        except GeodistError as error:
            bare = _bare(error)
        dask_internals.keep_user_errors_out_of_the_log()
        raise bare

    async def beside_tasks(self, dask_worker: Any) -> T | GeodistError:
        """Runs on neither the worker's event loop nor its threads for tasks."""
        try:
            return await asyncio.to_thread(lambda: self._opened()(worker=dask_worker))
        except GeodistError as error:
            return _bare(error)
        except OSError as error:  # If raised, it would be taken for a broken connection, and the worker for lost.
            return GeodistError(f"The worker {dask_worker.address} failed: {error!r}")

    def _opened(self) -> Callable[..., T]:
        with explained(UNSENDABLE, Exception):
            return loads(self._pickled)  # type: ignore[no-any-return]


def _bare(error: GeodistError) -> GeodistError:
    """Only the type and the text: a traceback would keep the task's rows alive."""
    return (NotHere if isinstance(error, NotHere) else GeodistError)(str(error))
