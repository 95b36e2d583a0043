"""Reads text as WKT where it is compared with geometry, or stands in its place. DuckDB would see only bytes."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import shapely
from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions.syntax import arguments_of, call
from geodist.geometry.crs import require_same_crs
from geodist.geometry.functions.registry import FUNCTIONS
from geodist.geometry.functions.signatures import GEOMETRY, TEXT
from geodist.geometry.schema import Column
from geodist.partitioning.keys import kind_of
from geodist.values.types import children, is_list

_COMPARISONS = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_CHOICES = (exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least)
_NAMED_CHOICES = ("coalesce", "ifnull", "nullif", "greatest", "least")
_SEARCHES = ("list_contains", "list_has", "array_contains", "array_has", "list_position", "array_position")
_OTHERS = (exp.In, exp.Case, exp.If, exp.Array, exp.ArrayContains, exp.Lag, exp.Lead, exp.Anonymous)


def read_text_beside_geometry(holder: exp.Expr, result_of: Callable[[exp.Expr], Column]) -> None:
    """Changes the tree in place."""
    for node in list(holder.find_all(*_COMPARISONS, *_CHOICES, *_OTHERS)):
        for group in () if node.find_ancestor(exp.Comprehension) else _alike(node):
            shape = next((value for value in group if _is_geometry(value, result_of)), None)
            for value in group if shape else ():
                if value.arg_key == "field" and isinstance(value, exp.Placeholder):
                    _spell_out(node, value)
                elif shape and not _is_geometry(value, result_of) and _is_text(value, result_of):
                    if _item_of(value, result_of):
                        raise GeodistError(f"A lambda cannot read {value.name!r} as geometry. Use ST_AsText.")
                    read = value.replace(call("ST_GeomFromText", value))
                    if (stated := result_of(read).crs) and (own := result_of(shape).crs):
                        require_same_crs(own, stated, "the geometry", "the text")


def _alike(node: exp.Expr) -> Iterator[list[exp.Expr]]:
    """The groups of its parts that must have one type."""
    if isinstance(node, exp.Case | exp.If):
        yield _choices(node)
        if isinstance(node, exp.Case) and node.this:
            yield [node.this, *(branch.this for branch in node.args["ifs"])]
    elif isinstance(node, exp.Lag | exp.Lead):
        yield [value for key in ("this", "default") if (value := node.args.get(key))]
    elif not isinstance(node, exp.Anonymous) or node.name.lower() in (*_SEARCHES, *_NAMED_CHOICES):
        parts = [part.this.unnest() if isinstance(part, exp.Any | exp.All) else part for part in arguments_of(node)]
        values = [item for part in parts for item in (part.expressions if isinstance(part, exp.Array) else [part])]
        if all(isinstance(value, exp.Tuple) for value in values):
            yield from map(list, zip(*(value.expressions for value in values), strict=False))
        else:
            yield values


def _choices(node: exp.Expr) -> list[exp.Expr]:
    if isinstance(node, _CHOICES) or (isinstance(node, exp.Anonymous) and node.name.lower() in _NAMED_CHOICES):
        return arguments_of(node)
    branches = [node, *node.args.get("ifs", [])] if isinstance(node, exp.Case | exp.If) else []
    return [value for each in branches for key in ("true", "false", "default") if (value := each.args.get(key))]


def _is_geometry(node: exp.Expr, result_of: Callable[[exp.Expr], Column]) -> bool:
    """By its spelling, so that an expression without geometry costs no time."""
    node = node.unnest()
    if isinstance(node, exp.Column):
        return len(node.parts) == 1 and result_of(node).is_geometry
    if isinstance(node, exp.Bracket) and isinstance(listed := node.this.unnest(), exp.Column | exp.Array):
        return node.find(exp.Column) is not None and result_of(listed).crs is not None
    if item := _item_of(node, result_of):
        return item.crs is not None
    if isinstance(node, exp.Placeholder):
        return isinstance(node.meta["value"], shapely.Geometry)
    if isinstance(node, exp.Cast):
        return node.to.is_type("geometry", "geography")
    if isinstance(node, exp.Anonymous) and (overloads := FUNCTIONS.get(node.name.lower())):
        return any(function.result == GEOMETRY for function in overloads)
    return any(_is_geometry(value, result_of) for value in _choices(node))


def _is_text(node: exp.Expr, result_of: Callable[[exp.Expr], Column]) -> bool:
    if isinstance(node, exp.Placeholder):
        return isinstance(node.meta["value"], str)
    try:
        if node.is_string or isinstance(node, exp.Null):
            return node.is_string
        return kind_of((_item_of(node, result_of) or result_of(node)).type) == TEXT
    except GeodistError:  # Such as error(...), which may lie in a branch that no row takes.
        return False


def _item_of(node: exp.Expr, result_of: Callable[[exp.Expr], Column]) -> Column | None:
    """What a lambda's parameter stands for, if it is an item of a list."""
    function = node.find_ancestor(exp.Lambda) if isinstance(node, exp.Identifier) else None
    if function is None or function.parent is None or function.expressions[0].name != node.name:
        return None
    try:
        listed = result_of(arguments_of(function.parent)[0])
    except GeodistError:  # The list comes from an outer lambda.
        return None
    return replace(listed, type=children(listed.type)[0]) if is_list(listed.type) else None


def _spell_out(test: exp.Expr, mark: exp.Placeholder) -> None:
    """A bound list of texts becomes one of geometries."""
    values = mark.meta["value"]
    if isinstance(values, list) and any(isinstance(value, str) for value in values):
        items = [call("ST_GeomFromText", exp.convert(value)) for value in values]
        test.set("field", None)
        test.set("expressions", items)
