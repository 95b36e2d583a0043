"""Queries on tables that are partitioned by a grid."""

import operator
from functools import partial

import geopandas as gpd
import numpy as np

import geodist as gd


def extent(db: gd.Database) -> tuple[float, float, float, float]:
    """The box around all layers."""
    boxes = np.array([db[layer].total_bounds for layer in db.tables])
    return (*np.nanmin(boxes[:, :2], axis=0), *np.nanmax(boxes[:, 2:], axis=0))


def rows_with_copies(table: gd.Table) -> int:
    """A row counts once for each cell that its box reaches."""
    return table.slots.with_copies().map(len).reduce(operator.add)


def one_slot(slot: int, *tables: gd.Table) -> list[gpd.GeoDataFrame]:
    """Secondo's get: all that each table has in the slot's cells."""
    return [table.slots.with_copies()[slot] for table in tables]


def crossings(roads: gd.Table, waterways: gd.Table) -> gd.Table:
    """Each road and waterway that meet, and where: at points, or along a line if they run together."""
    pairs = roads.sjoin(waterways, predicate="intersects", right_geometry="course")
    return pairs.select("osm_id", "osm_id_right", geometry="ST_Intersection(geometry, course)")


def count_pairs_by_slot(roads: gd.Table, waterways: gd.Table) -> int:
    """Too many: two rows that reach several cells meet as several copies."""
    pairs = roads.slots.with_copies().map(gpd.sjoin, waterways.slots.with_copies())
    return pairs.map(len).reduce(operator.add)


def count_owned_pairs_by_slot(roads: gd.Table, waterways: gd.Table) -> int:
    """Exact: only one cell owns each pair. This is what `sjoin` does by itself."""
    count = partial(_count_owned, roads.partitioning)
    return roads.slots.with_copies().map(count, waterways.slots.with_copies()).reduce(operator.add)


def _count_owned(grid: gd.CellGrid, roads: gpd.GeoDataFrame, waterways: gpd.GeoDataFrame) -> int:
    pairs = roads.sjoin(waterways.assign(course=waterways.geometry))
    pairs = pairs[pairs["cell_left"] == pairs["cell_right"]]
    return int(grid.owns(pairs["cell_left"], pairs.bounds, pairs["course"].bounds).sum())
