"""The lazy, immutable table. Its methods import sqlglot, DuckDB, pandas and GDAL only when they need them."""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pyarrow as pa
import pyproj
import shapely

from geodist.api.checks import DEFAULT_TIMEOUT, check_flags, check_timeout, checked, row_count, sort_order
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
        """Their names."""
        return list(self._newest.schema.names)

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema. Geometry columns are marked `geoarrow.wkb`."""
        return public_schema(self._newest.schema).geoarrow

    @property
    def crs(self) -> pyproj.CRS | None:
        """Of the active geometry column."""
        return to_pyproj(self._newest.schema.crs)

    @property
    def partitioning(self) -> Partitioning | None:
        """Pass it as `partition=` to co-partition another table with this one. A join's result has none."""
        return self._newest.partitioning

    def explain(self, analyze: bool = False) -> str:
        return (results.measured_steps if analyze else results.planned_steps)(self._session, self._plan)

    # Columns and rows.

    def select(self, /, *columns: str | list[str], **expressions: Any) -> "Table":
        if not expressions:
            return self._then(nodes.Project.selecting(self._newest, _flat(columns)))
        from geodist.logical.building.arguments import computed

        return self._then(computed(self._newest, _flat(columns), expressions))

    def assign(self, /, **expressions: Any) -> "Table":
        from geodist.logical.building.arguments import computed

        plan = self._newest
        return self._then(computed(plan, plan.schema.names, expressions))

    def drop(self, *names: str | list[str], columns: str | list[str] | None = None) -> "Table":
        """All columns but these."""
        plan = self._newest
        dropped = {plan.schema[name].name for name in _flat(names if columns is None else (*names, columns))}
        return self._then(nodes.Project.selecting(plan, (name for name in plan.schema.names if name not in dropped)))

    def rename(self, columns: Mapping[str, str]) -> "Table":
        """Rename columns, as in `rename({"old": "new"})`."""
        plan = self._newest
        if not isinstance(columns, Mapping):
            raise GeodistError(f"rename takes a dict from old names to new ones, not {columns!r}.")
        new_names = {plan.schema[old].name: new for old, new in columns.items()}
        names = column_names("The names after rename", [new_names.get(name, name) for name in plan.schema.names])
        return self._then(nodes.Project(plan, dict(zip(names, map(Reference, plan.schema.columns), strict=True))))

    def filter(self, expression: str | Expr, params: "Params" = None) -> "Table":
        """The rows for which a condition is true. In SQL text, `params` fills `?` or `$name`."""
        from geodist.logical.building.arguments import filtered

        return self._then(filtered(self._newest, expression, params))

    def lookup(self, keys: Any, *, on: Names | None = None) -> "Table":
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

    def sort(self, by: Names, descending: bool | Sequence[bool] = False) -> "Table":
        """Nulls come last. The order lasts through column changes, filters and limits; ties come in any order."""
        plan, order = self._newest, sort_order(by, descending)
        if all(kind_of(plan.schema[key].type) for key in order.keys):
            return self._then(nodes.Sort(plan, order))
        from geodist.logical.from_trees import sorted_by

        return self._then(sorted_by(plan, order))

    def limit(self, n: int) -> "Table":
        """The first `n` rows of a sorted table, or any `n` of another."""
        return self._then(nodes.Limit(self._newest, row_count("A limit", n)))

    def distinct(self) -> "Table":
        """Each different row once. Geometries are the same if their coordinates are, in order."""
        plan = self._newest
        return self._then(nodes.Group(plan, Grouping(plan.schema.columns, {})))

    def sample(self, n: int | None = None, *, frac: float | None = None, seed: int | None = None) -> "Table":
        """`n` rows, or a fraction of them, without replacement. A seed repeats the draw from the same stored table."""
        if (n is None) == (frac is None) or not (frac is None or (isinstance(frac, int | float) and 0 <= frac <= 1)):
            raise GeodistError("sample takes either a number of rows, or frac= from 0 to 1.")
        size = row_count("A sample's size", n) if frac is None else float(frac)
        seed = secrets.randbits(63) if seed is None else row_count("The seed", seed)
        return self._then(nodes.Sample(self._newest, size, seed))

    def group_by(self, *keys: str | list[str]) -> "GroupBy":
        """Null keys form a group of their own."""
        return GroupBy(self, self._newest.schema.select(column_names("The keys of group_by", _flat(keys))).names)

    def agg(self, functions: Mapping[str, Any] | None = None, /, **expressions: Any) -> "Table":
        """One row of aggregates over the whole table."""
        return GroupBy(self, ()).agg(functions, **expressions)

    @overload
    def union_all(self) -> "shapely.Geometry": ...

    @overload
    def union_all(self, other: "Table", /, *others: "Table") -> "Table": ...

    def union_all(self, *others: "Table") -> "Table | shapely.Geometry":
        """The rows of all, with columns matched by name. With no other table, the union of all geometries."""
        plan = self._newest
        if others or plan.schema.geometry is None:
            return self._then(united([plan, *(_plan_of(other, "union_all") for other in others)]))
        from geodist.logical.building.geometry import union_of_rows

        whole = self._then(union_of_rows(plan, "union_all")).to_arrow()[0][0].as_py()
        return shapely.GeometryCollection() if whole is None else shapely.from_wkb(whole)

    def repartition(self, partitioning: Partitioning) -> "Table":
        """The same rows in other slots. They move in each query; `db.create_table` keeps them there."""
        return self._then(nodes.Repartition(self._newest, check_partitioning(partitioning)))

    # Geometry.

    def filter_bbox(self, box: Iterable[float], predicate: str = "intersects") -> "Table":
        """The rows whose bounding box `intersects` or lies `within` the box (xmin, ymin, xmax, ymax)."""
        return self._then(nodes.BoxFilter(self._newest, parse_box(box), predicate))

    def filter_geometry(self, geometry: Any, predicate: str = "intersects") -> "Table":
        """The rows for which `row predicate geometry` holds. A frame, file or table stands for its rows' union."""
        from geodist.formats.region import parse_region

        plan, region = self._newest, parse_region(as_region(geometry))
        filtered = nodes.GeometryFilter(plan, region.wkb(), predicate)
        require_same_crs(plan.schema.crs, region.crs or plan.schema.crs, "the table", "the geometry")
        return self._then(filtered)

    def clip(self, mask: Any, keep_geom_type: bool = True) -> "Table":
        """The part of each row in a box, a geometry, or the union of the rows of a frame, file or table.

        `keep_geom_type=False` also keeps the lines and points at which a row only touches the mask.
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
        """Each vertex of the geometry in another CRS, with x as longitude. Z and M are kept."""
        from geodist.logical.building.geometry import with_crs

        if (crs is None) == (epsg is None):
            raise GeodistError("to_crs takes one CRS, as in to_crs('EPSG:25832').")
        return self._then(with_crs(self._newest, "ST_Transform", parse_crs(epsg if crs is None else crs)))

    def set_crs(self, crs: Any = None, epsg: int | None = None, allow_override: bool = False) -> "Table":
        """Declare what the geometry's coordinates are in. They do not change."""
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
        """Make this the geometry column that spatial operations use."""
        return self._then(nodes.Project.activating(self._newest, column))

    def explode(self, column: str | None = None) -> "Table":
        """A row for each point, line and polygon of the geometry. Null and empty ones give no row."""
        plan = self._newest if column is None else self.set_geometry(column)._plan
        exploded, before = self._then(nodes.Explode(plan, plan.geometry)), self._plan.schema.geometry
        return exploded if column is None or before is None else exploded.set_geometry(before)

    def dissolve(self, by: Names | None = None, aggfunc: "Aggfunc" = "first", *, dropna: bool = True) -> "Table":
        """A row for each group, with the union of its geometries and `aggfunc` of each other column.

        "first" and "last" follow a sort. Without one, they go by the values of those columns, from left to right.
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
        """Join on equal keys: `inner`, `left`, `right`, `outer`, `semi` or `anti`. Null keys match nothing.

        A key that has one name on both sides appears once. Another right-hand column whose name clashes gets `_right`.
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
        """A row for each pair for which `left predicate right` holds, and that agrees on the `on_attribute` columns.

        It has the left geometry, and the right one too if `right_geometry` names it. A right-hand column whose name
        clashes gets `_right`. The predicate "dwithin" takes a `distance`: one such as "500 m", or a column or
        expression of this table. `match="largest_overlap"` keeps one partner for each left row. `strategy` overrules
        the planner with "copartitioned", "broadcast" or "repartition".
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
        """Each row with its `k` nearest rows of the other table; with `how="right"`, the other way round.

        Distances are between the true geometries, in metres under longitude and latitude. `exclusive` passes over
        partners with an equal geometry. Ties break the same way under every partitioning.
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
        """Cut the rows of both tables at each other's edges, keeping the columns of the rows that a piece lies in.

        `how` is `intersection`, `difference`, `identity`, `symmetric_difference` or `union`. With `keep_geom_type`,
        only pieces of the left side's dimension remain. Invalid geometries are repaired first, and counted in a notice.
        """
        right = _plan_of(other, "overlay")
        return self._then(Overlay(self._newest, right, how, strategy, keeps_dimension=bool(keep_geom_type)))

    # Results.

    def count(self) -> int:
        return results.count_rows(self._session, self._newest)

    @property
    def total_bounds(self) -> Floats:
        return np.array(results.extent_of(self._session, self._newest) or [np.nan] * 4)

    def head(self, n: int = 5) -> "pd.DataFrame":
        """The first rows of a sorted table, or any of another, as a (Geo)DataFrame."""
        return self.limit(n).to_pandas()

    def to_pandas(self) -> "pd.DataFrame":
        from geodist.formats.frames import to_frame

        plan = self._newest
        return to_frame(results.collect(self._session, plan), plan.schema)

    def to_geopandas(self) -> "geopandas.GeoDataFrame":
        """All rows, in this process."""
        if self._newest.schema.geometry is None:
            raise GeodistError("to_geopandas needs a geometry column. Select it too, or use to_pandas.")
        return self.to_pandas()

    def to_arrow(self) -> pa.Table:
        """All rows, in this process. Geometry is `geoarrow.wkb`."""
        plan = self._newest
        schema, columns = plan.schema, list(map(exported, results.collect(self._session, plan).columns))
        fields = [field.with_type(values.type) for field, values in zip(schema.geoarrow, columns, strict=True)]
        return pa.Table.from_arrays(columns, schema=pa.schema(fields, schema.geoarrow.metadata))

    def to_dask(self) -> "dd.DataFrame":
        """Run the query, and give a Dask or dask-geopandas frame of its rows, which lasts until the database closes."""
        from geodist.export.dask_frames import to_dask

        return to_dask(self._session, self._newest)

    def cursor(self, timeout: float | None = DEFAULT_TIMEOUT) -> Cursor:
        return Cursor(results.open_cursor(self._session, self._outgoing, check_timeout(timeout)))

    @property
    def slots(self) -> "SlotArray[Table]":
        from geodist.api.slots import SlotArray
        from geodist.execution.calls.slots import Frames

        return SlotArray(self._session, Frames(self._plan, with_copies=False), self._then)

    # Files.

    def to_file(
        self, path: str | os.PathLike[str], *, layer: str | None = None, overwrite: bool = False, crs: object = None
    ) -> None:
        from geodist.export.files import to_file

        check_flags(overwrite=overwrite)
        if crs is not None:
            self._newest.schema.require_geometry("crs=")
        rows = self if crs is None else self.to_crs(crs)
        to_file(self._session, rows._outgoing, path, layer, overwrite, keeps_crs=crs is not None)

    def to_parquet(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, compression: str | None = "snappy"
    ) -> None:
        from geodist.export.files import to_parquet

        check_flags(overwrite=overwrite)
        to_parquet(self._session, self._outgoing, path, overwrite, compression)

    def to_csv(self, path: str | os.PathLike[str], *, overwrite: bool = False, spreadsheet: bool = True) -> None:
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
        """Draw all rows, or those in the box `bounds`, coloured by a column or shaded by how many share a pixel.

        Pass the result as `ax` to draw another table on top. `markersize` is a point's width in pixels.
        """
        with explained(_NEEDS_EXTRA, ImportError):
            from geodist.plotting.rows import plot

        if markersize is not None:
            whole_number("markersize", markersize, 99)
        if not 0 <= alpha <= 1:
            raise GeodistError(f"alpha is from 0 to 1, not {alpha!r}.")
        return plot(self._session, self._newest, column, ax, bounds, color, cmap, alpha, markersize, legend, figsize)

    def explore(self, column: str | None = None, *, max_rows: int = 10_000, **options: Any) -> "folium.Map":
        """An interactive map. Of a larger table it shows a sample, and says so. Options go to geopandas' `explore`."""
        with explained(_NEEDS_EXTRA, ImportError):
            from geodist.plotting.maps import explore

            return explore(self._session, self._newest, column, whole_number("max_rows", max_rows, 10**7), options)

    def plot_partitions(self) -> "Figure":
        """The cells or slots on a map, beside the rows and copies in each slot."""
        with explained(_NEEDS_EXTRA, ImportError):
            from geodist.plotting.partitions import plot_partitions

        return plot_partitions(self._session, self._newest)

    # Stored tables.

    def append(self, data: Any, *, region: Any = None, margin: Any = None, cut: bool = False, **options: Any) -> int:
        from geodist.ingest import areas, loading

        name, area = self._name("append"), areas.Area.of(as_region(region), margin, cut)
        return loading.append(self._session, name, as_plan(data), ReadOptions.of(**options), area)

    def update(self, /, where: str | Expr | None = None, params: "Params" = None, **expressions: Any) -> int:
        """Set columns, as in `assign`, on the rows for which a condition is true or on all. Returns how many."""
        if not expressions:
            raise GeodistError("update needs a column to set, as in update(where='id = 7', height='height + 1').")
        if where is None and params is not None:
            raise GeodistError("params goes with the SQL text in where=.")
        return self._edit("update", "true" if where is None else where, params, expressions)

    def delete(self, where: str | Expr, params: "Params" = None) -> int:
        """Remove the rows for which a condition is true, and return how many."""
        return self._edit("delete", where, params, {})

    def compact(self) -> None:
        commits.compact_table(self._session, self._name("compact"))

    def cache(self) -> "Table":
        """Load a stored table's slots, each on its worker, and pin them until `uncache` or the database's close."""
        session, scan = self._session, self._stored("cache")
        session.pins.cache(scan.name, session.executor, session.catalog.newest())
        return self

    def uncache(self) -> "Table":
        """Free what `cache` pinned."""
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
    def __init__(self, table: Table, keys: tuple[str, ...]) -> None:
        self._table = table
        self._keys = keys

    def agg(self, functions: Mapping[str, Any] | None = None, /, **expressions: Any) -> Table:
        """A row for each group, with its keys and aggregates, as in `agg(rows="count(*)", top=("height", "max"))`."""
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
