"""The tables that a worker pins in its cache: lookup tables, and its share of those that are cached."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from geodist.errors import GeodistError
from geodist.partitioning.replicated import Replicated
from geodist.physical.scans import file_block
from geodist.storage.cache import resident
from geodist.storage.manifest import Manifest, StoredTable
from geodist.storage.slot_files import SlotFile
from geodist.storage.stores.base import Store

Form = tuple[str, str]  # "arrow" or "index", and a column.
Slots = Mapping[str, Collection[int]]  # For each table.

_INDEX_BYTES_PER_ROW = 64


@dataclass(frozen=True)
class Holding:
    """What one worker has in memory of one table."""

    kind: Literal["lookup", "cached", "resident"]  # The last is not pinned.
    slots: tuple[int, ...]
    bytes: int
    loads: int  # The most times that any one column or index was read or built.
    hits: int  # How often one was found in memory.


class Pinned(NamedTuple):
    table: StoredTable
    files: list[SlotFile]


def lookup_tables(tables: Mapping[str, StoredTable]) -> dict[str, StoredTable]:
    return {name: table for name, table in tables.items() if isinstance(table.partitioning, Replicated)}


def to_pin(tables: Mapping[str, StoredTable], cached: Slots) -> dict[str, Pinned]:
    pinned = {name: Pinned(table, list(table.files)) for name, table in lookup_tables(tables).items()}
    for name in sorted(cached.keys() & tables.keys() - pinned.keys()):
        pinned[name] = Pinned(tables[name], [file for file in tables[name].files if file.slot in cached[name]])
    return pinned


def require_room(name: str, pinned: Mapping[str, Pinned], address: str, cache_bytes: int) -> None:
    size = _bytes_with_indexes(pinned[name])
    others = sum(map(_bytes_with_indexes, pinned.values())) - size
    if size + others > cache_bytes:
        taken = f", of which other pinned tables take {others:,}" if others else ""
        raise GeodistError(
            f"The table {name!r} is too large to pin: with its indexes it needs about {size:,} bytes on the worker "
            f"{address}, which can hold {cache_bytes:,} bytes{taken}. Raise the memory limit, or leave it unpinned "
            "under a partitioning such as gd.Hash."
        )


def load_forms(store: Store, table: StoredTable, file: SlotFile, forms: Collection[Form]) -> None:
    block = file_block(store, table, file).for_batch([name for kind, name in forms if kind == "arrow"])
    for kind, name in forms:
        if resident.peek((block.paths, (kind, name))) is None:
            block.index(name) if kind == "index" else block.column(name)


def _bytes_with_indexes(pinned: Pinned) -> int:
    # Decoded geometry is about as large as its WKB.
    weights = [1 + column.is_geometry for column in pinned.table.schema.columns]
    return sum(
        _INDEX_BYTES_PER_ROW * file.rows + sum(map(int.__mul__, weights, file.column_bytes)) for file in pinned.files
    )


class Residency:
    """One database's pins on one worker. They last while a session that asked for them is open."""

    def __init__(self, database: Store, address: str) -> None:
        self.problems: list[str] = []
        self._store = database
        self._address = address
        self._sessions: dict[str, Slots] = {}
        self._pinned: dict[str, Pinned] = {}
        self._tables: Mapping[str, StoredTable] = {}
        self._cache_bytes = 0
        self._lock = threading.Lock()

    def follow(self, session: str, manifest: Manifest, cached: Slots | None, cache_bytes: int) -> None:
        """Pin what this version has, and free what was pinned of others."""
        with self._lock:
            self._sessions[session] = self._sessions.get(session, {}) if cached is None else cached
            self._tables, self._cache_bytes = manifest.tables, cache_bytes
            released = self._repin()
        resident.drop(lambda key: key[0][0] in released and not resident.is_pinned(key[0][0]))

    def leave(self, session: str) -> None:
        """What is no longer pinned stays until its room is needed, so the next client finds it warm."""
        with self._lock:
            if self._sessions.pop(session, None) is not None:
                self._repin()

    def load(self) -> None:
        """Read whatever is pinned and not yet in memory."""
        for table, files in self._pinned.values():
            forms = [("arrow", name) for name in table.schema.names]
            forms += [("index", name) for name in [table.schema.geometry] if name]
            for file in files:
                if resident.is_pinned(f"{self._store.root}/{file.path}"):
                    load_forms(self._store, table, file, forms)

    def holdings(self, manifest: Manifest) -> dict[str, Holding]:
        usage, holdings = resident.usage(), {}
        for name, table in manifest.tables.items():
            files = self._pinned.get(name, table).files
            held = [(file.slot, usage[path]) for file in files if (path := f"{self._store.root}/{file.path}") in usage]
            if held or name in self._pinned:
                is_lookup = isinstance(table.partitioning, Replicated)
                holdings[name] = Holding(
                    "resident" if name not in self._pinned else "lookup" if is_lookup else "cached",
                    tuple(sorted({slot for slot, _ in held})),
                    sum(used.bytes for _, used in held),
                    max((used.loads for _, used in held), default=0),
                    sum(used.hits for _, used in held),
                )
        return holdings

    def _repin(self) -> set[str]:
        """Returns the paths that were let go."""
        cached: dict[str, set[int]] = defaultdict(set)
        for tables in self._sessions.values():
            for name, slots in tables.items():
                cached[name].update(slots)
        pinned: dict[str, Pinned] = {}
        self.problems = []
        for name, wanted in to_pin(self._tables if self._sessions else {}, cached).items():
            try:
                require_room(name, pinned | {name: wanted}, self._address, self._cache_bytes)
                pinned[name] = wanted
            except GeodistError as error:
                self.problems.append(str(error))  # Queries still work, through the unpinned cache.
        before, after = self._paths(self._pinned.values()), self._paths(pinned.values())
        self._pinned = pinned
        resident.pin(self, after)
        return before - after

    def _paths(self, pinned: Iterable[Pinned]) -> set[str]:
        return {f"{self._store.root}/{file.path}" for each in pinned for file in each.files}
