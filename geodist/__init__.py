"""geodist: a distributed spatial database on Dask."""

from geodist.api.database import Database, connect
from geodist.api.report import LayerReport, LoadReport
from geodist.api.table import Table
from geodist.errors import GeodistError
from geodist.partitioning.round_robin import RoundRobin
from geodist.partitioning.tilings import AdaptiveGrid, CellGrid

__all__ = [
    "AdaptiveGrid",
    "CellGrid",
    "Database",
    "GeodistError",
    "LayerReport",
    "LoadReport",
    "RoundRobin",
    "Table",
    "connect",
]
