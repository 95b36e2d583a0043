"""Empty objects that stand in for file locks: a process renews its own, so an old one is a killed process's."""

import atexit
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from geodist.settings import settings
from geodist.storage.stores.bucket import Bucket

LEASE_SECONDS = 600.0  # A lease that has not been renewed for so long is void. Its owner trusts it for half of that.


def _clocks() -> tuple[float, float]:
    """The first stands still while a machine sleeps, and the second can be set back."""
    return time.monotonic(), time.time()


@dataclass(eq=False)
class Lease:
    subject: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    users: int = 1
    was_used: bool = True  # Since the last renewal.
    renewed: tuple[float, float] = field(default_factory=_clocks)
    has_lapsed: bool = False

    @property
    def is_sound(self) -> bool:
        """Once it is not, a vacuum may have acted, which no renewal takes back."""
        age = max(now - then for now, then in zip(_clocks(), self.renewed, strict=True))
        self.has_lapsed |= age > LEASE_SECONDS / 2
        return not self.has_lapsed


class Leases:
    def __init__(self, bucket: Bucket, folder: str) -> None:
        self._bucket = bucket
        self._folder = folder
        self._ours: set[Lease] = set()
        self._is_renewing = False
        self._has_none = threading.Event()
        self._lock = threading.RLock()  # The garbage collector may release a lease at any time.

    def path(self, lease: Lease) -> str:
        return f"{self._folder}/{lease.subject}-{lease.id}"

    def take(self, subject: str) -> Lease:
        self._bucket.put(self.path(lease := Lease(subject)))
        with self._lock:
            self._ours.add(lease)
            self._has_none.clear()
            if not self._is_renewing:
                self._is_renewing = True
                atexit.register(self._drop_all)
                threading.Thread(target=self._renew, name="geodist-leases", daemon=True).start()
        return lease

    @contextmanager
    def taken(self, subject: str) -> Iterator[Lease]:
        lease = self.take(subject)
        try:
            yield lease
        finally:
            self.drop(lease)

    def share(self, lease: Lease) -> bool:
        """Add a user, unless it is too late."""
        with self._lock:
            if is_shared := lease in self._ours and lease.is_sound:
                lease.users, lease.was_used = lease.users + 1, True
            return is_shared

    def release(self, lease: Lease) -> None:
        """Without users it stays for a renewal or two, so that the next query need not write."""
        with self._lock:
            lease.users -= 1

    def abandon(self, lease: Lease) -> None:
        """Leave it to run out."""
        with self._lock:
            self._ours.discard(lease)

    def drop(self, *leases: Lease) -> None:
        with self._lock:
            self._ours.difference_update(leases)
            for lease in leases:
                lease.users = 0
            if not self._ours:
                self._has_none.set()
        with suppress(OSError):  # They run out.
            self._bucket.delete([self.path(lease) for lease in leases])

    def drop_idle(self, even_if_recent: bool = True) -> None:
        with self._lock:
            idle = [each for each in self._ours.copy() if not each.users and (even_if_recent or not each.was_used)]
            self._ours.difference_update(idle)
        self.drop(*idle)

    def live(self, seconds: float = 0, removes_others: bool = False) -> list[tuple[str, str]]:
        """The subject and id of all processes' leases. An old one counts for at least so many seconds."""
        ages = self.ages()
        void = {path for path, age in ages.items() if age > max(seconds, LEASE_SECONDS)}
        if removes_others:
            self._bucket.delete([f"{self._folder}/{name}" for name in void])
        return [name.rpartition("-")[::2] for name in ages.keys() - void]

    def ages(self) -> dict[str, float]:
        found = self._bucket.entries(self._folder)
        return {path.removeprefix(f"{self._folder}/"): entry.age for path, entry in found.items()}

    def _renew(self) -> None:
        while True:
            self._has_none.wait(settings.lease_renewal_seconds)
            self.drop_idle(even_if_recent=False)
            with self._lock:
                if not (leases := self._ours.copy()):
                    self._is_renewing = False
                    atexit.unregister(self._drop_all)
                    return
            started = _clocks()
            with suppress(OSError):
                for lease in leases:
                    self._bucket.put(self.path(lease))
                # All or none, since a writer judges the hold on its version by the lease on its scratch folder.
                for lease in leases:
                    lease.renewed, lease.was_used = started if lease.is_sound else lease.renewed, False
            # One that was dropped meanwhile has just been written again.
            self.drop(*(lease for lease in leases if lease not in self._ours and lease.users <= 0))

    def _drop_all(self) -> None:
        self.drop(*self._ours.copy())
