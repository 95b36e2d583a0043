"""Checks a call of an ST_ function: picks the overload, reads its constants and finds the result's CRS."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

import pyarrow as pa

from geodist.batches.batch import Batch
from geodist.errors import GeodistError
from geodist.expressions.binding.placing import (
    Geodesic,
    Geography,
    Stated,
    StatedSrid,
    Unitless,
    adopted,
    as_given,
    folded,
    inheriting,
    marked,
    unchecked,
    unplaced,
)
from geodist.expressions.calls import AsGeometry, Call, Relabelled
from geodist.expressions.nodes import Constant, Expression, Reference, Sql
from geodist.geometry.crs import Crs, crs_name, parse_crs, require_same_crs
from geodist.geometry.extents import extent_of
from geodist.geometry.functions.registry import BY_VERTICES, FUNCTIONS
from geodist.geometry.functions.signatures import (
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
from geodist.geometry.globe.antimeridian import is_geographic
from geodist.geometry.globe.geography import TOUCHING
from geodist.geometry.reprojection import transformer
from geodist.geometry.schema import Column
from geodist.geometry.stated import stated_names
from geodist.geometry.units import Distance, is_lonlat, parse_distance, unit_distance
from geodist.partitioning.keys import kind_of

_MOST_DEGREES = 400  # A shape in degrees may well reach past a pole, or past longitude 360.
_WRITERS = ("ST_AsText", "ST_AsBinary", "ST_AsGeoJSON")  # What they give may be read again.
_KEY_KINDS = {INTEGER: (NUMBER,), **dict.fromkeys([DISTANCE, OFFSET, CRS], (NUMBER, TEXT))}


def bind_call(name: str, arguments: Sequence[Expression], text: str) -> Expression:
    overloads = FUNCTIONS.get(name.lower()) or _refuse_unknown(name)
    number = next((i for i, function in enumerate(overloads) if _fits(function, arguments)), None)
    if number is None:
        takes = " or ".join(function.spelled(lambda parameter: parameter.shown_kind) for function in overloads)
        kinds = ", ".join("geometry" if a.result.is_geometry else str(a.result.type) for a in arguments)
        raise GeodistError(f"{overloads[0].name} takes {takes}, not ({kinds}).")
    function = overloads[number]
    pairs = [(p, _read_as(p, argument)) for p, argument in zip(function.parameters, arguments, strict=False)]
    if function.name == "ST_DistanceSphere":
        pairs = [(parameter, as_geography(argument)) for parameter, argument in pairs]
    given, crs = _placed(function, pairs)
    is_geography = any(isinstance(argument.result, Geography) for argument in given)
    if is_geography and function.name in ("ST_Intersects", "ST_Disjoint"):
        return _touching(function, given, text)
    if is_geography:
        by_vertices = function.name in BY_VERTICES or function.on_geography
        given = [as_given(a) if by_vertices else as_geography(a) if a.result.is_geometry else a for a in given]

    settings: dict[int, Any] = {}
    inputs: dict[str, Expression] = {}
    result_crs = crs
    for position, (parameter, argument) in enumerate(zip(function.parameters, given, strict=False)):
        is_distance = parameter.kind in (DISTANCE, OFFSET)
        if is_distance and not _is_null(argument):
            settings[position] = _distance(function, parameter, argument, crs, is_geography)
        elif parameter.is_constant:
            settings[position] = _setting(function, parameter, argument)
            result_crs = settings[position] if parameter.kind == CRS else result_crs
        if not parameter.is_constant and not (is_distance and isinstance(argument, Constant)):
            inputs[str(position)] = argument
    if function.reads_crs and len(given) == 1:
        inputs["0"], result_crs = _stating(given[0], parse_crs(4326) if function.space == Space.LONLAT else None)

    result = Column(text, ARROW_TYPES[function.result])
    if function.result == GEOMETRY:
        result = inheriting(replace(result, is_geometry=True, crs=result_crs), given)
        if result_crs is None and any(isinstance(each, Distance) and each.amount for each in settings.values()):
            result = marked(result, Unitless)
    elif function.name in _WRITERS and isinstance(given[0].result, Unitless):
        result = marked(result, Unitless)
    if any(map(_is_null, given)) and not function.skips_nulls:
        return Constant(marked(result, Column), pa.nulls(1, result.type))
    if function.name == "ST_SRID" and (stated := _stated_input(pairs[0][1])):
        return StatedSrid(result, stated.inputs, stated.crs)
    if function.implementation is None:
        return (Relabelled if inputs["0"].result.is_geometry else AsGeometry)(result, inputs)
    call = Call(result, inputs, name.lower(), number, settings, _keywords(function, crs, result_crs), is_geography)
    if is_geography and function.on_geography and function.result == GEOMETRY:
        return as_geography(replace(call, result=marked(result, Column)))
    return call


def bind_cast(value: Expression, to_geography: bool, text: str) -> Expression:
    if not value.result.is_geometry:
        reader = "ST_GeomFromWKB" if kind_of(value.result.type) == BYTES else "ST_GeomFromText"
        value = bind_call(reader, [value], text)
    if to_geography:
        return as_geography(value, text)
    if isinstance((value := as_given(value)).result, Geography):
        return Relabelled(marked(value.result, Column), {"0": value})
    return value


def as_geography(value: Expression, text: str | None = None) -> Expression:
    if isinstance(value.result, Geography):
        return value
    if not is_lonlat(crs := value.result.crs or parse_crs(4326)):
        raise GeodistError(f"GEOGRAPHY is in longitude and latitude, and {crs_name(crs)} is not. Use ST_Transform.")
    result = replace(value.result, name=text or value.result.name, crs=crs)
    value = value if value.result.crs else Relabelled(marked(result, Column), {"0": adopted(value, crs)})
    return folded(Geodesic(marked(result, Geography), {"0": value}))


def shared_crs(expressions: Sequence[Expression]) -> Crs:
    """Geometry that an expression makes or is given has no CRS of its own, and takes on that of the rest."""
    known = [e.result for e in expressions if e.result.crs or (e.result.is_geometry and isinstance(e, Reference))]
    crs = next((column.crs for column in known if column.crs), None)
    for column in known:
        if isinstance(column, Unitless) and is_geographic(crs):
            raise unplaced(column, crs)
    for other in known[1:]:
        require_same_crs(known[0].crs, other.crs, repr(known[0].name), repr(other.name))
    return crs


def placed_together(inputs: Mapping[str, Expression]) -> dict[str, Expression]:
    """The geometries among the inputs of one piece of SQL, as they are meant beside each other."""
    shapes = {alias: input for alias, input in inputs.items() if input.result.is_geometry}
    if any(isinstance(shape.result, Geography) for shape in shapes.values()):
        return {alias: as_geography(shape) for alias, shape in shapes.items()}
    crs = next((shape.result.crs for shape in shapes.values() if shape.result.crs), None)
    return {alias: adopted(shape, crs) for alias, shape in shapes.items()}


def _placed(function: Function, pairs: Sequence[tuple[Parameter, Expression]]) -> tuple[list[Expression], Crs]:
    """The arguments as they are meant under the CRS that they share, or that the call declares for them."""
    given = [argument for _, argument in pairs]
    crs = shared_crs(given)
    declared = [(p, argument) for p, argument in pairs if p.kind == CRS]
    if declared and (function.name == "ST_SetSRID" or len(declared) == 2):
        if stated := _stated_input(given[0]):
            given[0] = replace(given[0], inputs=stated.inputs)  # type: ignore[call-arg]
        return [adopted(argument, _setting(function, *declared[0])) for argument in given], crs
    is_measure = function.space != Space.ANY or any(parameter.kind == DISTANCE for parameter, _ in pairs)
    if crs is None and function.result != GEOMETRY and not is_measure:
        return list(map(unchecked, given)), None
    for argument in given:
        check_adopted_crs(argument, crs)
    return [adopted(argument, crs) for argument in given], crs


def _stating(source: Expression, default: Crs) -> tuple[Expression, Crs]:
    """A constant is asked for its CRS now. The rows of a column can only be checked as they are read."""
    if _is_null(source):
        return source, default
    if isinstance(source, Constant):
        return source, parse_crs(stated_names(source.value)[0].as_py()) or default
    return Stated(source.result, {"0": source}, default), default


def _stated_input(geometry: Expression) -> Stated | None:
    """If it is read straight from a column of text or bytes."""
    source = geometry.inputs.get("0") if isinstance(geometry, Call | AsGeometry) else None
    return source if isinstance(source, Stated) else None


def _touching(function: Function, shapes: Sequence[Expression], text: str) -> Expression:
    """Geography also meets at a pole, and at the two sides of the antimeridian."""
    reach = Constant(Column("distance", pa.float64()), pa.array([TOUCHING.amount]))
    near = bind_call("ST_DWithin", [*shapes, reach], text)
    if function.name == "ST_Intersects":
        return near
    return Sql(near.result, {"near": near}, "NOT near", {})


def is_list_of_bytes(kind: pa.DataType) -> bool:
    return (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and kind_of(kind.value_type) == "bytes"


def check_adopted_crs(argument: Expression, crs: Crs) -> None:
    """Projected coordinates without their CRS would count as degrees."""
    if isinstance(argument.result, Unitless):  # It will be made again, in metres.
        return
    is_adopting = isinstance(argument, Constant) and argument.result.is_geometry and argument.result.crs is None
    extent = extent_of(argument.evaluate(Batch(1, {})).boxes()) if is_adopting and is_geographic(crs) else None
    if extent and max(map(abs, extent)) > _MOST_DEGREES:
        raise GeodistError(
            f"{argument.result.name[:200]!r} has no CRS, and its coordinates cannot be in {crs_name(crs)}. Declare its "
            "CRS first, as in ST_Transform(ST_Point(x, y, 25832), 4326)."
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


def _distance(function: Function, parameter: Parameter, argument: Expression, crs: Crs, is_geography: bool) -> Any:
    """The distance itself if it is constant, and otherwise the unit of its numbers."""
    what = f"{parameter.name} of {function.name}"
    if isinstance(argument, Constant):
        distance = parse_distance(_value(argument), crs, parameter.name, parameter.kind == OFFSET, is_geography)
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
    return {"crs": crs or result_crs} if function.space in (Space.NAMED, Space.KNOWN) else {}
