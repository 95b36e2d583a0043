"""Plan nodes with two inputs."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from geodist.errors import GeodistError, explained, unknown
from geodist.geometry.crs import require_same_crs
from geodist.geometry.predicates import check_predicate
from geodist.geometry.schema import Column, Schema
from geodist.partitioning.keys import require_comparable
from geodist.plan.nodes import Node

STRATEGIES = ("copartitioned", "broadcast", "repartition")
HOWS = ("inner", "left", "right", "outer", "semi", "anti")


@dataclass(frozen=True, eq=False)
class Join(Node):
    left: Node
    right: Node
    how: str
    strategy: str | None

    def __post_init__(self) -> None:
        if self.strategy is not None and self.strategy not in STRATEGIES:
            raise unknown("strategy", self.strategy, STRATEGIES)
        super().__post_init__()

    @property
    def right_columns(self) -> dict[str, str]:
        """The right side's column behind each output name."""
        return self._without(())

    def _without(self, left_out: Collection[str | None]) -> dict[str, str]:
        """A name that clashes gets `_right` until it is free."""
        left, right = self.left.schema, self.right.schema
        clashing, taken = set(left.names), {*left.names, *right.names}
        columns = {}
        for source in (name for name in right.names if name not in left_out):
            name = source
            while source in clashing and name in taken:
                name += "_right"
            columns[name] = source
            taken.add(name)
        return columns

    def _added(self) -> list[Column]:
        return [replace(self.right.schema[source], name=name) for name, source in self.right_columns.items()]


@dataclass(frozen=True, eq=False)
class SpatialJoin(Join):
    predicate: str
    right_geometry: str | None

    def derive_schema(self) -> Schema:
        check_predicate(self.predicate)
        if self.how != "inner":
            raise unknown("kind of spatial join", self.how, ["inner"])
        left, right = self.left.schema, self.right.schema
        left.require_geometry("The left side of sjoin")
        right.require_geometry("The right side of sjoin")
        require_same_crs(left.crs, right.crs, "the left table", "the right table")
        return Schema((*left.columns, *self._added()), left.geometry)

    @cached_property
    def right_columns(self) -> dict[str, str]:
        columns, name = self._without([self.right.geometry]), self.right_geometry
        if name is not None and (not isinstance(name, str) or name in columns):
            raise GeodistError(f"right_geometry must be a name that no other column has, not {name!r}.")
        return columns if name is None else {**columns, name: self.right.geometry}


@dataclass(frozen=True, eq=False)
class KeyJoin(Join):
    left_on: tuple[str, ...]
    right_on: tuple[str, ...]

    def derive_schema(self) -> Schema:
        if self.how not in HOWS:
            raise unknown("kind of join", self.how, HOWS)
        if len(self.left_on) != len(self.right_on):
            raise GeodistError(f"left_on has {len(self.left_on)} columns and right_on has {len(self.right_on)}.")
        left, right = self.left.schema, self.right.schema
        for ours, theirs in zip(self.left_on, self.right_on, strict=True):
            require_comparable(left[ours], right[theirs])
        # A row from the right alone brings its own value for a key that both sides name alike.
        widened = self.shared_keys if self.how in ("right", "outer") else ()
        columns = [common_column(c, right[c.name]) if c.name in widened else c for c in left.columns]
        from_right = [name for name, source in self.right_columns.items() if source == right.geometry]
        columns += self._added()
        if self.how in ("left", "right", "outer"):
            columns = [replace(column, may_be_null=True) for column in columns]
        return Schema(tuple(columns), left.geometry or next(iter(from_right), None))

    @property
    def shared_keys(self) -> list[str]:
        return [ours for ours, theirs in zip(self.left_on, self.right_on, strict=True) if ours == theirs]

    @cached_property
    def right_columns(self) -> dict[str, str]:
        return {} if self.how in ("semi", "anti") else self._without(self.shared_keys)


@dataclass(frozen=True, eq=False)
class Union(Node):
    left: Node
    right: Node

    def derive_schema(self) -> Schema:
        left, right = self.left.schema, self.right.schema
        if odd := sorted(set(left.names) ^ set(right.names)):
            raise GeodistError(f"union_all needs the same columns on both sides, and only one has {', '.join(odd)}.")
        return Schema(tuple(common_column(column, right[column.name]) for column in left.columns), left.geometry)


def united(plans: list[Node]) -> Node:
    """As a balanced tree, so that adding one table after another does not make the plan deep."""
    parts, pending = [], plans[::-1]
    while pending:
        plan = pending.pop()
        if isinstance(plan, Union):
            pending += [plan.right, plan.left]
        else:
            parts.append(plan)
    while len(parts) > 1:
        parts = [Union(*parts[i : i + 2]) if i + 1 < len(parts) else parts[i] for i in range(0, len(parts), 2)]
    return parts[0]


def common_column(left: Column, right: Column) -> Column:
    """A column that holds the values of both."""
    problem = f"The columns named {left.name!r} have incompatible types"
    if left.is_geometry != right.is_geometry or (
        left.type != right.type and pa.large_binary() in (left.type, right.type)
    ):
        raise GeodistError(
            f"{problem}: only one of them is {'geometry' if left.is_geometry or right.is_geometry else 'bytes'}."
        )
    require_same_crs(left.crs, right.crs, "the left table", "the right table")
    with explained(problem, pa.ArrowException):
        fields = [pa.schema([(left.name, _toward(a.type, b.type))]) for a, b in ((left, right), (right, left))]
        kind = pa.unify_schemas(fields, promote_options="permissive").field(0).type
    return replace(left, type=kind, may_be_null=left.may_be_null or right.may_be_null)


def _toward(kind: pa.DataType, other: pa.DataType) -> pa.DataType:
    """A first step in the cases that Arrow does not widen by itself."""
    if pa.types.is_integer(kind) and pa.types.is_decimal(other):
        return pa.decimal128(20, 0)
    if pa.types.is_date(kind) and pa.types.is_timestamp(other):
        return pa.timestamp("s")
    if pa.types.is_timestamp(kind) and kind.tz and kind.tz != getattr(other, "tz", None):
        return pa.timestamp(kind.unit, "UTC")
    return kind
