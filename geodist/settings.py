"""The sizes and time limits at which geodist changes its method. No answer depends on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

KiB, MiB = 1 << 10, 1 << 20


@dataclass(slots=True)
class Settings:
    # Slots and partitions.
    slot_bytes: int = 64 * MiB
    smallest_slot_bytes: int = 2 * MiB
    partition_bytes: int = 128 * MiB  # No more is made into one batch, even if half of all rows have one key.
    partition_rows: int = 4 * MiB
    single_partition_bytes: int = 64 * KiB  # So few materialized bytes become one partition.
    few_slots: int = 64  # With more, a task takes along only its own cell of an adaptive grid.

    # Reading files.
    chunk_bytes: int = 64 * MiB  # Of a source file, for one task.
    smallest_chunk_rows: int = 16_384
    smallest_csv_chunk_bytes: int = 1 * MiB
    shapefile_batch_rows: int = 4096  # GDAL holds an object for each row of a batch.
    geojson_block_bytes: int = 16 * MiB
    always_unpacked_bytes: int = 256 * MiB  # A smaller archive is unpacked however much it expands.

    # Exchanges.
    spill_bytes: int = 32 * MiB
    inline_bytes: int = 16 * KiB  # So few bytes travel as a Dask value, since a file would cost more.
    in_memory_shuffle_bytes: int | None = None  # By default it follows from the memory limit.
    one_round_segments: int = 500_000  # Each segment is a read of its own, so a larger shuffle takes two rounds.
    direct_dependencies: int = 64  # Between the tasks that write and read an exchange. More go through an index task.
    nested_operators: int = 32  # Rows that have come through more in one task are set aside before the next.

    # Sorts and aggregates.
    top_rows: int = 100_000  # A higher limit follows a full sort, which runs on all workers.
    one_task_sort_bytes: int = 1 * MiB  # So few bytes are sorted before they could be sampled and moved.
    streaming_sort_bytes: int = 512 * MiB  # More are sorted as they are computed, and not materialized first.
    sort_range_rows: int = 200_000  # A longer column misses the processor's cache when it is reordered.
    aggregate_trial_rows: int = 32 * KiB
    union_task_bytes: int = 128 * KiB  # GEOS takes far longer over a byte than moving it does.

    # Joins.
    broadcast_bytes: int = 64 * MiB  # Every task holds all of a broadcast side, as one hash table.
    join_task_bytes: int = 2 * MiB  # The least that is worth a task of a spatial join.
    most_partition_pairs: int = 250_000  # A nearest join with more finds the true extents of its build side first.
    batch_pairs: int = 128 * KiB  # In one batch of a key join or cross join.
    spatial_batch_pairs: int = 128 * KiB
    batch_neighbours: int = 128 * KiB

    # Tasks and cursors.
    caller_thread_bytes: int = 1 * MiB  # Embedded, a smaller query runs before another thread would be awake.
    stealable_task_bytes: int = 256 * MiB  # A thread's share is cut into tasks of this size, for others to steal.
    pull_bytes: int = 80 * MiB  # A slot of the default size goes in one pull.
    first_pull_bytes: int = 1 * MiB
    smallest_pull_bytes: int = 2 * MiB  # Smaller partitions are read with their neighbours, on whichever worker.
    progress_delay_seconds: float = 1

    # Clusters.
    missed_heartbeats: int = 5  # After so many, a worker is silent.
    pause_seconds: float = 30  # A worker that is paused and idle for so long counts as frozen.
    wait_for_scheduler_seconds: float = 30
    wait_for_workers_seconds: float = 60
    deploy_connect_seconds: float = 10  # For the scheduler of a cluster file.
    lease_renewal_seconds: float = 15  # On object storage.
    kept_task_groups: int = 100  # For each span on the dashboard.

    @contextmanager
    def override(self, **values: Any) -> Iterator[None]:
        """Lets a test reach the code for large inputs with small ones. It holds for this process only."""
        before = {name: getattr(self, name) for name in values}
        try:
            for name, value in values.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)


settings = Settings()
