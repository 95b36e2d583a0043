"""Plans UNION, INTERSECT and EXCEPT. Rows meet in groups, where nulls are equal, and not in a join."""

from dataclasses import replace
from functools import reduce

import pyarrow as pa
from sqlglot import exp

from geodist.expressions import engine
from geodist.expressions.casts import cast_to
from geodist.expressions.nodes import Constant, Expression, Reference
from geodist.expressions.syntax import call
from geodist.geometry.schema import Column
from geodist.logical.join_nodes import common_column, united
from geodist.logical.nodes import Node, Project
from geodist.sql.planning.steps import adding, constant, filtered, grouped, keeping, projected
from geodist.sql.planning.windows import row_number, windowed
from geodist.sql.query import Names, SetOperation, column
from geodist.sql.trees import negated
from geodist.values.types import NANOSECONDS


def plan_set_operation(operation: SetOperation, operands: list[Node], names: Names) -> Node:
    outputs: list[dict[str, Expression]] = [{} for _ in operands]
    for name, sources in operation.columns.items():
        given = [_given(plan, source) for plan, source in zip(operands, sources, strict=True)]
        for output, expression in zip(outputs, _alike(name, given), strict=True):
            output[name] = expression
    plans = [projected(plan, output) for plan, output in zip(operands, outputs, strict=True)]
    keys = list(operation.columns)
    if operation.kind == "union":
        return grouped(united(plans), keys, {}) if operation.distinct else united(plans)

    if not operation.distinct:
        # The nth of some equal rows on one side meets the nth on the other.
        nth = names.fresh("repeat")
        plans = [keeping(windowed(plan, {nth: row_number(keys, [])}, names), [*keys, nth]) for plan in plans]
        keys.append(nth)
    side, in_left, in_right = (names.fresh(word) for word in ("is left", "in left", "in right"))
    marked = [adding(plan, {side: constant(exp.convert(plan is plans[0]))}) for plan in plans]
    found = {in_left: call("bool_or", column(side)), in_right: call("bool_or", negated(column(side)))}
    wanted = column(in_right) if operation.kind == "intersect" else negated(column(in_right))
    return keeping(filtered(grouped(united(marked), keys, found), exp.and_(column(in_left), wanted)), operation.columns)


def _given(plan: Node, name: str | None) -> Column | None:
    """None for a bare NULL, which takes the type of the other side."""
    expression = plan.outputs[name] if name and isinstance(plan, Project) else None
    is_null = isinstance(expression, Constant) and expression.result.name == "NULL"
    return None if name is None or is_null else plan.schema[name]


def _alike(name: str, given: list[Column | None]) -> list[Expression]:
    """The columns in one type, which DuckDB chooses."""
    known = [replace(each, name=name) for each in given if each] or [Column(name, pa.int32())]
    types = {f"c{i}": kind for i, kind in enumerate(dict.fromkeys(each.type for each in known))}
    result = known[0]
    if any(each.is_geometry or each.type == NANOSECONDS for each in known):
        result = reduce(common_column, known)
    elif len(types) > 1:
        query = " UNION ALL ".join(f"SELECT {alias} FROM rows" for alias in types)
        [described] = engine.describe(query, types, {}, f"The columns named {name!r} have incompatible types")
        result = Column(name, described.type)

    def converted(source: Column | None) -> Expression:
        if source is None:
            return Constant(replace(result, may_be_null=True), pa.nulls(1, result.type))
        return cast_to(Reference(source), result.type)

    return [converted(source) for source in given]
