"""What is measured. A new workload is one line in WORKLOADS, unless it needs a new kind of query."""

from dataclasses import dataclass
from enum import Enum, auto

EICHLINGHOFEN = (7.39815473431277, 51.473026681164775, 7.420728205382089, 51.48697825360396)


@dataclass(frozen=True)
class Query:
    """Its answer is a number of rows."""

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
    "cold": Workload("cold: roads intersect waterways", ROADS_WATERWAYS, Mode.COLD),
    "load": Workload("load the buildings shapefile", Query("buildings"), Mode.LOAD),
    "memory": Workload("peak memory: buildings intersect landuse", BUILDINGS_LANDUSE, Mode.MEMORY),
}
