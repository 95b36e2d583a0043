"""One version of a database, and its JSON form. docs/storage-format.md describes it."""

import base64
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from geodist.errors import GeodistError, explained
from geodist.geometry.extents import parse_box
from geodist.geometry.schema import Column, Schema
from geodist.partitioning.base import Partitioning
from geodist.partitioning.dealt import Random, RoundRobin
from geodist.partitioning.keyed import Balanced, Hash, Range
from geodist.partitioning.tilings import AdaptiveGrid, CellGrid
from geodist.storage.slot_files import SlotFile

FORMAT = 1

_PARTITIONINGS: dict[str, type[Partitioning]] = {
    kind.kind: kind for kind in (AdaptiveGrid, Balanced, CellGrid, Hash, Random, Range, RoundRobin)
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


@dataclass(frozen=True, eq=False)
class Manifest:
    version: int
    committed_at: str
    operation: str
    tables: dict[str, StoredTable]


def dump_manifest(manifest: Manifest) -> bytes:
    tables = {name: _dump_table(table) for name, table in manifest.tables.items()}
    return json.dumps({"format": FORMAT, **vars(manifest), "tables": tables}, allow_nan=False).encode()


def load_manifest(content: bytes, path: str) -> Manifest:
    with explained(f"The manifest {path} is corrupt", ValueError, KeyError, TypeError, AttributeError, OSError):
        document = json.loads(content)
        if document["format"] > FORMAT:
            raise GeodistError(
                f"{path} has storage format {document['format']}, which is newer than format {FORMAT}, "
                "the latest that this geodist reads. Upgrade geodist to open the database."
            )
        tables = {name: _load_table(table) for name, table in document["tables"].items()}
        return Manifest(document["version"], document["committed_at"], document["operation"], tables)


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
    partitioning = _PARTITIONINGS[document["partitioning"].pop("kind")](**document["partitioning"])
    return StoredTable(Schema(columns, document["geometry"]), partitioning, tuple(map(_load_file, document["files"])))


def _load_file(document: dict[str, Any]) -> SlotFile:
    path = PurePosixPath(document["path"])
    if path.parts[:1] != ("data",) or ".." in path.parts or "\\" in document["path"]:
        raise ValueError(f"the path {document['path']!r} is outside the database's data folder")
    return SlotFile(**{**document, "extent": document["extent"] and parse_box(document["extent"])})
