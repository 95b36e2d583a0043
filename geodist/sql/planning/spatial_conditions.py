"""Recognises the conditions that a spatial index can answer."""

import re
from typing import NamedTuple

from sqlglot import exp

from geodist.expressions.syntax import arguments_of, call, function_name
from geodist.geometry.joins.predicates import converse
from geodist.logical.rules.index_geometry import ST_PREDICATES
from geodist.sql.trees import compared

_MEETING = re.compile("(.|.{3,4})?[T012]")  # A DE-9IM pattern in which interiors or boundaries meet.


class Spatial(NamedTuple):
    """`first predicate second`. The predicate may also be "dwithin" or "nearest"."""

    predicate: str
    first: exp.Expr
    second: exp.Expr
    options: tuple[exp.Expr, ...] = ()  # For "dwithin", none means no distance at all in the plane.
    is_exact: bool = True  # If not, it finds some more pairs than the condition keeps.

    def swapped(self) -> "Spatial":
        if self.predicate == "contains_properly":
            return Spatial("within", self.second, self.first, is_exact=False)
        return self._replace(predicate=converse(self.predicate), first=self.second, second=self.first)


def spatial(condition: exp.Expr) -> Spatial | None:
    if isinstance(condition, exp.LT | exp.LTE | exp.GT | exp.GTE):
        sides = (condition.left.unnest(), condition.right.unnest())
        distance, bound = sides if isinstance(condition, exp.LT | exp.LTE) else sides[::-1]
        if function_name(distance) == "st_distance" and len(shapes := _arguments(distance)) == 2:
            return Spatial("dwithin", shapes[0], shapes[1], (bound,), is_exact=False)
        return None
    if isinstance(condition, exp.Between) and not condition.args.get("symmetric"):
        return spatial(compared(exp.LTE, condition.this, condition.args["high"]))
    if isinstance(condition, exp.Or):
        return _any_of([as_predicate(part.unnest()) for part in condition.flatten()])
    if not isinstance(condition, exp.Func):
        return None
    match function_name(condition), _arguments(condition):
        case str(name), [first, second] if name in ST_PREDICATES:
            return Spatial(ST_PREDICATES[name], first, second)
        case "st_dwithin", [first, second, distance]:
            return Spatial("dwithin", first, second, (distance,))
        case "st_relate", [first, second, pattern] if pattern.is_string and _MEETING.match(pattern.name):
            return _meeting(first, second)
        case "st_knn", [first, second, *options]:
            return Spatial("nearest", first, second, tuple(options))
    return None


def _meeting(first: exp.Expr, second: exp.Expr) -> Spatial:
    """Not "intersects", which GEOS denies of some lines of no length that it finds contained."""
    return Spatial("dwithin", first, second, is_exact=False)


def _any_of(conditions: list[exp.Expr]) -> Spatial | None:
    """Whichever predicate holds between two geometries, they meet. Only two empty ones are equal without meeting."""
    found = [spatial(condition) for condition in conditions]
    meeting = [each for each in found if each and each.predicate not in ("equals", "dwithin", "nearest")]
    if len(meeting) < len(found) or len({frozenset((each.first, each.second)) for each in meeting}) > 1:
        return None
    return _meeting(meeting[0].first, meeting[0].second)


def as_predicate(condition: exp.Expr) -> exp.Expr:
    """A bare predicate keeps the same rows as one with `= true` or `IS TRUE`, or as the negation of its opposite."""
    is_test = isinstance(condition, exp.EQ | exp.Is) and not condition.args.get("negate")
    if is_test and condition.expression.unnest() == exp.true():
        return tested if spatial(tested := as_predicate(condition.this.unnest())) else condition
    if isinstance(condition, exp.Not) and function_name(negated := condition.this.unnest()) == "st_disjoint":
        return call("ST_Intersects", *shapes) if len(shapes := _arguments(negated)) == 2 else condition
    return condition


def is_nearest(condition: exp.Expr) -> bool:
    return isinstance(condition, exp.Anonymous) and (found := spatial(condition)) is not None and found[0] == "nearest"


def _arguments(function: exp.Expr) -> list[exp.Expr]:
    return [argument.unnest() for argument in arguments_of(function)]
