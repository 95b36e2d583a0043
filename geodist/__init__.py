"""geodist: a distributed spatial database on Dask."""

from geodist.api.database import Database, connect
from geodist.api.expr import Expr, col, func, lit
from geodist.api.report import LayerReport, LoadReport
from geodist.api.table import Table
from geodist.errors import GeodistError
from geodist.partitioning.dealt import Random, RoundRobin
from geodist.partitioning.keyed import Balanced, Hash, Range
from geodist.partitioning.tilings import AdaptiveGrid, CellGrid

__all__ = [
    "AdaptiveGrid",
    "Balanced",
    "CellGrid",
    "Database",
    "Expr",
    "GeodistError",
    "Hash",
    "LayerReport",
    "LoadReport",
    "Random",
    "Range",
    "RoundRobin",
    "Table",
    "col",
    "connect",
    "func",
    "lit",
]
