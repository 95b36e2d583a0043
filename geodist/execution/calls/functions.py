"""Runs users' functions on the workers."""

import inspect
import reprlib
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from geodist.errors import GeodistError, NotHere, from_user_code
from geodist.execution.calls.router import Call, Router
from geodist.execution.cursors.client import GeneratorCursorClient, new_lease
from geodist.execution.cursors.reader import PageReader
from geodist.execution.cursors.server import GeneratorStream, Lease
from geodist.execution.job import Job
from geodist.execution.session import Session
from geodist.execution.task import Task
from geodist.execution.workers.state import EMBEDDED, TaskContext


def call(
    session: Session,
    function: Callable[[Any], Any],
    arguments: list[Any],
    workers: list[str] | None,
    timeout: float | None,
    idempotent: bool,
) -> list[Any]:
    """The result of a generator is a PageReader."""
    results: list[Any] = [None] * len(arguments)
    session.expect_user_code()
    # A cursor's time-out starts when all calls have ended.
    with session.job() as job, ExitStack() as in_use, ExitStack() as on_failure:
        names = [f"the argument {reprlib.repr(argument)}" for argument in arguments]
        calls = [
            Call(partial(_call, function, arguments[n], names[n], new_lease(job.executor, timeout)), names[n], address)
            for n, address in enumerate(_addresses(job, workers, len(arguments)))
        ]
        left = list(range(len(calls)))
        if idempotent and workers is None and not inspect.isgeneratorfunction(function):
            tasks = [Task(partial(_try, function, arguments[n], names[n]), n, len(left), 1, True) for n in left]
            outcomes = job.run("call", tasks, is_long=True)
            results = [outcome[0] if outcome else None for outcome in outcomes]
            left = [number for number in left if not outcomes[number]]
        for position, address, result in Router[Any](job, "call").run([calls[number] for number in left]):
            number = left[position]
            if isinstance(result, Lease):
                client = GeneratorCursorClient(job.sibling(), result, address, names[number])
                in_use.enter_context(client.in_use())
                session.cursors.add(client)
                result = on_failure.enter_context(closing(PageReader(client)))
            results[number] = result
        on_failure.pop_all()
    return results


def _addresses(job: Job, given: list[str] | None, calls: int) -> list[str | None]:
    if given is None:
        return [None] * calls
    if len(given) != calls:
        raise GeodistError(f"workers= takes one address for each argument: {calls:,}, not {len(given):,}.")
    known = {worker.address: worker.address for worker in job.workers}
    # An address from before db.client was started still means this process.
    aliases = {EMBEDDED: job.workers[0].address} if job.executor.config.is_embedded else {}
    for address in given:
        if not isinstance(address, str) or address not in known | aliases:
            raise GeodistError(f"The cluster has no worker {address!r}. Its workers are {', '.join(known)}.")
    return [aliases.get(address, address) for address in given]


def _call(function: Callable[[Any], Any], argument: object, name: str, lease: Lease, task: TaskContext) -> Any:
    with from_user_code(f"for {name}", passing=NotHere):
        result = function(argument)
    if not inspect.isgenerator(result):
        return result
    task.worker.streams.keep(lease, 0, GeneratorStream(result, f"for {name}"))
    return lease


def _try(function: Callable[[Any], Any], argument: object, name: str, context: object) -> list[Any]:
    """The result, or nothing if the call needs routing to its data or a worker to itself."""
    with suppress(NotHere), from_user_code(f"for {name}", passing=NotHere):
        if not inspect.isgenerator(result := function(argument)):
            return [result]
    return []
