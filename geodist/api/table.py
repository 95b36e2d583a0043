"""The lazy, immutable table."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyproj

from geodist.api.expr import Expr
from geodist.api.session import Session
from geodist.errors import GeodistError
from geodist.formats.key_batches import parse_keys
from geodist.geometry.crs import crs_name, require_same_crs, to_pyproj
from geodist.geometry.extents import parse_box, union
from geodist.geometry.schema import Schema
from geodist.kernels.jit import Floats
from geodist.operators.aggregates import Grouping
from geodist.operators.expressions import Expression, Reference
from geodist.operators.sinks import Bounds, Collect, Count
from geodist.partitioning.base import Partitioning, check_partitioning, whole_number
from geodist.partitioning.keyed import KeyPartitioning, Names, SortOrder, column_names
from geodist.plan import nodes
from geodist.plan.explain import explain
from geodist.plan.join_nodes import KeyJoin, SpatialJoin, united

if TYPE_CHECKING:
    import geopandas
    import pandas as pd

    from geodist.api.slots import SlotArray
    from geodist.operators.syntax import Params

_MOST_ROWS = 2**63 - 1


class Table:
    """A query that has not run yet. Each result reads the version of the database that is newest when it starts."""

    def __init__(self, session: Session, plan: nodes.Node) -> None:
        self._session = session
        self._plan = plan

    def __repr__(self) -> str:
        schema = self._plan.schema
        kinds = [f"{c.name}: {f'geometry ({crs_name(c.crs)})' if c.is_geometry else c.type}" for c in schema.columns]
        return f"<geodist.Table {', '.join(kinds)}>"

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema. Geometry columns are marked `geoarrow.wkb`."""
        return self._newest.schema.geoarrow

    @property
    def columns(self) -> list[str]:
        return list(self._newest.schema.names)

    @property
    def crs(self) -> pyproj.CRS | None:
        return to_pyproj(self._newest.schema.crs)

    @property
    def partitioning(self) -> Partitioning | None:
        """Pass it as `partition=` to co-partition another table with this one. A join's result has none."""
        return self._newest.partitioning

    @property
    def slots(self) -> "SlotArray[Table]":
        """The table slot by slot, each as a (Geo)DataFrame."""
        from geodist.api.slots import table_slots

        return table_slots(self._session, self._plan, self._then)

    def explain(self) -> str:
        """The steps of the query, with each join's strategy and the slots pruned. Nothing runs."""
        job = self._session.job()
        return explain(self._newest, len(job.workers), job.threads)

    def select(self, /, *columns: str | list[str], **expressions: Any) -> "Table":
        """These columns, then computed ones. Without a geometry column, the result is not spatial."""
        plan, names = self._newest, _flat(columns)
        kept = nodes.Project.selecting(plan, names).outputs if names or not expressions else {}
        return self._computing(plan, kept, expressions)

    def assign(self, /, **expressions: Any) -> "Table":
        """Add or replace columns. Each is SQL text, a `gd.col` expression or a constant, over the present columns."""
        plan = self._newest
        return self._computing(plan, nodes.Project.selecting(plan, plan.schema.names).outputs, expressions)

    def drop(self, *columns: str | list[str]) -> "Table":
        plan = self._newest
        dropped = {plan.schema[name].name for name in _flat(columns)}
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
        from geodist.api.arguments import filtered

        return self._then(filtered(self._newest, expression, params))

    def sort(self, by: Names, descending: bool | Sequence[bool] = False) -> "Table":
        """Nulls come last. The order lasts through column changes, filters and limits; ties come in any order."""
        names = column_names("by", by)
        downs = tuple(descending) if isinstance(descending, list | tuple) else (descending,) * len(names)
        if len(downs) != len(names) or not all(isinstance(down, bool) for down in downs):
            raise GeodistError(f"descending is True, False or one of them for each column, not {descending!r}.")
        return self._then(nodes.Sort(self._newest, SortOrder(names, descending=tuple(map(bool, downs)))))

    def limit(self, n: int) -> "Table":
        """The first `n` rows of a sorted table, or any `n` of another."""
        return self._then(nodes.Limit(self._newest, whole_number("A limit", n, _MOST_ROWS, least=0)))

    def distinct(self) -> "Table":
        """Each different row once. Geometries are the same if their coordinates are, in order."""
        plan = self._newest
        return self._then(nodes.Group(plan, Grouping(plan.schema.columns, {})))

    def sample(self, n: int | None = None, *, frac: float | None = None, seed: int | None = None) -> "Table":
        """`n` rows, or a fraction of them, without replacement. A seed repeats the draw from the same stored table."""
        if (n is None) == (frac is None) or not (frac is None or (isinstance(frac, int | float) and 0 <= frac <= 1)):
            raise GeodistError("sample takes either a number of rows, or frac= from 0 to 1.")
        size = whole_number("A sample's size", n, _MOST_ROWS, least=0) if frac is None else float(frac)
        seed = secrets.randbits(63) if seed is None else whole_number("The seed", seed, _MOST_ROWS, least=0)
        return self._then(nodes.Sample(self._newest, size, seed))

    def union_all(self, *others: "Table") -> "Table":
        """The rows of all. Columns are matched by name, and numbers widen to a type that holds both."""
        return self._then(united([self._newest, *(_table(other, "union_all")._newest for other in others)]))

    def group_by(self, *keys: str | list[str]) -> "GroupBy":
        """Null keys form a group of their own."""
        return GroupBy(self, self._newest.schema.select(column_names("The keys of group_by", _flat(keys))).names)

    def agg(self, /, **expressions: Any) -> "Table":
        """One row of aggregates over the whole table."""
        return GroupBy(self, ()).agg(**expressions)

    def repartition(self, partitioning: Partitioning) -> "Table":
        """The same rows in other slots. They move in each query; `db.create_table` keeps them there."""
        return self._then(nodes.Repartition(self._newest, check_partitioning(partitioning)))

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
        return self._then(KeyJoin(self._newest, _table(other, "join")._newest, how, strategy, *keys))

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
        if on is not None and len(columns) < len(names) and len(columns[names[0]]):
            raise GeodistError(f"on= names {len(names)} columns, and each key has {len(columns)} values.")
        return self._then(nodes.Lookup(plan, tuple(columns), tuple(columns.values())))

    def filter_bbox(self, box: Iterable[float], predicate: str = "intersects") -> "Table":
        """The rows whose bounding box `intersects` or lies `within` the box (xmin, ymin, xmax, ymax)."""
        return self._then(nodes.BoxFilter(self._newest, parse_box(box), predicate))

    def filter_geometry(self, geometry: Any, predicate: str = "intersects") -> "Table":
        """The rows for which `row predicate geometry` holds. A frame or file stands for the union of its rows."""
        from geodist.formats.region import parse_region

        plan, region = self._newest, parse_region(geometry)
        filtered = nodes.GeometryFilter(plan, region.wkb(), predicate)
        require_same_crs(plan.schema.crs, region.crs or plan.schema.crs, "the table", "the geometry")
        return self._then(filtered)

    def sjoin(
        self,
        other: "Table",
        how: str = "inner",
        predicate: str = "intersects",
        *,
        right_geometry: str | None = None,
        strategy: str | None = None,
    ) -> "Table":
        """A row for each pair for which `left predicate right` holds.

        It has the left geometry, and the right one too if `right_geometry` names it. A right-hand column whose name
        clashes gets `_right`. `strategy` overrules the planner with "copartitioned", "broadcast" or "repartition".
        """
        right = _table(other, "sjoin")._newest
        return self._then(SpatialJoin(self._newest, right, how, strategy, predicate, right_geometry))

    def count(self) -> int:
        return sum(self._session.run("count", self._newest, (), Count()))

    def head(self, n: int = 5) -> "pd.DataFrame":
        return self.limit(n).to_pandas()

    @property
    def total_bounds(self) -> Floats:
        """xmin, ymin, xmax, ymax over all rows, or NaNs if none has a geometry."""
        plan = self._newest
        column = plan.schema.require_geometry("total_bounds")
        if isinstance(plan, nodes.Scan):
            extents = [file.extent for file in plan.table.files]
        else:
            extents = self._session.run("total_bounds", plan, (column,), Bounds(column))
        return np.array(union(extents) or [np.nan] * 4)

    def to_arrow(self) -> pa.Table:
        table, schema = self._collect(self._newest)
        return pa.Table.from_arrays(table.columns, schema=schema.geoarrow)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_geopandas(self) -> "geopandas.GeoDataFrame":
        if self._newest.schema.geometry is None:
            raise GeodistError("to_geopandas needs a geometry column. Select it too, or use to_pandas.")
        return self.to_pandas()

    def to_pandas(self) -> "pd.DataFrame":
        """A DataFrame, which is a GeoDataFrame if the table is spatial."""
        from geodist.formats.frames import to_frame

        return to_frame(*self._collect(self._newest))

    @property
    def _newest(self) -> nodes.Node:
        return self._session.newest(self._plan)

    def _then(self, plan: nodes.Node) -> "Table":
        return Table(self._session, plan)

    def _computing(self, plan: nodes.Node, kept: Mapping[str, Expression], given: Mapping[str, Any]) -> "Table":
        if given:
            from geodist.api.arguments import expressions

            kept = {**kept, **expressions(plan, given)}
        return self._then(nodes.Project(plan, kept))

    def _collect(self, plan: nodes.Node) -> tuple[pa.Table, Schema]:
        schema = plan.schema
        pieces = self._session.run("collect", plan, schema.names, Collect(schema), ordered=True)
        return pa.concat_tables([table for piece in pieces for table in piece] or [schema.arrow.empty_table()]), schema


class GroupBy:
    def __init__(self, table: Table, keys: tuple[str, ...]) -> None:
        self._table = table
        self._keys = keys

    def agg(self, /, **expressions: Any) -> Table:
        """A row for each group, with its keys and these expressions of aggregates, as in `agg(rows="count(*)")`."""
        from geodist.api.arguments import aggregated

        return self._table._then(aggregated(self._table._newest, self._keys, expressions))


def _flat(columns: Iterable[str | list[str]]) -> list[str]:
    return [name for group in columns for name in (group if isinstance(group, list) else [group])]


def _table(value: object, purpose: str) -> Table:
    if not isinstance(value, Table):
        raise GeodistError(f"{purpose} takes a Table, not a {type(value).__name__}. Make one with db.create_table.")
    return value
