"""Load a region of an OSM shapefile extract into a geodist database."""

import argparse
import sys
from pathlib import Path

import geodist as gd


def parse_region(words: list[str] | None) -> Path | tuple[float, ...] | None:
    """Four numbers, apart or joined by commas, are a box. Any other single word is a file."""
    if words is None:
        return None
    try:
        xmin, ymin, xmax, ymax = map(float, ",".join(words).split(","))
    except ValueError:
        if len(words) == 1:
            return Path(words[0])
        sys.exit(f"error: --region takes XMIN YMIN XMAX YMAX or one file, not {' '.join(words)!r}")
    return xmin, ymin, xmax, ymax


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path, help="the database's folder; created if it is missing")
    parser.add_argument("extract", type=Path, help="a zip or folder from Geofabrik or BBBike")
    parser.add_argument(
        "--region", nargs="+", metavar="BOX_OR_FILE", help="XMIN YMIN XMAX YMAX, or a file of polygons (default: all)"
    )
    parser.add_argument("--cut", action="store_true", help="cut features at the region's edge")
    parser.add_argument("--layers", nargs="+", metavar="LAYER", help="default: all")
    parser.add_argument("--slots", type=int, help="slots of the shared tiling (default: fitted to the data)")
    parser.add_argument("--replace", action="store_true", help="replace tables that exist")
    parser.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler (default: run embedded)")
    args = parser.parse_args()

    region = parse_region(args.region)
    try:
        partition = gd.AdaptiveGrid(args.slots)
        with gd.connect(args.database, cluster=args.cluster) as db:
            report = db.load_osm(
                args.extract, region=region, cut=args.cut, layers=args.layers, partition=partition, replace=args.replace
            )
    except gd.GeodistError as error:
        sys.exit(f"error: {error}")
    print(report)


if __name__ == "__main__":
    main()
