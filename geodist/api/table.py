"""The lazy, immutable table."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyproj

from geodist.api.session import Session
from geodist.errors import GeodistError, unknown
from geodist.geometry.crs import crs_name, require_same_crs, to_pyproj
from geodist.geometry.extents import parse_box, union
from geodist.geometry.schema import Schema
from geodist.kernels.jit import Floats
from geodist.operators.sinks import Bounds, Collect, count_rows
from geodist.partitioning.base import Partitioning
from geodist.plan import nodes
from geodist.plan.explain import explain

if TYPE_CHECKING:
    import geopandas
    import pandas as pd

    from geodist.operators.conditions import Params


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

    def explain(self) -> str:
        """The steps of the query, with each join's strategy and the slots pruned. Nothing runs."""
        job = self._session.job()
        return explain(self._plan, len(job.workers), job.threads)

    def select(self, *columns: str | list[str]) -> "Table":
        """These columns, in this order. Without the geometry column, the result is not spatial."""
        names = [name for group in columns for name in (group if isinstance(group, list) else [group])]
        return self._then(nodes.Select(self._newest, tuple(names)))

    def filter(self, expression: str, params: "Params" = None) -> "Table":
        """The rows for which a condition in DuckDB's SQL is true. `params` fills `?` or `$name`."""
        from geodist.operators.conditions import Condition

        plan = self._newest
        return self._then(nodes.Filter(plan, Condition.parse(expression, params, plan.schema)))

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
        self, other: "Table", how: str = "inner", predicate: str = "intersects", *, strategy: str | None = None
    ) -> "Table":
        """A row for each pair for which `left predicate right` holds, with the left geometry.

        A right-hand column whose name clashes gets `_right`. `strategy` overrules the planner with "copartitioned",
        "broadcast" or "repartition"; the rows are the same.
        """
        if not isinstance(other, Table):
            raise GeodistError(f"sjoin takes a Table, not a {type(other).__name__}. Make one with db.create_table.")
        if how != "inner":
            raise unknown("kind of spatial join", how, ["inner"])
        return self._then(nodes.SpatialJoin(self._newest, other._newest, predicate, strategy))

    def count(self) -> int:
        return sum(self._session.run("count", self._newest, (), count_rows))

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

    def _collect(self, plan: nodes.Node) -> tuple[pa.Table, Schema]:
        schema = plan.schema
        pieces = self._session.run("collect", plan, schema.names, Collect(schema))
        return pa.concat_tables([table for piece in pieces for table in piece] or [schema.arrow.empty_table()]), schema
