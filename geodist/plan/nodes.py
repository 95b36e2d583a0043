"""Immutable plan nodes. Each checks itself when it is made, and derives its schema."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from geodist.errors import unknown
from geodist.formats.source import Source
from geodist.geometry.crs import require_same_crs
from geodist.geometry.predicates import check_predicate
from geodist.geometry.schema import Schema
from geodist.kernels.jit import Box
from geodist.partitioning.base import Partitioning
from geodist.partitioning.tilings import Tiling
from geodist.storage.folder import Folder
from geodist.storage.manifest import StoredTable

if TYPE_CHECKING:
    from geodist.operators.conditions import Condition

STRATEGIES = ("copartitioned", "broadcast", "repartition")


@dataclass(frozen=True, eq=False)
class Node(ABC):
    schema: Schema = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "schema", self.derive_schema())

    @abstractmethod
    def derive_schema(self) -> Schema: ...

    @property
    def partitioning(self) -> Partitioning | None:
        match self:
            case Scan(table=table):
                return table.partitioning
            case Select(input) | Filter(input) | BoxFilter(input) | GeometryFilter(input):
                kept = input.partitioning
                return None if self.schema.geometry is None and isinstance(kept, Tiling) else kept
        return None

    @property
    def geometry(self) -> str:
        return self.schema.require_geometry("A spatial operation")

    def map_inputs(self, change: Callable[["Node"], "Node"]) -> "Node":
        inputs = {f.name: value for f in fields(self) if isinstance(value := getattr(self, f.name), Node)}
        changed: dict[str, Any] = {name: new for name, old in inputs.items() if (new := change(old)) is not old}
        return replace(self, **changed) if changed else self


@dataclass(frozen=True, eq=False)
class Scan(Node):
    folder: Folder
    name: str
    table: StoredTable

    def derive_schema(self) -> Schema:
        return self.table.schema


@dataclass(frozen=True, eq=False)
class Read(Node):
    source: Source

    def derive_schema(self) -> Schema:
        return self.source.schema


@dataclass(frozen=True, eq=False)
class Select(Node):
    input: Node
    names: tuple[str, ...]

    def derive_schema(self) -> Schema:
        return self.input.schema.select(self.names)


@dataclass(frozen=True, eq=False)
class Filter(Node):
    input: Node
    condition: "Condition"

    def derive_schema(self) -> Schema:
        for name in self.condition.inputs.values():
            self.input.schema[name]
        return self.input.schema


@dataclass(frozen=True, eq=False)
class OnGeometry(Node):
    """A node that looks at its input's geometry and keeps its columns."""

    input: Node

    def derive_schema(self) -> Schema:
        self.input.schema.require_geometry("A spatial filter or region")
        return self.input.schema


@dataclass(frozen=True, eq=False)
class BoxFilter(OnGeometry):
    box: Box
    predicate: str

    def derive_schema(self) -> Schema:
        if self.predicate not in (known := ("intersects", "within")):
            raise unknown("predicate for boxes", self.predicate, known)
        return super().derive_schema()


@dataclass(frozen=True, eq=False)
class GeometryFilter(OnGeometry):
    wkb: bytes
    predicate: str

    def derive_schema(self) -> Schema:
        check_predicate(self.predicate)
        return super().derive_schema()


@dataclass(frozen=True, eq=False)
class Cut(OnGeometry):
    wkb: bytes
    table: str


@dataclass(frozen=True, eq=False)
class Counted(OnGeometry):
    """The rows that have a geometry; all are counted for the report on loading `table`."""

    table: str


@dataclass(frozen=True, eq=False)
class SpatialJoin(Node):
    left: Node
    right: Node
    predicate: str
    strategy: str | None

    def derive_schema(self) -> Schema:
        check_predicate(self.predicate)
        if self.strategy is not None and self.strategy not in STRATEGIES:
            raise unknown("strategy", self.strategy, STRATEGIES)
        left, right = self.left.schema, self.right.schema
        left.require_geometry("The left side of sjoin")
        right.require_geometry("The right side of sjoin")
        require_same_crs(left.crs, right.crs, "the left table", "the right table")
        added = (replace(right[source], name=name) for name, source in self.right_columns.items())
        return Schema((*left.columns, *added), left.geometry)

    @property
    def right_columns(self) -> dict[str, str]:
        """The right side's column behind each output name. A name that clashes gets `_right` until it is free."""
        left, right = self.left.schema, self.right.schema
        clashing, taken = set(left.names), {*left.names, *right.names}
        columns = {}
        for source in right.names:
            name = source
            while source in clashing and name in taken:
                name += "_right"
            if source != right.geometry:
                columns[name] = source
                taken.add(name)
        return columns
