"""What runs a graph: Dask's local scheduler in this process, or a Dask cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from geodist.errors import GeodistError
from geodist.execution.memory import Budget
from geodist.execution.workers.state import SessionConfig, TaskContext

T = TypeVar("T")

MOST_LOSSES = 3  # Work under which so many workers have died is taken to be what kills them.


class Worker(NamedTuple):
    address: str
    threads: int
    memory_limit: int
    speed: float = 1.0  # Of one thread, against the cluster's usual.
    is_standby: bool = False

    @property
    def budget(self) -> Budget:
        return Budget(self.memory_limit)

    @property
    def cache_bytes(self) -> int:
        return self.budget.cache_bytes


class Policy(NamedTuple):
    """What a session spends on being ready for a failure."""

    replicas: int = 1
    standby: int = 0
    redundancy: int = 1


Holders = Sequence[Sequence[str]]  # For each slot, the workers that keep it resident. Its tasks go to the first.


class WorkerLost(GeodistError):
    """The worker that a call was bound to has left the cluster, or is frozen."""


Key = tuple[str, str]  # The group that the dashboard shows, and a place in it.


class GraphNode(NamedTuple):
    call: Callable[..., Any]  # It takes the results of the dependencies.
    dependencies: Sequence[Key]
    workers: Sequence[str]  # Where it should run, the best first. With none, anywhere.
    is_repeatable: bool  # Any node runs again if its worker is lost. This one may also run on several at once.


@dataclass
class Graph:
    nodes: dict[Key, GraphNode]  # Each comes after its dependencies.
    outputs: list[Key]
    is_long: bool = False  # Whether it matters less where a node runs than that all workers are busy.
    is_light: bool = False  # Whether it is done before another thread would be awake.


class Executor(ABC):
    """The methods that are not abstract do what suits a single worker in this process."""

    shares_memory = False  # Whether tasks run as they are, in this process, so that one costs next to nothing.
    config: SessionConfig
    policy = Policy()

    @abstractmethod
    def workers(self) -> tuple[Worker, ...]: ...

    @abstractmethod
    def holders(self, slots: int) -> Holders: ...

    @abstractmethod
    def run(self, graph: Graph, query: str, on_done: Callable[[Key], None]) -> dict[Key, Any]:
        """The results of the outputs. `query` names the graph on the dashboard."""

    @abstractmethod
    def start(self, name: str, call: Callable[[], T], address: str) -> Future[T]:
        """Begin a call on that worker and no other. The future raises WorkerLost if the worker leaves."""

    @abstractmethod
    def on_each(self, call: Callable[[TaskContext], T], is_patient: bool = True) -> dict[str, T]:
        """Call on every worker that is not lost, at once, even while all of its threads are busy.

        Unless `is_patient`, a silent worker gets the call too, but its answer is not waited for.
        """

    @abstractmethod
    def close(self, is_final: bool) -> None:
        """Release what this executor started. With `is_final`, the workers also forget the database."""

    def tell_each(self, call: Callable[[TaskContext], object]) -> None:
        """Like `on_each`, but waits for no other process."""
        self.on_each(call)

    def unresponsive(self) -> dict[str, str]:
        """The workers that were "silent" or "frozen" at the last look. `workers` leaves out the frozen."""
        return {}

    def measure_speeds(self, probe: Callable[[], object] | None) -> dict[str, float]:
        """Time the probe on each worker, and from now on share out work accordingly."""
        return {worker.address: 1.0 for worker in self.workers()}

    def weigh_slots(self, costs: Mapping[int, Sequence[int]]) -> None:  # noqa: B027
        """Take note of each stored slot's cost, for each number of slots that tables have."""

    def serve_late_workers(self) -> None:  # noqa: B027
        """From now on, a worker that joins loads the lookup tables."""

    def log_query(self, stages: Sequence[str], seconds: float, has_failed: bool) -> None:  # noqa: B027
        """Show a query on the dashboard."""
