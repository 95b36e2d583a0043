"""The names that `geodist` exports."""

from geodist.api.cursor import Cursor, concat_cursors, merge_cursors
from geodist.api.database import Database, connect
from geodist.api.table import Table
from geodist.errors import ConflictError, GeodistError, NotHere
from geodist.execution.calls.on_workers import lookup_table, zone
from geodist.execution.calls.status import Status
from geodist.execution.workers.zones import Zone
from geodist.expressions.builder import Expr, col, func, lit
from geodist.ingest.report import LayerReport, LoadReport
from geodist.partitioning.keyed import Balanced, Hash, Range
from geodist.partitioning.replicated import Replicated
from geodist.partitioning.round_robin import Random, RoundRobin
from geodist.partitioning.tilings import AdaptiveGrid, CellGrid

__all__ = [
    "AdaptiveGrid",
    "Balanced",
    "CellGrid",
    "ConflictError",
    "Cursor",
    "Database",
    "Expr",
    "GeodistError",
    "Hash",
    "LayerReport",
    "LoadReport",
    "NotHere",
    "Random",
    "Range",
    "Replicated",
    "RoundRobin",
    "Status",
    "Table",
    "Zone",
    "col",
    "concat_cursors",
    "connect",
    "func",
    "lit",
    "lookup_table",
    "merge_cursors",
    "zone",
]
