"""The lazy, immutable table. Its methods import sqlglot, DuckDB, pandas and GDAL only when they need them."""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pyarrow as pa
import pyproj
import shapely

from geodist.api.checks import (
    DEFAULT_TIMEOUT,
    check_flags,
    check_timeout,
    checked,
    require_shallow,
    row_count,
    sort_order,
)
from geodist.api.cursor import Cursor
from geodist.errors import GeodistError, explained, unknown
from geodist.execution import results
from geodist.execution.session import Session
from geodist.execution.writes import commits
from geodist.expressions.aggregates import Grouping
from geodist.expressions.builder import Expr
from geodist.expressions.nodes import Constant, Reference
from geodist.formats.key_batches import parse_keys
from geodist.formats.options import ReadOptions
from geodist.geometry.crs import crs_name, parse_crs, require_same_crs, same_crs, to_pyproj
from geodist.geometry.extents import parse_box
from geodist.geometry.units import parse_distance, unit_distance
from geodist.geometry.wkb import from_bytes
from geodist.kernels.jit import Floats
from geodist.listings import Listing
from geodist.logical import nodes
from geodist.logical.join_nodes import KeyJoin, united
from geodist.logical.matching import looked_up, matched
from geodist.logical.spatial_nodes import NearestJoin, Overlay, PredicateJoin
from geodist.operators.joins.spatial import Reach
from geodist.partitioning.base import Partitioning, check_partitioning, whole_number
from geodist.partitioning.keyed import KeyPartitioning, Names, column_names
from geodist.partitioning.keys import kind_of
from geodist.partitioning.replicated import Replicated
from geodist.values.arrays import exported
from geodist.values.types import public_schema, type_name

if TYPE_CHECKING:
    import dask.dataframe as dd
    import folium
    import geopandas
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from geodist.api.slots import SlotArray
    from geodist.expressions.syntax import Params
    from geodist.logical.building.geometry import Aggfunc

_NEEDS_EXTRA = "Pictures need more packages (pip install 'geodist-db[pictures]')"


@checked
class Table:
    """A stored table, or a query that has not run yet.

    `db[name]` and `db.sql` give one. Most methods give a new table and run nothing. The work starts when you ask for
    a result, as with `count` or `to_pandas`, and reads the version of the database that is newest at that moment.

    >>> places = db["places"]
    >>> places.filter("visitors > 200").count()
    2
    """

    def __init__(self, session: Session, plan: nodes.Node) -> None:
        self._session = session
        self._plan = plan

    def __repr__(self) -> str:
        return f"<geodist.Table {', '.join(f'{name}: {kind}' for name, kind in self._kinds())}>"

    def _repr_html_(self) -> str:
        plan, title = self._newest, "geodist.Table: a query that has not run. head() shows some of its rows."
        if isinstance(plan, nodes.Scan):
            title = f"geodist.Table {plan.name}: {plan.table.rows:,} rows under {plan.partitioning}"
        return Listing(title, [("column", "type"), *self._kinds()]).html()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        plan = self._outgoing
        cursor = results.open_cursor(self._session, plan)

        def batches() -> Iterator[pa.RecordBatch]:  # DuckDB opens streams just for their schema, so they start late.
            yield from cursor.batches()

        return pa.RecordBatchReader.from_batches(plan.schema.geoarrow, batches()).__arrow_c_stream__(requested_schema)

    # What is known without running the query.

    @property
    def columns(self) -> list[str]:
        """The names of the columns.

        >>> places.columns
        ['id', 'name', 'kind', 'visitors', 'geometry']
        """
        return list(self._newest.schema.names)

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema. Geometry columns are marked `geoarrow.wkb`.

        >>> places.schema.field("visitors").type
        DataType(int64)
        """
        return public_schema(self._newest.schema).geoarrow

    @property
    def crs(self) -> pyproj.CRS | None:
        """The coordinate reference system (CRS) of the active geometry column, or None.

        >>> places.crs.to_epsg()
        25832
        """
        return to_pyproj(self._newest.schema.crs)

    @property
    def partitioning(self) -> Partitioning | None:
        """How the rows are divided among slots. The result of a join has None.

        Store another table with it, and a join on that key or geometry moves no rows.

        >>> alike = db.create_table("alike", places, partition=districts.partitioning)
        """
        return self._newest.partitioning

    def explain(self, analyze: bool = False) -> str:
        """The steps of the query as text, with the strategy of each join and the slots that are skipped.

        Args:
            analyze: Run the query, and show the rows and time of each step. Otherwise nothing runs.

        >>> steps = places.sjoin(districts).explain()
        """
        return (results.measured_steps if analyze else results.planned_steps)(self._session, self._plan)

    # Columns and rows.

    def select(self, /, *columns: str | list[str], **expressions: Any) -> "Table":
        """Keep some columns, and compute new ones. Without a geometry column, the result is not spatial.

        Args:
            columns: The names of the columns to keep, in order.
            expressions: New columns, as in `assign`. They follow the kept ones.

        >>> places.select("name", x="ST_X(geometry)").columns
        ['name', 'x']
        """
        if not expressions:
            return self._then(nodes.Project.selecting(self._newest, _flat(columns)))
        from geodist.logical.building.arguments import computed

        return self._then(computed(self._newest, _flat(columns), expressions))

    def assign(self, /, **expressions: Any) -> "Table":
        """Add or replace columns.

        Args:
            expressions: For each name, SQL text, a `gd.col` expression or a constant, over the present columns.

        >>> places.assign(busy="visitors > 200", weekly=gd.col("visitors") * 7).columns[-2:]
        ['busy', 'weekly']
        """
        from geodist.logical.building.arguments import computed

        plan = self._newest
        return self._then(computed(plan, plan.schema.names, expressions))

    def drop(self, *names: str | list[str], columns: str | list[str] | None = None) -> "Table":
        """Leave out some columns.

        Args:
            names: The columns to leave out.
            columns: The same, as pandas spells it.

        >>> places.drop("kind", "visitors").columns
        ['id', 'name', 'geometry']
        """
        plan = self._newest
        dropped = {plan.schema[name].name for name in _flat(names if columns is None else (*names, columns))}
        return self._then(nodes.Project.selecting(plan, (name for name in plan.schema.names if name not in dropped)))

    def rename(self, columns: Mapping[str, str]) -> "Table":
        """Rename some columns.

        Args:
            columns: A dict from old names to new ones.

        >>> districts.rename({"district": "side"}).columns
        ['side', 'geometry']
        """
        plan = self._newest
        if not isinstance(columns, Mapping):
            raise GeodistError(f"rename takes a dict from old names to new ones, not {columns!r}.")
        new_names = {plan.schema[old].name: new for old, new in columns.items()}
        names = column_names("The names after rename", [new_names.get(name, name) for name in plan.schema.names])
        return self._then(nodes.Project(plan, dict(zip(names, map(Reference, plan.schema.columns), strict=True))))

    def filter(self, expression: str | Expr, params: "Params" = None) -> "Table":
        """Keep the rows for which a condition is true.

        Args:
            expression: SQL text, or a `gd.col` expression.
            params: Values for the SQL text: a list for `?`, or a dict for `$name`.

        >>> places.filter("kind = ? AND visitors > 100", ["shop"]).count()
        1
        """
        from geodist.logical.building.arguments import filtered

        return self._then(filtered(self._newest, expression, params))

    def lookup(self, keys: Any, *, on: Names | None = None) -> "Table":
        """Keep the rows that have one of some keys. Each key is sought only in the slots that can hold it.

        Args:
            keys: Values, tuples of values, or a frame with the key's columns.
            on: The key's columns. By default, those by which the table is partitioned.

        >>> places.lookup([1, 3, 99], on="id").count()
        2
        """
        plan = self._newest
        if on is not None:
            names = column_names("on", on)
        elif isinstance(plan.partitioning, KeyPartitioning):
            names = plan.partitioning.keys
        else:
            raise GeodistError(f"lookup needs a table partitioned by key, not by {plan.partitioning}, or else on=.")
        keys = list(keys) if isinstance(keys, Iterator) else keys
        require_shallow(keys)
        columns = parse_keys(keys, names)
        if not columns:
            raise GeodistError("A key needs at least one value.")
        if on is not None and len(columns) < len(names) and len(columns[names[0]]):
            raise GeodistError(f"on= names {len(names)} columns, and each key has {len(columns)} values.")
        return self._then(looked_up(plan, columns))

    def sort(self, by: Names, descending: bool | Sequence[bool] = False) -> "Table":
        """Sort the rows. Nulls come last, and ties come in any order.

        The order lasts through later filters, limits and changes of columns.

        Args:
            by: A column, or a list of them.
            descending: True or False, or a list with one for each column.

        >>> places.sort("visitors", descending=True).to_pandas()["name"].tolist()
        ['School', 'Library', 'Bakery', 'Kiosk']
        """
        plan, order = self._newest, sort_order(by, descending)
        if all(kind_of(plan.schema[key].type) for key in order.keys):
            return self._then(nodes.Sort(plan, order))
        from geodist.logical.from_trees import sorted_by

        return self._then(sorted_by(plan, order))

    def limit(self, n: int) -> "Table":
        """Keep the first rows of a sorted table, or any rows of another.

        Args:
            n: The number of rows.

        >>> places.limit(3).count()
        3
        """
        return self._then(nodes.Limit(self._newest, row_count("A limit", n)))

    def distinct(self) -> "Table":
        """Keep each different row once. Geometries are the same if they have the same coordinates in the same order.

        >>> places.select("kind").distinct().count()
        2
        """
        plan = self._newest
        return self._then(nodes.Group(plan, Grouping(plan.schema.columns, {})))

    def sample(self, n: int | None = None, *, frac: float | None = None, seed: int | None = None) -> "Table":
        """Draw rows at random, none of them twice.

        Args:
            n: The number of rows.
            frac: The fraction of the rows, from 0 to 1, in place of `n`.
            seed: A number that repeats the draw from the same stored table.

        >>> places.sample(2, seed=1).count()
        2
        """
        if (n is None) == (frac is None) or not (frac is None or (isinstance(frac, int | float) and 0 <= frac <= 1)):
            raise GeodistError("sample takes either a number of rows, or frac= from 0 to 1.")
        size = row_count("A sample's size", n) if frac is None else float(frac)
        seed = secrets.randbits(63) if seed is None else row_count("The seed", seed)
        return self._then(nodes.Sample(self._newest, size, seed))

    def group_by(self, *keys: str | list[str]) -> "GroupBy":
        """Group the rows for `agg`. Null keys form a group of their own.

        Args:
            keys: The columns whose values make a group.

        >>> places.group_by("kind").agg(rows="count(*)").columns
        ['kind', 'rows']
        """
        return GroupBy(self, self._newest.schema.select(column_names("The keys of group_by", _flat(keys))).names)

    def agg(self, functions: Mapping[str, Any] | None = None, /, **expressions: Any) -> "Table":
        """Compute one row of aggregates over the whole table.

        Args:
            functions: As in pandas, a dict from columns to a function's name or a list of names.
            expressions: For each result's name, SQL text, a `gd.col` expression or a pair `(column, function)`.

        >>> places.agg(rows="count(*)", most=("visitors", "max")).to_arrow().to_pylist()
        [{'rows': 4, 'most': 450}]
        """
        return GroupBy(self, ()).agg(functions, **expressions)

    @overload
    def union_all(self) -> "shapely.Geometry": ...

    @overload
    def union_all(self, other: "Table", /, *others: "Table") -> "Table": ...

    def union_all(self, *others: "Table") -> "Table | shapely.Geometry":
        """Give the rows of several tables as one table. With no other table, unite all geometries into one.

        Args:
            others: The other tables. Their columns are matched by name.

        >>> places.union_all(places).count()
        8
        >>> districts.union_all().area
        20000.0
        """
        plan = self._newest
        if others or plan.schema.geometry is None:
            return self._then(united([plan, *(_plan_of(other, "union_all") for other in others)]))
        from geodist.logical.building.geometry import union_of_rows

        whole = self._then(union_of_rows(plan, "union_all")).to_arrow()[0][0].as_py()
        return shapely.GeometryCollection() if whole is None else shapely.from_wkb(whole)

    def repartition(self, partitioning: Partitioning) -> "Table":
        """Divide the same rows among other slots. They move in each query, unless `db.create_table` stores them so.

        Args:
            partitioning: The new division, such as `gd.Hash("id")` or another table's `partitioning`.

        >>> len(places.repartition(gd.Hash("kind", 3)).slots)
        3
        """
        return self._then(nodes.Repartition(self._newest, check_partitioning(partitioning)))

    # Geometry.

    def filter_bbox(self, box: Iterable[float], predicate: str = "intersects") -> "Table":
        """Keep the rows whose bounding box meets a box.

        Args:
            box: (xmin, ymin, xmax, ymax), in the table's CRS.
            predicate: "intersects", or "within" for the rows that lie wholly inside.

        >>> places.filter_bbox((0, 0, 50, 50)).count()
        2
        """
        return self._then(nodes.BoxFilter(self._newest, parse_box(box), predicate))

    def filter_geometry(self, geometry: Any, predicate: str = "intersects") -> "Table":
        """Keep the rows that stand in a spatial relation to one geometry.

        Args:
            geometry: A shapely geometry. A frame, file or table stands for the union of its rows.
            predicate: The relation of the row to the geometry, such as "intersects", "within" or "contains".

        >>> places.filter_geometry(districts.filter("district = 'East'"), "within").count()
        2
        """
        from geodist.formats.region import parse_region

        plan, region = self._newest, parse_region(as_region(geometry))
        filtered = nodes.GeometryFilter(plan, region.wkb(), predicate)
        require_same_crs(plan.schema.crs, region.crs or plan.schema.crs, "the table", "the geometry")
        return self._then(filtered)

    def clip(self, mask: Any, keep_geom_type: bool = True) -> "Table":
        """Cut each row down to its part inside a mask. Rows outside the mask are left out.

        Args:
            mask: A box or a shapely geometry. A frame, file or table stands for the union of its rows.
            keep_geom_type: False also keeps the lines and points at which a row only touches the mask.

        >>> districts.clip((50, 0, 120, 10)).total_bounds.tolist()
        [50.0, 0.0, 120.0, 10.0]
        """
        from geodist.formats.region import Region, parse_region
        from geodist.logical.building.geometry import clipped, union_of_rows

        plan = self._newest
        column = plan.schema[plan.schema.require_geometry("clip")]
        if isinstance(mask, Table):
            other, name = mask._newest, "#mask"
            other.schema.require_geometry("A mask")
            require_same_crs(column.crs, other.schema.crs, "the table", "the mask")
            whole = self._then(union_of_rows(other, "clip"))
            met = self.sjoin(whole, right_geometry=name, strategy="broadcast")._plan
            return self._then(clipped(met, plan.schema.names, Reference(met.schema[name]), keep_geom_type))
        region = parse_region(mask)
        require_same_crs(column.crs, region.crs or column.crs, "the table", "the mask")
        region.wkb()  # Refuses coordinates that are not finite.
        valid = Region(region.geometry, None).for_data_in(column.crs).wkb()
        met = nodes.GeometryFilter(plan, valid, "intersects")
        return self._then(clipped(met, plan.schema.names, Constant(column, from_bytes(valid)), keep_geom_type))

    def to_crs(self, crs: Any = None, epsg: int | None = None) -> "Table":
        """Transform the geometry into another CRS, with x as longitude. Z and M values are kept.

        Args:
            crs: The new CRS, in any form that pyproj takes.
            epsg: Its EPSG code, in place of `crs`.

        >>> places.to_crs("EPSG:4326").crs.name
        'WGS 84'
        """
        from geodist.logical.building.geometry import with_crs

        if (crs is None) == (epsg is None):
            raise GeodistError("to_crs takes one CRS, as in to_crs('EPSG:25832').")
        return self._then(with_crs(self._newest, "ST_Transform", parse_crs(epsg if crs is None else crs)))

    def set_crs(self, crs: Any = None, epsg: int | None = None, allow_override: bool = False) -> "Table":
        """Declare which CRS the geometry is in. The coordinates do not change.

        Args:
            crs: The CRS, in any form that pyproj takes.
            epsg: Its EPSG code, in place of `crs`.
            allow_override: Replace a CRS that the table has already.

        >>> places.set_crs(3857, allow_override=True).crs.to_epsg()
        3857
        """
        from geodist.logical.building.geometry import with_crs

        if crs is not None and epsg is not None:
            raise GeodistError("set_crs takes one CRS, as in set_crs('EPSG:25832').")
        plan, declared = self._newest, parse_crs(epsg if crs is None else crs)
        if not (allow_override or plan.schema.crs is None or same_crs(plan.schema.crs, declared)):
            raise GeodistError(
                f"The table has {crs_name(plan.schema.crs)} already. "
                "Use to_crs to transform its coordinates, or allow_override=True if that CRS is wrong."
            )
        return self._then(with_crs(plan, "ST_SetSRID", declared))

    def set_geometry(self, column: str) -> "Table":
        """Choose the geometry column that spatial operations use.

        Args:
            column: Its name.

        >>> districts.assign(centre="ST_Centroid(geometry)").set_geometry("centre").total_bounds.tolist()
        [50.0, 50.0, 150.0, 50.0]
        """
        return self._then(nodes.Project.activating(self._newest, column))

    def explode(self, column: str | None = None) -> "Table":
        """Give each point, line and polygon of a geometry its own row. Null and empty geometries give no row.

        Args:
            column: The geometry column. By default, the active one.

        >>> db.sql("SELECT ST_GeomFromText('MULTIPOINT (0 0, 1 1)') AS geometry").explode().count()
        2
        """
        plan = self._newest if column is None else self.set_geometry(column)._plan
        exploded, before = self._then(nodes.Explode(plan, plan.geometry)), self._plan.schema.geometry
        return exploded if column is None or before is None else exploded.set_geometry(before)

    def dissolve(self, by: Names | None = None, aggfunc: "Aggfunc" = "first", *, dropna: bool = True) -> "Table":
        """Give one row for each group, with the union of its geometries.

        Args:
            by: The columns whose values make a group. By default, all rows are one group.
            aggfunc: The aggregate for the other columns: a name such as "sum", a list, or a dict by column. "first"
                and "last" follow a sort. Without one, they go by the values of those columns, from left to right.
            dropna: Leave out the rows that have a null key.

        >>> places.dissolve("kind", {"visitors": "sum"}).columns
        ['kind', 'geometry', 'visitors']
        """
        from geodist.logical.building.geometry import dissolved

        plan = self._newest
        keys = () if by is None else plan.schema.select(column_names("by", by)).names
        return self._then(dissolved(plan, keys, aggfunc, dropna))

    # Joins.

    def join(
        self,
        other: "Table",
        on: Names | None = None,
        *,
        left_on: Names | None = None,
        right_on: Names | None = None,
        how: str = "inner",
        strategy: str | None = None,
    ) -> "Table":
        """Join with another table on equal keys. Null keys match nothing.

        A key that has one name on both sides appears once. Another right-hand column whose name clashes gets `_right`.

        Args:
            other: The right-hand table.
            on: The key's column or columns, if both tables use the same names.
            left_on, right_on: The key's columns in this table and in the other, in place of `on`.
            how: "inner", "left", "right", "outer", "semi" (rows with a partner) or "anti" (rows without one).
            strategy: "copartitioned", "broadcast" or "repartition". By default, the planner chooses.

        >>> places.join(db["kinds"], on="kind").filter("opens = 7").count()
        2
        """
        if (left_on is None, right_on is None) != (on is not None,) * 2:
            raise GeodistError("join takes either on=, or both left_on= and right_on=.")
        keys = (column_names("A join's key", side if on is None else on) for side in (left_on, right_on))
        return self._then(matched(KeyJoin(self._newest, _plan_of(other, "join"), how, strategy, *keys)))

    def sjoin(
        self,
        other: "Table",
        how: str = "inner",
        predicate: str = "intersects",
        distance: float | str | Expr | None = None,
        on_attribute: Names | None = None,
        match: str = "all",
        right_geometry: str | None = None,
        *,
        strategy: str | None = None,
    ) -> "Table":
        """Join with another table where the geometries stand in a spatial relation.

        The result has this table's geometry. A right-hand column whose name clashes gets `_right`.

        Args:
            other: The right-hand table.
            how: As in `join`.
            predicate: The relation of the left row to the right one, such as "within", "contains" or "dwithin".
            distance: For "dwithin", a distance such as "500 m", or a column or expression of this table.
            on_attribute: Columns that must also be equal.
            match: "all", or "largest_overlap" to keep one partner for each left row.
            right_geometry: A name under which the result keeps the right-hand geometry too.
            strategy: As in `join`.

        >>> places.sjoin(districts, predicate="within").sort("id").to_pandas()["district"].tolist()
        ['West', 'West', 'East', 'East']
        """
        left, right, reach, helper = self._newest, _plan_of(other, "sjoin"), None, None
        if isinstance(distance, Expr):
            from geodist.logical.building.arguments import computed

            helper = "distance" + "_" * max(map(len, (*left.schema.names, *right.schema.names, str(right_geometry))))
            left, distance = computed(left, left.schema.names, {helper: distance}), helper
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
        other: "Table",
        k: int = 1,
        how: str = "inner",
        max_distance: float | str | None = None,
        distance_col: str | None = None,
        on_attribute: Names | None = None,
        exclusive: bool = False,
        *,
        right_geometry: str | None = None,
        strategy: str | None = None,
    ) -> "Table":
        """Join each row with its nearest rows of another table.

        Distances are between the true geometries, and in metres under longitude and latitude. Ties break the same way
        under every partitioning.

        Args:
            other: The right-hand table.
            k: The number of partners for each row.
            how: "inner", "left", "semi" or "anti" as in `join`. "right" finds partners for the other table's rows.
            max_distance: The farthest that a partner may be, such as "2 km".
            distance_col: A name under which the result has the distance.
            exclusive: Pass over partners with an equal geometry, as when a table is joined with itself.
            on_attribute, right_geometry, strategy: As in `sjoin`.

        >>> pairs = places.sjoin_nearest(places, exclusive=True, distance_col="metres")
        >>> pairs.sort("id").to_pandas()["name_right"].tolist()
        ['Library', 'Bakery', 'School', 'Kiosk']
        """
        left = self._newest
        limit = None if max_distance is None else parse_distance(max_distance, left.schema.crs, "max_distance")
        join = NearestJoin(
            left,
            _plan_of(other, "sjoin_nearest"),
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
        self, other: "Table", how: str = "intersection", keep_geom_type: bool = True, *, strategy: str | None = None
    ) -> "Table":
        """Cut the rows of two tables at each other's edges. Each part has the columns of the rows that it lies in.

        Invalid geometries are repaired first, and a warning tells how many.

        Args:
            other: The right-hand table.
            how: "intersection", "difference", "identity", "symmetric_difference" or "union".
            keep_geom_type: Keep only the parts that have the left side's dimension, such as polygons of polygons.
            strategy: As in `join`.

        >>> surroundings = places.assign(geometry="ST_Buffer(geometry, 60)")
        >>> surroundings.overlay(districts).count()
        5
        """
        right = _plan_of(other, "overlay")
        return self._then(Overlay(self._newest, right, how, strategy, keeps_dimension=bool(keep_geom_type)))

    # Results.

    def count(self) -> int:
        """The number of rows. It reads only the columns that decide it.

        >>> places.count()
        4
        """
        return results.count_rows(self._session, self._newest)

    @property
    def total_bounds(self) -> Floats:
        """The box (xmin, ymin, xmax, ymax) around all rows, or NaNs if none has a geometry.

        >>> places.total_bounds.tolist()
        [10.0, 10.0, 180.0, 90.0]
        """
        return np.array(results.extent_of(self._session, self._newest) or [np.nan] * 4)

    def head(self, n: int = 5) -> "pd.DataFrame":
        """The first rows of a sorted table, or any rows of another, as a (Geo)DataFrame.

        Args:
            n: The number of rows.

        >>> places.sort("id").select("name", "visitors").head(2)
              name  visitors
        0   Bakery       120
        1  Library       300
        """
        return self.limit(n).to_pandas()

    def to_pandas(self) -> "pd.DataFrame":
        """Bring all rows into this process as a DataFrame, which is a GeoDataFrame if the table is spatial.

        >>> places.select("name", "kind").to_pandas().shape
        (4, 2)
        """
        from geodist.formats.frames import to_frame

        plan = self._newest
        return to_frame(results.collect(self._session, plan), plan.schema)

    def to_geopandas(self) -> "geopandas.GeoDataFrame":
        """Bring all rows into this process as a GeoDataFrame. The table must have a geometry column.

        >>> districts.to_geopandas().area.tolist()
        [10000.0, 10000.0]
        """
        if self._newest.schema.geometry is None:
            raise GeodistError("to_geopandas needs a geometry column. Select it too, or use to_pandas.")
        return self.to_pandas()

    def to_arrow(self) -> pa.Table:
        """Bring all rows into this process as an Arrow table, with geometry as `geoarrow.wkb`.

        >>> places.to_arrow().num_rows
        4
        """
        plan = self._newest
        schema, columns = plan.schema, list(map(exported, results.collect(self._session, plan).columns))
        fields = [field.with_type(values.type) for field, values in zip(schema.geoarrow, columns, strict=True)]
        return pa.Table.from_arrays(columns, schema=pa.schema(fields, schema.geoarrow.metadata))

    def to_dask(self) -> "dd.DataFrame":
        """Run the query, and give its rows as a Dask or dask-geopandas frame, which lasts until the database closes.

        >>> int(places.select("visitors").to_dask()["visitors"].sum().compute())
        950
        """
        from geodist.export.dask_frames import to_dask

        return to_dask(self._session, self._newest)

    def cursor(self, timeout: float | None = DEFAULT_TIMEOUT) -> Cursor:
        """Open a cursor, which fetches the rows of the present version a few at a time.

        Args:
            timeout: The seconds for which it may be idle before it is freed, or None for no limit.

        >>> with places.cursor() as cursor:
        ...     len(cursor.fetch(3))
        3
        """
        return Cursor(results.open_cursor(self._session, self._outgoing, check_timeout(timeout)))

    @property
    def slots(self) -> "SlotArray[Table]":
        """The table slot by slot, each as a (Geo)DataFrame, for running your own functions on the workers.

        >>> sum(places.slots.map(len))
        4
        """
        from geodist.api.slots import SlotArray
        from geodist.execution.calls.slots import Frames

        return SlotArray(self._session, Frames(self._plan, with_copies=False), self._then)

    # Files.

    def to_file(
        self, path: str | os.PathLike[str], *, layer: str | None = None, overwrite: bool = False, crs: object = None
    ) -> None:
        """Write the rows to a file, in the format that its suffix names.

        Args:
            path: A name that ends in .gpkg, .fgb, .geojson, .geojsonl, .kml, .shp, .csv or .parquet.
            layer: The layer's name. With it, a GeoPackage keeps its other layers.
            overwrite: Replace the file or layer if it exists.
            crs: A CRS to transform into. By default GeoJSON and KML get longitude and latitude, and others the table's.

        >>> places.to_file("town.gpkg", layer="places")
        """
        from geodist.export.files import to_file

        check_flags(overwrite=overwrite)
        if crs is not None:
            self._newest.schema.require_geometry("crs=")
        rows = self if crs is None else self.to_crs(crs)
        to_file(self._session, rows._outgoing, path, layer, overwrite, keeps_crs=crs is not None)

    def to_parquet(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, compression: str | None = "snappy"
    ) -> None:
        """Write the rows as Parquet, or as GeoParquet if the table is spatial.

        Args:
            path: A file. A path that has no suffix or ends in a slash is a folder, which the workers fill in parallel.
            overwrite: Replace it if it exists.
            compression: "snappy", "zstd", "gzip", "brotli", "lz4" or None.

        >>> places.to_parquet("places.parquet", compression="zstd")
        """
        from geodist.export.files import to_parquet

        check_flags(overwrite=overwrite)
        to_parquet(self._session, self._outgoing, path, overwrite, compression)

    def to_csv(self, path: str | os.PathLike[str], *, overwrite: bool = False, spreadsheet: bool = True) -> None:
        """Write the rows as CSV, with geometry as WKT.

        Args:
            path: A file. It is compressed if its name ends in .gz.
            overwrite: Replace it if it exists.
            spreadsheet: Mark the file as UTF-8, and put an apostrophe before text that would run as a formula.

        >>> places.to_csv("places.csv")
        """
        from geodist.export.files import to_csv

        check_flags(overwrite=overwrite, spreadsheet=spreadsheet)
        to_csv(self._session, self._outgoing, path, overwrite, spreadsheet)

    # Pictures.

    def plot(
        self,
        column: str | None = None,
        *,
        ax: "Axes | None" = None,
        bounds: Sequence[float] | None = None,
        color: Any = "tab:blue",
        cmap: Any = None,
        alpha: float = 1.0,
        markersize: int | None = None,
        legend: bool = True,
        figsize: tuple[float, float] = (9, 9),
    ) -> "Axes":
        """Draw all rows with matplotlib. The workers make the pixels, so the table may be of any size.

        Args:
            column: The column by which to colour the rows. By default, a pixel is darker if more rows share it.
            ax: The result of an earlier call, to draw on top of it.
            bounds: The box (xmin, ymin, xmax, ymax) to show.
            color: The colour if there is no `column`.
            cmap: The colour map for `column`.
            alpha: The opacity, from 0 to 1.
            markersize: The width of a point, in pixels.
            legend: Show what the colours mean.
            figsize: The width and height of a new figure, in inches.

        >>> ax = places.plot("kind", ax=districts.plot(color="lightgrey"))
        """
        with explained(_NEEDS_EXTRA, ImportError):
            from geodist.plotting.rows import plot

        if markersize is not None:
            whole_number("markersize", markersize, 99)
        if not 0 <= alpha <= 1:
            raise GeodistError(f"alpha is from 0 to 1, not {alpha!r}.")
        return plot(self._session, self._newest, column, ax, bounds, color, cmap, alpha, markersize, legend, figsize)

    def explore(self, column: str | None = None, *, max_rows: int = 10_000, **options: Any) -> "folium.Map":
        """Show the rows on an interactive map.

        Args:
            column: The column by which to colour the rows.
            max_rows: Of a larger table, the map shows a sample of this size, and says so.
            options: They go to geopandas' `explore`.

        >>> chart = places.explore("kind", tooltip="name")
        """
        with explained(_NEEDS_EXTRA, ImportError):
            from geodist.plotting.maps import explore

            return explore(self._session, self._newest, column, whole_number("max_rows", max_rows, 10**7), options)

    def plot_partitions(self) -> "Figure":
        """Draw the cells or slots on a map, beside a chart of the rows and copies in each slot.

        >>> figure = places.plot_partitions()
        """
        with explained(_NEEDS_EXTRA, ImportError):
            from geodist.plotting.partitions import plot_partitions

        return plot_partitions(self._session, self._newest)

    # Stored tables.

    def append(self, data: Any, *, region: Any = None, margin: Any = None, cut: bool = False, **options: Any) -> int:
        """Add rows to a stored table, in one commit, and return how many.

        Args:
            data: Anything that `db.create_table` takes, with this table's columns and CRS.
            region, margin, cut: As in `db.create_table`.
            options: Its options for reading, such as `layer` and `to_crs`.

        >>> places.append(places.filter("id = 1").assign(id=5))
        1
        """
        from geodist.ingest import areas, loading

        name, area = self._name("append"), areas.Area.of(as_region(region), margin, cut)
        return loading.append(self._session, name, as_plan(data), ReadOptions.of(**options), area)

    def update(self, /, where: str | Expr | None = None, params: "Params" = None, **expressions: Any) -> int:
        """Change rows of a stored table, in one commit, and return how many.

        Args:
            where: A condition, as in `filter`. By default, all rows change.
            params: Values for the condition's `?` or `$name`.
            expressions: The columns to set, as in `assign`.

        >>> places.update(where="kind = 'shop'", visitors="visitors + 1")
        2
        """
        if not expressions:
            raise GeodistError("update needs a column to set, as in update(where='id = 7', height='height + 1').")
        if where is None and params is not None:
            raise GeodistError("params goes with the SQL text in where=.")
        return self._edit("update", "true" if where is None else where, params, expressions)

    def delete(self, where: str | Expr, params: "Params" = None) -> int:
        """Remove rows from a stored table, in one commit, and return how many.

        Args:
            where: A condition, as in `filter`.
            params: Values for the condition's `?` or `$name`.

        >>> places.delete("visitors < ?", [100])
        1
        """
        return self._edit("delete", where, params, {})

    def compact(self) -> None:
        """Merge the files that changes have left in each slot. A grid or ranges that have grown uneven are fitted anew.

        >>> places.compact()
        """
        commits.compact_table(self._session, self._name("compact"))

    def cache(self) -> "Table":
        """Load a stored table into the workers' memory, and keep it there until `uncache` or the database's close.

        >>> places.cache().count()
        4
        """
        session, scan = self._session, self._stored("cache")
        session.pins.cache(scan.name, session.executor, session.catalog.newest())
        return self

    def uncache(self) -> "Table":
        """Let the workers free the memory that `cache` took.

        >>> places = places.cache().uncache()
        """
        session, scan = self._session, self._stored("uncache")
        if isinstance(scan.partitioning, Replicated):
            raise GeodistError(f"{scan.name!r} is a lookup table, which stays on the workers until it is dropped.")
        session.pins.uncache(scan.name, session.executor, session.catalog.newest())
        return self

    # Private.

    @property
    def _newest(self) -> nodes.Node:
        return self._session.newest(self._plan)

    @property
    def _outgoing(self) -> nodes.Node:
        return results.in_public_types(self._newest)

    def _then(self, plan: nodes.Node) -> "Table":
        return Table(self._session, plan)

    def _kinds(self) -> list[tuple[str, str]]:
        columns = self._plan.schema.columns
        return [(c.name, f"geometry ({crs_name(c.crs)})" if c.is_geometry else type_name(c.type)) for c in columns]

    def _edit(self, purpose: str, where: object, params: "Params", given: dict[str, Any]) -> int:
        from geodist.logical.building.arguments import edits

        return commits.edit_table(self._session, self._name(purpose), lambda scan: edits(scan, where, params, given))

    def _name(self, purpose: str) -> str:
        if not isinstance(self._plan, nodes.Scan):
            raise GeodistError(f"{purpose} changes a stored table, as in db[name].{purpose}(...), and not a query.")
        return self._plan.name

    def _stored(self, purpose: str) -> nodes.Scan:
        if not isinstance(scan := self._newest, nodes.Scan):
            raise GeodistError(f"{purpose} takes a stored table, as in db[name]. Store a query with db.create_table.")
        return scan


@checked
class GroupBy:
    """The rows of a table in groups. `table.group_by` gives one.

    >>> groups = places.group_by("kind")
    """

    def __init__(self, table: Table, keys: tuple[str, ...]) -> None:
        self._table = table
        self._keys = keys

    def agg(self, functions: Mapping[str, Any] | None = None, /, **expressions: Any) -> Table:
        """Compute one row for each group, with its keys and aggregates.

        Args:
            functions, expressions: As in `table.agg`.

        >>> places.group_by("kind").agg(rows="count(*)", most=("visitors", "max")).sort("kind").to_pandas()
             kind  rows  most
        0  public     2   450
        1    shop     2   120
        """
        from geodist.logical.building.arguments import aggregated

        if not isinstance(functions, Mapping | None):
            raise GeodistError(f"agg takes names for its results, as in agg(rows='count(*)'), and not {functions!r}.")
        named: dict[str, object] = {}
        for column, given in (functions or {}).items():
            is_list = isinstance(given, list | tuple)
            named |= {f"{column}_{each}": (column, each) for each in given} if is_list else {column: (column, given)}
        return self._table._then(aggregated(self._table._newest, self._keys, named | expressions))


def as_plan(value: object) -> object:
    """The lower packages take a table as its plan. Any other value stays as it is."""
    return value._newest if isinstance(value, Table) else value


def as_region(value: object) -> object:
    """A table's rows are united on the workers. Any other value stays as it is."""
    if not isinstance(value, Table):
        return value
    from geodist.logical.building.geometry import union_of_rows

    plan = value._newest
    plan.schema.require_geometry("A region")
    return value._then(union_of_rows(plan, "the region")).to_geopandas()


def _plan_of(other: object, purpose: str) -> nodes.Node:
    if not isinstance(other, Table):
        raise GeodistError(f"{purpose} takes a Table, not a {type(other).__name__}. Make one with db.create_table.")
    return other._newest


def _flat(columns: Iterable[str | list[str]]) -> list[str]:
    return [name for group in columns for name in (group if isinstance(group, list) else [group])]


def _attributes(names: Names | None) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    return () if names is None or not listed else column_names("on_attribute", listed)
