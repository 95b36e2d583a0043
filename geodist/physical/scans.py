"""Plans the reading of stored tables and of files."""

from geodist.batches.blocks import FileBlock
from geodist.logical import nodes
from geodist.operators.scans import ReadChunk, ReadFiles
from geodist.partitioning.keyed import KeyPartitioning
from geodist.physical.plan import EVERYWHERE, Partition, PhysicalPlan
from geodist.storage.manifest import StoredTable
from geodist.storage.slot_files import SlotFile
from geodist.storage.stores.base import Store


def file_block(store: Store, table: StoredTable, file: SlotFile) -> FileBlock:
    ordered = None if isinstance(table.partitioning, KeyPartitioning) else table.schema.geometry
    return FileBlock((f"{store.root}/{file.path}",), (file,), table.schema, ordered, store)


def plan_scan(store: Store, name: str, table: StoredTable, needed: frozenset[str]) -> PhysicalPlan:
    read = {i: column for i, column in enumerate(table.schema.names) if column in needed}
    names = frozenset(read.values())
    partitions = [
        Partition(
            ReadFiles(file_block(store, table, file), names),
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
    description = f"Scan {name}: {table.rows:,} rows, {table.partitioning}, reads {columns}"
    return PhysicalPlan(
        partitions, table.partitioning.slot_count, table.partitioning, True, description, is_exact=True, table=name
    )


def plan_read(read: nodes.Read, needed: frozenset[str]) -> PhysicalPlan:
    schema = read.schema.keeping(needed)
    partitions = [
        Partition(ReadChunk(chunk, schema), number, False, chunk.place.rows, chunk.place.bytes, EVERYWHERE)
        for number, chunk in enumerate(read.source.chunks)
    ]
    return PhysicalPlan(partitions, max(len(partitions), 1), None, False, f"Read {read.source.origin}")
