"""Where the benchmark's inputs lie."""

from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
SHARED = REPOSITORY.parent / "shared"
ROW_GROUP_ROWS = 122_880  # DuckDB's own size; every peer reads row groups in parallel
STATE_TABLES = ("buildings", "landuse", "points", "roads", "waterways")


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def state(self) -> Path:
        return self.root / "state"

    @property
    def database(self) -> Path:
        return self.root / "bench.geodist"

    @property
    def spatialbench(self) -> Path:
        return self.root / "spatialbench"

    def shapefile(self, table: str) -> Path:
        return self.state / f"{table}.shp"

    def file(self, table: str, suffix: str) -> Path:
        return self.parquet(table) if suffix == "parquet" else self.root / "files" / f"{table}.{suffix}"

    def parquet(self, table: str) -> Path:
        """The table as GeoParquet in Hilbert order, which is how the peers store it."""
        return self.root / "parquet" / f"{table}.parquet"
