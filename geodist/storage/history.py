"""What each version of a database did, and when."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

from geodist.errors import explained
from geodist.storage.catalog import Catalog
from geodist.storage.manifest import changed_tables, load_head
from geodist.storage.versions import Versions


@dataclass(frozen=True)
class Commit:
    version: int
    time: datetime  # In UTC.
    operation: str  # Those of a transaction are joined by commas.
    tables: tuple[str, ...]  # That it made, changed or dropped.


class History(tuple[Commit, ...]):
    __slots__ = ()

    def __repr__(self) -> str:
        rows = [(str(c.version), f"{c.time:%Y-%m-%d %H:%M:%S}", c.operation, ", ".join(c.tables)) for c in self]
        rows.insert(0, ("version", "time (UTC)", "operation", "tables"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def read_history(catalog: Catalog) -> History:
    last = catalog.newest().version
    with explained(f"Cannot read the history of {catalog.path}", OSError):
        numbers = [number for number in catalog.versions.numbers() if number <= last]
        commits = catalog.store.each(partial(read_commit, catalog.versions), numbers)
    return History(filter(None, commits))


def read_commit(versions: Versions, version: int) -> Commit | None:
    """None if a vacuum has just removed it."""
    store, path = versions.store, versions.path(version)
    try:
        with explained(f"The manifest {path} is corrupt", ValueError, KeyError, TypeError):
            head = load_head(store.first_line(path))
            if "changed" not in head:  # Format 1 does not list them.
                before = versions.read(version - 1).tables if store.stamp(versions.path(version - 1)) else {}
                head["changed"] = changed_tables(before, versions.read(version).tables)
            return Commit(version, datetime.fromisoformat(head["committed_at"]), head["operation"], (*head["changed"],))
    except FileNotFoundError:
        return None
