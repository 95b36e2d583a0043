"""Lowers the reading of stored tables and of files."""

from geodist.operators.blocks import FileBlock
from geodist.operators.scans import ReadChunk, ReadFiles
from geodist.partitioning.keyed import KeyPartitioning
from geodist.physical.plan import EVERYWHERE, Layout, Piece
from geodist.plan import nodes
from geodist.storage.manifest import StoredTable
from geodist.storage.slot_files import SlotFile
from geodist.storage.store import Store


def file_block(store: Store, table: StoredTable, file: SlotFile) -> FileBlock:
    ordered = None if isinstance(table.partitioning, KeyPartitioning) else table.schema.geometry
    return FileBlock((f"{store.root}/{file.path}",), (file,), table.schema, ordered, store)


def lower_scan(scan: nodes.Scan, needed: frozenset[str]) -> Layout:
    table, store = scan.table, scan.folder.store
    read = {i: name for i, name in enumerate(table.schema.names) if name in needed}
    pieces = [
        Piece(
            ReadFiles(file_block(store, table, file), needed),
            file.slot,
            file.copies,
            file.rows,
            sum(map(file.column_bytes.__getitem__, read)),
            file.extent,
            file.longest_side,
        )
        for file in table.files
    ]
    columns = ", ".join(read.values()) or "no columns"
    description = f"Scan {scan.name}: {table.rows:,} rows, {table.partitioning}, reads {columns}"
    return Layout(pieces, table.partitioning.slot_count, table.partitioning, True, description, is_exact=True)


def lower_read(read: nodes.Read, needed: frozenset[str]) -> Layout:
    schema = read.schema.keeping(needed)
    pieces = [
        Piece(ReadChunk(chunk, schema), number, False, chunk.place.rows, chunk.place.bytes, EVERYWHERE)
        for number, chunk in enumerate(read.source.chunks)
    ]
    return Layout(pieces, max(len(pieces), 1), None, False, f"Read {read.source.origin}")
