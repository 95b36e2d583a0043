"""Binds a filter's condition, with what it requires of single columns and whether it can fail."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
from sqlglot import exp

from geodist.batches.batch import Batch, Values
from geodist.errors import GeodistError
from geodist.expressions.binding.scalars import bind, resolve
from geodist.expressions.nodes import Computed, Condition, Constant, Constraint, Expression, InTurn, Reference, Sql
from geodist.expressions.syntax import arguments_of, conjuncts, function_name
from geodist.geometry.joins.predicates import PREDICATES
from geodist.geometry.schema import Schema
from geodist.partitioning.keys import kind_of
from geodist.values.types import HUGEINT

# For each comparison with the column on its left: whether the other side bounds it from below, and from above.
_BOUNDS: dict[type, tuple[bool, bool]] = {
    exp.EQ: (True, True),
    exp.GT: (True, False),
    exp.GTE: (True, False),
    exp.LT: (False, True),
    exp.LTE: (False, True),
}
_COMPARISONS = (*_BOUNDS, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Is, exp.In, exp.Between, exp.Coalesce)
_LOGIC = (exp.And, exp.Or, exp.Not)
_HARMLESS = (*_COMPARISONS, *_LOGIC, exp.Column, exp.Paren, exp.Like, exp.ILike)
_HARMLESS_FUNCTIONS: dict[str | None, pa.DataType] = {
    **dict.fromkeys(["lower", "upper", "trim", "ltrim", "rtrim", "replace", "concat"], pa.large_string()),
    **dict.fromkeys(["length", "len", "year", "quarter", "month", "day", "hour", "minute"], pa.int64()),
    **dict.fromkeys(["contains", "starts_with", "ends_with", "isnan", "isfinite"], pa.bool_()),
}
# These take any geometry. They are not harmless only because they are slow, and so should follow other filters.
_MEASURES = {
    f"st_{name.replace('_', '')}"
    for name in (
        *PREDICATES,
        *("disjoint", "distance", "area", "length", "perimeter", "x", "y", "xmin", "xmax", "ymin", "ymax"),
        *("isvalid", "isempty", "geometrytype", "dimension", "npoints", "numgeometries", "point", "envelope"),
    )
}
# Like NULL, constant text takes the type of what it meets.
_VALUE_TYPES = {str: pa.null(), type(None): pa.null(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_VALUE_TYPES |= {date: pa.date32(), datetime: pa.timestamp("us")}
_DECIMAL_DIGITS = 38


def bind_condition(tree: exp.Expr, schema: Schema, text: str | None = None) -> Condition:
    expression = bind(tree, schema, text)
    is_null = isinstance(expression, Constant) and expression.value.null_count == 1
    if expression.result.type != pa.bool_() and not is_null:
        raise GeodistError(f"The filter {expression.result.name!r} gives {expression.result.type}, not true or false.")
    constraints = filter(None, (_constraint(part, schema) for part in conjuncts(tree)))
    if cannot_fail(tree, schema):
        return Condition(expression, tuple(constraints), True, True)
    only_measures = cannot_fail(tree, schema, trusts_geometry=True)
    return Condition(_in_turn(tree, expression, schema), tuple(constraints), False, only_measures)


@dataclass(frozen=True, eq=False)
class _Lenient(Computed):
    """TRY covers only what DuckDB computes. If an ST_ function fails, the whole batch is kept."""

    def evaluate(self, batch: Batch) -> Values:
        try:
            return self.inputs[""].evaluate(batch)
        except GeodistError:
            return Values.of(pa.repeat(True, batch.length))


def lenient(condition: Condition) -> Condition:
    """It keeps the rows on which the condition fails, since a join may yet remove them."""
    test = condition.expression
    if isinstance(test, Sql):
        test = replace(test, sql=f"coalesce(try(({test.sql}) IS TRUE), true)")
    result = replace(test.result, name=f"{test.result.name}, or an error")
    return replace(condition, expression=_Lenient(result, {"": test}), may_precede_joins=True)


def _in_turn(tree: exp.Expr, expression: Expression, schema: Schema) -> Expression:
    """As in WHERE, each side of AND and OR sees only the rows that those before it have left undecided."""
    if not isinstance(tree := tree.unnest(), exp.And | exp.Or) or not isinstance(expression, Sql):
        return expression
    if all(isinstance(input, Reference | Constant) for input in expression.inputs.values()):
        return replace(expression, sql=f"CASE WHEN {expression.sql} THEN true ELSE false END")
    sides = {str(place): _in_turn(part, bind(part, schema), schema) for place, part in enumerate(tree.flatten())}
    return InTurn(expression.result, sides, isinstance(tree, exp.Or))


def cannot_fail(tree: exp.Expr, schema: Schema, trusts_geometry: bool = False) -> bool:
    """On some rows but not on others."""
    if any(not _is_harmless(node, trusts_geometry) and node.find(exp.Column) for node in tree.walk()):
        return False
    for node in tree.find_all(*_COMPARISONS, *_LOGIC):
        # A comparison gives true or false, so logic has nothing to cast there.
        parts = [p for p in node.iter_expressions() if not (isinstance(node, _LOGIC) and _is_test(p.unnest()))]
        types = {found for part in parts for found in _types(part, schema)}
        met = [pa.bool_()] if isinstance(node, _LOGIC) else [kind for kind, _ in types]
        if any(_cast_can_fail(own, other) for own, varies in types if varies for other in met):
            return False
    return True


def _is_harmless(node: exp.Expr, trusts_geometry: bool) -> bool:
    if isinstance(node, exp.Mod):
        divisor = _literal(node.expression)
        return type(divisor) is int and divisor > 0
    if isinstance(node, _HARMLESS) or (name := function_name(node) or "") in _HARMLESS_FUNCTIONS:
        return True
    is_fixed_distance = name == "st_dwithin" and not arguments_of(node)[-1].find(exp.Column)
    return trusts_geometry and (name in _MEASURES or is_fixed_distance)


def _is_test(node: exp.Expr) -> bool:
    return isinstance(node, (exp.Predicate, *_LOGIC))


def _cast_can_fail(own: pa.DataType, other: pa.DataType) -> bool:
    """The cast that DuckDB makes of values of one type, to compare them with another."""
    if own == other or pa.types.is_null(other):
        return False
    if HUGEINT in (own, other):
        return pa.types.is_decimal(other) or kind_of(own) != "number"
    if pa.types.is_timestamp(other) and other.unit == "ns":  # Those end in the year 2262.
        return not (pa.types.is_timestamp(own) and own.unit == "ns")
    if pa.types.is_decimal(other) and (pa.types.is_decimal(own) or pa.types.is_integer(own)):
        digits = own.precision - own.scale if pa.types.is_decimal(own) else len(str(2**own.bit_width))
        return bool(digits + other.scale > _DECIMAL_DIGITS)
    return kind_of(own) is None or (kind_of(own) == "text" and other not in (pa.string(), pa.large_string()))


def _types(node: exp.Expr, schema: Schema) -> Iterator[tuple[pa.DataType, bool]]:
    """Those of an operand or its items, and whether each comes from a column. Common ones take no query of DuckDB."""
    node = node.unnest()
    value = None if isinstance(node, exp.Array) else _literal(node)
    known = set(map(_value_type, value if isinstance(value, list) else [value]))
    if (value is not None or isinstance(node, exp.Null | exp.Placeholder)) and all(k is not None for k in known):
        yield from ((kind, False) for kind in known)
    elif isinstance(node, exp.Neg | exp.Mod | exp.Coalesce | exp.Array | exp.Any | exp.All):
        for argument in arguments_of(node):
            yield from _types(argument, schema)
    elif isinstance(node, exp.Boolean) or _is_test(node):
        yield pa.bool_(), False
    else:
        kind = _HARMLESS_FUNCTIONS.get(function_name(node))
        kind = bind(node, schema).result.type if kind is None else kind
        while pa.types.is_list(kind) or pa.types.is_large_list(kind):
            kind = kind.value_type
        yield kind, node.find(exp.Column) is not None


def _value_type(value: Any) -> pa.DataType | None:
    if isinstance(value, Decimal) and isinstance(exponent := value.as_tuple().exponent, int):
        return pa.decimal128(_DECIMAL_DIGITS, min(max(-exponent, 0), _DECIMAL_DIGITS))
    return pa.duration("us") if isinstance(value, timedelta) else _VALUE_TYPES.get(type(value))


def _constraint(node: exp.Expr, schema: Schema) -> Constraint | None:
    """Only integers, text or dates with their like, where Python compares as DuckDB does."""
    column, operands, (is_low, is_high) = node.this, [], (True, True)
    if type(node) in _BOUNDS:
        operands, (is_low, is_high) = [node.expression], _BOUNDS[type(node)]
        if isinstance(node.expression.unnest(), exp.Column):
            column, operands, is_low, is_high = node.expression, [node.this], is_high, is_low
    elif isinstance(node, exp.In):
        operands = node.expressions or [node.args.get("field")]
    elif isinstance(node, exp.Between) and not node.args.get("symmetric"):
        operands = [node.args["low"], node.args["high"]]
    if not operands or not isinstance(column := column.unnest(), exp.Column) or len(column.parts) > 1:
        return None
    known = resolve(column.name, schema)
    values = [_literal(operand) for operand in operands]
    if isinstance(node, exp.In) and not node.expressions:
        values = values[0] if isinstance(values[0], list) else []
    wanted = int if pa.types.is_integer(known.type) else {pa.large_string(): str, pa.date32(): date}.get(known.type)
    if wanted is date:
        with suppress(TypeError, ValueError):
            values = [date.fromisoformat(value) for value in values]
    if {type(value) for value in values} != {wanted} or (wanted is int and max(map(abs, values)) >= 2**63):
        return None
    listed = tuple(values) if isinstance(node, exp.In | exp.EQ) else None
    return Constraint(known.name, min(values) if is_low else None, max(values) if is_high else None, listed)


def _literal(node: exp.Expr | None) -> Any:
    node = node and node.unnest()
    if isinstance(node, exp.Cast) and node.to.is_type("date") and node.this.is_string:
        with suppress(ValueError):
            return date.fromisoformat(node.this.name)
    if isinstance(node, exp.Array) and node.arg_key == "field":
        return list(map(_literal, node.expressions))
    if isinstance(node, exp.Placeholder):
        return node.meta["value"]
    with suppress(ValueError):  # DuckDB reads some that Python does not.
        return node.to_py() if node and (isinstance(node, exp.Literal) or node.is_int) else None
    return None
