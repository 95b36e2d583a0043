"""A database's folder: opening it, reading its newest version and committing the next."""

import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from geodist.errors import GeodistError, explained, unknown
from geodist.storage.manifest import Manifest, StoredTable, dump_manifest, load_manifest
from geodist.storage.slot_files import write_synced

Tables = dict[str, StoredTable]

_MANIFEST_NAME = re.compile(r"(\d{10})\.json")
_NOTHING = Manifest(-1, "", "", {})


class Folder:
    def __init__(self, path: Path) -> None:
        """Open the database at the path, or create one if nothing is there."""
        self.path = path.expanduser().resolve()
        self.manifests = self.path / "_geodist"
        self.scratch = self.manifests / "scratch"
        self._newest = _NOTHING
        self._identity: tuple[int, ...] = ()
        with explained(f"Cannot open a database at {self.path}", OSError):
            if self.path.is_file():
                raise GeodistError(f"{self.path} is a file, not a geodist database.")
            # An empty _geodist folder is left by a creation that was killed or is still under way.
            foreign = self.path.exists() and any(entry != self.manifests for entry in self.path.iterdir())
            if not (self.manifests.is_dir() and self._versions()):
                if foreign:
                    raise GeodistError(f"{self.path} is not a geodist database: it has other files and no manifest.")
                self.manifests.mkdir(parents=True, exist_ok=True)
                self._publish(_NOTHING, "create", {})
                sync_folder(self.path)
                sync_folder(self.path.parent)
        self.newest()

    def newest(self) -> Manifest:
        with explained(f"The database at {self.path} is missing or unreadable", OSError, ValueError):
            path = self._manifest_path(max(self._versions()))
            status = path.stat()
            # The folder may have been deleted and made anew, with the same version numbers.
            identity = (int(path.stem), status.st_ino, status.st_mtime_ns)
            newest = self._newest
            if identity != self._identity or newest.version != identity[0]:
                newest = load_manifest(path.read_bytes(), str(path))
                self._newest, self._identity = newest, identity
        return newest

    def table(self, name: str, manifest: Manifest | None = None) -> StoredTable:
        tables = (manifest or self.newest()).tables
        if not isinstance(name, str) or name not in tables:
            raise unknown("table", name, sorted(tables))
        return tables[name]

    def commit(self, operation: str, change: Callable[[Manifest], Tables]) -> None:
        """Publish `change(newest)`. If another writer commits first, the change is applied to that version."""
        with explained(f"Cannot commit to the database at {self.path}", OSError):
            while not self._publish(base := self.newest(), operation, change(base)):
                pass

    def _publish(self, base: Manifest, operation: str, tables: Tables) -> bool:
        manifest = Manifest(base.version + 1, datetime.now(UTC).isoformat(timespec="seconds"), operation, tables)
        draft = self.manifests / f"{uuid.uuid4().hex}.draft"
        try:
            write_synced(draft, dump_manifest(manifest))
            # Unlike a rename, a link fails if the name is taken.
            self._manifest_path(manifest.version).hardlink_to(draft)
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
        sync_folder(self.manifests)
        return True

    def _versions(self) -> list[int]:
        names = os.listdir(self.manifests)  # noqa: PTH208 - Runs in each query, and Path objects cost more.
        return [int(match[1]) for match in map(_MANIFEST_NAME.fullmatch, names) if match]

    def _manifest_path(self, version: int) -> Path:
        return self.manifests / f"{version:010}.json"


def sync_folder(path: Path) -> None:
    with suppress(PermissionError):  # Windows cannot open a folder, and needs no such sync.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
