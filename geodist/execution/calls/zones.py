"""Finds, fills, reads and drops the zones on the workers."""

import pickle
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

from geodist.api.checks import listed
from geodist.errors import GeodistError, NotHere, from_user_code, unknown
from geodist.execution.calls.router import Call, Router
from geodist.execution.session import Session
from geodist.execution.workers.state import TaskContext
from geodist.execution.workers.zones import zone_name


def holders(session: Session) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for address, names in session.executor.on_each(_zone_names).items():
        for name in names:
            found.setdefault(name, []).append(address)
    return dict(sorted(found.items()))


def zone_hosts(session: Session, names: object, load: Callable[[str], object] | None) -> list[str | None]:
    wanted = [zone_name(name) for name in listed("zone_hosts takes a list of names", names)]
    if not (load is None or callable(load)):
        raise GeodistError(f"load= takes a function of a zone's name, not {load!r}.")
    held = session.executor.on_each(_zone_names)
    hosts = {name: address for address in reversed(held) for name in held[address]}
    missing = [name for name in dict.fromkeys(wanted) if name not in hosts]
    if missing and load is not None:
        with session.job() as job:
            router = Router[None](job, "load-zone", {address: len(names) for address, names in held.items()})
            calls = [Call(partial(_load_zone, name, load), f"the zone {name!r}") for name in missing]
            hosts |= {missing[number]: address for number, address, _ in router.run(calls)}
    return [hosts.get(name) for name in wanted]


def read_zone(session: Session, name: str, keys: Iterable[Hashable] | None) -> dict[str, dict[Hashable, Any]]:
    wanted = None if keys is None else listed("keys= takes a list", keys)
    copies = session.executor.on_each(partial(_copy_zone, zone_name(name), wanted))
    if all(values is None for values in copies.values()):
        raise unknown("zone", name, holders(session))
    return {
        address: {key: pickle.loads(value) for key, value in values.items()}
        for address, values in copies.items()
        if values is not None
    }


def drop_zone(session: Session, name: str) -> None:
    if not any(session.executor.on_each(partial(_drop_zone, zone_name(name))).values()):
        raise unknown("zone", name, holders(session))


def _zone_names(task: TaskContext) -> list[str]:
    return task.worker.zones.names()


def _load_zone(name: str, load: Callable[[str], object], task: TaskContext) -> None:
    def fill(name: str) -> object:
        with from_user_code(f"for the zone {name!r}", passing=NotHere):
            return load(name)

    task.worker.zones.load(name, fill)


def _copy_zone(name: str, keys: list[Hashable] | None, task: TaskContext) -> dict[Hashable, bytes] | None:
    return task.worker.zones.pickled(name, keys)


def _drop_zone(name: str, task: TaskContext) -> bool:
    return task.worker.zones.drop(name)
