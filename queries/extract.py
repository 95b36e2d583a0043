"""Load an OSM shapefile extract, and choose the window and the grid that suit it."""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import geodist as gd
from queries.by_place import extent

Box = tuple[float, float, float, float]

# Boxes are xmin, ymin, xmax, ymax here. Secondo writes both x first.
DORTMUND = (7.345, 51.425, 7.701, 51.610)
EICHLINGHOFEN = (7.39815473431277, 51.473026681164775, 7.420728205382089, 51.48697825360396)
SLOTS = 12
COLUMNS = 20
DORTMUND_GRID = gd.CellGrid(7.29, 51.37, 0.025, 0.025, COLUMNS, SLOTS)


class Area(NamedTuple):
    window_name: str
    window: Box
    grid: gd.CellGrid


def add_region_option(parser: argparse.ArgumentParser) -> None:
    edges = ("XMIN", "YMIN", "XMAX", "YMAX")
    parser.add_argument("--region", type=float, nargs=4, metavar=edges, help="default: Dortmund")


def load(db: gd.Database, extract: Path, region: Box | None = None) -> Area:
    """Load the region; without one Dortmund, or everything if Dortmund is not there."""
    if region is None:
        report = db.load_osm(extract, region=DORTMUND, partition=DORTMUND_GRID)
        if db["roads"].count():
            print(f"Dortmund, on {DORTMUND_GRID}\n{report}")
            return Area("Eichlinghofen", EICHLINGHOFEN, DORTMUND_GRID)
        print("The extract has no roads in Dortmund, so all of it is loaded.")
    print(db.load_osm(extract, region=region, replace=True))
    if not db["buildings"].count():
        sys.exit("error: the region holds no buildings; it is XMIN YMIN XMAX YMAX, longitude first")
    return Area("the middle of the extent", middle(db["buildings"].total_bounds), grid_over(extent(db)))


def middle(box: Box) -> Box:
    """The box with the same centre and half the width and height."""
    xmin, ymin, xmax, ymax = box
    dx, dy = (xmax - xmin) / 4, (ymax - ymin) / 4
    return xmin + dx, ymin + dy, xmax - dx, ymax - dy


def grid_over(box: Box) -> gd.CellGrid:
    xmin, ymin, xmax, ymax = box
    return gd.CellGrid(xmin, ymin, (xmax - xmin) / COLUMNS, (ymax - ymin) / COLUMNS, COLUMNS, SLOTS)
