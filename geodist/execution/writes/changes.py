"""Changes the rows of a stored table. Only the files that hold them, or copies of them, are written anew."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from geodist.errors import GeodistError
from geodist.execution.job import Job
from geodist.execution.writes.compaction import fold_small_files
from geodist.execution.writes.tables import partitioned, swap_files
from geodist.geometry.extents import meet, union
from geodist.logical.nodes import Node, Scan
from geodist.operators.editing import ByFile, Edited, KeepByBucket, Part, SlotsWithCopies
from geodist.physical.plan import Partition, PhysicalPlan
from geodist.physical.scans import plan_scan
from geodist.storage.slot_files import SlotFile
from geodist.storage.transaction import Transaction


def append_rows(job: Job, transaction: Transaction, scan: Scan, rows: Node) -> int:
    """The rows have the table's schema. Returns how many there were."""
    partitioning = scan.partitioning
    [new] = partitioned(job, [rows], partitioning)
    partitions = new.partitions
    if not partitioning.needs(scan.schema):
        # The deal goes on where it stopped, or else single rows would all go to one slot.
        partitions = [
            partition._replace(slot=(partition.slot + scan.table.rows) % new.slots) for partition in partitions
        ]
    if partitions:
        swap_files(job, transaction, "append", scan, (), partitions)
        fold_small_files(job, transaction, "append", scan)
    return sum(partition.rows for partition in new.home)


def edit_rows(job: Job, transaction: Transaction, scan: Scan, edits: Node) -> int:
    """Each edit is a row's number from `numbered(scan)`, and then new values. Without any, the row is deleted."""
    table, schema = scan.table, scan.schema
    transaction.read.add(scan.name)
    number, *changed = edits.schema.names
    stored = _whole(scan)
    home, files = stored.home, [file for file in table.files if not file.copies]
    found = job.plan(edits, ordered=False)
    [by_file] = job.repartition([(found, replace(edits.schema, geometry=None))], ByFile(number, len(home) or 1))
    if not (touched := {partition.slot: partition for partition in by_file.partitions}):
        return 0

    def part(which: Part) -> list[Partition]:
        partitions = []
        for place, own in touched.items():
            file = home[place]
            rows = max(file.rows - own.rows, 0) if which == "untouched" else own.rows
            size = file.bytes * rows // file.rows + (own.bytes if which == "after" else 0)
            operator = Edited(file.operator, own.operator, number, which)
            partitions.append(file._replace(operator=operator, rows=rows, bytes=size))
        return partitions

    moves = not set(changed).isdisjoint(table.partitioning.needs(schema))
    staying = part("untouched") + (part("after") if changed and not moves else [])
    removed, written = [files[place] for place in touched], list(staying)
    if moves:
        written += job.repartition([(stored.becoming(part("after"), ""), schema)], table.partitioning)[0].partitions
    if any(file.copies for file in table.files):
        rest = [partition for place, partition in enumerate(home) if place not in touched]
        stale, copies = _copy_anew(job, scan, stored.becoming(part("before"), ""), staying + rest)
        removed, written = removed + stale, written + copies
    operation = "update" if changed else "delete"
    swap_files(job, transaction, operation, scan, removed, written)
    fold_small_files(job, transaction, operation, scan)
    if changed:
        return sum(partition.rows for partition in by_file.partitions)
    return table.rows - transaction.view.tables[scan.name].rows


def replace_slot(job: Job, transaction: Transaction, scan: Scan, slot: int, rows: Node) -> None:
    """Other slots keep their files, except those that hold copies of the old rows."""
    table = scan.table
    transaction.read.add(scan.name)
    by_value = bool(table.partitioning.needs(scan.schema))
    [new] = partitioned(job, [rows], table.partitioning if by_value else replace(table.partitioning, slots=1))
    partitions = new.partitions if by_value else [partition._replace(slot=slot) for partition in new.partitions]
    if strays := [partition for partition in partitions if partition.slot != slot and not partition.copies]:
        raise GeodistError(
            f"{sum(partition.rows for partition in strays):,} of the rows do not belong in slot {slot} under "
            f"{table.partitioning}; some belong in slot {strays[0].slot}. Nothing was changed."
        )
    stale, thinned = _without_copies(scan, {slot}, set(range(table.partitioning.slot_count)) - {slot})
    old = [file for file in table.files if file.slot == slot and not file.copies]
    swap_files(job, transaction, "put", scan, old + stale, [*partitions, *thinned])
    fold_small_files(job, transaction, "put", scan)


def _copy_anew(
    job: Job, scan: Scan, edited: PhysicalPlan, staying: Sequence[Partition]
) -> tuple[list[SlotFile], list[Partition]]:
    """A copy does not say which row it is. So where an edited row had one, all from the row's slot are made again."""
    tiling, schema = scan.partitioning, scan.schema
    reached = job.drain("copies", edited, SlotsWithCopies(tiling, schema))
    sources = {partition.slot for partition, slots in zip(edited.partitions, reached, strict=True) if slots}
    if not (targets := set[int]().union(*reached)):
        return [], []
    stale, thinned = _without_copies(scan, sources, targets)
    on_border = KeepByBucket(tiling, schema, [2 * slot + 1 for slot in targets], True)
    border = edited.then(on_border, "", [partition for partition in staying if partition.slot in sources])
    [routed] = job.repartition([(border, schema)], tiling)
    return stale, thinned + [
        partition for partition in routed.partitions if partition.copies and partition.slot in targets
    ]


def _without_copies(
    scan: Scan, homes: Collection[int], slots: Collection[int]
) -> tuple[list[SlotFile], list[Partition]]:
    """The files of some slots that may have copies of rows from some homes, and their other rows."""
    files, stored = scan.table.files, _whole(scan)
    extent = union(partition.extent for partition in stored.home if partition.slot in homes)
    stale = [i for i, file in enumerate(files) if file.copies and file.slot in slots and meet(file.extent, extent)]
    others = KeepByBucket(scan.partitioning, scan.schema, [2 * slot for slot in homes], False)
    return [files[i] for i in stale], list(stored.then(others, "", [stored.partitions[i] for i in stale]).partitions)


def _whole(scan: Scan) -> PhysicalPlan:
    return plan_scan(scan.catalog.store, scan.name, scan.table, frozenset(scan.schema.names))
