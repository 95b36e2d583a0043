"""A table's columns, and which of them hold geometry."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from geodist.errors import GeodistError, explained, unknown
from geodist.geometry.crs import Crs

ACTIVE_GEOMETRY = b"geodist:geometry"


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    is_geometry: bool = False
    crs: Crs = None
    may_be_null: bool = field(default=True, compare=False)


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    geometry: str | None  # The column that spatial operations use.

    def __post_init__(self) -> None:
        if not self.columns:
            raise GeodistError("A table needs at least one column.")
        with explained("A column's name is not valid Unicode", UnicodeError):
            "".join(self._by_name).encode()
        if len(self._by_name) < len(self.columns):
            [(repeated, _)] = Counter(column.name for column in self.columns).most_common(1)
            raise GeodistError(f"The column name {repeated!r} appears more than once.")

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self._by_name)

    @property
    def crs(self) -> Crs:
        return None if self.geometry is None else self[self.geometry].crs

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def __getitem__(self, name: str) -> Column:
        if not isinstance(name, str) or name not in self._by_name:
            raise unknown("column", name, self.names)
        return self._by_name[name]

    def select(self, names: Iterable[str]) -> "Schema":
        columns = tuple(self[name] for name in names)
        return Schema(columns, self.geometry if any(column.name == self.geometry for column in columns) else None)

    def keeping(self, names: Collection[str]) -> "Schema":
        """Those columns in their present order. With none, the first, since rows need a column to be moved in."""
        return self.select([name for name in self.names if name in names] or self.names[:1])

    def require_geometry(self, purpose: str) -> str:
        if self.geometry is None:
            raise GeodistError(f"{purpose} needs a geometry column; this table has only {', '.join(self.names)}.")
        return self.geometry

    @cached_property
    def arrow(self) -> pa.Schema:
        """Geometry is plain binary here, whichever extension types the process has registered."""
        return pa.schema([(column.name, column.type) for column in self.columns])

    @cached_property
    def geoarrow(self) -> pa.Schema:
        fields = [_geoarrow_field(column) for column in self.columns]
        return pa.schema(fields, None if self.geometry is None else {ACTIVE_GEOMETRY: self.geometry})


def _geoarrow_field(column: Column) -> pa.Field:
    if not column.is_geometry:
        return pa.field(column.name, column.type)
    details = {} if column.crs is None else {"crs": json.loads(column.crs), "crs_type": "projjson"}
    metadata = {"ARROW:extension:name": "geoarrow.wkb", "ARROW:extension:metadata": json.dumps(details)}
    return pa.field(column.name, column.type, metadata=metadata)
