"""Which files of a folder hold the rows of its Parquet table."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from geodist.errors import GeodistError, explained
from geodist.formats.targets import PARQUET_SUFFIXES


def is_parquet(path: Path) -> bool:
    """Spark, Hive and pandas give it other suffixes, or none."""
    if not path.is_file():
        return False
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" and b"\0" in file.read(256)  # A CSV file may start with those letters.


def is_bookkeeping(name: str) -> bool:
    """Writers keep markers, checksums and unfinished parts under such names."""
    return name.startswith((".", "_")) and "=" not in name


def files_under(folder: Path) -> Iterator[Path]:
    """Through links, but not through bookkeeping folders. A folder that cannot be listed is an error."""

    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        is_new = (real := Path(parent).resolve()) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not is_bookkeeping(name))
        yield from (Path(parent, name) for name in files if is_new and not name.startswith("."))


def table_parts(base: Path, files: list[Path]) -> list[Path]:
    """Of files under the base, those that are not left over from an earlier version of a table."""
    for folder in (part for file in files for part in file.relative_to(base).parts[:-1] if "=" in part):
        raise GeodistError(
            f"{base} keeps a column in the names of folders such as {folder!r}, which would be lost. "
            "Pass pyarrow.dataset.dataset(path, partitioning='hive').scanner().to_reader() instead."
        )
    parents = {file.parent for file in files if file.suffix.lower() in PARQUET_SUFFIXES}
    for root in {root for parent in parents for root in (parent, *parent.parents)}:
        is_iceberg = any(parent.is_relative_to(root / "data") for parent in parents) and any(
            root.glob("metadata/*.metadata.json")
        )
        if is_iceberg or (root / ".hoodie" / "hoodie.properties").is_file():
            raise _needs_own_library(root, "an Iceberg" if is_iceberg else "a Hudi")
        if (root / "_delta_log").is_dir():
            live = _delta_files(root)
            files = [file for file in files if file in live or not file.is_relative_to(root)]
    return files


def _delta_files(root: Path) -> set[Path]:
    """Replays a log that is whole, and asks nothing of its readers but to know which files are live."""
    commits, live = sorted((root / "_delta_log").glob("[0-9]" * 20 + ".json")), set[Path]()
    if not commits or int(commits[-1].stem) != len(commits) - 1:
        raise _needs_own_library(root, "a Delta")
    with explained(f"Cannot read the log of the Delta table {root}", ValueError, LookupError, TypeError):
        for action in (json.loads(line) for commit in commits for line in commit.read_bytes().splitlines() if line):
            settings, added = action.get("metaData", {}).get("configuration", {}), action.get("add", {})
            is_mapped = settings.get("delta.columnMapping.mode", "none") != "none"
            if is_mapped or added.get("deletionVector") or added.get("partitionValues"):
                raise _needs_own_library(root, "a Delta")
            if added:
                live.add(root / unquote(added["path"]))
            elif "remove" in action:
                live.discard(root / unquote(action["remove"]["path"]))
    for file in (file for file in live if not file.is_file()):
        raise GeodistError(f"The Delta table {root} lacks its part {file.name}.")
    return live


def _needs_own_library(root: Path, kind: str) -> GeodistError:
    return GeodistError(
        f"{root} is {kind} table, whose files may hold rows that were deleted. "
        "Read it with a library for that format, and pass the Arrow data."
    )
