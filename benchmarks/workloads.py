"""What is measured. A new workload is one line in WORKLOADS, unless it needs a new kind of query."""

from dataclasses import dataclass
from enum import Enum, auto

EICHLINGHOFEN = (7.39815473431277, 51.473026681164775, 7.420728205382089, 51.48697825360396)
LOOKUP_KEYS = 100
APPENDED_ROWS = 1000


@dataclass(frozen=True)
class Query:
    """Its answer is a number of rows, unless it says otherwise."""

    table: str

    @property
    def tables(self) -> tuple[str, ...]:
        return (self.table,)


@dataclass(frozen=True)
class Join(Query):
    """`table` is the side with many simple shapes, and `other` the side with fewer, more complex ones."""

    predicate: str
    other: str

    @property
    def tables(self) -> tuple[str, ...]:
        return self.table, self.other


class FetchedJoin(Join):
    """With all columns of the pairs, as Arrow or a frame."""


@dataclass(frozen=True)
class Pair(Query):
    other: str

    @property
    def tables(self) -> tuple[str, ...]:
        return self.table, self.other


@dataclass(frozen=True)
class LoneJoin(Pair):
    """On `intersects`, with the rows of `table` that have no partner."""

    how: str


@dataclass(frozen=True)
class Near(Pair):
    """The pairs within a distance. The peers take only degrees, in the plane."""

    distance: float
    unit: str = "deg"


@dataclass(frozen=True)
class Nearest(Pair):
    """The number of pairs, and the whole part of the sum of their distances: in degrees, or else in kilometres.

    For degrees, geodist has copies of the tables that have no CRS.
    """

    k: int
    in_metres: bool = False


@dataclass(frozen=True)
class Overlay(Pair):
    """The pieces as a GeoDataFrame. The answer is their area, in millionths of a square degree."""

    how: str


@dataclass(frozen=True)
class Dissolve(Query):
    """The groups as a GeoDataFrame. The answer is their number, and their area as for an overlay."""

    by: str | None


@dataclass(frozen=True)
class TextFilter(Query):
    column: str
    fragment: str

    @property
    def sql(self) -> str:
        return f"{self.column} LIKE '%{self.fragment}%'"


@dataclass(frozen=True)
class BoxFilter(Query):
    """The rows that lie inside the box."""

    box: tuple[float, float, float, float]


@dataclass(frozen=True)
class Keyed(Query):
    """geodist runs it on a second copy of the table, which is partitioned by a hash of the key."""

    key: str

    @property
    def hashed_table(self) -> str:
        return f"{self.table}_by_{self.key}"


class SelfJoin(Keyed):
    pass


@dataclass(frozen=True)
class Lookup(Keyed):
    """Fetch the whole rows of some keys."""

    count: int = LOOKUP_KEYS


@dataclass(frozen=True)
class Scan(Query):
    """Fetch the same rows as a look-up, from the table that is partitioned by place."""

    key: str
    count: int = LOOKUP_KEYS


class FilterScan(Scan):
    """The same, by an IN filter, which compares each row's text and not its resident hash."""


@dataclass(frozen=True)
class Shuffle(Query):
    """On tables that are partitioned by place. A row's value is the length of its text in the column `measured`."""

    key: str
    measured: str


@dataclass(frozen=True)
class ShuffleJoin(Shuffle):
    """The number of pairs, and the sum of the products of their two values."""

    other: str

    @property
    def tables(self) -> tuple[str, ...]:
        return self.table, self.other


class ShuffleGroupBy(Shuffle):
    """The number of groups, and the sum of the squares of their totals."""


class LookupJoin(ShuffleJoin):
    """`other` is a lookup table."""


class SqlJoin(Join):
    """Through geodist's SQL."""


@dataclass(frozen=True)
class Fetch(Query):
    """Whole rows as Arrow: `all` at once, as a `stream`, or only the `first` thousand of a cursor."""

    how: str


@dataclass(frozen=True)
class Read(Query):
    """Take in a file with this suffix. CSV holds points as two columns."""

    suffix: str


@dataclass(frozen=True)
class Write(Query):
    """Write a table that is in memory. The answer is 1 if the file is there."""

    suffix: str


class Plot(Query):
    """Draw all rows into a PNG. The answer is 1 if the file is there."""


class Append(Query):
    """Commit some rows from all over the table to a copy of it."""


@dataclass(frozen=True)
class SpatialBench(Query):
    """Some of the published queries, each fetched in full. The answer is each one's rows and a checksum."""

    numbers: tuple[int, ...]


class Mode(Enum):
    WARM = auto()  # seconds, with columns and indexes in memory
    COLD = auto()  # seconds from the start of a process to its answer from stored data
    MEMORY = auto()  # peak bytes of such a process
    LOAD = auto()  # seconds from the table's shapefile to GeoParquet in spatial order


@dataclass(frozen=True)
class Workload:
    title: str
    query: Query
    mode: Mode = Mode.WARM
    beside: tuple[str, ...] = ()  # the workloads of which its time is also given as a share


ROADS_WATERWAYS = Join("roads", "intersects", "waterways")
BUILDINGS_LANDUSE = Join("buildings", "intersects", "landuse")

WORKLOADS = {
    "roads-waterways": Workload("roads intersect waterways", ROADS_WATERWAYS),
    "buildings-landuse": Workload("buildings intersect landuse", BUILDINGS_LANDUSE),
    "points-landuse": Workload("points intersect landuse", Join("points", "intersects", "landuse")),
    "trips-admin1": Workload("pickups within admin-1", Join("trips", "within", "admin1")),
    "trips-timezones": Workload("pickups within time zones", Join("trips", "within", "timezones")),
    "roads-cross": Workload("roads cross waterways", Join("roads", "crosses", "waterways")),
    "buildings-within": Workload("buildings within landuse", Join("buildings", "within", "landuse")),
    "utm": Workload("projected: roads intersect landuse", Join("utm_roads", "intersects", "utm_landuse")),
    "routes": Workload("buildings intersect long lines", Join("buildings", "intersects", "routes")),
    "regions": Workload("roads within huge polygons", Join("roads", "within", "regions")),
    "regions-routes": Workload("long lines intersect huge polygons", Join("routes", "intersects", "regions")),
    "crowd": Workload("crowded points intersect landuse", Join("crowd", "intersects", "landuse")),
    "roads-fetched": Workload("fetched: roads intersect waterways", FetchedJoin("roads", "intersects", "waterways")),
    "buildings-fetched": Workload(
        "fetched: buildings intersect landuse", FetchedJoin("buildings", "intersects", "landuse")
    ),
    "notes-fetched": Workload("fetched: wide rows intersect landuse", FetchedJoin("notes", "intersects", "landuse")),
    "buildings-left": Workload(
        "buildings left join landuse", LoneJoin("buildings", "landuse", "left"), beside=("buildings-landuse",)
    ),
    "buildings-anti": Workload(
        "buildings anti join landuse", LoneJoin("buildings", "landuse", "anti"), beside=("buildings-landuse",)
    ),
    "dwithin": Workload("pickups within 0.0045° of a building", Near("trips", "towers", 0.0045)),
    "dwithin-metres": Workload(
        "pickups within 500 m of a building", Near("trips", "towers", 500, "m"), beside=("dwithin",)
    ),
    "nearest": Workload("5 nearest buildings to each pickup", Nearest("trips", "towers", 5)),
    "nearest-metres": Workload(
        "5 nearest buildings, in metres", Nearest("trips", "towers", 5, True), beside=("nearest",)
    ),
    "near-water": Workload("buildings within 0.001° of a waterway", Near("buildings", "waterways", 0.001)),
    "near-water-metres": Workload(
        "buildings within 88 m of a waterway", Near("buildings", "waterways", 88, "m"), beside=("near-water",)
    ),
    "nearest-road": Workload("nearest road to each point", Nearest("points", "roads", 1)),
    "nearest-road-metres": Workload(
        "nearest road, in metres", Nearest("points", "roads", 1, True), beside=("nearest-road",)
    ),
    "overlay": Workload(
        "Dortmund: buildings cut at landuse", Overlay("town_buildings", "town_landuse", "intersection")
    ),
    "overlay-rest": Workload(
        "Dortmund: landuse less buildings", Overlay("town_landuse", "town_buildings", "difference")
    ),
    "dissolve": Workload("Dortmund: landuse dissolved by `type`", Dissolve("town_landuse", "type")),
    "dissolve-all": Workload("Dortmund: all buildings dissolved", Dissolve("town_buildings", None)),
    "schools": Workload("buildings with `school` in `type`", TextFilter("buildings", "type", "school")),
    "notes": Workload("wide rows with `school` in their text", TextFilter("notes", "note", "school")),
    "eichlinghofen": Workload("buildings inside Eichlinghofen", BoxFilter("buildings", EICHLINGHOFEN)),
    "self-join": Workload("roads self-join on `osm_id`", SelfJoin("roads", "osm_id")),
    "shuffle-join": Workload("shuffle: buildings join roads", ShuffleJoin("buildings", "osm_id", "type", "roads")),
    "shuffle-group": Workload("shuffle: buildings by `osm_id`", ShuffleGroupBy("buildings", "osm_id", "type")),
    "lookup": Workload(f"look up {LOOKUP_KEYS} roads", Lookup("roads", "osm_id"), beside=("scan", "scan-hashes")),
    "lookup-one": Workload("look up one road", Lookup("roads", "osm_id", 1)),
    "scan": Workload(f"scan for {LOOKUP_KEYS} roads with IN", FilterScan("roads", "osm_id")),
    "scan-hashes": Workload(f"scan resident hashes for {LOOKUP_KEYS} roads", Scan("roads", "osm_id")),
    "lookup-table": Workload("roads join a lookup table", LookupJoin("roads", "osm_id", "type", "some_roads")),
    "fetch": Workload("fetch all buildings", Fetch("buildings", "all")),
    "stream": Workload("stream all buildings", Fetch("buildings", "stream"), beside=("fetch",)),
    "first-batch": Workload(
        "fetch a cursor's first buildings", Fetch("buildings", "first"), beside=("fetch", "stream")
    ),
    "sql": Workload(
        "points intersect landuse, in SQL", SqlJoin("points", "intersects", "landuse"), beside=("points-landuse",)
    ),
    "append": Workload(f"append {APPENDED_ROWS:,} buildings", Append("buildings"), beside=("load",)),
    **{f"q{n}": Workload(f"SpatialBench Q{n}", SpatialBench("spatialbench", (n,))) for n in range(1, 13)},
    "q-cold": Workload("cold: SpatialBench Q1 to Q11", SpatialBench("spatialbench", tuple(range(1, 12))), Mode.COLD),
    "q-load": Workload("load SpatialBench", Query("spatialbench"), Mode.LOAD),
    **{
        f"{kind.__name__.lower()}-{suffix}{size}": Workload(
            f"{kind.__name__.lower()} {table} as .{suffix}", kind(table, suffix)
        )
        for kind in (Read, Write)
        for suffix in ("parquet", "gpkg", "fgb", "geojson", "csv")
        for size, prefix in (("", ""), ("-small", "town_"))
        for table in [prefix + ("points" if suffix == "csv" else "landuse")]
    },
    "plot-town": Workload("draw Dortmund's buildings", Plot("town_buildings")),
    "plot": Workload("draw all buildings", Plot("buildings"), beside=("plot-town",)),
    "cold": Workload("cold: roads intersect waterways", ROADS_WATERWAYS, Mode.COLD),
    "load": Workload("load the buildings shapefile", Query("buildings"), Mode.LOAD),
    "memory": Workload("peak memory: buildings intersect landuse", BUILDINGS_LANDUSE, Mode.MEMORY),
}
