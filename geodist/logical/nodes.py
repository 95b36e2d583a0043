"""Immutable plan nodes. Each checks itself when it is made, and derives its schema and partitioning."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from geodist.errors import GeodistError, unknown
from geodist.expressions.aggregates import Grouping
from geodist.expressions.nodes import Condition, Expression, Reference, Sql
from geodist.formats.source import Source
from geodist.geometry.joins.predicates import check_predicate
from geodist.geometry.schema import Column, Schema
from geodist.kernels.jit import Box
from geodist.partitioning.base import Partitioning
from geodist.partitioning.keyed import SortOrder
from geodist.partitioning.keys import require_comparable
from geodist.storage.catalog import Catalog
from geodist.storage.manifest import StoredTable

MAX_DEPTH = 150


class TooDeep(GeodistError):
    """A plan has more steps above one another than planning can follow."""


@dataclass(frozen=True, eq=False)
class Node(ABC):
    schema: Schema = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "schema", self.derive_schema())
        if self.depth > MAX_DEPTH:
            raise TooDeep(f"A query may be {MAX_DEPTH} steps deep. Store a part of it with db.create_table.")

    def __deepcopy__(self, memo: object) -> "Node":
        return self

    @cached_property
    def depth(self) -> int:
        return 1 + max((node.depth for node in self.inputs.values()), default=0)

    @cached_property
    def branches(self) -> int:
        """How many parts its unions put together. A union of a part with itself doubles them in one step."""
        return max((node.branches for node in self.inputs.values()), default=1)

    @cached_property
    def rewrites(self) -> "dict[tuple[bool, tuple[str, ...]], Node | None]":
        """What the optimizer has made of this plan, by whether order matters and by the needed columns."""
        return {}

    @abstractmethod
    def derive_schema(self) -> Schema: ...

    @property
    def partitioning(self) -> Partitioning | None:
        """What is known of it before the query runs."""
        return None

    @property
    def geometry(self) -> str:
        return self.schema.require_geometry("A spatial operation")

    @cached_property
    def inputs(self) -> dict[str, "Node"]:
        return {f.name: value for f in fields(self) if isinstance(value := getattr(self, f.name), Node)}

    def references(self, names: Iterable[str] | None = None) -> dict[str, Expression]:
        """Outputs that pass on these columns, or all."""
        return {name: Reference(self.schema[name]) for name in (self.schema.names if names is None else names)}

    @property
    def free_prefix(self) -> str:
        """No column's name starts with it."""
        return "#" * (1 + max(len(name) - len(name.lstrip("#")) for name in self.schema.names))

    def map_inputs(self, change: Callable[["Node"], "Node"]) -> "Node":
        changed: dict[str, Any] = {name: new for name, old in self.inputs.items() if (new := change(old)) is not old}
        return replace(self, **changed) if changed else self

    def walk(self) -> Iterator["Node"]:
        """Each node once, also one that several others read."""
        seen, pending = set(), [self]
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                yield node
                pending += reversed(node.inputs.values())

    def transform(self, change: Callable[["Node"], "Node"]) -> "Node":
        """Changes each node once, after its inputs."""
        done: dict[Node, Node] = {}

        def visit(node: Node) -> Node:
            if node not in done:
                done[node] = change(node.map_inputs(visit))
            return done[node]

        return visit(self)


@dataclass(frozen=True, eq=False)
class Scan(Node):
    catalog: Catalog
    name: str
    table: StoredTable

    def derive_schema(self) -> Schema:
        return self.table.schema_with_nulls

    @property
    def partitioning(self) -> Partitioning:
        return self.table.partitioning


@dataclass(frozen=True, eq=False)
class Read(Node):
    source: Source
    keeper: object = None  # Keeps the source's files for as long as a plan refers to them.

    def derive_schema(self) -> Schema:
        return self.source.schema


@dataclass(frozen=True, eq=False)
class Rows(Node):
    """A few rows that the query itself spells out."""

    columns: Schema
    table: pa.Table

    def derive_schema(self) -> Schema:
        return self.columns


@dataclass(frozen=True, eq=False)
class Project(Node):
    input: Node
    outputs: Mapping[str, Expression]
    active: str | None = None  # The output that spatial operations are to use, if not the input's.

    @classmethod
    def selecting(cls, input: Node, names: Iterable[str]) -> "Project":
        return cls(input, input.references(input.schema.select(names).names))

    @classmethod
    def adding(cls, input: Node, added: Mapping[str, Expression], active: str | None = None) -> "Project":
        return cls(input, {**input.references(), **added}, active)

    @classmethod
    def activating(cls, input: Node, geometry: str) -> "Project":
        if not (column := input.schema[geometry]).is_geometry:
            raise GeodistError(
                f"The column {geometry!r} holds {column.type}, not geometry. "
                "Make geometry of it with ST_GeomFromText or ST_GeomFromWKB."
            )
        return cls.adding(input, {}, geometry)

    @classmethod
    def using(cls, input: Node, geometry: str, step: Callable[[Node], Node]) -> Node:
        """A step that keeps the input's columns, with another geometry active for that step alone."""
        if input.schema.geometry == geometry:
            return step(input)
        return cls(step(cls.activating(input, geometry)), input.references(), input.geometry)

    def derive_schema(self) -> Schema:
        _require_columns(self.input, (c for expression in self.outputs.values() for c in expression.columns()))
        columns = tuple(named(expression.result, name) for name, expression in self.outputs.items())
        geometries, before = [c.name for c in columns if c.is_geometry], self.input.schema.geometry
        preferred = [name for name in (self.active, before, self.new_names.get(before or "")) if name in geometries]
        return Schema(columns, next(iter(preferred + geometries), None))

    @cached_property
    def sources(self) -> dict[str, str]:
        """The input column behind each output that is not computed."""
        return {name: e.result.name for name, e in self.outputs.items() if isinstance(e, Reference)}

    @cached_property
    def new_names(self) -> dict[str, str]:
        return {source: name for name, source in reversed(self.sources.items())}

    @property
    def computes_geometry(self) -> bool:
        return any(each.result.is_geometry for name, each in self.outputs.items() if name not in self.sources)

    @property
    def keeps_geometry(self) -> bool:
        geometry = self.schema.geometry
        return geometry is not None and self.sources.get(geometry, False) == self.input.schema.geometry

    @property
    def partitioning(self) -> Partitioning | None:
        return self.carried(self.input.partitioning)

    def carried(self, partitioning: Partitioning | None) -> Partitioning | None:
        return partitioning and partitioning.renamed(self.new_names, self.keeps_geometry)


@dataclass(frozen=True, eq=False)
class SameColumns(Node):
    input: Node

    def derive_schema(self) -> Schema:
        self.check()
        return self.input.schema

    def check(self) -> None:
        """Refuse an input that this cannot work on."""


@dataclass(frozen=True, eq=False)
class RowFilter(SameColumns):
    """Keeps rows by their own values, so a row and its copies fare alike."""

    @property
    def reads(self) -> frozenset[str]:
        return frozenset([self.geometry])

    @property
    def partitioning(self) -> Partitioning | None:
        return self.input.partitioning


@dataclass(frozen=True, eq=False)
class Filter(RowFilter):
    condition: Condition

    @cached_property
    def reads(self) -> frozenset[str]:
        return self.condition.expression.names

    def check(self) -> None:
        _require_columns(self.input, self.condition.expression.columns())


@dataclass(frozen=True, eq=False)
class Lookup(RowFilter):
    names: tuple[str, ...]
    keys: tuple[pa.Array, ...]

    @property
    def reads(self) -> frozenset[str]:
        return frozenset(self.names)

    def check(self) -> None:
        for name, values in zip(self.names, self.keys, strict=True):
            require_comparable(self.input.schema[name], Column("keys", values.type))


@dataclass(frozen=True, eq=False)
class BoxFilter(RowFilter):
    box: Box
    predicate: str

    def check(self) -> None:
        self.input.schema.require_geometry("filter_bbox")
        if self.predicate not in (known := ("intersects", "within")):
            raise unknown("predicate for boxes", self.predicate, known)


@dataclass(frozen=True, eq=False)
class GeometryFilter(RowFilter):
    wkb: bytes
    predicate: str

    def check(self) -> None:
        self.input.schema.require_geometry("filter_geometry")
        check_predicate(self.predicate)


@dataclass(frozen=True, eq=False)
class Cut(SameColumns):
    wkb: bytes
    table: str


@dataclass(frozen=True, eq=False)
class Explode(SameColumns):
    """A row for each single geometry in a column."""

    column: str


@dataclass(frozen=True, eq=False)
class Counted(SameColumns):
    """The rows that have a geometry; all are counted for the report on loading `table`."""

    table: str


@dataclass(frozen=True, eq=False)
class Repartition(SameColumns):
    target: Partitioning

    def check(self) -> None:
        self.target.needs(self.input.schema)

    @property
    def partitioning(self) -> Partitioning:
        return self.target


@dataclass(frozen=True, eq=False)
class Sort(SameColumns):
    order: SortOrder

    def check(self) -> None:
        self.order.needs(self.input.schema)


@dataclass(frozen=True, eq=False)
class Limit(SameColumns):
    count: int


@dataclass(frozen=True, eq=False)
class Offset(SameColumns):
    """All rows but the first few."""

    count: int


@dataclass(frozen=True, eq=False)
class Single(SameColumns):
    """The input's only row, or a row of nulls if it has none."""

    def derive_schema(self) -> Schema:
        schema = self.input.schema
        return replace(schema, columns=tuple(replace(column, may_be_null=True) for column in schema.columns))


@dataclass(frozen=True, eq=False)
class Window(Node):
    """Adds the results of window functions that are all partitioned by the same keys."""

    input: Node
    keys: tuple[str, ...]
    calls: Mapping[str, Sql]

    def derive_schema(self) -> Schema:
        _require_columns(self.input, (column for call in self.calls.values() for column in call.columns()))
        added = (replace(call.result, name=name) for name, call in self.calls.items())
        return replace(self.input.schema, columns=(*self.input.schema.columns, *added))


@dataclass(frozen=True, eq=False)
class NumberedRows(Node):
    """Stands for the rows of the `WithNumbers` around it that names it."""

    columns: Schema
    number: str

    @classmethod
    def of(cls, rows: Node, number: str) -> "NumberedRows":
        return cls(replace(rows.schema, columns=(Column(number, pa.int64()), *rows.schema.columns)), number)

    def filled(self, rows: Node, body: Node, used: Iterable[str], may_filter: bool = True) -> "WithNumbers":
        return WithNumbers(rows, body, (self,), frozenset(used), may_filter)

    def derive_schema(self) -> Schema:
        return self.columns


@dataclass(frozen=True, eq=False)
class WithNumbers(Node):
    """Computes `rows` once and gives each a number of its own, by which `body` can find a row again after a join.

    The body keeps the names of their columns, and treats each row by itself.
    """

    rows: Node
    body: Node
    numbered: tuple[NumberedRows]  # In a tuple, so that it does not count as an input.
    used: frozenset[str]  # The columns of `rows` that the body reads for its own ends.
    may_filter: bool  # Whether a filter on those rows keeps the same before the body as after it.

    def derive_schema(self) -> Schema:
        _require_columns(self.rows, self.numbered[0].schema.columns[1:])
        return self.body.schema


@dataclass(frozen=True, eq=False)
class Shared(Node):
    """Rows that several parts of a query read, and that are computed once. To the rules it is a leaf."""

    plans: tuple[Node]  # In a tuple, so that it does not count as an input.
    used: frozenset[str]  # The columns that any of those parts reads.

    def derive_schema(self) -> Schema:
        return self.plans[0].schema

    @property
    def partitioning(self) -> Partitioning | None:
        return self.plans[0].partitioning


@dataclass(frozen=True, eq=False)
class Sample(SameColumns):
    size: int | float  # Rows, or a fraction of them.
    seed: int


@dataclass(frozen=True, eq=False)
class Group(Node):
    input: Node
    grouping: Grouping

    def derive_schema(self) -> Schema:
        _require_columns(self.input, self.grouping.inputs)
        geometry = self.input.schema.geometry
        return Schema(self.grouping.outputs, geometry if geometry in [c.name for c in self.grouping.keys] else None)


def named(column: Column, name: str) -> Column:
    """Most columns pass through a step as they are, and to copy each would be most of a wide plan's cost."""
    return column if column.name == name else replace(column, name=name)


def _require_columns(input: Node, columns: Iterable[Column]) -> None:
    for column in columns:
        if (own := input.schema[column.name]) is not column and own != column:
            raise GeodistError(f"The column {column.name!r} has changed its type or CRS since this query was built.")
