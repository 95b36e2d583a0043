"""Removes old versions, and the files that no version needs."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from numbers import Real

from dask.utils import format_bytes

from geodist.errors import GeodistError, explained
from geodist.partitioning.base import whole_number
from geodist.storage.catalog import Catalog
from geodist.storage.history import read_commit
from geodist.storage.versions import Versions

DEFAULT_DAYS = 7

_DAY_SECONDS = 86_400
_MANIFESTS_AT_ONCE = 16
_HOME = re.compile(r"(?P<writer>[0-9a-f]{32})(-\d+)?")
_SLOT_FILE = re.compile(r"data/(?P<home>[^/]+)/[^/]+/slot-[^/]*\.parquet")


@dataclass(frozen=True, repr=False)
class VacuumReport:
    versions_removed: int
    files_removed: int
    bytes_freed: int
    oldest_version: int  # Of those that stay.
    newest_version: int
    is_held: bool  # Whether the oldest stays only because it is in use.
    dry_run: bool

    def __repr__(self) -> str:
        versions, files = self.versions_removed, self.files_removed
        kept = f"Versions {self.oldest_version} to {self.newest_version} stay."
        return (
            f"{'Would remove' if self.dry_run else 'Removed'} {versions:,} version{'s' * (versions != 1)} and "
            f"{files:,} slot file{'s' * (files != 1)}, {format_bytes(self.bytes_freed)} in all. "
            + (kept if self.oldest_version < self.newest_version else f"Version {self.newest_version} stays.")
            + f" Version {self.oldest_version} is in use." * self.is_held
        )


def vacuum(folder: Catalog, keep_days: float | None, keep_versions: int | None, dry_run: bool) -> VacuumReport:
    if keep_days is None:
        keep_days = DEFAULT_DAYS if keep_versions is None else 0
    if isinstance(keep_days, bool) or not isinstance(keep_days, Real) or not keep_days >= 0:
        raise GeodistError(f"keep_days is a number from 0 up, not {keep_days!r}.")
    keep_versions = 1 if keep_versions is None else whole_number("keep_versions", keep_versions, 2**63)
    folder.require_writable()
    if folder.open_transaction:
        raise GeodistError("A vacuum cannot be taken back, so it cannot run in a transaction.")
    store, versions, patience = folder.store, folder.versions, keep_days * _DAY_SECONDS
    with explained(f"Cannot vacuum {folder.path}", OSError), store.turns("vacuum")(False):
        # In this order: if a folder's writer has ended by the second step, its commit is there in the third.
        names, sizes = store.names(data := f"{store.root}/data"), store.sizes(data)
        homes = _abandoned(names, store.running_jobs(patience))
        numbers = versions.numbers()
        old = _expired(versions, numbers, keep_days, keep_versions)
        # A manifest that cannot be read stops the vacuum before it removes anything.
        needed = _needed(versions, numbers[len(old) :])
        manifests = store.sizes(versions.folder) if old else {}
        removed = store.remove_unless_held(list(map(versions.path, old)), patience, dry_run)
        needed |= _needed(versions, old[removed:])
        found = filter(None, (_SLOT_FILE.fullmatch(path, len(store.root) + 1) for path in sizes))
        unused = [file.string for file in found if file["home"] in homes and file[0] not in needed]
        if not dry_run:
            store.remove(unused, (f"{data}/{home}" for home in homes))
    freed = sum(sizes[path] for path in unused) + sum(manifests.get(versions.path(n), 0) for n in old[:removed])
    return VacuumReport(removed, len(unused), freed, numbers[removed], numbers[-1], removed < len(old), dry_run)


def _abandoned(homes: list[str], running: set[str]) -> set[str]:
    """The folders of slot files whose writer has ended. Whatever else a user has put there is left alone."""
    return {home for home in homes if (name := _HOME.fullmatch(home)) and name["writer"] not in running}


def _expired(versions: Versions, numbers: list[int], keep_days: float, keep_versions: int) -> list[int]:
    """A version's age counts from when the next one replaced it."""
    now, old = datetime.now(UTC), numbers[:-keep_versions]
    for place in range(len(old) if keep_days else 0):
        successor = read_commit(versions, numbers[place + 1])
        if successor is None or (now - successor.time).total_seconds() < keep_days * _DAY_SECONDS:
            return old[:place]
    return old


def _needed(versions: Versions, numbers: list[int]) -> set[str]:
    paths: set[str] = set()
    for start in range(0, len(numbers), _MANIFESTS_AT_ONCE):
        paths.update(*versions.store.each(versions.file_paths, numbers[start : start + _MANIFESTS_AT_ONCE]))
    return paths
