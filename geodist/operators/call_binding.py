"""Checks a call of an ST_ function: picks the overload, reads its constants and finds the result's CRS."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

import pyarrow as pa

from geodist.errors import GeodistError
from geodist.geometry.antimeridian import is_geographic
from geodist.geometry.crs import Crs, crs_name, parse_crs, require_same_crs
from geodist.geometry.extents import extent_of
from geodist.geometry.functions import FUNCTIONS
from geodist.geometry.reprojection import transformer
from geodist.geometry.schema import Column
from geodist.geometry.signatures import (
    ARROW_TYPES,
    BYTES,
    CRS,
    DISTANCE,
    GEOMETRIES,
    GEOMETRY,
    INTEGER,
    NUMBER,
    OFFSET,
    TEXT,
    Function,
    Parameter,
    Space,
)
from geodist.geometry.units import is_lonlat, parse_distance, unit_distance
from geodist.operators.batch import Batch
from geodist.operators.calls import AsGeometry, Call, Relabelled
from geodist.operators.expressions import Constant, Expression, Reference
from geodist.partitioning.keys import kind_of

_MOST_DEGREES = 400  # A shape in degrees may well reach past a pole, or past longitude 360.
_KEY_KINDS = {INTEGER: (NUMBER,), **dict.fromkeys([DISTANCE, OFFSET, CRS], (NUMBER, TEXT))}


def bind_call(name: str, arguments: Sequence[Expression], text: str) -> Expression:
    overloads = FUNCTIONS.get(name.lower()) or _refuse_unknown(name)
    number = next((i for i, function in enumerate(overloads) if _fits(function, arguments)), None)
    if number is None:
        takes = " or ".join(function.spelled(lambda parameter: parameter.shown_kind) for function in overloads)
        given = ", ".join("geometry" if a.result.is_geometry else str(a.result.type) for a in arguments)
        raise GeodistError(f"{overloads[0].name} takes {takes}, not ({given}).")
    function = overloads[number]
    pairs = [(p, _read_as(p, argument)) for p, argument in zip(function.parameters, arguments, strict=False)]
    crs = result_crs = shared_crs([argument for _, argument in pairs])
    for _, argument in pairs:
        check_adopted_crs(argument, crs)

    settings: dict[int, Any] = {}
    inputs: dict[str, Expression] = {}
    for position, (parameter, argument) in enumerate(pairs):
        is_distance = parameter.kind in (DISTANCE, OFFSET)
        if is_distance and not _is_null(argument):
            settings[position] = _distance(function, parameter, argument, crs)
        elif parameter.is_constant:
            settings[position] = _setting(function, parameter, argument)
            result_crs = settings[position] if parameter.kind == CRS else result_crs
        if not parameter.is_constant and not (is_distance and isinstance(argument, Constant)):
            inputs[str(position)] = argument

    if function.space == Space.LONLAT:
        result_crs = parse_crs(4326)
    is_geometry = function.result == GEOMETRY
    result = Column(text, ARROW_TYPES[function.result], is_geometry, result_crs if is_geometry else None)
    if any(_is_null(argument) for _, argument in pairs) and not function.skips_nulls:
        return Constant(result, pa.nulls(1, result.type))
    if function.implementation is None:
        return (Relabelled if inputs["0"].result.is_geometry else AsGeometry)(result, inputs)
    return Call(result, inputs, name.lower(), number, settings, _keywords(function, crs, result_crs))


def bind_cast(value: Expression, to_geography: bool, text: str) -> Expression:
    """Geometry stays as it is, and so keeps its index. Measures on longitude and latitude are in metres already."""
    if not value.result.is_geometry:
        reader = "ST_GeomFromWKB" if kind_of(value.result.type) == BYTES else "ST_GeomFromText"
        value = bind_call(reader, [value], text)
    if not to_geography or is_lonlat(crs := value.result.crs):
        return value
    if crs is not None:
        raise GeodistError(f"GEOGRAPHY is in longitude and latitude, and {crs_name(crs)} is not. Use ST_Transform.")
    return Relabelled(replace(value.result, name=text, crs=parse_crs(4326)), {"0": value})


def folded(expression: Expression) -> Expression:
    return expression if expression.names else Constant(expression.result, expression.evaluate(Batch(1, {})).array())


def shared_crs(expressions: Sequence[Expression]) -> Crs:
    """Geometry that an expression makes or is given has no CRS of its own, and takes on that of the rest."""
    known = [e.result for e in expressions if e.result.crs or (e.result.is_geometry and isinstance(e, Reference))]
    for other in known[1:]:
        require_same_crs(known[0].crs, other.crs, repr(known[0].name), repr(other.name))
    return known[0].crs if known else None


def is_list_of_bytes(kind: pa.DataType) -> bool:
    return (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and kind_of(kind.value_type) == "bytes"


def check_adopted_crs(argument: Expression, crs: Crs) -> None:
    """A buffer of 1000 around a point without a CRS would be one of 1000 degrees."""
    is_adopting = isinstance(argument, Constant) and argument.result.is_geometry and argument.result.crs is None
    extent = extent_of(argument.evaluate(Batch(1, {})).boxes()) if is_adopting and is_geographic(crs) else None
    if extent and max(map(abs, extent)) > _MOST_DEGREES:
        raise GeodistError(
            f"{argument.result.name[:200]!r} has no CRS, and its coordinates cannot be in {crs_name(crs)}. Declare its "
            "CRS first, as in ST_Buffer(ST_Point(x, y, 4326), '500 m') or ST_Transform(ST_Point(x, y, 25832), 4326)."
        )


def _refuse_unknown(name: str) -> list[Function]:
    names = {known.lower(): known for each in FUNCTIONS.values() for f in each for known in f.names.split()}
    hint = "".join(f" Did you mean {names[guess]!r}?" for guess in get_close_matches(name.lower(), names, n=1))
    raise GeodistError(f"Unknown function {name!r}.{hint} The ST_ functions are listed in docs/functions.md.")


def _is_null(argument: Expression) -> bool:
    return pa.types.is_null(argument.result.type) or (isinstance(argument, Constant) and argument.value.null_count == 1)


def _fits(function: Function, arguments: Sequence[Expression]) -> bool:
    least = sum(not parameter.is_optional for parameter in function.parameters)
    return least <= len(arguments) <= len(function.parameters) and all(map(_accepts, function.parameters, arguments))


def _accepts(parameter: Parameter, argument: Expression) -> bool:
    kind, given = parameter.shown_kind, argument.result
    if _is_null(argument):
        return True
    if kind == GEOMETRY:
        return given.is_geometry or kind_of(given.type) == TEXT
    if kind == GEOMETRIES:
        return is_list_of_bytes(given.type)
    return kind_of(given.type) in _KEY_KINDS.get(kind, (kind,))


def _read_as(parameter: Parameter, argument: Expression) -> Expression:
    """Text that stands for a geometry is WKT."""
    if parameter.shown_kind == GEOMETRY and not argument.result.is_geometry:
        return folded(bind_call("ST_GeomFromText", [argument], argument.result.name))
    return argument


def _value(constant: Constant) -> Any:
    value = constant.value[0].as_py()
    return float(value) if isinstance(value, Decimal) else value


def _setting(function: Function, parameter: Parameter, argument: Expression) -> Any:
    if not isinstance(argument, Constant):
        raise GeodistError(f"The {parameter.name} of {function.name} must be a constant, not {argument.result.name!r}.")
    value = _value(argument)
    if parameter.kind == CRS:
        return parse_crs(value or None)
    if parameter.kind == INTEGER and isinstance(value, float) and not value.is_integer():
        raise GeodistError(f"The {parameter.name} of {function.name} must be a whole number, not {value}.")
    return value and {INTEGER: int, NUMBER: float}.get(parameter.kind, type(value))(value)


def _distance(function: Function, parameter: Parameter, argument: Expression, crs: Crs) -> Any:
    """The distance itself if it is constant, and otherwise the unit of its numbers."""
    what = f"{parameter.name} of {function.name}"
    if isinstance(argument, Constant):
        distance = parse_distance(_value(argument), crs, parameter.name, parameter.kind == OFFSET)
    elif kind_of(argument.result.type) == TEXT:
        raise GeodistError(f"The {what} is one text, such as '500 m', or a number for each row.")
    else:
        distance = unit_distance(None, crs)
    if distance.on_globe and parameter.is_planar:
        raise GeodistError(
            f"The {what} cannot be in metres, since {crs_name(crs)} is in longitude and latitude. "
            "Give degrees, as in '0.001 deg', or use ST_Transform first."
        )
    return distance


def _keywords(function: Function, crs: Crs, result_crs: Crs) -> dict[str, Any]:
    if function.space == Space.PLANE and is_lonlat(crs):
        raise GeodistError(
            f"{function.name} measures only in the plane, and {crs_name(crs)} is in longitude and latitude. "
            "Use ST_Transform or table.to_crs first."
        )
    if function.space == Space.KNOWN:
        transformer(crs, result_crs)
    if function.space == Space.MEASURED:
        return {"on_globe": is_lonlat(crs)}
    return {"crs": crs} if function.space in (Space.NAMED, Space.KNOWN) else {}
