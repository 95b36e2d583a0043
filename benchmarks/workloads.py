"""What is measured. A new workload is one line in WORKLOADS, unless it needs a new kind of query."""

from dataclasses import dataclass
from enum import Enum, auto

EICHLINGHOFEN = (7.39815473431277, 51.473026681164775, 7.420728205382089, 51.48697825360396)
LOOKUP_KEYS = 100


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


class Lookup(Keyed):
    """Fetch the whole rows of some keys."""


@dataclass(frozen=True)
class Scan(Query):
    """Fetch the same rows as a look-up, from the table that is partitioned by place."""

    key: str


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


class Mode(Enum):
    WARM = auto()  # seconds, with columns and indexes in memory
    COLD = auto()  # seconds from the start of a process to its answer from stored data
    MEMORY = auto()  # peak bytes of such a process
    LOAD = auto()  # seconds to take in the table's shapefile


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
    "schools": Workload("buildings with `school` in `type`", TextFilter("buildings", "type", "school")),
    "eichlinghofen": Workload("buildings inside Eichlinghofen", BoxFilter("buildings", EICHLINGHOFEN)),
    "self-join": Workload("roads self-join on `osm_id`", SelfJoin("roads", "osm_id")),
    "shuffle-join": Workload("shuffle: buildings join roads", ShuffleJoin("buildings", "osm_id", "type", "roads")),
    "shuffle-group": Workload("shuffle: buildings by `osm_id`", ShuffleGroupBy("buildings", "osm_id", "type")),
    "lookup": Workload(f"look up {LOOKUP_KEYS} roads", Lookup("roads", "osm_id"), beside=("scan", "scan-hashes")),
    "scan": Workload(f"scan for {LOOKUP_KEYS} roads with IN", FilterScan("roads", "osm_id")),
    "scan-hashes": Workload(f"scan resident hashes for {LOOKUP_KEYS} roads", Scan("roads", "osm_id")),
    "cold": Workload("cold: roads intersect waterways", ROADS_WATERWAYS, Mode.COLD),
    "load": Workload("load the buildings shapefile", Query("buildings"), Mode.LOAD),
    "memory": Workload("peak memory: buildings intersect landuse", BUILDINGS_LANDUSE, Mode.MEMORY),
}
