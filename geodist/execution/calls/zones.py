"""Finds, fills, reads and drops the zones on the workers."""

import pickle
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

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


def zone_hosts(session: Session, names: list[str], load: Callable[[str], object] | None) -> list[str | None]:
    wanted = list(map(zone_name, names))
    if not (load is None or callable(load)):
        raise GeodistError(f"load= takes a function of a zone's name, not {load!r}.")
    held = session.executor.on_each(_zone_names)
    addresses = {name: address for address in reversed(held) for name in held[address]}
    missing = [name for name in dict.fromkeys(wanted) if name not in addresses]
    if missing and load is not None:
        with session.job() as job:
            router = Router[None](job, "load-zone", {address: len(names) for address, names in held.items()})
            calls = [Call(partial(_load_zone, name, load), f"the zone {name!r}") for name in missing]
            addresses |= {missing[number]: address for number, address, _ in router.run(calls)}
    return [addresses.get(name) for name in wanted]


def read_zone(session: Session, name: str, keys: list[Hashable] | None) -> dict[str, dict[Hashable, Any]]:
    copies = session.executor.on_each(partial(_copy_zone, zone_name(name), keys))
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
