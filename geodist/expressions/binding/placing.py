"""What an expression's geometry means where its CRS is not yet known, or where it is geography."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa

from geodist.batches import measuring
from geodist.batches.batch import Batch, Values
from geodist.errors import GeodistError, explained
from geodist.expressions.calls import Call
from geodist.expressions.nodes import Computed, Constant, Expression
from geodist.geometry.crs import Crs, crs_name, epsg_code, goes_with, parse_crs
from geodist.geometry.functions.registry import FUNCTIONS
from geodist.geometry.functions.signatures import DISTANCE, OFFSET, Function, Parameter
from geodist.geometry.globe import geography
from geodist.geometry.globe.antimeridian import is_geographic, may_wrap
from geodist.geometry.schema import Column
from geodist.geometry.stated import stated_names
from geodist.geometry.units import Distance, is_lonlat


class _Marked(Column):
    """The mark goes with the column through a query's steps. It is no part of its type, and is not stored."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and marked(self, Column) == marked(other, Column)

    __hash__ = Column.__hash__


class Geography(_Marked):
    """It was cast to GEOGRAPHY, so a bare distance beside it is in metres, and other geometry is geography too."""


class Unitless(_Marked):
    """It has no CRS, and a bare distance has shaped it. On longitude and latitude, that must not become degrees."""


def marked(column: Column, kind: type[Column]) -> Column:
    return kind(**{field.name: getattr(column, field.name) for field in fields(Column)})


def inheriting(result: Column, sources: Sequence[Expression]) -> Column:
    """A column that is made of the geometry of these sources."""
    kinds = {type(source.result) for source in sources}
    if Unitless in kinds and result.crs is None:
        return marked(result, Unitless)
    return marked(result, Geography) if Geography in kinds and is_geographic(result.crs) else result


@dataclass(frozen=True, eq=False)
class Folded(Constant):
    """A constant that remembers how it was made, in case that must be done in another way."""

    source: Expression


def folded(expression: Expression) -> Expression:
    if expression.names or isinstance(expression, Constant):
        return expression
    return Folded(expression.result, expression.evaluate(Batch(1, {})).array(), expression)


@dataclass(frozen=True, eq=False)
class Geodesic(Computed):
    """Its one input as geography. Where no edge is long, it stays in its block, and so keeps its index."""

    def evaluate(self, batch: Batch) -> Values:
        values = measuring.checked(self.inputs["0"].evaluate(batch))
        boxes = values.block.boxes
        with explained(self.problem, ValueError):
            return measuring.mended(
                values, "geodesic", lambda: geography.may_bend(boxes(values.name)), geography.straightened
            )[0]


def as_given(expression: Expression) -> Expression:
    """Geography with the vertices that it had before the cast, where those are still at hand."""
    source = expression.source if isinstance(expression, Folded) else expression
    return source.inputs["0"] if isinstance(source, Geodesic) else expression


@dataclass(frozen=True, eq=False)
class Stated(Computed):
    """Text or bytes from a column, none of which may state another CRS than the one that its geometry gets."""

    crs: Crs

    def evaluate(self, batch: Batch) -> Values:
        block, name, rows = values = self.inputs["0"].evaluate(batch)

        def strangers(names: list[str]) -> list[Crs]:
            return [crs for crs in map(parse_crs, names) if not goes_with(crs, self.crs)]

        in_block = block.derive(("stated", name), lambda: _distinct_names(block.column(name)))
        if in_block and (found := strangers(in_block if rows is None else _distinct_names(values.array()))):
            raise GeodistError(
                f"A row of {self.result.name[:200]!r} states {crs_name(found[0])}, but its geometry would have "
                f"{crs_name(self.crs)}. A column's CRS must be known before its rows are read, so name it, as in "
                f"ST_SetSRID(ST_GeomFromWKB(bytes), {epsg_code(found[0]) or crs_name(found[0])!r})."
            )
        return values


@dataclass(frozen=True, eq=False)
class StatedSrid(Computed):
    """The EPSG code that each row of text or bytes states, or else that of a default."""

    crs: Crs

    def evaluate(self, batch: Batch) -> Values:
        values = self.inputs["0"].evaluate(batch).array()
        names = stated_names(values).dictionary_encode(null_encoding="encode")
        codes = [epsg_code(parse_crs(name) or self.crs) for name in names.dictionary.to_pylist()]
        return Values.of(pa.array(np.array(codes, np.int64)[names.indices], mask=np.asarray(values.is_null())))


def _distinct_names(values: pa.Array) -> list[str]:
    return list(stated_names(values).drop_null().unique().to_pylist())


def unchecked(expression: Expression) -> Expression:
    """For a use in which it does not matter what CRS the rows state."""
    if isinstance(expression, Stated):
        return expression.inputs["0"]
    return _with_inputs(expression, unchecked) if expression.result.crs is None else expression


def adopted(expression: Expression, crs: Crs) -> Expression:
    """Geometry that has no CRS, as it is meant beside this one. A bare distance in it becomes metres on the globe."""
    if crs is None or expression.result.crs is not None:
        return expression
    if isinstance(expression, Stated):
        return replace(expression, inputs={"0": adopted(expression.inputs["0"], crs)}, crs=crs)
    expression = _with_inputs(expression, lambda input: adopted(input, crs))
    if not is_geographic(crs):
        return expression
    if isinstance(expression, Folded) and (isinstance(expression.result, Unitless) or _is_wide(expression)):
        return folded(adopted(expression.source, crs))
    if isinstance(expression, Call) and expression.result.is_geometry:
        return _on_lonlat(expression, crs)
    if not isinstance(expression.result, Unitless):
        return expression
    if not isinstance(expression, Computed):
        raise unplaced(expression.result, crs)
    return replace(expression, result=marked(expression.result, Column))


def _is_wide(constant: Constant) -> bool:
    """On the globe, a box or a hull of this width needs more vertices to stay on its side of the antimeridian."""
    return constant.result.is_geometry and bool(may_wrap(constant.evaluate(Batch(1, {})).boxes()).any())


def _on_lonlat(call: Call, crs: Crs) -> Call:
    function, settings = FUNCTIONS[call.function][call.overload], dict(call.settings)
    for position, parameter in enumerate(function.parameters):
        if parameter.kind in (DISTANCE, OFFSET) and position in settings:
            settings[position] = _in_metres(
                function, parameter, settings[position], str(position) not in call.inputs, crs
            )
    keywords = {name: crs if name == "crs" else value for name, value in call.keywords.items()}
    return replace(call, result=replace(marked(call.result, Column), crs=crs), settings=settings, keywords=keywords)


def unplaced(column: Column, crs: Crs) -> GeodistError:
    return GeodistError(
        f"{column.name[:200]!r} has no CRS, so the distance that shaped it would count as degrees in {crs_name(crs)}. "
        "Declare the CRS before that step, as in ST_Buffer(ST_Point(x, y, 4326), '500 m')."
    )


def _in_metres(function: Function, parameter: Parameter, distance: Distance, is_constant: bool, crs: Crs) -> Distance:
    """A number below 1 is as likely to be meant as degrees, and some functions take nothing else."""
    if is_constant and distance.amount == 0:
        return distance
    if parameter.is_planar or abs(distance.amount) < 1:
        amount = f"{distance.amount:g}" if is_constant else "0.01"
        units = f"'{amount} deg'" if parameter.is_planar else f"'{amount} m' or '{amount} deg'"
        raise GeodistError(
            f"The {parameter.name} of {function.name} needs a unit, since the result meets {crs_name(crs)}. Give "
            f"{units}, and declare the CRS of the geometry first, as in ST_Point(x, y, 4326)."
        )
    return distance._replace(on_globe=is_lonlat(crs))


def _with_inputs(expression: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """Changes the inputs that geometry is made of. A number that was measured from other geometry is not one."""
    if not isinstance(expression, Computed):
        return expression
    inputs = {
        alias: change(input) if isinstance(input, Stated) or holds_geometry(input.result) else input
        for alias, input in expression.inputs.items()
    }
    return expression if inputs == expression.inputs else replace(expression, inputs=inputs)


def holds_geometry(column: Column) -> bool:
    """A list of bytes may be one of geometries."""
    is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    return (
        column.is_geometry
        or isinstance(column, Unitless)
        or (is_list and pa.types.is_large_binary(column.type.value_type))
    )
