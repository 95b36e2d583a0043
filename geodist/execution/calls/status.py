"""What each worker holds of a database."""

from dataclasses import dataclass
from functools import partial

from dask.utils import format_bytes

from geodist.errors import GeodistError
from geodist.execution.session import Session
from geodist.execution.workers.residency import Holding
from geodist.execution.workers.state import TaskContext
from geodist.storage.cache import resident


@dataclass(frozen=True)
class WorkerStatus:
    threads: int
    cache_bytes: int  # The most that this connection's limit lets it keep resident.
    resident_bytes: int  # Of this database, including older versions.
    tables: dict[str, Holding]
    zones: list[str]
    cursors: int
    problems: list[str]
    speed: float  # Of one thread, against the cluster's usual.
    is_standby: bool


@dataclass(frozen=True, repr=False)
class Status:
    """What `db.status` found. Print it, or read `workers` and `unresponsive`, which are dicts by address."""

    workers: dict[str, WorkerStatus]  # By address.
    unresponsive: dict[str, str]  # The other workers, each "silent" or "frozen".

    def __repr__(self) -> str:
        lines = []
        for address, worker in self.workers.items():
            lines.append(
                f"{address}: threads {worker.threads}, resident {format_bytes(worker.resident_bytes)} of "
                f"{format_bytes(worker.cache_bytes)}, cursors {worker.cursors}"
                + (f", speed {worker.speed:.2f}" if worker.speed != 1 else "")
                + (", on standby" if worker.is_standby else "")
            )
            lines += [
                f"  {name}: {held.kind}, {format_bytes(held.bytes)}, slots {len(held.slots):,}, "
                f"loads {held.loads:,}, hits {held.hits:,}"
                for name, held in worker.tables.items()
            ]
            lines += [f"  zones: {', '.join(worker.zones)}"] if worker.zones else []
            lines += [f"  problem: {problem}" for problem in worker.problems]
        return "\n".join(lines + [f"{address}: {health}" for address, health in self.unresponsive.items()])


def status(session: Session) -> Status:
    executor = session.executor
    workers = executor.workers()
    problems = []
    try:
        session.pins.update(executor, workers, session.catalog.newest(), load=True)
    except GeodistError as error:
        problems.append(str(error))
    reports = executor.on_each(partial(_report, problems), is_patient=False)
    answered = (worker for worker in workers if worker.address in reports)
    return Status(
        {w.address: WorkerStatus(w.threads, *reports[w.address], w.speed, w.is_standby) for w in answered},
        {address: health for address, health in executor.unresponsive().items() if address not in reports},
    )


def _report(problems: list[str], task: TaskContext) -> tuple[int, int, dict[str, Holding], list[str], int, list[str]]:
    worker, problems = task.worker, [*problems, *task.worker.residency.problems]
    try:
        tables = worker.residency.holdings(worker.catalog.newest())
    except GeodistError as error:
        tables, problems = {}, [str(error)]
    held = sum(used.bytes for path, used in resident.usage().items() if path.startswith(f"{worker.database}/"))
    return task.cache_bytes, held, tables, worker.zones.names(), len(worker.streams), problems
