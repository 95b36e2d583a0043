"""Runs tasks on a Dask cluster."""

import uuid
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any
from urllib.parse import urlsplit

from dask.base import get_annotations
from distributed import Client, LocalCluster

from geodist.cluster import speeds
from geodist.cluster.connecting import check_workers, install, is_cluster_file, open_client
from geodist.cluster.dashboard import QUERIES, Dashboard
from geodist.cluster.dask_internals import lasting_span
from geodist.cluster.envelopes import UNSENDABLE, Envelope
from geodist.cluster.failover import GraphRun
from geodist.cluster.plugins import EndWithClient, LoadLookups
from geodist.cluster.registry import Registry
from geodist.cluster.replicas import Replicator
from geodist.cluster.view import ClusterView
from geodist.errors import GeodistError, explained
from geodist.execution.executor import Executor, Graph, GraphNode, Holders, Key, Policy, T, Worker
from geodist.execution.local import LocalExecutor
from geodist.execution.memory import WorkerMemory, worker_memory
from geodist.execution.workers.state import InSession, SessionConfig, TaskContext, end_session
from geodist.execution.workers.versions import library_versions
from geodist.kernels.jit import compile_kernels
from geodist.storage.catalog import Catalog

_LOOPBACK = "127.0.0.1:0"
_LOST = (OSError, CancelledError)


class ClusterExecutor(Executor):
    def __init__(self, client: Client, owned: ExitStack, config: SessionConfig, policy: Policy) -> None:
        self.client = client
        self.config = config
        self.policy = policy
        self._owned = owned
        self._view = ClusterView(client, policy)
        self._workers: tuple[Worker, ...] = ()
        self._costs: Mapping[int, Sequence[int]] = {}
        self._holders: dict[int, Holders] = {}
        self._plugin: str | None = None
        self._replicator: Replicator | None = None
        self._checked: dict[str, WorkerMemory] = {}
        self._has_dashboard = False
        self._serves_on_loopback = config.is_embedded
        owned.callback(self._view.close)
        install(self._view, Registry())

    @classmethod
    def joining(
        cls, cluster: object, catalog: Catalog, memory_limit: int | None, policy: Policy | None = None
    ) -> "ClusterExecutor":
        with (
            ExitStack() as owned,
            explained(f"Cannot use the Dask cluster {cluster}", ValueError, RuntimeError, *_LOST),
        ):
            config = SessionConfig(catalog.store, memory_limit, False, tuple(library_versions().items()))
            executor = cls(open_client(cluster, owned), owned, config, policy or Policy())
            executor._check(None)
            executor._measure_hosts()
            executor._serves_on_loopback = is_cluster_file(cluster)
            if executor.policy.replicas > 1:
                executor._replicator = Replicator(executor)
            executor._owned = owned.pop_all()
            return executor

    @classmethod
    def embedded(cls, threads: LocalExecutor) -> "ClusterExecutor":
        """A cluster inside this process. Its one worker shares the process's resident columns."""
        with ExitStack() as owned:
            cluster = LocalCluster(
                processes=False,
                n_workers=1,
                threads_per_worker=threads.threads,
                dashboard_address=_LOOPBACK,
                worker_dashboard_address=_LOOPBACK,
                memory_limit=0,  # It would count the user's own memory, and pause.
            )
            owned.callback(threads.close, True)
            owned.callback(cluster.close)
            client = Client(cluster, set_as_default=False)
            owned.callback(client.close)
            executor = cls(client, owned, threads.config, Policy())
            executor._owned = owned.pop_all()
            return executor

    @property
    def dashboard_link(self) -> str:
        self.show_dashboard()
        link = urlsplit(str(self.client.dashboard_link))
        # The scheduler's address names the machine, but the page is served on loopback alone.
        return (link._replace(netloc=f"127.0.0.1:{link.port}") if self._serves_on_loopback else link).geturl()

    def show_dashboard(self) -> None:
        if not self._has_dashboard:
            with _cluster_errors():
                install(self._view, Dashboard())
            self._has_dashboard = True

    def log_query(self, stages: Sequence[str], seconds: float, has_failed: bool) -> None:
        if self._has_dashboard:
            query = [self.config.database.name, ", ".join(stages), f"{seconds:.3f}", "failed" if has_failed else "done"]
            with suppress(GeodistError):
                self._view.begin(self._view.ask("log_event", topic=QUERIES, msg=query))

    def workers(self) -> tuple[Worker, ...]:
        members = self._finish(self._view.living())
        self._check({member.address for member in members})
        # A worker that is too busy to be checked is taken to be like the smallest of the others.
        usual = min(self._checked.values(), default=worker_memory())
        workers = tuple(
            Worker(
                member.address,
                member.threads,
                self._checked.get(member.address, usual).limit(self.config.memory_limit),
                member.speed,
                member.is_standby,
            )
            for member in members
        )
        if workers != self._workers:
            self._workers, self._holders = workers, {}
            if any(worker.is_standby for worker in workers):
                self.tell_each(_get_ready)
        return self._workers

    def unresponsive(self) -> dict[str, str]:
        return {address: member.health for address, member in self._view.members.items() if member.health != "ok"}

    def weigh_slots(self, costs: Mapping[int, Sequence[int]]) -> None:
        if costs != self._costs:
            self._costs, self._holders = costs, {}

    def holders(self, slots: int) -> Holders:
        if len(self._workers) == 1:
            return [(self._workers[0].address,)] * slots
        known = self._holders
        while slots not in known:
            question = {"database": str(self.config.database), "slots": slots, "costs": self._costs.get(slots)}
            if holders := self._finish(self._view.ask("geodist_holders", policy=tuple(self.policy), **question)):
                known[slots] = holders
            else:
                self._finish(self._view.living())
        return known[slots]

    def run(self, graph: Graph, query: str, on_done: Callable[[Key], None]) -> dict[Key, Any]:
        try:
            return self._finish(GraphRun(self._view, graph, self._span(query), on_done).run())
        finally:
            self._note_use()

    def start(self, name: str, call: Callable[[], T], address: str) -> Future[T]:
        key = f"{name}-{uuid.uuid4().hex}", "0"
        graph = Graph({key: GraphNode(call, (), [address], False)}, [key])
        run = GraphRun(self._view, graph, self._span(name), lambda _: None, is_bound=True)

        async def outcome() -> Any:
            with _cluster_errors():
                results = await run.run()
            self._note_use()
            return results[key]

        return self._view.begin(outcome())

    def on_each(self, call: Callable[[TaskContext], T], is_patient: bool = True) -> dict[str, T]:
        in_session = InSession[T](self.config, None, call)
        if self.config.is_embedded:
            return {self.workers()[0].address: in_session()}
        answers = self._finish(self._view.on_each(Envelope.beside_tasks, Envelope(in_session), is_patient=is_patient))
        for address, answer in answers.items():
            if isinstance(answer, GeodistError):
                raise answer
            if isinstance(answer, Exception):
                raise GeodistError(f"The worker {address} failed: {answer!r}") from answer
        return answers

    def tell_each(self, call: Callable[[TaskContext], object]) -> None:
        if self.config.is_embedded:
            self.on_each(call)
        else:
            envelope = Envelope(InSession[object](self.config, None, call))
            self._view.begin(self._view.on_each(Envelope.beside_tasks, envelope, is_patient=False))

    def measure_speeds(self, probe: Callable[[], object] | None) -> dict[str, float]:
        call = InSession(self.config, None, partial(speeds.present_speed, probe))
        started = {worker.address: self.start("probe", call, worker.address) for worker in self.workers()}
        measured = {address: future.result() for address, future in started.items()}
        usual = median(measured.values())
        relative = {address: speed / usual for address, speed in measured.items()}
        self._finish(self._view.ask("geodist_speeds", of_hosts={}, of_workers=relative))
        return relative

    def serve_late_workers(self) -> None:
        if self._plugin is None and not self.config.is_embedded:
            plugin = LoadLookups(self.config)

            async def register() -> None:
                await self._view.from_scheduler(
                    self._view.client.register_plugin(EndWithClient(plugin.name, self.client.id))
                )
                self._plugin = plugin.name
                with suppress(OSError):  # A worker died meanwhile. The scheduler has the plugin for the others.
                    await self._view.broadcast(partial(self._view.client.register_plugin, plugin))

            self._finish(register())

    def close(self, is_final: bool) -> None:
        async def unregister() -> None:
            with suppress(ValueError, OSError):
                await self._view.from_scheduler(self._view.client.unregister_scheduler_plugin(self._plugin))
            with suppress(ValueError, OSError):
                await self._view.broadcast(partial(self._view.client.unregister_worker_plugin, self._plugin))

        if self._replicator is not None:
            self._replicator.stop()
        with self._owned, suppress(RuntimeError, GeodistError):
            if not self.config.is_embedded:
                if self._plugin is not None:
                    self._finish(unregister())
                self.on_each(partial(end_session, is_final), is_patient=False)

    def _check(self, addresses: set[str] | None) -> None:
        """Workers that join later are checked too, before their first job."""
        if not self.config.is_embedded and (addresses is None or addresses - self._checked.keys()):
            with _cluster_errors():
                known = {a: memory for a, memory in self._checked.items() if a in self._view.members}
                self._checked = known | check_workers(self._view, self.config)

    def _measure_hosts(self) -> None:
        hosts = {address: member.host for address, member in self._view.members.items()}
        if len(set(hosts.values())) > 1:
            measured = speeds.by_host(self.on_each(speeds.processor_speed, is_patient=False), hosts)
            self._finish(self._view.ask("geodist_speeds", of_hosts=measured, of_workers={}))

    def _span(self, query: str) -> Any:
        """With a dashboard, the queries of one name share a span. Otherwise all do, unless the user has opened one."""
        return lasting_span(query) if self._has_dashboard else get_annotations().get("span") or lasting_span("geodist")

    def _note_use(self) -> None:
        if self._replicator is not None:
            self._replicator.is_due = True

    def _finish(self, work: Coroutine[Any, Any, T]) -> T:
        with _cluster_errors():
            return self._view.finish(work)


def _get_ready(task: TaskContext) -> None:
    """A standby runs no task, so it would otherwise load all this only when it has to take over."""
    import_module("geodist.expressions.engine")
    compile_kernels()


@contextmanager
def _cluster_errors() -> Iterator[None]:
    with explained("The Dask cluster failed", *_LOST):
        try:
            yield
        except TypeError as error:
            if "Could not serialize" not in str(error):
                raise
            raise GeodistError(f"{UNSENDABLE}: {error.__cause__ or error}") from error
