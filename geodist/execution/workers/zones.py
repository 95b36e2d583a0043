"""Named state that lives on one worker."""

import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from geodist.errors import GeodistError, explained

_WAIT_FOR_LOCK = 30  # seconds


class Zone(MutableMapping[Hashable, Any]):
    """A mapping that the tasks of one worker share. Hold `lock` around a change that depends on what was read."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lock = threading.RLock()
        self._values: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        return f"<geodist.Zone {self.name!r} with {len(self)} values>"

    def __getitem__(self, key: Hashable) -> Any:
        with self.lock:
            return self._values[key]

    def __setitem__(self, key: Hashable, value: Any) -> None:
        with self.lock:
            self._values[key] = value

    def __delitem__(self, key: Hashable) -> None:
        with self.lock:
            del self._values[key]

    def __iter__(self) -> Iterator[Hashable]:
        with self.lock:
            return iter(list(self._values))

    def __len__(self) -> int:
        return len(self._values)

    def clear(self) -> None:
        with self.lock:
            self._values.clear()

    def setdefault(self, key: Hashable, default: Any = None) -> Any:
        with self.lock:
            return super().setdefault(key, default)

    def pop(self, key: Hashable, *default: Any) -> Any:
        with self.lock:
            return super().pop(key, *default)


class Zones:
    def __init__(self) -> None:
        self._zones: dict[str, Zone] = {}
        self._loading: set[str] = set()
        self._loaded: set[str] = set()

    def get(self, name: str) -> Zone:
        return self._zones.setdefault(name, Zone(name))

    def names(self) -> list[str]:
        """A zone that was only looked into does not count, nor does one that is half loaded."""
        held = (name for name, zone in self._zones.copy().items() if zone or name in self._loaded)
        return sorted(name for name in held if name not in self._loading)

    def load(self, name: str, fill: Callable[[str], object]) -> None:
        """Fill a zone, unless another client just has. A failure leaves nothing of it."""
        zone = self.get(name)
        with zone.lock:
            if name in self._loaded:
                return
            self._loading.add(name)
            try:
                values = fill(name)
                if not isinstance(values, Mapping | None):
                    raise GeodistError(f"load fills gd.zone(name) or returns a dict, not a {type(values).__name__}.")
                zone.update(values or {})
                if self._zones.get(name) is zone:  # Or else it was dropped meanwhile.
                    self._loaded.add(name)
            except BaseException:
                zone.clear()
                raise
            finally:
                self._loading.remove(name)

    def pickled(self, name: str, keys: list[Hashable] | None) -> dict[Hashable, bytes] | None:
        """A copy of the values between two updates."""
        if name not in self.names():
            return None
        zone, copies = self.get(name), {}
        if not zone.lock.acquire(timeout=_WAIT_FOR_LOCK):
            raise GeodistError(f"A task has held the lock of the zone {name!r} for {_WAIT_FOR_LOCK} s.")
        try:
            for key in zone if keys is None else filter(zone.__contains__, keys):
                with explained(f"Cannot copy {key!r} from the zone {name!r}; pick other values with keys=", Exception):
                    copies[key] = cloudpickle.dumps(zone[key])
        finally:
            zone.lock.release()
        return copies

    def drop(self, name: str) -> bool:
        was_held = name in self.names()
        self._zones.pop(name, None)
        self._loaded.discard(name)
        return was_held


def zone_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise GeodistError(f"A zone's name is text that is not empty, not {name!r}.")
    return name
