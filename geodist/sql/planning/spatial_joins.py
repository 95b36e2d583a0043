"""Plans spatial conditions as indexed joins and filters."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from math import isfinite
from typing import cast

import pyarrow as pa
from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions.binding.calls import check_adopted_crs
from geodist.expressions.binding.placing import Geodesic, Geography, Unitless, adopted, unchecked, unplaced
from geodist.expressions.nodes import Constant, Expression, Reference
from geodist.expressions.syntax import call, function_name
from geodist.geometry.crs import Crs, require_same_crs
from geodist.geometry.globe.antimeridian import is_geographic
from geodist.geometry.globe.geography import TOUCHING
from geodist.geometry.joins.nearest import MAX_K
from geodist.geometry.schema import Schema
from geodist.geometry.units import Distance, is_lonlat, parse_distance, unit_distance
from geodist.logical.nodes import Filter, Limit, Node, Project, Rows, Single, Sort
from geodist.logical.spatial_nodes import CastToGeography, NearestJoin, PredicateJoin
from geodist.operators.joins.spatial import Reach
from geodist.partitioning.base import whole_number
from geodist.partitioning.keys import kind_of
from geodist.sql.planning.spatial_conditions import Spatial, spatial
from geodist.sql.planning.steps import Equality, adding, bound, constant, filtered, result_of, value_of
from geodist.sql.query import Names, column, names_in
from geodist.sql.trees import case, compared

_SLACK = 1 + 1e-9  # A search for candidates must not lose a pair to rounding.


def near_constant(plan: Node, condition: exp.Expr, names: Names) -> Node | None:
    """A distance to a constant geometry is a join with that one row, which passes over the slots that lie elsewhere."""
    found = spatial(condition)
    if found is None or found.predicate not in ("dwithin", "intersects") or names_in(*found.options):
        return None
    found = found if names_in(found.first) else found.swapped()
    if not names_in(found.first) or names_in(found.second):
        return None
    is_geography = isinstance(result_of(found.first, plan), Geography)
    if found.predicate == "intersects" and not (is_geography or found.second.find(exp.Cast)):
        return None
    shape = constant(_as_geometry(found.second, plan))
    if not shape.result.is_geometry or shape.value.null_count or not can_index(found, plan):
        return None
    if is_geography or isinstance(shape.result, Geography):
        found = _on_the_globe(found)
        shape = constant(found.second)
    if found.predicate != "dwithin":
        return None
    rows = _activated(plan, found.first, shape.result.crs, found.predicate, names)
    crs = rows.schema.crs
    require_same_crs(crs, shape.result.crs or crs, "the table", "the geometry")
    check_adopted_crs(shape, crs)
    shape = cast(Constant, adopted(shape, crs))
    other = replace(shape.result, name=names.fresh("constant"), crs=crs)
    values = Rows(Schema((other,), other.name), pa.table({other.name: shape.value}))
    near = found._replace(first=column(rows.geometry), second=column(other.name))
    rows = predicate_join(rows, values, "semi", near, (), names)
    return rows if found.is_exact else filtered(rows, condition)


def can_index(found: Spatial, left: Node) -> bool:
    """A distance must be a constant that some pair can meet, or a number from the left side."""
    if found.predicate != "dwithin" or not found.options:
        return True
    [distance] = found.options
    if used := names_in(distance):
        return used <= set(left.schema.names) and kind_of(result_of(distance, left).type) == "number"
    value = value_of(distance)
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    return isfinite(value) and value >= 0 if is_number else found.is_exact and isinstance(value, str)


def predicate_join(left: Node, right: Node, how: str, found: Spatial, equal: Sequence[Equality], names: Names) -> Node:
    left, right, found, keys = _prepared(left, right, found, equal, names)
    reach, crs = None, left.schema.crs
    if found.predicate == "dwithin" and not found.options:
        reach = Reach(Distance(0.0, False))
    elif found.predicate == "dwithin":
        [distance] = found.options
        one = unit_distance(None, crs)
        if names_in(distance):
            name, number = names.fresh("distance"), exp.cast(distance.copy(), "DOUBLE")
            usable = case((compared(exp.GTE, number, exp.Literal.number(0)), number))
            left = adding(left, {name: bound(usable, left)})
            reach = Reach(one if found.is_exact else one._replace(amount=_SLACK), name)
        else:
            value = value_of(distance)
            if found.is_exact:
                reach = Reach(parse_distance(value if isinstance(value, str) else float(value), crs))
            else:
                reach = Reach(one._replace(amount=float(value) * _SLACK))
    kept = None if how in ("semi", "anti") else right.geometry
    return PredicateJoin(
        left, right, how, None, right_geometry=kept, on_attribute=keys, predicate=found.predicate, reach=reach
    )


def nearest_join(left: Node, right: Node, how: str, found: Spatial, names: Names) -> tuple[Node, str | None]:
    """The join, and its column that ST_Distance of the two geometries would give, if it has one."""
    if len(found.options) > 2 or names_in(*found.options):
        raise GeodistError("ST_KNN takes two geometries, a constant k, and TRUE or FALSE for the spheroid.")
    options = [value_of(option) for option in found.options]
    k, on_globe = options[0] if options else 1, options[1] if len(options) > 1 else None
    if not isinstance(on_globe, bool | None):
        raise GeodistError(f"The fourth argument of ST_KNN is TRUE or FALSE, not {on_globe!r}.")
    left, right, _, _ = _prepared(left, right, found, (), names)
    has_pairs = how not in ("semi", "anti")
    distance = names.fresh("distance") if has_pairs and on_globe in (None, is_lonlat(left.schema.crs)) else None
    join = NearestJoin(
        left,
        right,
        how,
        None,
        right_geometry=right.geometry if has_pairs else None,
        k=whole_number("The k of ST_KNN", k, MAX_K),
        distance_col=distance,
        on_globe=on_globe,
    )
    return join, distance


def _prepared(
    left: Node, right: Node, found: Spatial, equal: Sequence[Equality], names: Names
) -> tuple[Node, Node, Spatial, tuple[str, ...]]:
    """Both sides with the right geometry active, and with the keys under the same names."""
    keys = {names.fresh("key"): pair for pair in equal}
    left, right = (
        adding(side, {name: bound(pair[i], side) for name, pair in keys.items()})
        for i, side in enumerate((left, right))
    )
    first, second = result_of(found.first, left), result_of(found.second, right)
    if isinstance(first, Geography) or isinstance(second, Geography):
        found = _on_the_globe(found)
    left = _activated(left, found.first, second.crs, found.predicate, names)
    return left, _activated(right, found.second, left.schema.crs, found.predicate, names), found, tuple(keys)


def _on_the_globe(found: Spatial) -> Spatial:
    """Beside geography all geometry is geography, a bare distance is in metres, and poles and seams join places."""
    first, second = (exp.cast(tree.copy(), "GEOGRAPHY") for tree in (found.first, found.second))
    found = found._replace(first=first, second=second)
    if found.predicate == "intersects" or (found.predicate == "dwithin" and not found.options):
        found = found._replace(predicate="dwithin", options=(exp.convert(TOUCHING.amount),))
    if found.predicate != "dwithin" or not found.is_exact or names_in(*found.options):
        return found
    value = value_of(found.options[0])
    return found if isinstance(value, str) else found._replace(options=(exp.convert(f"{float(value)} m"),))


def _as_geometry(tree: exp.Expr, plan: Node) -> exp.Expr:
    """As in any ST_ function, text is WKT."""
    is_text = not (function_name(tree) or "").startswith("st_") and kind_of(result_of(tree, plan).type) == "text"
    return call("ST_GeomFromText", tree) if is_text else tree


def _activated(plan: Node, tree: exp.Expr, other_crs: Crs, predicate: str, names: Names) -> Node:
    expression = bound(_as_geometry(tree, plan), plan)
    result = expression.result
    if not result.is_geometry:
        hint = " Read it with ST_GeomFromWKB." if kind_of(result.type) == "bytes" else ""
        raise GeodistError(f"A spatial predicate takes geometry, and {result.name!r} is {result.type}.{hint}")
    if isinstance(expression, Reference) and not (isinstance(result, Unitless) and is_geographic(other_crs)):
        return adding(plan, {}, result.name)
    if other_crs is None and predicate not in ("dwithin", "nearest"):
        expression = unchecked(expression)
    name = names.fresh("shape")
    if isinstance(expression, Geodesic) and isinstance(source := expression.inputs["0"], Reference):
        return CastToGeography.adding(adding(plan, {}, source.result.name), {name: expression}, name)
    return _placed(plan, expression, other_crs, name)


def _placed(plan: Node, shape: Expression, crs: Crs, name: str) -> Node:
    """Adds geometry that takes on the CRS of what it meets. If a subquery has buffered it, that is done again there."""
    if not isinstance(shape, Reference):
        shape = adopted(shape, crs)
        return adding(plan, {name: replace(shape, result=replace(shape.result, crs=shape.result.crs or crs))}, name)
    if isinstance(plan, Filter | Limit | Single | Sort):
        return adding(replace(plan, input=_placed(plan.input, shape, crs, name)), {}, name)
    if not isinstance(plan, Project):
        raise unplaced(shape.result, crs)
    below = _placed(plan.input, plan.outputs[shape.result.name], crs, name)
    return Project(below, {**plan.outputs, name: Reference(below.schema[name])}, name)
