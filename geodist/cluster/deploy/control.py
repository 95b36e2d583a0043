"""Brings a cluster up and down, and asks how it is."""

import json
import shlex
import subprocess
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from distributed import Client, Security
from filelock import FileLock

from geodist.cluster.deploy.certificates import new_certificate, private_folder, write_private
from geodist.cluster.deploy.spec import Node, read_spec
from geodist.cluster.health import silence_limit
from geodist.errors import GeodistError, explained
from geodist.settings import settings

_WAIT_FOR_START = 120  # seconds
_WAIT_FOR_HOST = 60  # seconds
_LOOK_AT_HOSTS = 3  # seconds
_HOSTS_AT_ONCE = 32


class NodeStatus(NamedTuple):
    name: str
    state: str  # "ok", or what is wrong.


@dataclass(frozen=True)
class ClusterStatus:
    address: str
    dashboard_port: int
    nodes: list[NodeStatus]

    @property
    def is_ok(self) -> bool:
        return all(node.state == "ok" for node in self.nodes)

    def __str__(self) -> str:
        width = max(len(node.name) for node in self.nodes)
        head = f"{self.address}, with its dashboard at http://127.0.0.1:{self.dashboard_port} on the scheduler's host"
        return "\n".join([head, *(f"  {node.name:{width}}  {node.state}" for node in self.nodes)])


class _Answer(NamedTuple):
    is_running: bool = False
    is_new: bool = False
    log: str = ""
    error: str = ""  # Why the host could not be asked.


class _State:
    """What `up` made, in a folder beside the file. The file may be edited meanwhile, and `down` still finds it all."""

    def __init__(self, path: Path) -> None:
        self.folder = path.absolute().with_suffix(".state")
        self.certificate, self.key, self.record = (
            self.folder / n for n in ("certificate.pem", "key.pem", "nodes.json")
        )
        self.cluster, self.address, self.dashboard_port = uuid.uuid4().hex, "", 0
        self.nodes: list[Node] = []
        with explained(f"Cannot read {self.record}", OSError, ValueError, TypeError), suppress(FileNotFoundError):
            self.cluster, self.address, self.dashboard_port, nodes = json.loads(self.record.read_text())
            self.nodes = [Node(**node) for node in nodes]

    @classmethod
    def of_running(cls, path: Path) -> "_State":
        if not (state := cls(path)).nodes:
            read_spec(path)
            raise GeodistError(f"The cluster is not up. Start it with: geodist cluster up {shlex.quote(str(path))}")
        return state

    def save(self) -> None:
        record = [self.cluster, self.address, self.dashboard_port, [asdict(node) for node in self.nodes]]
        write_private(self.record, json.dumps(record))

    def connect(self, timeout: float) -> Client:
        certificate, key = str(self.certificate), str(self.key)
        security = Security(
            require_encryption=True, tls_ca_file=certificate, tls_client_cert=certificate, tls_client_key=key
        )
        return Client(self.address, security=security, timeout=timeout, set_as_default=False)


def connect_to(path: Path) -> Client:
    return _State.of_running(path).connect(settings.deploy_connect_seconds)


def up(path: Path) -> ClusterStatus:
    """Start whatever the file names that is not running. After a failure, what this call started is stopped."""
    spec = read_spec(path)
    wanted = [spec.scheduler, *spec.workers]
    with _changing(path) as state:
        if changed := [node.name for node in state.nodes if node not in wanted]:
            raise GeodistError(f"{path} has changed for {', '.join(changed)}. Run geodist cluster down first.")
        if not state.nodes:
            for file, text in zip((state.certificate, state.key), new_certificate(), strict=True):
                write_private(file, text)
        before, state.nodes = state.nodes, wanted
        state.address, state.dashboard_port = spec.address, spec.dashboard_port
        state.save()
        answers = _ask(state, wanted, "start")
        try:
            _require_running(wanted, answers)
            return _wait_until_ok(state)
        except BaseException:
            started = [node for node, answer in zip(wanted, answers, strict=True) if answer.is_new]
            stuck = _stop(state, started)
            state.nodes = [node for node in wanted if node in before or node.name in stuck]
            state.save()
            raise


def status(path: Path) -> ClusterStatus:
    state = _State.of_running(path)
    return _status(state, _ask(state, state.nodes, "check"), settings.deploy_connect_seconds)


def down(path: Path) -> bool:
    """Whether it was up."""
    if not _State(path).nodes:
        read_spec(path)
        return False
    with _changing(path) as state:
        stuck = _stop(state, state.nodes)
        state.nodes = [node for node in state.nodes if node.name in stuck]
        state.save()
    if stuck:
        listing = "".join(f"\n  {name}: {error}" for name, error in stuck.items())
        raise GeodistError(f"All else is stopped. Run geodist cluster down again when these can be reached:{listing}")
    return True


@contextmanager
def _changing(path: Path) -> Iterator[_State]:
    folder = _State(path).folder
    with explained(f"Cannot write to {folder}", OSError), FileLock(private_folder(folder) / "lock", mode=0o600):
        write_private(folder / ".gitignore", "*\n")
        state = _State(path)
        try:
            yield state
        finally:
            if not state.nodes:
                for file in (state.certificate, state.key, state.record, folder / ".gitignore", folder / "lock"):
                    file.unlink(missing_ok=True)
                with suppress(OSError):
                    folder.rmdir()


def _stop(state: _State, nodes: Sequence[Node]) -> dict[str, str]:
    """Returns the nodes that could not be reached, with the reason."""
    stuck: dict[str, str] = {}
    for group in ([node for node in nodes if node.processes], [node for node in nodes if not node.processes]):
        stuck |= {node.name: a.error for node, a in zip(group, _ask(state, group, "stop"), strict=True) if a.error}
    return stuck


def _wait_until_ok(state: _State) -> ClusterStatus:
    deadline, running = time.monotonic() + _WAIT_FOR_START, [_Answer(is_running=True)] * len(state.nodes)
    next_look = time.monotonic() + _LOOK_AT_HOSTS
    while not (found := _status(state, running, _LOOK_AT_HOSTS)).is_ok:
        if time.monotonic() > next_look:
            _require_running(state.nodes, _ask(state, state.nodes, "check"))
            next_look = time.monotonic() + _LOOK_AT_HOSTS
        if time.monotonic() > deadline:
            raise GeodistError(f"The cluster was not complete after {_WAIT_FOR_START} s: {found}")
        time.sleep(0.25)
    return found


def _require_running(nodes: Sequence[Node], answers: Sequence[_Answer]) -> None:
    if failed := [(node, answer) for node, answer in zip(nodes, answers, strict=True) if not answer.is_running]:
        raise GeodistError("\n".join(f"Cannot start {node.name}: {a.error or a.log}".strip() for node, a in failed))


def _status(state: _State, answers: Sequence[_Answer], timeout: float) -> ClusterStatus:
    heard: list[str] | None = None
    with suppress(OSError), state.connect(timeout) as client:
        link: Any = client.scheduler
        cluster = client.sync(link.identity, n_workers=-1, callback_timeout=timeout)
        # By the scheduler's clock, which may differ from ours.
        now = client.sync(client.run_on_scheduler, time.time, callback_timeout=timeout)
        seen = {str(worker["name"]): worker["last_seen"] for worker in cluster["workers"].values()}
        heard = [name for name in seen if now - seen[name] < silence_limit(len(seen))]
    nodes = []
    for node, answer in zip(state.nodes, answers, strict=True):
        names = {node.name, *(f"{node.name}-{number}" for number in range(node.processes))}
        if answer.error or not answer.is_running:
            found = f"unreachable: {answer.error}" if answer.error else "stopped"
        elif heard is None:
            found = "running, but the scheduler does not answer"
        else:
            count = len(names.intersection(heard))
            found = "ok" if count == node.processes else f"{count} of {node.processes} workers answer"
        nodes.append(NodeStatus(node.name, found))
    return ClusterStatus(state.address, state.dashboard_port, nodes)


def _ask(state: _State, nodes: Sequence[Node], action: str) -> list[_Answer]:
    request = {"action": action, "cluster": state.cluster}
    if action == "start":
        request |= {"certificate": state.certificate.read_text(), "key": state.key.read_text()}

    def ask(node: Node) -> _Answer:
        agent = [node.python, "-P", "-m", "geodist.cluster.deploy.agent"]
        command = [*node.ssh, shlex.join(agent)] if node.ssh else agent
        try:
            sent = json.dumps(request | asdict(node))
            done = subprocess.run(
                command, input=sent, capture_output=True, text=True, errors="replace", timeout=_WAIT_FOR_HOST
            )
            if done.returncode:
                return _Answer(error=done.stderr.strip() or f"exit status {done.returncode}")
            return _Answer(**json.loads(done.stdout.strip().rpartition("\n")[2]))  # A login script may print first.
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            return _Answer(error=str(error))

    with ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool:
        return list(pool.map(ask, nodes))
