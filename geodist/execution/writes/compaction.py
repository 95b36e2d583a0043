"""Merges a table's small files, and fits its partitioning anew once it has grown lopsided."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from geodist.batches.sizes import bounded
from geodist.execution.job import Job
from geodist.execution.writes.tables import new_tables, partitioned, write_partitions
from geodist.geometry.crs import same_crs
from geodist.logical.nodes import Scan
from geodist.operators.editing import ReadLastTime
from geodist.operators.scans import Chain, Concatenate
from geodist.partitioning.base import Partitioning, default_slots
from geodist.partitioning.keyed import Balanced, KeyPartitioning, Range
from geodist.partitioning.keys import kind_of
from geodist.partitioning.tilings import AdaptiveGrid
from geodist.physical.plan import Partition
from geodist.settings import settings
from geodist.storage.manifest import Manifest, StoredTable, Tables
from geodist.storage.slot_files import SlotFile
from geodist.storage.transaction import Transaction

MOST_SMALL_FILES = 4  # Of a slot's home rows, and of its copies.

_TINY_BYTES = 256 << 10  # Such a file costs little more to merge than to leave out.
_LOPSIDED = 1.5  # The heaviest slot, over the mean.
_WORTH_MOVING = 0.8  # The heaviest slot under a new fit, over that under the old.

Pick = Callable[[list[SlotFile]], list[SlotFile]]


def fold_small_files(job: Job, transaction: Transaction, operation: str, scan: Scan) -> None:
    _merge(job, transaction, operation, scan, _surplus)


def compact(job: Job, transaction: Transaction, scan: Scan) -> None:
    if not _refit(job, transaction, scan):
        _merge(job, transaction, "compact", scan, list)


def _surplus(files: list[SlotFile]) -> list[SlotFile]:
    """Of files in order of size. A larger one joins only once the smaller add up, so no row is rewritten often."""
    small = [
        file
        for file in files
        if 2 * _size(file) <= settings.partition_bytes and 2 * file.rows <= settings.partition_rows
    ]
    if len(small) <= MOST_SMALL_FILES:
        return []
    count = len(small) - MOST_SMALL_FILES + 1
    while count < len(small) and _size(small[count]) <= max(2 * sum(map(_size, small[:count])), _TINY_BYTES):
        count += 1
    return small[:count]


def _merge(job: Job, transaction: Transaction, operation: str, scan: Scan, pick: Pick) -> None:
    """No row changes, so where another writer has taken a file away, that merge is simply left out."""
    name, table = scan.name, transaction.view.tables[scan.name]
    buckets = defaultdict(list)
    for file in sorted(table.files, key=_size):
        buckets[file.slot, file.copies].append(file)
    picked = ([(file, file.rows, _size(file)) for file in pick(files)] for files in buckets.values())
    runs = (run for files in picked for run in bounded(files, job.batch_bytes))
    if not (groups := [run for run in runs if len(run) > 1]):
        return

    def joined(files: list[SlotFile]) -> Partition:
        reads = [ReadLastTime(scan.catalog.store, file, table.schema) for file in files]
        rows, size = sum(file.rows for file in files), sum(map(_size, files))
        return Partition(Concatenate(Chain(reads), table.schema), files[0].slot, files[0].copies, rows, size, None)

    written = write_partitions(job, transaction, table, list(map(joined, groups)))
    merges = [({file.path for file in group}, new) for group, new in zip(groups, written, strict=True)]

    def change(base: Manifest) -> Tables:
        if (now := base.tables.get(name)) is None:
            return base.tables
        made = [(paths, new) for paths, new in merges if now.has(paths)]
        return base.tables | {name: now.with_files({p for paths, _ in made for p in paths}, [new for _, new in made])}

    transaction.apply(operation, change)


def _refit(job: Job, transaction: Transaction, scan: Scan) -> bool:
    """Tables that are co-partitioned are weighed together and move together, so that they stay so."""
    old, tables = scan.partitioning, transaction.view.tables
    if (unfitted := _unfitted(old)) is None:
        return False
    sharing = {n: t for n, t in tables.items() if n == scan.name or _move_together(scan.table, t)}
    fitting = {name: table for name, table in sharing.items() if table.partitioning == old}
    largest = max(sum(_size(file) for file in table.files if not file.copies) for table in fitting.values())
    has_outgrown = old.slots == 1 or largest > old.slot_count * settings.partition_bytes
    slots = max(default_slots(largest, job.threads), old.slot_count) if has_outgrown else old.slot_count
    weights = _slot_weights(fitting.values(), _fitted_weight)
    if slots == old.slots and max(weights.values(), default=0) * slots <= _LOPSIDED * weights.total():
        return False

    scans = {name: Scan(scan.catalog, name, table) for name, table in sharing.items()}
    moved = partitioned(job, [scans[name] for name in fitting], replace(unfitted, slots=slots))
    sizes: Counter[int] = Counter()
    for partition in (partition for physical in moved for partition in physical.home):
        sizes[partition.slot] += partition.bytes
    if max(sizes.values()) > _WORTH_MOVING * max(_slot_weights(fitting.values(), lambda _, f: _size(f)).values()):
        return False  # As when most rows have one key, or lie at one point.
    plans, new = dict(zip(fitting, moved, strict=True)), moved[0].partitioning
    for name in sharing.keys() - fitting.keys():
        own = sharing[name].partitioning
        assert isinstance(new, KeyPartitioning)
        assert isinstance(own, KeyPartitioning)
        [plans[name]] = partitioned(job, [scans[name]], new.with_key(*own.keys))
    written = new_tables(job, transaction, list(plans.values()), [sharing[name].schema for name in plans])
    transaction.read.update(sharing)
    transaction.apply("compact", lambda base: base.tables | dict(zip(plans, written, strict=True)))
    return True


def _move_together(ours: StoredTable, theirs: StoredTable) -> bool:
    """Tables that began empty have equal partitionings by chance, so they must also be fit to join."""
    if ours.partitioning.slots == 1 or not ours.partitioning.matches(theirs.partitioning):
        return False
    keys = ([table.schema[name] for name in table.partitioning.needs(table.schema)] for table in (ours, theirs))
    return all(kind_of(a.type) == kind_of(b.type) and same_crs(a.crs, b.crs) for a, b in zip(*keys, strict=True))


def _unfitted(partitioning: Partitioning) -> Partitioning | None:
    match partitioning:
        case AdaptiveGrid():
            return AdaptiveGrid()
        case Range():
            return Range(partitioning.key)
        case Balanced():
            return Balanced(partitioning.key, spread_by=partitioning.spread_by)
    return None


def _slot_weights(tables: Iterable[StoredTable], weigh: Callable[[StoredTable, SlotFile], int]) -> Counter[int]:
    weights: Counter[int] = Counter()
    for table in tables:
        for file in table.files:
            weights[file.slot] += 0 if file.copies else weigh(table, file)
    return weights


def _fitted_weight(table: StoredTable, file: SlotFile) -> int:
    """What the table's partitioning evens out."""
    if isinstance(table.partitioning, AdaptiveGrid):
        return file.column_bytes[table.schema.names.index(table.partitioning.needs(table.schema)[0])]
    return file.rows


def _size(file: SlotFile) -> int:
    return sum(file.column_bytes)
