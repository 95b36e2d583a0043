"""Apache SpatialBench: its published queries, its tables for all engines, and an answer that they can agree on."""

import os
import re
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.layout import ROW_GROUP_ROWS, SHARED

PUBLISHED = os.environ.get("SPATIALBENCH_QUERIES")  # A file with the output of its `print_queries.py SedonaSpark`.
ZONES = [SHARED / "data/world-admin/admin1.parquet", SHARED / "data/world-timezones/timezones.parquet"]
GEOMETRIES = {
    "trip": ("t_pickuploc", "t_dropoffloc"),
    "building": ("b_boundary",),
    "zone": ("z_boundary",),
    "customer": (),
}


def published(number: int, is_decoded: bool = False, zone: str = "Arizona") -> str:
    """The stand-in zones have no counties, so the one that is named gives way to its state."""
    text = re.split(r"^-- Q\d+\b.*", Path(PUBLISHED).read_text(), flags=re.MULTILINE)[number]
    text = text.replace("Coconino County", zone)
    return re.sub(r"ST_GeomFromWKB\(([\w.]+)\)", r"\1", text) if is_decoded else text


def decoded(table: str, source: str) -> str:
    """SQL for a peer's table, with its WKB turned into geometry once."""
    names = GEOMETRIES[table]
    changes = f" REPLACE ({', '.join(f'ST_GeomFromWKB({name}) AS {name}' for name in names)})" if names else ""
    return f"SELECT *{changes} FROM {source}"


def answer(result: pa.Table) -> tuple[int, int]:
    """The rows, and the first six digits of the sum of the last column of numbers. Engines round means apart."""
    columns = [result[name] for name in result.column_names if not name.startswith("avg")]
    columns = [c for c in columns if pa.types.is_integer(c.type) or pa.types.is_floating(c.type)]
    return len(result), int(f"{pc.sum(columns[-1]).as_py() or 0:.5e}".partition("e")[0].replace(".", ""))


def generate(generator: Path, scale: float, table: str, folder: Path) -> Path:
    scale = max(scale, 1) if table == "building" else scale  # Smaller scales have none.
    options = ["-s", str(scale), "--format=parquet", f"--tables={table}", "--output-dir", folder]
    subprocess.run([generator, *options], check=True)
    return folder / f"{table}.parquet"


def write_tables(generator: Path, scale: float, folder: Path) -> None:
    import geopandas as gpd

    from loaders.spatialbench import stand_in_zones

    for table in ("trip", "building", "customer"):
        generate(generator, scale, table, folder)
    pq.write_table(stand_in_zones(ZONES), folder / "zone.parquet")
    for table, (first, *_) in ((table, names) for table, names in GEOMETRIES.items() if names):
        rows = pq.read_table(path := folder / f"{table}.parquet")
        order = gpd.GeoSeries.from_wkb(rows[first].to_numpy()).hilbert_distance().argsort()
        pq.write_table(rows.take(order.to_numpy()), path, row_group_size=ROW_GROUP_ROWS)
