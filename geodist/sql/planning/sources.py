"""Plans a query's FROM clause. Its conditions choose the joins, and the others stand above them as filters."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.logical.nodes import Node, Project
from geodist.sql.parsing import unsupported
from geodist.sql.planning.aggregation import aggregate
from geodist.sql.planning.context import Planner
from geodist.sql.planning.joins import is_indexed, join, reads_only
from geodist.sql.planning.outputs import plan_outputs
from geodist.sql.planning.set_operations import plan_set_operation
from geodist.sql.planning.spatial_conditions import is_nearest, spatial
from geodist.sql.query import Inner, Joined, Leaf, Query, SetOperation, Source, names_in

MAX_TABLES = 64
MAX_STEPS = 20_000


def plan_select(planner: Planner, query: Query) -> Node:
    """A query that is read several times is one node, under a projection that keeps later steps from merging in."""
    if query not in planner.planned:
        plan = finish(planner, plan_source(planner, query.source, query.where), query, ())
        planner.planned[query] = Project.adding(plan, {}) if query.is_repeated else plan
    return planner.planned[query]


def finish(planner: Planner, rows: Node, query: Query, per: Sequence[str]) -> Node:
    """All that follows FROM and WHERE, for each value of the columns `per`."""
    if query.keys is not None:
        rows, query = aggregate(planner, rows, query, per)
    return plan_outputs(planner, rows, query, per)


def plan_source(planner: Planner, source: Source, conditions: Sequence[exp.Expr]) -> Node:
    planner.steps += 1
    if planner.steps > MAX_STEPS:
        raise GeodistError("The statement has too many subqueries. Store a part of it with db.create_table.")
    return _filtered(planner, source, conditions, [], set())


def _filtered(
    planner: Planner, source: Source, own: Sequence[exp.Expr], offered: Sequence[exp.Expr], used: set[exp.Expr]
) -> Node:
    if isinstance(source, Inner):
        _require_own(source.conditions, source.names)
        source, own = replace(source, conditions=[]), [*source.conditions, *own]
    plan = _joined(planner, source, [*own, *offered], used)
    return planner.restrict(plan, [condition for condition in own if condition not in used])


def _joined(planner: Planner, source: Source, offered: Sequence[exp.Expr], used: set[exp.Expr]) -> Node:
    """Adds those of the offered conditions that become its joins to `used`."""

    def side(part: Source, conditions: Sequence[exp.Expr], may_get_nulls: bool = False) -> Node:
        # The rows among which ST_KNN searches are filtered only after it.
        is_searched = part.names & _searched([c for c in conditions if not reads_only(c, part.names)])
        return _filtered(planner, part, [], [] if may_get_nulls or is_searched else offered, used)

    match source:
        case Inner():
            offered = [condition for condition in offered if reads_only(condition, source.names)]
            return _inner(planner, [side(part, offered) for part in source.sources], offered, used)
        case Joined(how=how, conditions=on):
            _require_own(on, source.left.names | source.right.names)
            left = side(source.left, on, how in ("right", "outer"))
            if source.is_lateral:
                assert isinstance(source.right, Query)
                return planner.unnest.lateral(planner, left, source.right, how, on)
            return join(planner, left, side(source.right, on, how in ("left", "outer")), how, on)
        case Leaf():
            plan = source.plan
        case Query():
            if source.outer:
                raise unsupported("A subquery in FROM that reads columns of a query further out")
            plan = plan_select(planner, source)
        case SetOperation():
            plan = plan_set_operation(source, [plan_select(planner, each) for each in source.operands], planner.names)
    planner.tables.add(plan)
    return plan


def _inner(planner: Planner, parts: list[Node], conditions: list[exp.Expr], used: set[exp.Expr]) -> Node:
    if len(parts) > MAX_TABLES:
        raise GeodistError(f"One FROM clause may join {MAX_TABLES} tables. Store a part of it with db.create_table.")
    while len(parts) > 1:
        conditions = [condition for condition in conditions if condition not in used]
        left, right = _next_pair(parts, conditions)
        names = {*left.schema.names, *right.schema.names}
        ties = [c for c in conditions if reads_only(c, names) and is_indexed(c, left, right)]
        used.update(ties)
        joined = join(planner, left, right, "inner", ties)
        parts = [joined if part is left else part for part in parts if part is not right]
    return parts[0]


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
