"""Buildings for each district, and the nearest station to each building in metres, on any OSM shapefile extract."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # A script sees only its own folder.

import geodist as gd
from examples.synthetic_town import write_town

STOPS = ["station", "halt", "railway_station", "railway_halt", "tram_stop", "bus_station", "bus_stop"]


def with_type(table: gd.Table) -> gd.Table:
    """Newer extracts name a point's type `fclass`."""
    return table if "type" in table.columns else table.rename({"fclass": "type"})


def districts_of(db: gd.Database, file: Path | None, column: str) -> gd.Table:
    """Each building once, with its district: from boundaries if there are any, and otherwise the nearest place."""
    buildings = db["buildings"].select("osm_id", "geometry")
    if file is None:
        return buildings.sjoin_nearest(db["places"].select("geometry", district="coalesce(name, osm_id::TEXT)"))
    districts = db.create_table("districts", file).to_crs(buildings.crs).select("geometry", district=gd.col(column))
    return buildings.sjoin(districts, how="left", match="largest_overlap")


def report(db: gd.Database, buildings: gd.Table) -> None:
    stations = with_type(db["transport" if "transport" in db.tables else "points"]).filter(gd.col("type").isin(STOPS))
    served = buildings.sjoin_nearest(stations.select("geometry"), how="left", distance_col="metres")
    by_district = served.group_by("district").agg(
        buildings="count(*)",
        hectares="round(sum(ST_Area(geometry)) / 10000, 1)",
        median_metres="round(median(metres))",
        farthest_metres="round(max(metres))",
    )
    print(by_district.sort(["buildings", "district"], descending=[True, False]).head(10).to_string(index=False))
    remote = db["buildings"].sjoin(stations, how="anti", predicate="dwithin", distance="500 m")
    print(f"\nBuildings more than 500 m from a station or stop: {remote.count():,} of {db['buildings'].count():,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extract", type=Path, nargs="?", help="a zip or folder (default: a synthetic town)")
    parser.add_argument("--districts", type=Path, help="a file of boundaries (default: each place of the extract)")
    parser.add_argument("--name", default="name", help="the column that names a district (default: name)")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        if args.extract is None:
            print("No extract given: generating a synthetic town. None of it is real.\n")
            write_town(Path(scratch), scale=0.2)
        try:
            with gd.connect() as db:
                db.load_osm(args.extract or scratch)
                report(db, districts_of(db, args.districts, args.name))
        except gd.GeodistError as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
