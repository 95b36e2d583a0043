"""Builds the plans of a table's methods that change its geometry."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from geodist.errors import GeodistError, unknown
from geodist.expressions.builder import col, func
from geodist.expressions.clipping import Clipped
from geodist.expressions.nodes import Expression, Reference
from geodist.expressions.syntax import parse
from geodist.geometry.crs import Crs
from geodist.logical import nodes
from geodist.logical.building.arguments import computed, expressions, filtered
from geodist.logical.building.named_aggregates import AGGREGATES
from geodist.logical.from_trees import grouped
from geodist.logical.sorted_inputs import is_sorted

_ORDER = "#order"
_AGGREGATES = AGGREGATES | {"first": "arg_min({0}, {order})", "last": "arg_max({0}, {order})"}

Aggfunc = str | Sequence[str] | Mapping[str, str | Sequence[str]]


def with_crs(plan: nodes.Node, function: str, crs: Crs) -> nodes.Node:
    call = func(function, col(plan.geometry), crs or 0)
    [moved] = expressions(plan, {plan.geometry: call}).values()
    named = replace(moved.result, name=f"{function}({plan.geometry})")
    return _replacing(plan, plan.schema.names, replace(moved, result=named))


def clipped(plan: nodes.Node, names: Sequence[str], mask: Expression, keeps_dimension: bool) -> nodes.Node:
    """Takes the rows that meet the mask."""
    column = plan.schema[plan.geometry]
    inputs = {"geometry": Reference(column), "mask": mask}
    cut = _replacing(plan, names, Clipped(replace(column, name=f"clip({column.name})"), inputs, keeps_dimension))
    return filtered(cut, ~func("ST_IsEmpty", col(column.name)), None)


def union_of_rows(plan: nodes.Node, what: str) -> nodes.Node:
    return grouped(plan, (), {plan.geometry: _union(plan.geometry, what)})


def dissolved(plan: nodes.Node, keys: Sequence[str], aggfunc: Aggfunc, dropna: bool) -> nodes.Node:
    geometry = plan.schema.require_geometry("dissolve")
    if geometry in keys:
        raise GeodistError(f"dissolve unites the column {geometry!r}, so that cannot be one of its keys.")
    others = [name for name in plan.schema.names if name not in (*keys, geometry)]
    wanted = _wanted(plan, aggfunc if isinstance(aggfunc, Mapping) else dict.fromkeys(others, _names(aggfunc)))
    if clashes := [output for output, (name, _) in wanted.items() if {output, name} & {*keys, geometry}]:
        raise GeodistError(f"aggfunc cannot give {clashes[0]!r}, since that is a key or the geometry.")
    for key in keys if dropna else ():
        is_float = pa.types.is_floating(plan.schema[key].type)
        plan = filtered(plan, ~func("isnan", col(key)) if is_float else col(key).is_not_null(), None)
    forms = AGGREGATES if is_sorted(plan) else _AGGREGATES
    if forms is _AGGREGATES and any(function in ("first", "last") for _, function in wanted.values()):
        order = func("create_sort_key", *(part for name in others for part in (col(name), "ASC NULLS LAST")))
        plan = computed(plan, plan.schema.names, {_ORDER: order})
    trees = {
        output: parse(forms[function].format(col(name).sql, order=col(_ORDER).sql), None)
        for output, (name, function) in wanted.items()
    }
    rows = "#rows"  # With no keys, an aggregate has a row even for no input.
    result = grouped(plan, keys, {geometry: _union(geometry, "dissolve"), **trees, rows: parse("count(*)", None)})
    result = result if keys else filtered(result, col(rows) > 0, None)
    return nodes.Project(result, result.references((*keys, geometry, *trees)), geometry)


def _names(functions: object) -> str | Sequence[str]:
    for function in functions if isinstance(functions, list | tuple) else [functions]:
        if not isinstance(function, str) or function not in _AGGREGATES:
            raise unknown("aggfunc", function, _AGGREGATES)
    return functions  # type: ignore[return-value]


def _wanted(plan: nodes.Node, given: Mapping[str, object]) -> dict[str, tuple[str, str]]:
    """The column and the function behind each output."""
    wanted = {}
    for column, value in given.items():
        name, functions = plan.schema[column].name, _names(value)
        if isinstance(functions, str):
            wanted[name] = name, functions
        else:
            wanted |= {f"{name}_{function}": (name, function) for function in functions}
    return wanted


def _union(geometry: str, what: str) -> exp.Expr:
    tree = parse(func("ST_Union", col(geometry)).sql, None)
    tree.meta["what"] = what
    return tree


def _replacing(plan: nodes.Node, names: Sequence[str], geometry: Expression) -> nodes.Node:
    return nodes.Project(plan, plan.references(names) | {plan.geometry: geometry})
