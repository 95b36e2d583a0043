"""Runs tasks on a Dask cluster."""

import contextvars
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any
from urllib.parse import urlsplit

from dask.base import annotate
from distributed import Client, LocalCluster

from geodist.cluster import speeds
from geodist.cluster.connecting import check_workers, install, is_cluster_file, open_client
from geodist.cluster.dashboard import QUERIES, Dashboard
from geodist.cluster.dask_internals import lasting_span
from geodist.cluster.envelopes import UNSENDABLE, Envelope, beside_tasks, opened
from geodist.cluster.failover import Stage
from geodist.cluster.plugins import EndWithClient, LoadLookups
from geodist.cluster.registry import Registry
from geodist.cluster.replicas import Replicator
from geodist.cluster.view import Watch
from geodist.errors import GeodistError, explained
from geodist.execution.executor import Holders, Policy, Runner, T, ThreadRunner, Worker
from geodist.execution.memory import WorkerMemory, worker_memory
from geodist.execution.workers.state import Scope, Scoped, Site, end_session
from geodist.kernels.jit import compile_kernels
from geodist.storage.folder import Folder

_LOOPBACK = "127.0.0.1:0"
_LOST = (OSError, CancelledError)


class DistributedRunner(Runner):
    labels_tasks = True

    def __init__(self, client: Client, owned: ExitStack, site: Site, policy: Policy) -> None:
        self.client = client
        self.site = site
        self.policy = policy
        self._owned = owned
        self._watch = Watch(client, policy)
        self._workers: tuple[Worker, ...] = ()
        self._costs: Mapping[int, Sequence[int]] = {}
        self._holders: dict[int, Holders] = {}
        self._plugin: str | None = None
        self._replicator: Replicator | None = None
        self._checked: dict[str, WorkerMemory] = {}
        self._has_dashboard = False
        self._serves_on_loopback = site.is_embedded
        owned.callback(self._watch.close)
        install(self._watch, Registry())

    @classmethod
    def joining(
        cls, cluster: object, folder: Folder, memory_limit: int | None, policy: Policy | None = None
    ) -> "DistributedRunner":
        with (
            ExitStack() as owned,
            explained(f"Cannot use the Dask cluster {cluster}", ValueError, RuntimeError, *_LOST),
        ):
            site = Site(folder.store, memory_limit, is_embedded=False)
            runner = cls(open_client(cluster, owned), owned, site, policy or Policy())
            runner._check(None)
            runner._measure_hosts()
            runner._serves_on_loopback = is_cluster_file(cluster)
            if runner.policy.replicas > 1:
                runner._replicator = Replicator(runner)
            runner._owned = owned.pop_all()
            return runner

    @classmethod
    def embedded(cls, threads: ThreadRunner) -> "DistributedRunner":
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
            runner = cls(client, owned, threads.site, Policy())
            runner._owned = owned.pop_all()
            return runner

    @property
    def dashboard_link(self) -> str:
        self.show_dashboard()
        link = urlsplit(str(self.client.dashboard_link))
        # The scheduler's address names the machine, but the page is served on loopback alone.
        return (link._replace(netloc=f"127.0.0.1:{link.port}") if self._serves_on_loopback else link).geturl()

    def show_dashboard(self) -> None:
        if not self._has_dashboard:
            with _cluster_errors():
                install(self._watch, Dashboard())
            self._has_dashboard = True

    def new_span(self, name: str) -> contextvars.Context | None:
        if not self._has_dashboard:
            return None
        with annotate(span=lasting_span(name)):
            return contextvars.copy_context()

    def log_query(self, stages: Sequence[str], seconds: float, has_failed: bool) -> None:
        query = [self.site.database.name, ", ".join(stages), f"{seconds:.3f}", "failed" if has_failed else "done"]
        with suppress(GeodistError):
            self._watch.begin(self._watch.ask("log_event", topic=QUERIES, msg=query))

    def workers(self) -> tuple[Worker, ...]:
        members = self._finish(self._watch.living())
        self._check({member.address for member in members})
        # A worker that is too busy to be checked is taken to be like the smallest of the others.
        usual = min(self._checked.values(), default=worker_memory())
        workers = tuple(
            Worker(
                member.address,
                member.threads,
                self._checked.get(member.address, usual).limit(self.site.memory_limit),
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
        return {address: member.health for address, member in self._watch.members.items() if member.health != "ok"}

    def weigh_slots(self, costs: Mapping[int, Sequence[int]]) -> None:
        if costs != self._costs:
            self._costs, self._holders = costs, {}

    def holders(self, slots: int) -> Holders:
        if len(self._workers) == 1:
            return [(self._workers[0].address,)] * slots
        known = self._holders
        while slots not in known:
            question = {"database": str(self.site.database), "slots": slots, "costs": self._costs.get(slots)}
            if holders := self._finish(self._watch.ask("geodist_holders", policy=tuple(self.policy), **question)):
                known[slots] = holders
            else:
                self._finish(self._watch.living())
        return known[slots]

    def run(
        self,
        name: str,
        calls: Sequence[Callable[[], T]],
        addresses: Sequence[str | Sequence[str]] | None = None,
        is_repeatable: bool = False,
        on_done: Callable[[int], None] = lambda _: None,
    ) -> list[T]:
        if not calls:
            return []
        choices = [[choice] if isinstance(choice, str) else choice for choice in addresses or [()] * len(calls)]
        stage = Stage(
            self._watch, name, [Envelope(call) for call in calls], choices, is_repeatable=is_repeatable, on_done=on_done
        )
        try:
            return self._finish(stage.run())
        finally:
            self._note_use()

    def start(self, name: str, call: Callable[[], T], address: str) -> Future[T]:
        stage = Stage(self._watch, name, [Envelope(call)], [[address]], is_bound=True)

        async def outcome() -> Any:
            with _cluster_errors():
                [result] = await stage.run()
            self._note_use()
            return result

        return self._watch.begin(outcome())

    def on_each(self, call: Callable[[Scope], T], is_patient: bool = True) -> dict[str, T]:
        scoped = Scoped(self.site, None, call)
        if self.site.is_embedded:
            return {self.workers()[0].address: scoped()}
        answers = self._finish(self._watch.on_each(beside_tasks, Envelope(scoped), is_patient=is_patient))
        for address, answer in answers.items():
            if isinstance(answer, Exception):
                raise GeodistError(f"The worker {address} failed: {answer!r}") from answer
        return {address: opened(answer) for address, answer in answers.items()}

    def tell_each(self, call: Callable[[Scope], object]) -> None:
        if self.site.is_embedded:
            self.on_each(call)
        else:
            envelope = Envelope(Scoped(self.site, None, call))
            self._watch.begin(self._watch.on_each(beside_tasks, envelope, is_patient=False))

    def measure_speeds(self, probe: Callable[[], object] | None) -> dict[str, float]:
        call = Scoped(self.site, None, partial(speeds.present_speed, probe))
        started = {worker.address: self.start("probe", call, worker.address) for worker in self.workers()}
        measured = {address: future.result() for address, future in started.items()}
        usual = median(measured.values())
        relative = {address: speed / usual for address, speed in measured.items()}
        self._finish(self._watch.ask("geodist_speeds", of_hosts={}, of_workers=relative))
        return relative

    def serve_late_workers(self) -> None:
        if self._plugin is None and not self.site.is_embedded:
            plugin = LoadLookups(self.site)

            async def register() -> None:
                await self._watch.from_scheduler(
                    self._watch.client.register_plugin(EndWithClient(plugin.name, self.client.id))
                )
                self._plugin = plugin.name
                with suppress(OSError):  # A worker died meanwhile. The scheduler has the plugin for the others.
                    await self._watch.broadcast(partial(self._watch.client.register_plugin, plugin))

            self._finish(register())

    def close(self, is_final: bool) -> None:
        async def unregister() -> None:
            with suppress(ValueError, OSError):
                await self._watch.from_scheduler(self._watch.client.unregister_scheduler_plugin(self._plugin))
            with suppress(ValueError, OSError):
                await self._watch.broadcast(partial(self._watch.client.unregister_worker_plugin, self._plugin))

        if self._replicator is not None:
            self._replicator.stop()
        with self._owned, suppress(RuntimeError, GeodistError):
            if not self.site.is_embedded:
                if self._plugin is not None:
                    self._finish(unregister())
                self.on_each(partial(end_session, is_final), is_patient=False)

    def _check(self, addresses: set[str] | None) -> None:
        """Workers that join later are checked too, before their first job."""
        if not self.site.is_embedded and (addresses is None or addresses - self._checked.keys()):
            with _cluster_errors():
                known = {a: memory for a, memory in self._checked.items() if a in self._watch.members}
                self._checked = known | check_workers(self._watch, self.site.database)

    def _measure_hosts(self) -> None:
        hosts = {address: member.host for address, member in self._watch.members.items()}
        if len(set(hosts.values())) > 1:
            measured = speeds.by_host(self.on_each(speeds.processor_speed, is_patient=False), hosts)
            self._finish(self._watch.ask("geodist_speeds", of_hosts=measured, of_workers={}))

    def _note_use(self) -> None:
        if self._replicator is not None:
            self._replicator.is_due = True

    def _finish(self, work: Coroutine[Any, Any, T]) -> T:
        with _cluster_errors():
            return self._watch.finish(work)


def _get_ready(scope: Scope) -> None:
    """A standby runs no task, so it would otherwise load all this only when it has to take over."""
    import_module("geodist.operators.engine")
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
