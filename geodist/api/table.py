"""The lazy, immutable table."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import pyarrow as pa
import pyproj
import shapely

from geodist.api.checks import MOST_ROWS, checked, sort_order
from geodist.api.table_changes import Changes
from geodist.api.table_joins import Joins
from geodist.api.table_pictures import Pictures
from geodist.api.table_results import Results
from geodist.api.table_space import Space
from geodist.errors import GeodistError
from geodist.execution.results import measured_steps, planned_steps
from geodist.expressions.aggregates import Grouping
from geodist.expressions.builder import Expr
from geodist.expressions.nodes import Expression, Reference
from geodist.geometry.crs import crs_name, to_pyproj
from geodist.listings import Listing
from geodist.logical import nodes
from geodist.logical.join_nodes import united
from geodist.partitioning.base import Partitioning, check_partitioning, whole_number
from geodist.partitioning.keyed import Names, column_names
from geodist.partitioning.keys import kind_of
from geodist.values.types import public_schema, type_name

if TYPE_CHECKING:
    import pandas as pd

    from geodist.api.slots import SlotArray
    from geodist.expressions.syntax import Params


@checked
class Table(Joins, Space, Changes, Results, Pictures):
    """A query that has not run yet. Each result reads the version of the database that is newest when it starts."""

    def __repr__(self) -> str:
        return f"<geodist.Table {', '.join(f'{name}: {kind}' for name, kind in self._kinds())}>"

    def _repr_html_(self) -> str:
        plan, title = self._newest, "geodist.Table: a query that has not run. head() shows some of its rows."
        if isinstance(plan, nodes.Scan):
            title = f"geodist.Table {plan.name}: {plan.table.rows:,} rows under {plan.partitioning}"
        return Listing(title, [("column", "type"), *self._kinds()]).html()

    def _kinds(self) -> list[tuple[str, str]]:
        columns = self._plan.schema.columns
        return [(c.name, f"geometry ({crs_name(c.crs)})" if c.is_geometry else type_name(c.type)) for c in columns]

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema. Geometry columns are marked `geoarrow.wkb`."""
        return public_schema(self._newest.schema).geoarrow

    @property
    def columns(self) -> list[str]:
        """Their names."""
        return list(self._newest.schema.names)

    @property
    def crs(self) -> pyproj.CRS | None:
        """Of the active geometry column."""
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

    def explain(self, analyze: bool = False) -> str:
        """The steps of the query, with each join's strategy and the slots pruned.

        Nothing runs, unless `analyze` asks for each step's rows and time.
        """
        return (measured_steps if analyze else planned_steps)(self._session, self._plan)

    def select(self, /, *columns: str | list[str], **expressions: Any) -> "Table":
        """These columns, then computed ones. Without a geometry column, the result is not spatial."""
        plan, names = self._newest, _flat(columns)
        kept = nodes.Project.selecting(plan, names).outputs if names or not expressions else {}
        return self._computing(plan, kept, expressions)

    def assign(self, /, **expressions: Any) -> "Table":
        """Add or replace columns. Each is SQL text, a `gd.col` expression or a constant, over the present columns."""
        plan = self._newest
        return self._computing(plan, nodes.Project.selecting(plan, plan.schema.names).outputs, expressions)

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

    def sort(self, by: Names, descending: bool | Sequence[bool] = False) -> "Table":
        """Nulls come last. The order lasts through column changes, filters and limits; ties come in any order."""
        plan, order = self._newest, sort_order(by, descending)
        if all(kind_of(plan.schema[key].type) for key in order.keys):
            return self._then(nodes.Sort(plan, order))
        from geodist.logical.from_trees import sorted_by

        return self._then(sorted_by(plan, order))

    def limit(self, n: int) -> "Table":
        """The first `n` rows of a sorted table, or any `n` of another."""
        return self._then(nodes.Limit(self._newest, whole_number("A limit", n, MOST_ROWS, least=0)))

    def distinct(self) -> "Table":
        """Each different row once. Geometries are the same if their coordinates are, in order."""
        plan = self._newest
        return self._then(nodes.Group(plan, Grouping(plan.schema.columns, {})))

    def sample(self, n: int | None = None, *, frac: float | None = None, seed: int | None = None) -> "Table":
        """`n` rows, or a fraction of them, without replacement. A seed repeats the draw from the same stored table."""
        if (n is None) == (frac is None) or not (frac is None or (isinstance(frac, int | float) and 0 <= frac <= 1)):
            raise GeodistError("sample takes either a number of rows, or frac= from 0 to 1.")
        size = whole_number("A sample's size", n, MOST_ROWS, least=0) if frac is None else float(frac)
        seed = secrets.randbits(63) if seed is None else whole_number("The seed", seed, MOST_ROWS, least=0)
        return self._then(nodes.Sample(self._newest, size, seed))

    @overload
    def union_all(self) -> "shapely.Geometry": ...

    @overload
    def union_all(self, other: "Table", /, *others: "Table") -> "Table": ...

    def union_all(self, *others: "Table") -> "Table | shapely.Geometry":
        """The rows of all, with columns matched by name. With no other table, the union of all geometries."""
        plan = self._newest
        if others or plan.schema.geometry is None:
            return self._then(united([plan, *(self._plan_of(other, "union_all") for other in others)]))
        from geodist.logical.building.geometry import union_of_rows

        whole = self._then(union_of_rows(plan, "union_all")).to_arrow()[0][0].as_py()
        return shapely.GeometryCollection() if whole is None else shapely.from_wkb(whole)

    def group_by(self, *keys: str | list[str]) -> "GroupBy":
        """Null keys form a group of their own."""
        return GroupBy(self, self._newest.schema.select(column_names("The keys of group_by", _flat(keys))).names)

    def agg(self, functions: Mapping[str, Any] | None = None, /, **expressions: Any) -> "Table":
        """One row of aggregates over the whole table."""
        return GroupBy(self, ()).agg(functions, **expressions)

    def repartition(self, partitioning: Partitioning) -> "Table":
        """The same rows in other slots. They move in each query; `db.create_table` keeps them there."""
        return self._then(nodes.Repartition(self._newest, check_partitioning(partitioning)))

    def head(self, n: int = 5) -> "pd.DataFrame":
        """The first rows of a sorted table, or any of another, as a (Geo)DataFrame."""
        return self.limit(n).to_pandas()

    def _computing(self, plan: nodes.Node, kept: Mapping[str, Expression], given: Mapping[str, Any]) -> "Table":
        if given:
            from geodist.logical.building.arguments import computed

            return self._then(computed(plan, kept, given))
        return self._then(nodes.Project(plan, kept))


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


def _flat(columns: Iterable[str | list[str]]) -> list[str]:
    return [name for group in columns for name in (group if isinstance(group, list) else [group])]
