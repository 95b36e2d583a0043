"""The casts that SQL makes unasked, where a step outside DuckDB has to make them too."""

from dataclasses import dataclass

import pyarrow as pa

from geodist.batches.batch import Batch, Values
from geodist.errors import GeodistError
from geodist.expressions import engine
from geodist.expressions.nodes import Computed, Expression, Sql
from geodist.geometry.schema import Column
from geodist.partitioning.keys import kind_of
from geodist.values.types import HUGEINT, NANOSECONDS, UUID, UUIDS, type_name


@dataclass(frozen=True, eq=False)
class Converted(Computed):
    """Its one input in another type. No value may change."""

    def evaluate(self, batch: Batch) -> Values:
        [input] = self.inputs.values()
        problem = f"Cannot stream or write the column {self.result.name!r} unless it is cast, such as to VARCHAR"
        return Values.of(engine.as_type(input.evaluate(batch).array(), self.result.type, problem))


def cast_to(expression: Expression, kind: pa.DataType) -> Expression:
    if expression.result.type == kind:
        return expression
    result = Column(expression.result.name, kind)
    if kind == NANOSECONDS and kind_of(expression.result.type) == "duration":
        return Converted(result, {"": expression})
    return Sql(result, {"given": expression}, f"CAST(given AS {engine.sql_type(kind)})", {})


def _for_long_numbers(*types: pa.DataType) -> pa.DataType | None:
    """Beyond 15 digits, a whole number can have another key in a decimal than in an integer."""
    if pa.uint64() in types and any(
        kind == HUGEINT or (pa.types.is_decimal(kind) and not kind.scale) for kind in types
    ):
        return HUGEINT
    scaled = [kind for kind in types if pa.types.is_decimal(kind) and kind.scale]
    if len(scaled) != 1 or scaled[0].precision - scaled[0].scale <= 15:
        return None
    return (
        None if any(pa.types.is_integer(t) and t.bit_width < 64 for t in types) else pa.decimal128(38, scaled[0].scale)
    )


def compared_type(left: Column, right: Column) -> pa.DataType | None:
    """The type in which `=` compares two columns. None if their keys are equal just when `=` holds."""
    types = left.type, right.type
    kinds = {kind_of(kind) for kind in types}
    if left.type == right.type or "null" in kinds:
        return None
    if len(kinds) == 1 and None not in kinds:
        if kinds == {"text"}:
            return UUID if sum(kind in UUIDS for kind in types) == 1 else None
        if len(floats := [kind for kind in types if pa.types.is_floating(kind)]) != 1:
            return None if floats else _for_long_numbers(*types)
        other, common = types[types[0] == floats[0]], floats[0] if floats[0] == pa.float64() else pa.float32()
        return None if pa.types.is_integer(other) and 2 * other.bit_width <= common.bit_width else common
    problem = (
        f"The keys {left.name!r} ({type_name(left.type)}) and {right.name!r} ({type_name(right.type)}) "
        "have incompatible types"
    )
    if "text" in kinds and (left.is_geometry or right.is_geometry):
        raise GeodistError(f"{problem}. Read the text with ST_GeomFromText first.")
    columns = dict(zip("ab", types, strict=True))
    engine.describe("SELECT a = b FROM rows", columns, {}, problem)
    if "text" in kinds:
        return next(kind for kind in types if kind_of(kind) != "text")
    try:
        return engine.describe("SELECT coalesce(a, b) FROM rows", columns, {}, problem)[0].type
    except GeodistError:
        if kinds == {"date", "instant"}:  # One of them counts nanoseconds.
            return pa.timestamp("us", "UTC")
        raise
