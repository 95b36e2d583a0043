"""Verifies a database's files against their checksums."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from dask.utils import format_bytes

from geodist.errors import GeodistError, explained
from geodist.storage.catalog import Catalog
from geodist.storage.slot_files import SlotFile, check_whole
from geodist.storage.stores.base import Store

Run = Callable[[Sequence[Callable[[], list[str]]]], list[list[str]]]

_FILES_IN_A_TASK = 8


@dataclass(frozen=True, repr=False)
class CheckReport:
    version: int
    tables: int
    files: int
    bytes: int
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        counts = {"table": self.tables, "file": self.files, "problem": len(self.problems)}
        tables, files, problems = (f"{n:,} {what}{'s' * (n != 1)}" for what, n in counts.items())
        checked = f"Checked {tables} of version {self.version} in {files}, {format_bytes(self.bytes)}"
        return "\n".join([*self.problems, f"{checked}: {problems if self.problems else 'no problems'}."])


def check(catalog: Catalog, run: Run) -> CheckReport:
    manifest = catalog.newest()
    files = [(name, file) for name, table in sorted(manifest.tables.items()) for file in table.files]
    shares = [files[start : start + _FILES_IN_A_TASK] for start in range(0, len(files), _FILES_IN_A_TASK)]
    found = run([partial(_file_problems, catalog.store, share) for share in shares])
    problems = [*_manifest_problems(catalog), *(problem for share in found for problem in share)]
    size = sum(file.file_bytes for _, file in files)
    return CheckReport(manifest.version, len(manifest.tables), len(files), size, problems)


def _file_problems(store: Store, files: list[tuple[str, SlotFile]]) -> list[str]:
    problems = []
    for table, file in files:
        try:
            check_whole(f"{store.root}/{file.path}", file, store)
        except GeodistError as error:
            problems.append(f"Table {table!r}: {error}")
    return problems


def _manifest_problems(catalog: Catalog) -> Iterator[str]:
    with explained(f"Cannot check {catalog.path}", OSError):
        numbers = catalog.versions.numbers()
        for before, after in pairwise(numbers):
            if after > before + 1:
                yield f"The manifests between versions {before} and {after} are missing."
        for number in numbers:
            try:
                catalog.versions.file_paths(number)
            except FileNotFoundError:
                continue  # A vacuum has just removed it.
            except GeodistError as error:
                yield str(error)
