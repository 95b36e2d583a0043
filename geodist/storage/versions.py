"""The numbered manifests of a database.

Their numbers have no gaps, since a vacuum removes the oldest first and stops at one that is held. So holding a version
keeps all later ones too, and no number is ever used twice.
"""

import re
from datetime import UTC, datetime

from geodist.errors import GeodistError, explained
from geodist.storage.manifest import Manifest, Tables, changed_tables, dump_manifest, load_manifest, load_paths
from geodist.storage.stores.base import OWN_FOLDER, Release, Store

NOTHING = Manifest(-1, "", "", {})

_NAME = re.compile(r"(\d{10})\.json")
_MOST_STEPS = 16  # A reader that is further behind lists the folder.


class Versions:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.folder = f"{store.root}/{OWN_FOLDER}"
        self._missing = f"The database at {store.root} is missing or unreadable"
        self._last: tuple[Manifest, object] = NOTHING, ()

    def path(self, version: int) -> str:
        return f"{self.folder}/{version:010}.json"

    def numbers(self) -> list[int]:
        return sorted(int(match[1]) for name in self.store.names(self.folder) if (match := _NAME.fullmatch(name)))

    def newest(self) -> Manifest:
        """Runs in each query. The folder is listed only when the last version seen is gone or far behind."""
        stamp, vanished = self.store.stamp, None
        with explained(self._missing, OSError):
            while True:
                # The folder may have been deleted and made anew, with the same version numbers.
                manifest, identity = self._last
                version, furthest = manifest.version, manifest.version + _MOST_STEPS
                while manifest is not NOTHING and version < furthest and stamp(self.path(version + 1)):
                    version += 1
                # In this order, since a vacuum removes a version before it removes the next.
                if manifest is NOTHING or version == furthest or stamp(self.path(manifest.version)) != identity:
                    if not (numbers := self.numbers()):
                        raise GeodistError(f"{self._missing}: it has no manifest.")
                    version = numbers[-1]
                elif version == manifest.version:
                    return manifest
                identity = stamp(self.path(version))
                try:
                    self._last = self.read(version), identity
                except FileNotFoundError:
                    if version == vanished:  # It is still listed, so no vacuum took it.
                        raise
                    vanished = version

    def read(self, version: int) -> Manifest:
        path = self.path(version)
        manifest = load_manifest(self.store.read(path), path)
        if manifest.version != version:
            raise GeodistError(f"The manifest {path} is corrupt: it says that it is version {manifest.version}.")
        return manifest

    def file_paths(self, version: int) -> list[str]:
        return load_paths(self.store.read(path := self.path(version)), path)

    def hold(self, version: int) -> Release | None:
        """Keep vacuums from a version, unless it is gone."""
        with explained(self._missing, OSError):
            return self.store.hold(self.path(version))

    def hold_newest(self) -> tuple[Manifest, Release]:
        while not (release := self.hold((manifest := self.newest()).version)):
            pass
        return manifest, release

    def publish(self, base: Manifest, operation: str, tables: Tables, scratch: str) -> bool:
        """Make the version after `base`, unless another writer has."""
        manifest = Manifest(base.version + 1, datetime.now(UTC).isoformat(timespec="seconds"), operation, tables)
        content = dump_manifest(manifest, changed_tables(base.tables, tables))
        return self.store.publish(self.path(manifest.version), content, scratch)
