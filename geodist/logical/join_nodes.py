"""Plan nodes with two inputs."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import pyarrow as pa

from geodist.errors import GeodistError, explained, unknown
from geodist.expressions.binding.placing import Unitless, marked
from geodist.geometry.crs import require_same_crs
from geodist.geometry.schema import Column, Schema
from geodist.logical.nodes import Node, named
from geodist.partitioning.keys import require_comparable
from geodist.values.types import HUGEINT, INTERVAL, NANOSECONDS, public_type

STRATEGIES = ("copartitioned", "broadcast", "repartition")
MAX_BRANCHES = 20_000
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
    def shared_keys(self) -> list[str]:
        """Those that both sides name alike, which appear once."""
        return []

    @cached_property
    def right_columns(self) -> dict[str, str]:
        """The right side's column behind each output name."""
        return {} if self.how in ("semi", "anti") else self._without(self.shared_keys)

    @property
    def may_filter_left(self) -> bool:
        """Whether a filter on that side's columns keeps the same rows before the join as after it."""
        return self.how not in ("right", "outer")

    @property
    def may_filter_right(self) -> bool:
        return self.how in ("inner", "right")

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

    def _columns(self) -> tuple[Column, ...]:
        left, right = self.left.schema, self.right.schema
        # A row from the right alone brings its own value for a shared key.
        widened = self.shared_keys if self.how in ("right", "outer") else ()
        columns = [common_column(c, right[c.name]) if c.name in widened else c for c in left.columns]
        columns += [named(right[source], name) for name, source in self.right_columns.items()]
        has_blanks = self.how not in ("inner", "semi", "anti")
        return tuple(replace(c, may_be_null=True) if has_blanks and not c.may_be_null else c for c in columns)


@dataclass(frozen=True, eq=False, kw_only=True)
class SpatialJoin(Join):
    """What the joins by place share. Each side's active geometry decides."""

    verb: ClassVar[str] = "sjoin"
    hows: ClassVar[tuple[str, ...]] = HOWS
    right_geometry: str | None = None
    on_attribute: tuple[str, ...] = ()

    def derive_schema(self) -> Schema:
        if self.how not in self.hows:
            raise unknown(f"kind of {self.verb}", self.how, self.hows)
        left, right = self.left.schema, self.right.schema
        left.require_geometry(f"The left side of {self.verb}")
        right.require_geometry(f"The right side of {self.verb}")
        require_same_crs(left.crs, right.crs, "the left table", "the right table")
        for name in self.on_attribute:
            if left[name].is_geometry or right[name].is_geometry:
                raise GeodistError(f"on_attribute takes attributes, and {name!r} is a geometry column.")
            require_comparable(left[name], right[name])
        self.check()
        return Schema(self._columns(), left.geometry)

    def check(self) -> None:
        """Refuse what this kind of join cannot do."""

    @property
    def shared_keys(self) -> list[str]:
        return list(self.on_attribute)

    @cached_property
    def right_columns(self) -> dict[str, str]:
        name = self.right_geometry
        if self.how in ("semi", "anti"):
            if name is not None:
                raise GeodistError(f"A {self.how} join has only the left columns, so right_geometry does not apply.")
            return {}
        columns = self._without([self.right.geometry, *self.on_attribute])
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
        from_right = [name for name, source in self.right_columns.items() if source == right.geometry]
        return Schema(self._columns(), left.geometry or next(iter(from_right), None))

    @property
    def shared_keys(self) -> list[str]:
        return [ours for ours, theirs in zip(self.left_on, self.right_on, strict=True) if ours == theirs]


@dataclass(frozen=True, eq=False)
class CrossJoin(Join):
    """Always an inner join."""

    def derive_schema(self) -> Schema:
        return Schema(self._columns(), self.left.schema.geometry)


@dataclass(frozen=True, eq=False)
class Union(Node):
    left: Node
    right: Node

    @cached_property
    def branches(self) -> int:
        return self.left.branches + self.right.branches

    def derive_schema(self) -> Schema:
        left, right = self.left.schema, self.right.schema
        if self.branches > MAX_BRANCHES:
            raise GeodistError(f"A query may unite {MAX_BRANCHES:,} parts, counting each use of a CTE or a table.")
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
    common = replace(left, type=kind, may_be_null=left.may_be_null or right.may_be_null)
    return marked(common, Unitless) if isinstance(right, Unitless) else common


def _toward(kind: pa.DataType, other: pa.DataType) -> pa.DataType:
    """A first step in the cases that Arrow does not widen by itself."""
    if kind != other and not pa.types.is_null(other):
        if kind == INTERVAL and pa.types.is_duration(other):
            return other if other == NANOSECONDS else kind
        if other == INTERVAL and pa.types.is_duration(kind):
            return kind if kind == NANOSECONDS else other
        if other == HUGEINT and pa.types.is_integer(kind):
            return other
        if not (kind == HUGEINT and pa.types.is_integer(other)):
            kind, other = (pa.large_string() if each == pa.uuid() else public_type(each) for each in (kind, other))
    if pa.types.is_integer(kind) and pa.types.is_decimal(other):
        return pa.decimal128(20, 0)
    if pa.types.is_date(kind) and pa.types.is_timestamp(other):
        return pa.timestamp("s")
    if pa.types.is_timestamp(kind) and kind.tz and kind.tz != getattr(other, "tz", None):
        return pa.timestamp(kind.unit, "UTC")
    return kind
