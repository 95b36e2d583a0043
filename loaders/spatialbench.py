"""Load the tables of Apache SpatialBench, as `spatialbench-cli --format=parquet` writes them, into a geodist database.

Its queries measure in degrees, so the geometry gets no CRS. Generating the zone table needs the internet; any files of
named polygons in longitude and latitude, such as states and time zones, can stand in for it.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import pyarrow as pa

import geodist as gd

# A table is partitioned by the first of its geometry columns.
GEOMETRIES = {"trip": ["t_pickuploc", "t_dropoffloc"], "building": ["b_boundary"], "zone": ["z_boundary"]}
KEYS = {"customer": "c_custkey", "driver": "d_driverkey", "vehicle": "v_vehiclekey"}
NEEDED = ("trip", "building", "customer", "zone")
ZONE_COLUMNS = {"z_country": ("iso_a2",), "z_region": ("fips",), "z_name": ("name", "tzid")}


def stand_in_zones(paths: Sequence[Path]) -> pa.Table:
    """A table with the columns of `zone`. Each file is one subtype, and files overlap as the real subtypes do."""
    parts, count = [], 0
    for path in paths:
        frame = gpd.read_parquet(path) if path.suffix == ".parquet" else gpd.read_file(path)
        frame = frame.to_crs(4326) if frame.crs else frame
        labels = {label.lower(): label for label in frame.columns}
        keys = range(count + 1, count + len(frame) + 1)
        columns = {"z_zonekey": pa.array(keys), "z_gersid": [f"{path.stem}-{key}" for key in keys]}
        for name, sources in ZONE_COLUMNS.items():
            found = [frame[labels[source]] for source in sources if source in labels]
            columns[name] = found[0].fillna("").astype(str).tolist() if found else [""] * len(frame)
        columns |= {"z_subtype": [path.stem] * len(frame), "z_boundary": pa.array(frame.geometry.to_wkb(), pa.binary())}
        parts.append(pa.table(columns))
        count += len(frame)
    return pa.concat_tables(parts)


def find_table(folder: Path, name: str) -> Path | None:
    """One file, or a folder of parts."""
    return next((path for path in (folder / f"{name}.parquet", folder / name) if path.exists()), None)


def load(db: gd.Database, folder: Path, zones: Sequence[Path] = (), replace: bool = False) -> dict[str, int]:
    """Returns the rows of each table."""
    tables = {name: find_table(folder, name) for name in (*GEOMETRIES, *KEYS)}
    if missing := [path for path in zones if not path.exists()]:
        raise gd.GeodistError(f"There is no file {missing[0]}.")
    if zones:
        tables["zone"] = stand_in_zones(zones)
    if missing := [name for name in NEEDED if tables[name] is None]:
        hint = " Give --zones to stand in for it." * (missing[0] == "zone")
        raise gd.GeodistError(f"{folder} has no {missing[0]}.parquet.{hint}")
    rows = {}
    for name, table in tables.items():
        if table is not None:
            partition = gd.Hash(KEYS[name]) if name in KEYS else gd.AdaptiveGrid()
            stored = db.create_table(name, table, geometry=GEOMETRIES.get(name), partition=partition, replace=replace)
            rows[name] = stored.count()
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path, help="the database's folder; created if it is missing")
    parser.add_argument("folder", type=Path, help="with trip.parquet, building.parquet and customer.parquet")
    parser.add_argument("--zones", nargs="+", type=Path, default=[], metavar="FILE", help="default: zone.parquet")
    parser.add_argument("--replace", action="store_true", help="replace tables that exist")
    parser.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler (default: run embedded)")
    args = parser.parse_args()
    try:
        with gd.connect(args.database, cluster=args.cluster) as db:
            rows = load(db, args.folder, args.zones, args.replace)
    except gd.GeodistError as error:
        sys.exit(f"error: {error}")
    for name, count in rows.items():
        print(f"{name}: {count:,}")


if __name__ == "__main__":
    main()
