"""GeoParquet 1.1's description of geometry columns, for slot files and exports."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from geodist.geometry.extents import Extent, extent_of, union
from geodist.geometry.schema import Schema
from geodist.geometry.type_names import has_measures, type_names
from geodist.kernels.index.boxes import Boxes
from geodist.kernels.wkb import Survey


@dataclass
class Seen:
    """What a geometry column holds."""

    types: set[str] = field(default_factory=set)
    extent: Extent = None

    @classmethod
    def of(cls, found: Survey) -> Self:
        return cls(type_names(found), extent_of(found.boxes))

    def add(self, other: "Seen") -> None:
        self.types |= other.types
        self.extent = union([self.extent, other.extent])


def geo_metadata(schema: Schema, seen: Mapping[str, Seen], box_column: str | None = None) -> dict[str, str]:
    columns: dict[str, dict[str, Any]] = {}
    for name, found in seen.items():
        crs = schema[name].crs
        columns[name] = {
            "encoding": "WKB",
            "geometry_types": [] if has_measures(found.types) else sorted(found.types),  # 1.1 has no names for M.
            "crs": None if crs is None else json.loads(crs),
            **({"bbox": found.extent} if found.extent else {}),
        }
    if schema.geometry is not None and box_column is not None:
        columns[schema.geometry]["covering"] = {"bbox": {side: [box_column, side] for side in Boxes._fields}}
    primary = schema.geometry or next(iter(columns), None)
    return {"geo": json.dumps({"version": "1.1.0", "primary_column": primary, "columns": columns})} if columns else {}
