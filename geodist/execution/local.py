"""Runs graphs in this process, on Dask's local scheduler. It opens no socket."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import dask.local
from dask.system import CPU_COUNT
from dask.task_spec import Task, TaskRef

from geodist.cancelling import cancellable, cancelled_by_ctrl_c
from geodist.errors import GeodistError, explained
from geodist.execution.executor import Executor, Graph, Holders, Key, T, Worker
from geodist.execution.workers.state import EMBEDDED, InSession, SessionConfig, TaskContext, current_task, end_session
from geodist.storage.stores.base import Store

_STOPPING_SECONDS = 0.5


class LocalExecutor(Executor):
    shares_memory = True

    def __init__(self, database: Store, memory_limit: int | None, threads: int | None) -> None:
        self.config = SessionConfig(database, memory_limit, is_embedded=True)
        self.threads = threads or CPU_COUNT
        self._state = self.config.worker_state()
        self._pool = ThreadPoolExecutor(self.threads, "geodist")

    def workers(self) -> tuple[Worker, ...]:
        return (Worker(EMBEDDED, self.threads, self._state.memory.limit(self.config.memory_limit)),)

    def holders(self, slots: int) -> Holders:
        return [(EMBEDDED,)] * slots

    def run(self, graph: Graph, query: str, on_done: Callable[[Key], None]) -> dict[Key, Any]:
        self._refuse_nested()
        tasks = {key: Task(key, node.call, *map(TaskRef, node.dependencies)) for key, node in graph.nodes.items()}
        # The user's own Dask settings and callbacks are for their graphs.
        callbacks = [(None, None, None, lambda key, *_: on_done(key), None)]  # Dask calls the fourth after each task.
        options: Mapping[str, Any] = {"cache": {}, "callbacks": callbacks, "chunksize": 1}
        if graph.is_light:
            results = cancelled_by_ctrl_c(partial(dask.local.get_sync, tasks, graph.outputs, **options))
        else:
            results = self._on_threads(tasks, graph.outputs, options)
        return dict(zip(graph.outputs, results, strict=True))

    def _on_threads(self, tasks: dict[Key, Task], outputs: list[Key], options: Mapping[str, Any]) -> Sequence[Any]:
        has_ended, started = threading.Event(), []

        def submit(function: Callable[..., T], *arguments: Any) -> Future[T]:
            call = partial(cancellable, has_ended.is_set, partial(function, *arguments))
            started.append(future := self.start("", call, EMBEDDED))
            return future

        try:
            # One task more than there are threads, so that none of them waits for this thread to wake.
            return dask.local.get_async(submit, self.threads + 1, tasks, outputs, **options)  # type: ignore[no-any-return]
        except BaseException:
            # A task inside one long call of GEOS or DuckDB cannot stop. It writes only files that nothing will use.
            has_ended.set()
            wait([future for future in started if not future.cancel()], _STOPPING_SECONDS)
            raise

    def start(self, name: str, call: Callable[[], T], address: str) -> Future[T]:
        self._refuse_nested()
        with explained("The database was closed during the job", RuntimeError):
            return self._pool.submit(call)

    def on_each(self, call: Callable[[TaskContext], T], is_patient: bool = True) -> dict[str, T]:
        return {EMBEDDED: InSession(self.config, None, call)()}

    def close(self, is_final: bool) -> None:
        self._pool.shutdown()
        self.on_each(partial(end_session, True))  # This worker stops with its session.

    def _refuse_nested(self) -> None:
        """A task that waits for other tasks may leave no thread to run them."""
        if (task := current_task.get()) and task.config == self.config:
            raise GeodistError("A function on a worker cannot run a query. Pass a table's slots to map, or its rows.")
