"""One query or load: plans it, runs its graphs, and owns its scratch folder and its metrics."""

import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

from geodist.errors import notice
from geodist.execution.executor import Executor, Graph, GraphNode, Key, Worker
from geodist.execution.graph import GraphBuilder, Stage
from geodist.execution.in_memory_shuffle import InMemoryShuffle
from geodist.execution.progress import Progress
from geodist.execution.task import Metrics, Outcome, Task, index_exchanges
from geodist.execution.timing import Timing
from geodist.execution.workers.state import InSession, TaskContext
from geodist.geometry.schema import Schema
from geodist.logical.nodes import Node
from geodist.logical.optimizer import optimize
from geodist.logical.snapshots import read_current
from geodist.operators.sinks import Sink
from geodist.partitioning.base import Partitioning
from geodist.physical.exchanges import repartition
from geodist.physical.plan import Exchange, PhysicalPlan
from geodist.physical.planner import plan_node, plan_profiled
from geodist.physical.planning import Answer, Planner, Probe, Request, finish
from geodist.settings import settings
from geodist.storage.catalog import Catalog
from geodist.storage.spill import Spiller, spill_parts
from geodist.storage.stores.base import Scratch
from geodist.storage.stores.local_store import LocalStore

T = TypeVar("T")


class Job:
    def __init__(
        self,
        executor: Executor,
        workers: tuple[Worker, ...],
        catalog: Catalog,
        writes: bool = False,
        version: int | None = None,
    ) -> None:
        """It holds the version that the caller sees, or the given one, which the caller must hold already."""
        self.executor = executor
        self.workers = workers
        self.metrics: Metrics = Counter()
        self.timing = Timing()
        self.cleanup = ExitStack()
        self.holds = self.cleanup.enter_context(ExitStack())  # What results that outlive the job do not need.
        if version is None:
            manifest, self.version, release = catalog.hold_newest()
            self.manifests = {catalog.view: manifest}
        else:
            self.manifests, (self.version, release) = {}, catalog.hold(version)
        self.holds.callback(release)
        self._catalog = catalog
        self._writes = writes
        self._started = time.perf_counter()
        self._stages: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.cleanup.close()
        if self._stages:
            self.executor.log_query(self._stages, time.perf_counter() - self._started, failure is not None)
        if failure is None:
            self.give_notices()

    def give_notices(self) -> None:
        """A load takes its own repairs out of the metrics first, since it reports those itself."""
        for (purpose, what), count in self.metrics.items():
            if what == "repaired" and count:
                notice(
                    f"{count:,} invalid {'geometry was' if count == 1 else 'geometries were'} repaired for {purpose}."
                )

    @property
    def threads(self) -> int:
        return sum(worker.threads for worker in self.workers if not worker.is_standby)

    @cached_property
    def batch_bytes(self) -> int:
        """One size for the job, so that a task gives the same batches on any worker."""
        return min(worker.budget.batch_bytes(worker.threads) for worker in self.workers)

    def find_workers(self) -> None:
        self.workers = self.executor.workers()

    def sibling(self) -> "Job":
        """Another job on the same version, which may outlive this one."""
        return Job(self.executor, self.workers, self._catalog, version=self.version)

    def held(self, plan: Node) -> Node:
        """The plan on a version that is held, since a vacuum may have taken the one on which it was built."""
        [current] = read_current([plan], self.holds, self.manifests)
        # The caller relies on the columns, which differ if a table has just been replaced.
        return current if current is plan or current.schema == plan.schema else plan

    # Scratch space.

    @cached_property
    def scratch(self) -> Scratch:
        store = self.executor.config.database
        if self._writes or store.may_write():
            return self.cleanup.enter_context(store.scratch())
        # A database that we may only read can still be queried.
        return Scratch(LocalStore(catalog := self._temporary_folder()), catalog)

    @cached_property
    def spiller(self) -> Spiller:
        if not self.executor.shares_memory:
            return partial(spill_parts, scratch=self.scratch)
        room = self.workers[0].budget.in_memory_shuffle_bytes(self.threads)
        return self.holds.enter_context(closing(InMemoryShuffle(room, lambda: self.scratch)))

    @cached_property
    def disk(self) -> Path:
        """A folder for libraries that need real files. The workers see it only if the job `shares_disk` with them."""
        return Path(self.scratch.path if self.executor.config.database.is_mounted else self._temporary_folder())

    @property
    def shares_disk(self) -> bool:
        return self.executor.config.is_embedded or self.executor.config.database.is_mounted

    def _temporary_folder(self) -> str:
        return self.cleanup.enter_context(TemporaryDirectory(prefix="geodist-"))

    # Planning.

    def plan(
        self, node: Node, *, ordered: bool, columns: Iterable[str] | None = None, profiles: bool = False
    ) -> PhysicalPlan:
        """With all columns, unless some are named. It runs only what the planner needs to measure."""
        needed = node.schema.names if columns is None else tuple(columns)
        return finish(self._planner(profiles).plan(optimize(node, ordered, needed), needed), self._measure)

    def estimated_plan(self, node: Node) -> PhysicalPlan:
        """It runs nothing, and takes estimates for measurements."""
        planning = self._planner().plan(optimize(node, True, node.schema.names), node.schema.names)
        return finish(planning, lambda requests: [None] * len(requests))

    def repartition(self, inputs: Sequence[tuple[PhysicalPlan, Schema]], target: Partitioning) -> list[PhysicalPlan]:
        """Moves the rows now, so that each partition of the result is one batch of known size."""
        return finish(repartition(inputs, target, self._planner().sizing()), self._measure)

    def _planner(self, profiles: bool = False) -> Planner:
        limit = min(worker.memory_limit for worker in self.workers)
        return Planner(
            len(self.workers), self.threads, limit, self.batch_bytes, plan_profiled if profiles else plan_node
        )

    # Running.

    def drain(self, name: str, plan: PhysicalPlan, sink: Sink[T]) -> list[T]:
        """The sink's result for each home partition, from one graph that includes the exchanges that they read."""
        return self._run([Probe(name, plan, sink)], keeps_exchanges=False)[0] or []

    def run_exchanges(self, plan: PhysicalPlan) -> PhysicalPlan:
        """Afterwards, its partitions can be read outside a graph."""
        if pending := plan.pending_exchanges():
            self._measure(pending)
        return plan

    def run(self, name: str, tasks: Sequence[Task[T]], is_long: bool = False) -> list[T]:
        """The results in order, of tasks that read no pending exchange."""
        builder = self._builder(is_long)
        stage = builder.add_tasks(name, tasks)
        return _results(stage, self._run_graph(builder, False))

    def run_all(self, calls: Sequence[Callable[[], T]], name: str = "open") -> list[T]:
        """Plain calls, each on any worker."""
        prefix = f"{name}-{uuid.uuid4().hex}"
        nodes = {(prefix, f"{len(calls) - n:06}"): GraphNode(call, (), (), False) for n, call in enumerate(calls)}
        results = self._submit(Graph(nodes, list(nodes), is_long=True))
        return [results[key] for key in nodes]

    def start(self, name: str, call: Callable[[TaskContext], T], address: str) -> Future[T]:
        return self.executor.start(name, InSession(self.executor.config, self.version, call), address)

    def _measure(self, requests: Sequence[Request]) -> list[Answer]:
        return self._run(requests, keeps_exchanges=True)

    def _run(self, requests: Sequence[Request], keeps_exchanges: bool) -> list[Answer]:
        builder = self._builder(False)
        # Threads that do little but run Python only get in each other's way.
        builder.graph.is_light = not self._writes and all(
            isinstance(request, Probe) and _is_light(request.plan) for request in requests
        )
        stages = [self._add(builder, request) for request in requests]
        outcomes = self._run_graph(builder, keeps_exchanges)
        return [stage and _results(stage, outcomes) for stage in stages]

    def _add(self, builder: GraphBuilder, request: Request) -> Stage | None:
        if isinstance(request, Exchange):
            builder.add_exchange(request)
            return None
        name, plan, sink = request
        return builder.add_tasks(name, [Task.draining(partition, plan, sink) for partition in plan.home], plan)

    def _builder(self, is_long: bool) -> GraphBuilder:
        has_moved_rows = "scratch" in vars(self)
        return GraphBuilder(
            self.executor,
            self.workers,
            self.version,
            self.batch_bytes,
            lambda: self.spiller,
            has_moved_rows,
            is_long or self._writes,
        )

    def _run_graph(self, builder: GraphBuilder, keeps_exchanges: bool) -> dict[str, list[Outcome]]:
        """Returns the outcomes of each stage."""
        outcomes = defaultdict(list)
        for result in self._submit(builder.finish(keeps_exchanges)).values():
            for outcome in result if isinstance(result, list) else [result]:
                outcomes[outcome[0]].append(outcome)
                self.metrics.update(outcome[2])
        for exchange, stage in builder.exchanges.items() if keeps_exchanges else ():
            exchange.output.buckets = index_exchanges(*outcomes[stage.id]).get(stage.id, {})
        if len(self.workers) > 1:
            for stage in builder.stages:
                self.timing.add(self.workers, stage.shares, [outcome[3:] for outcome in outcomes[stage.id]])
        return outcomes

    def _submit(self, graph: Graph) -> dict[Key, Any]:
        if not graph.nodes:
            return {}
        names = list(dict.fromkeys(prefix.rpartition("-")[0] for prefix, _ in graph.nodes))
        self._stages += names
        with closing(Progress(names[-1], len(graph.nodes), self._started)) as progress:
            return self.executor.run(graph, self._stages[0], progress.note)


def _is_light(plan: PhysicalPlan) -> bool:
    return plan.is_stored and plan.bytes < settings.caller_thread_bytes and not plan.pending_exchanges()


def _results(stage: Stage, outcomes: dict[str, list[Outcome]]) -> list[Any]:
    numbered = {number: result for outcome in outcomes[stage.id] for number, result in outcome[1].items()}
    return [numbered[number] for number in range(len(numbered))]
