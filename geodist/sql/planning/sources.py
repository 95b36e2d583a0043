"""Plans a FROM clause: each condition goes as far down as it can, and inner joins follow their conditions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.logical.nodes import Node
from geodist.sql.parsing import unsupported
from geodist.sql.planning.joins import is_indexed, join, reads_only
from geodist.sql.planning.set_operations import plan_set_operation
from geodist.sql.planning.spatial_conditions import is_nearest, spatial
from geodist.sql.planning.subqueries import lateral_join
from geodist.sql.query import Inner, Joined, Leaf, Query, SetOperation, Source, early, names_in

if TYPE_CHECKING:
    from geodist.sql.planning.planner import Planner

MAX_TABLES = 64


def plan_source(planner: "Planner", source: Source, conditions: Sequence[exp.Expr]) -> Node:
    match source:
        case Leaf():
            return planner.restrict(source.plan, conditions)
        case Query():
            if source.outer:
                raise unsupported("A subquery in FROM that reads columns of a query further out")
            return planner.restrict(planner.query(source), conditions)
        case SetOperation():
            operands = [planner.query(operand) for operand in source.operands]
            return planner.restrict(plan_set_operation(source, operands, planner.names), conditions)
        case Inner():
            return _inner(planner, source.sources, [*source.conditions, *conditions])
        case Joined():
            return _joined(planner, source, conditions)


def _joined(planner: "Planner", source: Joined, conditions: Sequence[exp.Expr]) -> Node:
    _require_own(source.conditions, source.left.names | source.right.names)
    searched = _searched(source.conditions)

    def before_the_join(side: Source, may_get_nulls: bool) -> list[exp.Expr]:
        if may_get_nulls or side.names & searched:
            return []
        return [c for c in conditions if names_in(c) and reads_only(c, side.names)]

    on_left = before_the_join(source.left, source.how in ("right", "outer"))
    on_right = before_the_join(source.right, source.how in ("left", "outer"))
    later = [c for c in conditions if c not in on_left and c not in on_right]
    left = plan_source(planner, source.left, early(on_left))
    if source.is_lateral:
        assert isinstance(source.right, Query)
        joined = lateral_join(planner, left, source.right, source.how, source.conditions)
        return planner.recheck(planner.restrict(joined, [*on_right, *later]), on_left)
    right = plan_source(planner, source.right, early(on_right))
    joined = join(planner, left, right, source.how, source.conditions)
    return planner.restrict(joined, [c for c in conditions if c in later or c in planner.unchecked])


def _inner(planner: "Planner", sources: Sequence[Source], conditions: list[exp.Expr]) -> Node:
    _require_own(conditions, set().union(*(source.names for source in sources)))
    if len(sources) > MAX_TABLES:
        raise GeodistError(f"One FROM clause may join {MAX_TABLES} tables. Store a part of it with db.create_table.")
    parts, written = [], conditions
    for source in sources:
        # The rows among which ST_KNN searches are filtered only after it.
        spanning = [c for c in conditions if not reads_only(c, source.names)]
        own = [] if source.names & _searched(spanning) else [c for c in conditions if c not in spanning]
        parts.append(plan_source(planner, source, early(own)))
        conditions = [c for c in conditions if c not in own]
    while len(parts) > 1:
        left, right = _next_pair(parts, conditions)
        names = {*left.schema.names, *right.schema.names}
        ready = [c for c in conditions if reads_only(c, names)]
        conditions = [c for c in conditions if c not in ready]
        joined = join(planner, left, right, "inner", ready)
        parts = [joined if part is left else part for part in parts if part is not right]
    return planner.recheck(parts[0], written)


def _next_pair(parts: list[Node], conditions: list[exp.Expr]) -> tuple[Node, Node]:
    """By the first condition that an index answers, or else by any that ties two parts together."""
    owners = {name: place for place, part in enumerate(parts) for name in part.schema.names}
    # The rows among which ST_KNN searches meet no others before it.
    searched = {owners[name] for name in _searched(conditions)}
    free = [place for place in range(len(parts)) if place not in searched]
    choices = [(2, *(free if len(free) > 1 else range(2))[:2])]
    for condition in conditions:
        places = sorted({owners[name] for name in names_in(condition)})
        if len(places) == 2 and (is_nearest(condition) or searched.isdisjoint(places)):
            choices.append((int(not is_indexed(condition, parts[places[0]], parts[places[1]])), *places))
    _, left, right = min(choices, key=lambda choice: choice[0])
    return parts[left], parts[right]


def _searched(conditions: Sequence[exp.Expr]) -> set[str]:
    return names_in(*(found.second for c in conditions if is_nearest(c) and (found := spatial(c))))


def _require_own(conditions: Sequence[exp.Expr], names: set[str]) -> None:
    if not all(reads_only(condition, names) for condition in conditions):
        raise unsupported("An ON condition that reads columns from outside its join", "Move it to WHERE.")
