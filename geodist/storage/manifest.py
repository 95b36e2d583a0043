"""One version of a database, and its JSON form. docs/internals/storage-format.md describes it."""

import base64
import json
import zlib
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from geodist.errors import GeodistError, explained
from geodist.geometry.extents import parse_box
from geodist.geometry.schema import Column, Schema
from geodist.partitioning.base import Partitioning
from geodist.partitioning.keyed import Balanced, Hash, Range
from geodist.partitioning.replicated import Replicated
from geodist.partitioning.round_robin import Random, RoundRobin
from geodist.partitioning.tilings import AdaptiveGrid, CellGrid
from geodist.storage.slot_files import SlotFile
from geodist.values.types import public_schema

FORMAT = 3

PARTITIONINGS: dict[str, type[Partitioning]] = {
    kind.kind: kind for kind in (AdaptiveGrid, Balanced, CellGrid, Hash, Random, Range, Replicated, RoundRobin)
}


@dataclass(frozen=True, eq=False)
class StoredTable:
    schema: Schema
    partitioning: Partitioning
    files: tuple[SlotFile, ...]

    @cached_property
    def schema_with_nulls(self) -> Schema:
        """The schema, knowing which columns have no null in any slot."""
        columns = enumerate(self.schema.columns)
        marked = (replace(c, may_be_null=any(file.column_nulls[i] for file in self.files)) for i, c in columns)
        return replace(self.schema, columns=tuple(marked))

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files if not file.copies)

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(file.path for file in self.files)

    def has(self, paths: Iterable[str]) -> bool:
        return self.paths.issuperset(paths)

    def with_files(self, removed: Container[str], added: Iterable[SlotFile]) -> "StoredTable":
        files = [*(file for file in self.files if file.path not in removed), *added]
        return replace(self, files=tuple(sorted(files, key=lambda file: (file.slot, file.copies))))


Tables = dict[str, StoredTable]


@dataclass(frozen=True, eq=False)
class Manifest:
    version: int
    committed_at: str
    operation: str
    tables: Tables

    @property
    def paths(self) -> frozenset[str]:
        return frozenset[str]().union(*(table.paths for table in self.tables.values()))


def changed_tables(before: Tables, after: Tables) -> list[str]:
    def content(table: StoredTable | None) -> object:
        return table and (table.schema, table.partitioning, table.paths)

    return sorted(name for name in before | after if content(before.get(name)) != content(after.get(name)))


def dump_manifest(manifest: Manifest, changed: Iterable[str] = ()) -> bytes:
    """The tables are on the second line, so that a history reads only the first."""
    tables = {name: _dump_table(table) for name, table in manifest.tables.items()}
    body = json.dumps({"tables": tables}, allow_nan=False).encode()[1:]
    # Format 3 only adds tagged types, so a version without them says that it is format 2.
    is_tagged = any(public_schema(table.schema) is not table.schema for table in manifest.tables.values())
    head = {"format": FORMAT if is_tagged else 2, **vars(manifest), "changed": list(changed), "crc32": zlib.crc32(body)}
    del head["tables"]
    return json.dumps(head).encode()[:-1] + b",\n" + body


def load_head(first_line: bytes) -> dict[str, Any]:
    head: dict[str, Any] = json.loads(first_line[:-2] + b"}" if first_line.endswith(b",\n") else first_line)
    return head


def load_manifest(content: bytes, path: str) -> Manifest:
    with _document(content, path) as document:
        tables = {name: _load_table(table) for name, table in document["tables"].items()}
        return Manifest(document["version"], document["committed_at"], document["operation"], tables)


def load_paths(content: bytes, path: str) -> list[str]:
    """Only the paths of its files, which costs far less."""
    with _document(content, path) as document:
        return [file["path"] for table in document["tables"].values() for file in table["files"]]


@contextmanager
def _document(content: bytes, path: str) -> Iterator[dict[str, Any]]:
    with explained(f"The manifest {path} is corrupt", ValueError, KeyError, TypeError, AttributeError, OSError):
        document = json.loads(content)
        if document["format"] > FORMAT:
            raise GeodistError(
                f"{path} has storage format {document['format']}, which is newer than format {FORMAT}, "
                "the latest that this geodist reads. Upgrade geodist to open the database."
            )
        if "crc32" in document and document["crc32"] != zlib.crc32(content.partition(b"\n")[2]):
            raise ValueError("its checksum does not match")
        yield document


def _dump_table(table: StoredTable) -> dict[str, Any]:
    schema = table.schema
    return {
        "arrow_schema": base64.b64encode(schema.arrow.serialize()).decode(),
        "geometry": schema.geometry,
        "crs": {column.name: column.crs for column in schema.columns if column.is_geometry},
        "partitioning": table.partitioning.to_json(),
        "files": [vars(file) for file in table.files],
    }


def _load_table(document: dict[str, Any]) -> StoredTable:
    message = base64.b64decode(document["arrow_schema"])
    if b"pandas." in message:
        # Periods and intervals would be read as bare numbers until pandas has registered its types.
        import pandas.core.arrays.arrow.extension_types  # noqa: F401
    fields = pa.ipc.read_schema(pa.py_buffer(message))
    crs = document["crs"]
    columns = tuple(Column(field.name, field.type, field.name in crs, crs.get(field.name)) for field in fields)
    partitioning = PARTITIONINGS[document["partitioning"].pop("kind")](**document["partitioning"])
    return StoredTable(Schema(columns, document["geometry"]), partitioning, tuple(map(_load_file, document["files"])))


def _load_file(document: dict[str, Any]) -> SlotFile:
    path = PurePosixPath(document["path"])
    if path.parts[:1] != ("data",) or ".." in path.parts or "\\" in document["path"]:
        raise ValueError(f"the path {document['path']!r} is outside the database's data folder")
    return SlotFile(**{**document, "extent": document["extent"] and parse_box(document["extent"])})
