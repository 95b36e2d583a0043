"""How calls travel to a cluster's workers, and their errors back."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from distributed import get_worker
from distributed.protocol.pickle import dumps, loads

from geodist.cancelling import cancellable
from geodist.errors import GeodistError, NotHere, explained

T = TypeVar("T")

UNSENDABLE = "A function, what it refers to or its result cannot be sent between processes"


@dataclass
class Failure:
    """A user's error as a task's result. Raised in the task, it would also fill the worker's log."""

    error: GeodistError


class Envelope(Generic[T]):
    """A call that is pickled once. Dask would walk it to make a token, and pickle it again on the scheduler."""

    def __init__(self, call: Callable[..., T]) -> None:
        with explained(UNSENDABLE, Exception):
            self._pickled = dumps(call)

    def __call__(self, *arguments: Any) -> T | Failure:
        try:
            with explained(UNSENDABLE, Exception):
                call: Callable[..., T] = loads(self._pickled)
            return call(*arguments) if arguments else cancellable(_cancellation_test(), call)
        except GeodistError as error:
            # Only the type and the text: a traceback would keep the task's rows alive.
            return Failure((NotHere if isinstance(error, NotHere) else GeodistError)(str(error)))


def _cancellation_test() -> Callable[[], bool]:
    """Dask does not stop a running task that is released, but marks it."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return lambda: task is None or task.state == "cancelled"


def opened(result: T | Failure) -> T:
    if isinstance(result, Failure):
        raise result.error
    return result


async def beside_tasks(envelope: Envelope[T], dask_worker: Any) -> T | Failure:
    """Runs on neither the worker's event loop nor its threads for tasks."""
    try:
        return await asyncio.to_thread(envelope, dask_worker)
    except OSError as error:  # If raised, it would be taken for a broken connection, and the worker for lost.
        return Failure(GeodistError(f"The worker {dask_worker.address} failed: {error!r}"))
