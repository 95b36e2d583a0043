"""Run every query of Secondo's example on an OSM shapefile extract."""

import argparse
import sys
from pathlib import Path

import geodist as gd
from queries import by_chance, by_key, by_place
from queries.extract import SLOTS, Area, add_region_option, load

SHOWN_SLOT = 8


def show_by_chance(db: gd.Database, area: Area) -> None:
    buildings = db.create_table("buildings_by_chance", db["buildings"], partition=gd.Random(SLOTS))
    print(f"\nBuildings in each slot: {by_chance.rows_per_slot(buildings)}")
    print(f"Buildings in all slots: {by_chance.rows_in_all_slots(buildings):,}")
    print(f"Schools: {by_chance.schools(buildings).count():,}")
    print(f"Buildings inside {area.window_name}: {by_chance.inside(buildings, area.window).count():,}")


def show_by_key(db: gd.Database) -> None:
    roads = db.create_table("roads_by_id", db["roads"], partition=gd.Hash("osm_id", SLOTS))
    print(f"\nRoads self-join, slot by slot: {by_key.count_self_join_by_slot(roads):,}")
    print(f"Roads self-join: {by_key.self_join(roads).count():,}")
    print(
        f"Buildings self-join, both sides shuffled: {by_key.shuffle_join(db['buildings_by_chance'], SLOTS).count():,}"
    )
    shuffled = db.create_table("buildings_by_id", db["buildings_by_chance"], partition=roads.partitioning)
    print(f"Buildings self-join, shuffled and stored: {by_key.count_self_join_by_slot(shuffled):,}")


def show_by_place(db: gd.Database, area: Area) -> None:
    print("\nExtent of all layers:", *(f"{edge:.5f}" for edge in by_place.extent(db)))
    buildings, roads, waterways = (db[layer].repartition(area.grid) for layer in ("buildings", "roads", "waterways"))
    print(f"Buildings with copies: {by_place.rows_with_copies(buildings):,}")
    some_buildings, some_waterways = by_place.one_slot(SHOWN_SLOT, buildings, waterways)
    print(f"Buildings in slot {SHOWN_SLOT}: {len(some_buildings):,}")
    print(f"Waterways in slot {SHOWN_SLOT}: {len(some_waterways):,}")
    print(f"Pairs slot by slot, with copies: {by_place.count_pairs_by_slot(roads, waterways):,}")
    print(f"Pairs slot by slot, in the cell that owns them: {by_place.count_owned_pairs_by_slot(roads, waterways):,}")
    crossings = by_place.crossings(roads, waterways).to_geopandas()
    print(f"Roads and waterways that meet: {len(crossings):,}\n{crossings.head().to_string(index=False)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m queries", description=__doc__)
    parser.add_argument("extract", type=Path, help="a zip or folder from Geofabrik, BBBike or synthetic_town.py")
    add_region_option(parser)
    args = parser.parse_args()
    try:
        with gd.connect() as db:
            area = load(db, args.extract, args.region)
            show_by_chance(db, area)
            show_by_key(db)
            show_by_place(db, area)
    except gd.GeodistError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
