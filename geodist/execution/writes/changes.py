"""Changes the rows of a stored table. Only the files that hold them, or copies of them, are written anew."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from geodist.errors import GeodistError
from geodist.execution.job import Job
from geodist.execution.writes.compaction import fold_small_files
from geodist.execution.writes.tables import partition, swap_files
from geodist.geometry.extents import meet, union
from geodist.operators.editing import ByFile, Edited, KeepByBucket, Part, SlotsWithCopies
from geodist.physical.exchanges import Shuffle
from geodist.physical.plan import Layout, Piece
from geodist.physical.planning import lay_out
from geodist.physical.scans import lower_scan
from geodist.plan.nodes import Node, Scan
from geodist.storage.slot_files import SlotFile
from geodist.storage.transaction import Transaction


def append_rows(job: Job, transaction: Transaction, scan: Scan, rows: Node) -> int:
    """The rows have the table's schema. Returns how many there were."""
    partitioning = scan.partitioning
    [new] = partition(job, [rows], partitioning)
    pieces = new.pieces
    if not partitioning.needs(scan.schema):
        # The deal goes on where it stopped, or else single rows would all go to one slot.
        pieces = [piece._replace(slot=(piece.slot + scan.table.rows) % new.slots) for piece in pieces]
    if pieces:
        swap_files(job, transaction, "append", scan, (), pieces)
        fold_small_files(job, transaction, "append", scan)
    return sum(piece.rows for piece in new.home)


def edit_rows(job: Job, transaction: Transaction, scan: Scan, edits: Node) -> int:
    """Each edit is a row's number from `numbered(scan)`, and then new values. Without any, the row is deleted."""
    table, schema, shuffle = scan.table, scan.schema, Shuffle(job)
    transaction.read.add(scan.name)
    number, *changed = edits.schema.names
    stored = lower_scan(scan, frozenset(schema.names))
    home, files = stored.home, [file for file in table.files if not file.copies]
    found = lay_out(edits, shuffle, ordered=False)
    [by_file] = shuffle.repartition([(found, replace(edits.schema, geometry=None))], ByFile(number, len(home) or 1))
    if not (touched := {piece.slot: piece for piece in by_file.pieces}):
        return 0

    def part(which: Part) -> list[Piece]:
        pieces = []
        for place, own in touched.items():
            file = home[place]
            rows = max(file.rows - own.rows, 0) if which == "untouched" else own.rows
            size = file.bytes * rows // file.rows + (own.bytes if which == "after" else 0)
            operator = Edited(file.operator, own.operator, number, which)
            pieces.append(file._replace(operator=operator, rows=rows, bytes=size))
        return pieces

    moves = not set(changed).isdisjoint(table.partitioning.needs(schema))
    staying = part("untouched") + (part("after") if changed and not moves else [])
    removed, written = [files[place] for place in touched], list(staying)
    if moves:
        written += shuffle.repartition([(stored.becoming(part("after"), ""), schema)], table.partitioning)[0].pieces
    if any(file.copies for file in table.files):
        rest = [piece for place, piece in enumerate(home) if place not in touched]
        stale, copies = _copy_anew(job, scan, stored.becoming(part("before"), ""), staying + rest)
        removed, written = removed + stale, written + copies
    operation = "update" if changed else "delete"
    swap_files(job, transaction, operation, scan, removed, written)
    fold_small_files(job, transaction, operation, scan)
    if changed:
        return sum(piece.rows for piece in by_file.pieces)
    return table.rows - transaction.view.tables[scan.name].rows


def replace_slot(job: Job, transaction: Transaction, scan: Scan, slot: int, rows: Node) -> None:
    """Other slots keep their files, except those that hold copies of the old rows."""
    table = scan.table
    transaction.read.add(scan.name)
    by_value = bool(table.partitioning.needs(scan.schema))
    [new] = partition(job, [rows], table.partitioning if by_value else replace(table.partitioning, slots=1))
    pieces = new.pieces if by_value else [piece._replace(slot=slot) for piece in new.pieces]
    if strays := [piece for piece in pieces if piece.slot != slot and not piece.copies]:
        raise GeodistError(
            f"{sum(piece.rows for piece in strays):,} of the rows do not belong in slot {slot} under "
            f"{table.partitioning}; some belong in slot {strays[0].slot}. Nothing was changed."
        )
    stale, thinned = _without_copies(scan, {slot}, set(range(table.partitioning.slot_count)) - {slot})
    old = [file for file in table.files if file.slot == slot and not file.copies]
    swap_files(job, transaction, "put", scan, old + stale, [*pieces, *thinned])
    fold_small_files(job, transaction, "put", scan)


def _copy_anew(job: Job, scan: Scan, edited: Layout, staying: Sequence[Piece]) -> tuple[list[SlotFile], list[Piece]]:
    """A copy does not say which row it is. So where an edited row had one, all from the row's slot are made again."""
    tiling, schema = scan.partitioning, scan.schema
    reached = job.drain("copies", edited, SlotsWithCopies(tiling, schema))
    sources = {piece.slot for piece, slots in zip(edited.pieces, reached, strict=True) if slots}
    if not (targets := set[int]().union(*reached)):
        return [], []
    stale, thinned = _without_copies(scan, sources, targets)
    on_border = KeepByBucket(tiling, schema, [2 * slot + 1 for slot in targets], True)
    border = edited.then(on_border, "", [piece for piece in staying if piece.slot in sources])
    [routed] = Shuffle(job).repartition([(border, schema)], tiling)
    return stale, thinned + [piece for piece in routed.pieces if piece.copies and piece.slot in targets]


def _without_copies(scan: Scan, homes: Collection[int], slots: Collection[int]) -> tuple[list[SlotFile], list[Piece]]:
    """The files of some slots that may have copies of rows from some homes, and their other rows."""
    files, stored = scan.table.files, lower_scan(scan, frozenset(scan.schema.names))
    extent = union(piece.extent for piece in stored.home if piece.slot in homes)
    stale = [i for i, file in enumerate(files) if file.copies and file.slot in slots and meet(file.extent, extent)]
    others = KeepByBucket(scan.partitioning, scan.schema, [2 * slot for slot in homes], False)
    return [files[i] for i in stale], list(stored.then(others, "", [stored.pieces[i] for i in stale]).pieces)
