"""Reads a cluster file."""

import ipaddress
import re
import sys
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dask.utils import parse_bytes

from geodist.errors import GeodistError, explained, unknown

_MOST_BYTES = 1 << 20
_HOST = re.compile(r"\w[\w.-]*", re.ASCII)
_DESTINATION = re.compile(r"\w[\w.@:/-]*", re.ASCII)  # Never an option of ssh's.

_EVERYWHERE = {"python": str, "ssh_options": list}
_NODE = _EVERYWHERE | {"host": str, "ssh": str}
_SCHEDULER = _NODE | {"port": int, "dashboard_port": int}
_WORKERS = _NODE | {"processes": int, "threads": int, "memory_limit": str}
_KINDS = {str: "text", int: "a whole number from 1 to 65,535", list: "a list", dict: "a table"}


@dataclass(frozen=True)
class Node:
    """The scheduler, or some workers on one host."""

    name: str
    host: str
    ssh: list[str]  # The command that reaches the host, or none for this one.
    python: str
    options: list[str]  # For Dask's own command.
    processes: int  # 0 for the scheduler.


@dataclass(frozen=True)
class Spec:
    address: str
    dashboard_port: int
    scheduler: Node
    workers: list[Node]


def read_spec(path: Path) -> Spec:
    with (
        explained(f"Cannot read the cluster file {path}", OSError, ValueError, RecursionError),
        path.open("rb") as file,
    ):
        if len(content := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
            raise ValueError(f"it has more than {_MOST_BYTES:,} bytes")
        document = _checked(tomllib.loads(content.decode()), _EVERYWHERE | {"scheduler": dict, "workers": list}, path)
    shared: dict[str, Any] = {"host": "127.0.0.1"} | {key: document[key] for key in document.keys() & _EVERYWHERE}
    head = shared | _checked(document.get("scheduler", {}), _SCHEDULER, path)
    port, pages = head.get("port", 8786), head.get("dashboard_port", 8787)
    scheduler = _node("scheduler", head, ["--port", str(port), "--dashboard-address", f"127.0.0.1:{pages}"], 0)
    address = f"tls://{scheduler.host}:{port}"
    if not document.get("workers"):
        raise GeodistError(f"{path} has no [[workers]] table.")
    workers, seen = [], Counter[str]()
    for entry in document["workers"]:
        entry = shared | _checked(entry, _WORKERS, path)
        if _is_loopback(entry["host"]) != _is_loopback(scheduler.host):
            raise GeodistError(
                f"The scheduler on {scheduler.host} and the workers on {entry['host']} cannot reach each other. "
                "Give each host by a name or address that the others can use."
            )
        seen[entry["host"]] += 1
        name, processes = f"{entry['host']}-{seen[entry['host']]}", entry.get("processes", 1)
        options = [address, "--name", name, "--nworkers", str(processes), "--dashboard-address", "127.0.0.1:0"]
        if "threads" in entry:
            options += ["--nthreads", str(entry["threads"])]
        if "memory_limit" in entry:
            with explained("memory_limit is a size such as '8 GB'", ValueError):
                options += ["--memory-limit", str(parse_bytes(entry["memory_limit"]))]
        workers.append(_node(name, entry, options, processes))
    return Spec(address, pages, scheduler, workers)


def _node(name: str, entry: dict[str, Any], options: list[str], processes: int) -> Node:
    host, ssh_options = entry["host"], entry.get("ssh_options", [])
    if not _HOST.fullmatch(host) or not host.strip("0."):
        raise GeodistError(f"A host is one machine's name or IPv4 address, not {host!r}.")
    if not _DESTINATION.fullmatch(destination := entry.get("ssh", host)):
        raise GeodistError(f"ssh is a destination such as 'user@host', not {destination!r}.")
    if not all(isinstance(option, str) for option in ssh_options):
        raise GeodistError(f"ssh_options is a list of texts, not {ssh_options!r}.")
    is_local = _is_loopback(host) and "ssh" not in entry
    # Batch mode asks nothing, so a host whose key is not known is refused.
    ssh = [] if is_local else ["ssh", *ssh_options, "-T", "-oBatchMode=yes", "-oConnectTimeout=15", "--", destination]
    return Node(name, host, ssh, entry.get("python", sys.executable), ["--host", host, *options], processes)


def _checked(table: object, kinds: dict[str, Any], path: Path) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise GeodistError(f"In {path}, each entry of workers is a [[workers]] table, not {table!r}.")
    for key, value in table.items():
        if key not in kinds:
            raise unknown(f"setting in {path}:", key, kinds)
        if type(value) is not kinds[key] or (type(value) is int and not 0 < value < 1 << 16):
            raise GeodistError(f"In {path}, {key} is {_KINDS[kinds[key]]}, not {value!r}.")
    return table


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
