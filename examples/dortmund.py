"""Secondo's tour of a distributed spatial database of Dortmund, on any OSM shapefile extract."""

import argparse
import sys
import tempfile
from pathlib import Path

from synthetic_town import DORTMUND, write_town

import geodist as gd

Box = tuple[float, float, float, float]

EICHLINGHOFEN = (7.39815473431277, 51.473026681164775, 7.420728205382089, 51.48697825360396)
SECONDO_GRID = gd.CellGrid(7.29, 51.37, 0.025, 0.025, 20, 12)


def load(db: gd.Database, extract: Path, region: Box | None) -> bool:
    """Load the region; without one Dortmund, or everything if Dortmund is not there. Say whether it is Dortmund."""
    if region is None:
        report = db.load_osm(extract, region=DORTMUND, partition=SECONDO_GRID)
        if db["roads"].count():
            print(f"Dortmund, on {SECONDO_GRID}\n{report}")
            return True
        print("The extract has no roads in Dortmund, so all of it is loaded.")
    print(db.load_osm(extract, region=region, replace=True))
    return False


def middle(box: Box) -> Box:
    """The box with the same centre and half the width and height."""
    xmin, ymin, xmax, ymax = box
    dx, dy = (xmax - xmin) / 4, (ymax - ymin) / 4
    return xmin + dx, ymin + dy, xmax - dx, ymax - dy


def tour(db: gd.Database, in_dortmund: bool) -> None:
    buildings, roads, waterways = db["buildings"], db["roads"], db["waterways"]
    print(f"\nBuildings: {buildings.count():,}\nRoads: {roads.count():,}\nWaterways: {waterways.count():,}")
    if not buildings.count():
        sys.exit("error: the region holds no buildings; it is XMIN YMIN XMAX YMAX, longitude first")
    extent = buildings.total_bounds
    print("Extent of the buildings:", *(f"{edge:.4f}" for edge in extent))

    schools = buildings.filter("type LIKE '%school%'").select("osm_id", "name", "type", "geometry").to_geopandas()
    print(f"\nSchools: {len(schools):,}\n{schools.sort_values('name').head().to_string(index=False, max_colwidth=40)}")

    place, window = ("Eichlinghofen", EICHLINGHOFEN) if in_dortmund else ("the middle of the extent", middle(extent))
    inside = buildings.filter_bbox(window, predicate="within")
    print(f"\nBuildings inside {place}: {inside.count():,}\n{inside.explain()}")

    crossings = roads.sjoin(waterways, predicate="crosses")
    print(f"\nCrossings of a road and a waterway: {crossings.count():,}\n{crossings.explain()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extract", type=Path, nargs="?", help="a zip or folder (default: a synthetic town)")
    parser.add_argument(
        "--region", type=float, nargs=4, metavar=("XMIN", "YMIN", "XMAX", "YMAX"), help="default: Dortmund"
    )
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        extract = args.extract or Path(scratch)
        if args.extract is None:
            print("No extract given: generating a synthetic town of Dortmund's size. None of it is real.\n")
            write_town(extract)
        try:
            with gd.connect() as db:
                tour(db, in_dortmund=load(db, extract, args.region and tuple(args.region)))
        except gd.GeodistError as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
