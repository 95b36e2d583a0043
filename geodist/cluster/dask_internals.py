"""All that geodist needs of Dask and that has no public call. Its tests fail when Dask changes one of these."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

from distributed import get_worker
from distributed.core import rpc
from distributed.protocol.pickle import dumps
from distributed.scheduler import heartbeat_interval

from geodist.settings import settings

_SPAN_PREFIX = "geodist-"
_USER_ERRORS = ("GeodistError(", "NotHere(")

__all__ = ["heartbeat_interval"]

# On the client.


def send_now(client: Any) -> None:
    """Dask would wait until 10 ms after its last message."""
    client.scheduler_comm.next_deadline = None


async def fetch(client: Any, keys: Sequence[Any]) -> tuple[dict[Any, Any], Collection[Any]]:
    """The values of all keys, or else those keys that no worker has.

    `Client.gather` merges the requests of all callers, so one frozen worker would hold up all of them.
    """
    answer = await client.scheduler.gather(keys=keys)
    return answer.get("data", {}), answer.get("keys", ())


async def call_scheduler(client: Any, handler: str, **arguments: Any) -> Any:
    """Unlike `run_on_scheduler`, it pickles and logs nothing."""
    return await getattr(client.scheduler, handler)(**arguments)


def lasting_span(name: str) -> dict[str, tuple[str, ...]]:
    """The annotation of a span that many graphs share. Dask would make one for each, and never forget it."""
    return {"name": (name,), "ids": (_SPAN_PREFIX + name,)}


# On the scheduler.


def add_handlers(scheduler: Any, **handlers: Callable[..., Any]) -> None:
    scheduler.handlers.update(handlers)


def add_page(scheduler: Any, path: str, page: type) -> None:
    scheduler.http_application.add_handlers(r".*", [(path, page, {"scheduler": scheduler})])


async def run_on(scheduler: Any, address: str, function: Callable[..., Any], timeout: float) -> Any:
    """On a worker or a nanny. None if the function fails."""
    async with rpc(address, connection_args=scheduler.connection_args, timeout=timeout) as remote:
        return (await remote.run(function=dumps(function))).get("result")


def forget_old_task_groups(scheduler: Any, span: dict[str, tuple[str, ...]]) -> None:
    if span["ids"][-1].startswith(_SPAN_PREFIX):
        groups = scheduler.extensions["spans"].spans[span["ids"][-1]].groups
        if len(groups) > settings.kept_task_groups:
            ended = sorted((group for group in groups if group.done), key=lambda group: group.stop)
            groups.difference_update(ended[: -settings.kept_task_groups // 2])


# On a worker, inside a task.


def cancellation_test() -> Callable[[], bool]:
    """Dask does not stop a running task that is released, but marks it."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return lambda: task is None or task.state == "cancelled"


def keep_user_errors_out_of_the_log() -> None:
    """The user gets such an error anyway, and a worker in their terminal would print it again, with the task."""
    logging.getLogger("distributed.worker").addFilter(_is_not_a_user_error)


def _is_not_a_user_error(record: logging.LogRecord) -> bool:
    return not (str(record.msg).startswith("Compute Failed") and any(e in record.getMessage() for e in _USER_ERRORS))
