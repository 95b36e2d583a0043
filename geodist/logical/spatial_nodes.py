"""The joins by place."""

from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from geodist.errors import GeodistError, unknown
from geodist.geometry.globe.geography import stays_as_it_is
from geodist.geometry.joins.nearest import MAX_K
from geodist.geometry.joins.predicates import PREDICATES
from geodist.geometry.schema import Column, Schema
from geodist.geometry.units import Distance, is_lonlat
from geodist.logical.join_nodes import SpatialJoin
from geodist.logical.nodes import Project, RowFilter, Scan
from geodist.operators.joins.spatial import Reach
from geodist.partitioning.base import whole_number
from geodist.partitioning.keys import kind_of


class CastToGeography(Project):
    """Its active geometry is that of its input, as geography.

    Where all stored rows are too small for that to change them, their slots still tell where they lie.
    """

    @property
    def keeps_geometry(self) -> bool:
        below = self.input
        while isinstance(below, RowFilter) or (isinstance(below, Project) and below.keeps_geometry):
            below = below.input
        return isinstance(below, Scan) and all(stays_as_it_is(f.extent, f.longest_side) for f in below.table.files)


@dataclass(frozen=True, eq=False, kw_only=True)
class PredicateJoin(SpatialJoin):
    predicate: str = "intersects"
    reach: Reach | None = None
    match: str = "all"

    def check(self) -> None:
        if self.predicate not in (known := (*PREDICATES, "dwithin")):
            raise unknown("predicate", self.predicate, known)
        if (self.predicate == "dwithin") != (self.reach is not None):
            raise GeodistError("predicate='dwithin' and distance= go together, as in distance='500 m'.")
        column = None if self.reach is None or self.reach.column is None else self.left.schema[self.reach.column]
        if column is not None and kind_of(column.type) not in ("number", "null"):
            raise GeodistError(f"A column of distances holds numbers, and this one is {column.type}.")
        if self.match not in (matches := ("all", "largest_overlap")):
            raise unknown("match", self.match, matches)
        if self.match != "all" and self.reach is not None:
            raise GeodistError("Rows within a distance need not overlap. For the closest partner, use sjoin_nearest.")
        if self.match != "all" and self.how in ("right", "outer"):
            raise GeodistError(
                f"match={self.match!r} picks a partner for each left row, so how cannot be {self.how!r}."
            )

    @property
    def may_filter_right(self) -> bool:
        return self.match == "all" and super().may_filter_right


@dataclass(frozen=True, eq=False, kw_only=True)
class NearestJoin(SpatialJoin):
    verb: ClassVar[str] = "sjoin_nearest"
    hows: ClassVar[tuple[str, ...]] = ("inner", "left", "right", "semi", "anti")
    k: int = 1
    max_distance: Distance | None = None
    distance_col: str | None = None
    exclusive: bool = False
    on_globe: bool | None = None  # None to follow the CRS.

    def check(self) -> None:
        whole_number("k", self.k, MAX_K)
        if not isinstance(self.exclusive, bool):
            raise GeodistError(f"exclusive is True or False, not {self.exclusive!r}.")
        if self.on_globe is None:
            object.__setattr__(self, "on_globe", is_lonlat(self.left.schema.crs))

    def derive_schema(self) -> Schema:
        schema, name = super().derive_schema(), self.distance_col
        if name is None:
            return schema
        if self.how in ("semi", "anti"):
            raise GeodistError(f"A {self.how} join has only the left columns, so distance_col does not apply.")
        if not isinstance(name, str) or name in schema.names:
            raise GeodistError(f"distance_col must be a name that no other column has, not {name!r}.")
        return Schema((*schema.columns, Column(name, pa.float64())), schema.geometry)

    @property
    def may_filter_right(self) -> bool:
        """Only the side that seeks: to filter the other is to ask for other neighbours."""
        return self.how == "right"


@dataclass(frozen=True, eq=False, kw_only=True)
class Overlay(SpatialJoin):
    verb: ClassVar[str] = "overlay"
    hows: ClassVar[tuple[str, ...]] = ("intersection", "difference", "identity", "symmetric_difference", "union")
    keeps_dimension: bool = True

    @property
    def right_columns(self) -> dict[str, str]:
        return {} if self.how == "difference" else super().right_columns

    @property
    def may_filter_left(self) -> bool:
        return False

    @property
    def may_filter_right(self) -> bool:
        return False
