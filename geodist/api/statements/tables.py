"""Finds the tables that a statement names."""

from collections.abc import Callable

from geodist.execution.session import Session
from geodist.logical.nodes import Scan
from geodist.storage.manifest import Manifest


def table_name(version: Manifest, written: str) -> str:
    """Case does not matter, unless it tells two tables apart."""
    matches = [name for name in version.tables if name.lower() == written.lower()]
    return matches[0] if len(matches) == 1 else written


def scanner(session: Session) -> Callable[[str], Scan]:
    """Gives the scan of a table in the version that is newest now."""
    version = session.catalog.newest()

    def scan(written: str) -> Scan:
        name = table_name(version, written)
        return Scan(session.catalog, name, session.catalog.table(name, version))

    return scan
