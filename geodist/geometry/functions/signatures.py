"""How an ST_ function is described: what it takes, what it gives, and how it treats the CRS."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, Self

import pyarrow as pa

from geodist.geometry.joins.predicates import Mask
from geodist.geometry.units import Distance
from geodist.geometry.wkb import WKB, Objects
from geodist.kernels.index.boxes import Boxes
from geodist.kernels.index.shapes import Paths
from geodist.kernels.jit import Floats, Ints

# The kinds of argument. An implementation gets these as numpy arrays, or as plain values if they must be constant:
GEOMETRY, NUMBER, INTEGER, TEXT, BYTES, BOOLEAN = "geometry", "number", "integer", "text", "bytes", "boolean"
FLAT = "flat"  # Geometry as `Flat`.
GEOMETRIES = "list of geometries"  # As `Lists`.
DISTANCE, OFFSET = "distance", "signed distance"  # As a `Distance`, whose amount may be an array.
CRS = "CRS"  # An EPSG code or a name. The last one is the result's.

ARROW_TYPES = {
    GEOMETRY: WKB,
    NUMBER: pa.float64(),
    INTEGER: pa.int64(),
    TEXT: pa.large_string(),
    BYTES: pa.large_binary(),
    BOOLEAN: pa.bool_(),
}


class Flat(Protocol):
    """A geometry argument with no nulls, which answers from flat arrays and resident indexes."""

    def __len__(self) -> int: ...
    def array(self) -> pa.Array: ...
    def objects(self) -> Objects: ...
    def boxes(self) -> Boxes: ...
    def type_codes(self) -> Ints: ...
    def vertex_counts(self) -> Ints: ...
    def areas(self, on_globe: bool) -> Floats: ...
    def lengths(self, on_globe: bool) -> Floats: ...
    def perimeters(self, on_globe: bool) -> Floats: ...
    def distances(self, other: Self, on_globe: bool) -> Floats: ...
    def is_within(self, other: Self, distance: Distance) -> Mask: ...
    def relates(self, other: Self, predicate: str) -> Mask: ...


class Lists(NamedTuple):
    """Lists of geometries, one after the other and without their nulls."""

    members: pa.Array
    owners: Ints  # The list of each member.
    length: int


class Unwritten(NamedTuple):
    """A result that is known to be sound, as flat arrays. Its WKB is written only if something asks for it."""

    paths: Paths
    write: Callable[[], pa.Array]


class Space(Enum):
    ANY = auto()
    PLANE = auto()  # It measures only in the plane, so longitude and latitude are refused.
    MEASURED = auto()  # The implementation also takes `on_globe=`.
    LONLAT = auto()  # Its result is in longitude and latitude.
    NAMED = auto()  # It also takes `crs=`.
    KNOWN = auto()  # The same, and geometry with no CRS is refused.


class Parameter(NamedTuple):
    name: str
    kind: str
    is_constant: bool = False
    is_optional: bool = False
    is_planar: bool = False  # For a distance: on longitude and latitude, it must be in degrees.

    @property
    def shown_kind(self) -> str:
        return GEOMETRY if self.kind == FLAT else self.kind


@dataclass(frozen=True)
class Function:
    """A null argument gives null, and so does a result of NaN or None. Geometry is objects, WKB or `Unwritten`."""

    names: str  # Its name, and then any others.
    parameters: tuple[Parameter, ...]
    result: str
    implementation: Callable[..., Any] | None  # None if it only checks and labels its first argument.
    meaning: str
    space: Space = Space.ANY
    draws_edges: bool = False  # New ones, in the plane.
    skips_nulls: bool = False  # Beside a null, the other argument is the result.
    reads_crs: bool = False  # Its first argument may state a CRS.
    on_geography: Callable[..., Any] | None = None  # Instead of the implementation. It takes the edges as they are.

    @property
    def name(self) -> str:
        return self.names.split()[0]

    def spelled(self, word: Callable[[Parameter], str]) -> str:
        return "(" + ", ".join(f"[{word(p)}]" if p.is_optional else word(p) for p in self.parameters) + ")"
