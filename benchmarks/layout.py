"""Where the benchmark's inputs lie."""

from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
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

    def shapefile(self, table: str) -> Path:
        return self.state / f"{table}.shp"

    def parquet(self, table: str) -> Path:
        """The table as GeoParquet in Hilbert order, which is how the peers store it."""
        return self.root / "parquet" / f"{table}.parquet"
