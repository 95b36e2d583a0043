"""Secondo's tour of a distributed spatial database of Dortmund, on any OSM shapefile extract."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # A script sees only its own folder.

import geodist as gd
from examples.synthetic_town import write_town
from queries import by_chance, by_place
from queries.extract import Area, add_region_option, load


def tour(db: gd.Database, area: Area) -> None:
    buildings, roads, waterways = db["buildings"], db["roads"], db["waterways"]
    print(f"\nBuildings: {buildings.count():,}\nRoads: {roads.count():,}\nWaterways: {waterways.count():,}")
    print("Extent of the buildings:", *(f"{edge:.4f}" for edge in buildings.total_bounds))

    schools = by_chance.schools(buildings).select("osm_id", "name", "type", "geometry").to_geopandas()
    print(f"\nSchools: {len(schools):,}\n{schools.sort_values('name').head().to_string(index=False, max_colwidth=40)}")

    inside = by_chance.inside(buildings, area.window)
    print(f"\nBuildings inside {area.window_name}: {inside.count():,}\n{inside.explain()}")

    crossings = roads.sjoin(waterways, predicate="crosses")
    print(f"\nCrossings of a road and a waterway: {crossings.count():,}\n{crossings.explain()}")


def show_copies(roads: gd.Table, waterways: gd.Table) -> None:
    print(f"\nRoads and waterways that meet: {by_place.crossings(roads, waterways).count():,}")
    print(f"Pairs slot by slot, with copies: {by_place.count_pairs_by_slot(roads, waterways):,}")
    print(f"Pairs slot by slot, in the cell that owns them: {by_place.count_owned_pairs_by_slot(roads, waterways):,}")
    print("On Dortmund in 2015, Secondo counted 1,408 with copies and 1,328 without.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extract", type=Path, nargs="?", help="a zip or folder (default: a synthetic town)")
    add_region_option(parser)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        extract = args.extract or Path(scratch)
        if args.extract is None:
            print("No extract given: generating a synthetic town of Dortmund's size. None of it is real.\n")
            write_town(extract)
        try:
            with gd.connect() as db:
                area = load(db, extract, args.region)
                tour(db, area)
                show_copies(db["roads"].repartition(area.grid), db["waterways"].repartition(area.grid))
        except gd.GeodistError as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
