"""The ST_ functions. One table gives each one's arguments, result and implementation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from geodist.geometry.cut import repaired
from geodist.geometry.predicates import PREDICATES
from geodist.geometry.wkb import WKB, Objects

# How an implementation gets an argument: as shapely objects, as the column's flat boxes, or as a numpy array.
GEOMETRY, BOXES, NUMBER, INTEGER, TEXT, BYTES = "geometry", "boxes", "number", "integer", "text", "bytes"
ARROW_TYPES = {
    GEOMETRY: WKB,
    NUMBER: pa.float64(),
    INTEGER: pa.int64(),
    TEXT: pa.large_string(),
    BYTES: pa.large_binary(),
    "boolean": pa.bool_(),
}
_TYPE_NAMES = np.array(
    [f"ST_{name}" for name in ("Point", "LineString", "LineString", "Polygon", "MultiPoint", "MultiLineString")]
    + ["ST_MultiPolygon", "ST_GeometryCollection"]
)


@dataclass(frozen=True)
class Function:
    """A null argument gives null, and so does a result of NaN."""

    name: str
    arguments: tuple[str, ...]
    result: str
    implementation: Callable[..., Any]


def _side(side: int, boxes: Any) -> Any:
    return boxes[side]


def _coordinate(axis: str, shapes: Objects) -> Any:
    """NaN for all but points that have this coordinate."""
    return getattr(shapely, f"get_{axis}")(np.where(shapely.is_empty(shapes), np.array(None), shapes))


def _line(start: Objects, end: Objects) -> Objects:
    ends = np.stack([np.c_[_coordinate("x", points), _coordinate("y", points)] for points in (start, end)], axis=1)
    if np.isnan(ends).any():
        raise ValueError("ST_MakeLine takes two points that are not empty")
    return np.asarray(shapely.linestrings(ends))


def _intersection(a: Objects, b: Objects) -> Objects:
    """An invalid geometry is repaired for the operation, as GEOS would refuse it."""
    return np.asarray(shapely.intersection(repaired(a)[0], repaired(b)[0]))


_ONE, _TWO = (GEOMETRY,), (GEOMETRY, GEOMETRY)
_TABLE = [
    *(Function(f"ST_{axis.upper()}", _ONE, NUMBER, partial(_coordinate, axis)) for axis in "xyzm"),
    *(Function(f"ST_{s}", (BOXES,), NUMBER, partial(_side, i)) for i, s in enumerate(["XMin", "YMin", "XMax", "YMax"])),
    Function("ST_GeometryType", _ONE, TEXT, lambda shapes: _TYPE_NAMES[shapely.get_type_id(shapes)]),
    Function("ST_Dimension", _ONE, INTEGER, shapely.get_dimensions),
    Function("ST_NPoints", _ONE, INTEGER, shapely.get_num_coordinates),
    Function("ST_NumGeometries", _ONE, INTEGER, shapely.get_num_geometries),
    Function("ST_IsEmpty", _ONE, "boolean", shapely.is_empty),
    Function("ST_IsValid", _ONE, "boolean", shapely.is_valid),
    Function("ST_IsClosed", _ONE, "boolean", shapely.is_closed),
    Function("ST_StartPoint", _ONE, GEOMETRY, lambda shapes: shapely.get_point(shapes, 0)),
    Function("ST_EndPoint", _ONE, GEOMETRY, lambda shapes: shapely.get_point(shapes, -1)),
    Function("ST_AsText", _ONE, TEXT, partial(shapely.to_wkt, rounding_precision=-1)),
    Function("ST_AsBinary", _ONE, BYTES, partial(shapely.to_wkb, flavor="iso")),
    Function("ST_Point", (NUMBER, NUMBER), GEOMETRY, shapely.points),
    Function("ST_MakePoint", (NUMBER, NUMBER), GEOMETRY, shapely.points),
    Function("ST_MakeLine", _TWO, GEOMETRY, _line),
    Function("ST_MakeEnvelope", (NUMBER,) * 4, GEOMETRY, shapely.box),
    Function("ST_GeomFromText", (TEXT,), GEOMETRY, shapely.from_wkt),
    Function("ST_Envelope", _ONE, GEOMETRY, shapely.envelope),
    Function("ST_Centroid", _ONE, GEOMETRY, shapely.centroid),
    Function("ST_Intersection", _TWO, GEOMETRY, _intersection),
    *(
        Function("ST_" + predicate.title().replace("_", ""), _TWO, "boolean", getattr(shapely, predicate))
        for predicate in (*PREDICATES, "disjoint")
    ),
    # These two only check and label their first argument, so they have nothing to compute.
    Function("ST_GeomFromWKB", (BYTES,), GEOMETRY, np.asarray),
    Function("ST_SetSRID", (GEOMETRY, INTEGER), GEOMETRY, np.asarray),
]
FUNCTIONS = {function.name.lower(): function for function in _TABLE}
