"""Keeps what is resident of a slot warm on all of the slot's holders."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from geodist.errors import GeodistError
from geodist.execution.executor import Executor
from geodist.execution.workers.residency import Form, load_forms
from geodist.execution.workers.state import TaskContext
from geodist.storage.cache import resident

_INTERVAL = 1.0  # seconds

_Warm = dict[str, set[Form]]  # By file.


class Replicator:
    """Works in the background, after queries and after a change of workers."""

    def __init__(self, executor: Executor) -> None:
        self.is_due = True
        self._executor = executor
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="geodist-replicas", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        seen = None
        while not self._stopped.wait(_INTERVAL):
            with suppress(GeodistError):  # The next query meets the problem, and reports it.
                if (workers := self._executor.workers()) != seen or self.is_due:
                    self.is_due, seen = False, None
                    self._replicate()
                    seen = workers

    def _replicate(self) -> None:
        reports = self._executor.on_each(_report, is_patient=False)
        missing: dict[str, _Warm] = defaultdict(lambda: defaultdict(set))
        for report in reports.values():
            for path, (slot, slots, forms) in report.items():
                for address in reports.keys() & self._executor.holders(slots)[slot]:
                    if lacking := forms - reports[address].get(path, (0, 0, set()))[2]:
                        missing[address][path] |= lacking
        if missing and not self._stopped.is_set():
            self._executor.on_each(partial(_load, {a: dict(warm) for a, warm in missing.items()}), is_patient=False)


def _report(task: TaskContext) -> dict[str, tuple[int, int, set[Form]]]:
    report = {}
    for table in task.worker.catalog.newest().tables.values():
        possible = [(kind, name) for kind in ("arrow", "index") for name in table.schema.names]
        for file in table.files:
            paths = (f"{task.config.database}/{file.path}",)
            if forms := {form for form in possible if resident.peek((paths, form)) is not None}:
                report[file.path] = file.slot, table.partitioning.slot_count, forms
    return report


def _load(missing: Mapping[str, _Warm], task: TaskContext) -> None:
    wanted = missing.get(task.worker.address, {})
    for table in task.worker.catalog.newest().tables.values():
        for file in table.files:
            if file.path in wanted:
                load_forms(task.config.database, table, file, wanted[file.path])
