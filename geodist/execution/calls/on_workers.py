"""What a user's function can reach on its worker."""

import threading
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from geodist.errors import GeodistError
from geodist.execution.workers.residency import lookup_tables
from geodist.execution.workers.state import TaskContext, current_task
from geodist.execution.workers.zones import Zone, zone_name
from geodist.geometry.schema import Column
from geodist.physical.scans import file_block
from geodist.storage.cache import NEVER_PINNED, resident

if TYPE_CHECKING:
    import pandas as pd

_OBJECT_BYTES = 128  # Of a geometry, beyond its coordinates.


def zone(name: str) -> Zone:
    """In a function that runs on a worker, get one of that worker's zones. A new zone is empty.

    Args:
        name: The zone's name. Each database has its own zones.

    >>> db.call(lambda name: gd.zone(name)["taxis"], ["north"])
    [3]
    """
    return _current_task("gd.zone").worker.zones.get(zone_name(name))


def lookup_table(name: str) -> "pd.DataFrame":
    """In a function that runs on a worker, get a table from that worker's memory, as a (Geo)DataFrame of your own.

    Args:
        name: The name of a table that is stored with `partition=gd.Replicated()`.

    >>> db.call(lambda name: len(gd.lookup_table(name)), ["kinds"])
    [2]
    """
    from geodist.formats.frames import from_series, to_series

    task = _current_task("gd.lookup_table")
    catalog = task.worker.catalog
    table = catalog.table(name, None if task.version is None else catalog.at(task.version))
    if not lookup_tables({name: table}):
        raise GeodistError(f"{name!r} is not a lookup table. Store it with partition=gd.Replicated().")
    blocks = [file_block(task.config.database, table, file) for file in table.files]
    paths = tuple(block.paths[0] for block in blocks)

    def series(column: Column) -> Any:
        values = pa.chunked_array([block.column(column.name) for block in blocks], column.type)
        # A copy of a frame shares its cells. Lists and dicts could be changed through it, so they are made anew.
        if not paths or pa.types.is_nested(getattr(column.type, "storage_type", column.type)):
            return to_series(values, column)
        form: tuple[str, ...] = ("series", column.name)
        size = values.nbytes
        if column.is_geometry:
            # Threads must not share a geometry that one of them may prepare.
            form, size = (NEVER_PINNED, column.name, str(threading.get_ident())), 2 * size + _OBJECT_BYTES * len(values)
        return resident.get((paths, form), lambda: to_series(values, column), lambda _: size)

    return from_series({column.name: series(column) for column in table.schema.columns}, table.schema)


def _current_task(purpose: str) -> TaskContext:
    if (task := current_task.get()) is None:
        raise GeodistError(f"{purpose} works only in a function that runs on a worker, through db.call or slots.map.")
    return task
