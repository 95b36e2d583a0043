"""A table's methods that take a second table, or keys."""

from collections.abc import Iterable
from typing import Any, Self

from geodist.api.table_base import TableBase
from geodist.errors import GeodistError, unknown
from geodist.expressions.builder import Expr
from geodist.formats.key_batches import parse_keys
from geodist.geometry.units import parse_distance, unit_distance
from geodist.logical import nodes
from geodist.logical.join_nodes import KeyJoin
from geodist.logical.matching import looked_up, matched
from geodist.logical.spatial_nodes import NearestJoin, Overlay, PredicateJoin
from geodist.operators.joins.spatial import Reach
from geodist.partitioning.keyed import KeyPartitioning, Names, column_names


class Joins(TableBase):
    def join(
        self,
        other: Self,
        on: Names | None = None,
        *,
        left_on: Names | None = None,
        right_on: Names | None = None,
        how: str = "inner",
        strategy: str | None = None,
    ) -> Self:
        """Join on equal keys: `inner`, `left`, `right`, `outer`, `semi` or `anti`. Null keys match nothing.

        A key that has one name on both sides appears once. Another right-hand column whose name clashes gets `_right`.
        """
        if (left_on is None, right_on is None) != (on is not None,) * 2:
            raise GeodistError("join takes either on=, or both left_on= and right_on=.")
        keys = (column_names("A join's key", side if on is None else on) for side in (left_on, right_on))
        return self._then(matched(KeyJoin(self._newest, self._plan_of(other, "join"), how, strategy, *keys)))

    def lookup(self, keys: Any, *, on: Names | None = None) -> Self:
        """The rows whose partition key, or `on`, is among the keys: values, tuples, or a frame with those columns.

        Each key goes only to the slots that can hold it.
        """
        plan = self._newest
        if on is not None:
            names = column_names("on", on)
        elif isinstance(plan.partitioning, KeyPartitioning):
            names = plan.partitioning.keys
        else:
            raise GeodistError(f"lookup needs a table partitioned by key, not by {plan.partitioning}, or else on=.")
        columns = parse_keys(keys, names)
        if not columns:
            raise GeodistError("A key needs at least one value.")
        if on is not None and len(columns) < len(names) and len(columns[names[0]]):
            raise GeodistError(f"on= names {len(names)} columns, and each key has {len(columns)} values.")
        return self._then(looked_up(plan, columns))

    def sjoin(
        self,
        other: Self,
        how: str = "inner",
        predicate: str = "intersects",
        distance: float | str | Expr | None = None,
        on_attribute: Names | None = None,
        match: str = "all",
        right_geometry: str | None = None,
        *,
        strategy: str | None = None,
    ) -> Self:
        """A row for each pair for which `left predicate right` holds, and that agrees on the `on_attribute` columns.

        It has the left geometry, and the right one too if `right_geometry` names it. A right-hand column whose name
        clashes gets `_right`. The predicate "dwithin" takes a `distance`: one such as "500 m", or a column or
        expression of this table. `match="largest_overlap"` keeps one partner for each left row. `strategy` overrules
        the planner with "copartitioned", "broadcast" or "repartition".
        """
        left, right, reach, helper = self._newest, self._plan_of(other, "sjoin"), None, None
        if isinstance(distance, Expr):
            from geodist.logical.building.arguments import expressions

            helper = "distance" + "_" * max(map(len, (*left.schema.names, *right.schema.names, str(right_geometry))))
            kept = nodes.Project.selecting(left, left.schema.names).outputs
            left, distance = nodes.Project(left, {**kept, **expressions(left, {helper: distance})}), helper
        if isinstance(distance, str) and distance in left.schema.names:
            reach = Reach(unit_distance(None, left.schema.crs), distance)
        elif isinstance(distance, str) and distance.isidentifier():
            raise unknown("column of distances", distance, left.schema.names)
        elif distance is not None:
            reach = Reach(parse_distance(distance, left.schema.crs))
        join = PredicateJoin(
            left,
            right,
            how,
            strategy,
            right_geometry=right_geometry,
            on_attribute=_attributes(on_attribute),
            predicate=predicate,
            reach=reach,
            match=match,
        )
        names = [name for name in join.schema.names if name != helper]
        return self._then(join if helper is None else nodes.Project.selecting(join, names))

    def sjoin_nearest(
        self,
        other: Self,
        k: int = 1,
        how: str = "inner",
        max_distance: float | str | None = None,
        distance_col: str | None = None,
        on_attribute: Names | None = None,
        exclusive: bool = False,
        *,
        right_geometry: str | None = None,
        strategy: str | None = None,
    ) -> Self:
        """Each row with its `k` nearest rows of the other table; with `how="right"`, the other way round.

        Distances are between the true geometries, in metres under longitude and latitude. `exclusive` passes over
        partners with an equal geometry. Ties break the same way under every partitioning.
        """
        left = self._newest
        limit = None if max_distance is None else parse_distance(max_distance, left.schema.crs, "max_distance")
        join = NearestJoin(
            left,
            self._plan_of(other, "sjoin_nearest"),
            how,
            strategy,
            right_geometry=right_geometry,
            on_attribute=_attributes(on_attribute),
            k=k,
            max_distance=limit,
            distance_col=distance_col,
            exclusive=exclusive,
        )
        return self._then(join)

    def overlay(
        self, other: Self, how: str = "intersection", keep_geom_type: bool = True, *, strategy: str | None = None
    ) -> Self:
        """Cut the rows of both tables at each other's edges, keeping the columns of the rows that a piece lies in.

        `how` is `intersection`, `difference`, `identity`, `symmetric_difference` or `union`. With `keep_geom_type`,
        only pieces of the left side's dimension remain. Invalid geometries are repaired first, and counted in a notice.
        """
        right = self._plan_of(other, "overlay")
        return self._then(Overlay(self._newest, right, how, strategy, keeps_dimension=bool(keep_geom_type)))


def _attributes(names: Names | None) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    return () if names is None or not listed else column_names("on_attribute", listed)
