"""Turns a predicate against a constant geometry into a filter that passes over the slots which lie elsewhere.

Filter(ST_Contains(area, geometry), rows)  ->  GeometryFilter(area, "within", rows)
"""

from dataclasses import replace

from geodist.expressions.binding.placing import Geodesic
from geodist.expressions.calls import Call
from geodist.expressions.nodes import Constant, Expression, Reference
from geodist.geometry.extents import extent_of
from geodist.geometry.joins.predicates import PREDICATES, converse
from geodist.geometry.wkb import survey
from geodist.logical.nodes import Filter, GeometryFilter, Node, Project
from geodist.logical.spatial_nodes import CastToGeography

ST_PREDICATES = {"st_" + predicate.replace("_", ""): predicate for predicate in PREDICATES}


def index_geometry(node: Node) -> Node:
    if not isinstance(node, Filter) or not (found := spatial_test(node)):
        return node
    shape, predicate, wkb = found
    is_exact = predicate in PREDICATES  # All but the converse of contains_properly.

    def indexed(rows: Node) -> Node:
        if isinstance(rows, Filter):
            return replace(rows, input=indexed(rows.input))
        return GeometryFilter(rows, wkb, predicate if is_exact else "within")

    if isinstance(shape, Reference):
        rows = Project.using(node.input, shape.result.name, indexed)
    else:
        schema, name = node.schema, f"{node.free_prefix}shape"
        cast = shape.inputs["0"] if isinstance(shape, Geodesic) else None
        kind = CastToGeography if isinstance(cast, Reference) and cast.result.name == schema.geometry else Project
        rows = Project(indexed(kind.adding(node.input, {name: shape}, name)), node.references(), schema.geometry)
    return rows if is_exact else replace(node, input=rows)


def spatial_test(node: Filter) -> tuple[Expression, str, bytes] | None:
    """As `shape predicate constant`."""
    call = node.condition.expression
    if not isinstance(call, Call) or not (predicate := ST_PREDICATES.get(call.function)):
        return None
    shape, other = call.inputs.values()
    if isinstance(shape, Constant):
        shape, other, predicate = other, shape, converse(predicate)
    if not isinstance(other, Constant):
        return None
    if predicate == "equals" and extent_of(survey(other.value).boxes) is None:
        return None  # Empty geometries are equal, and no index holds them.
    return shape, predicate, other.value[0].as_py()
