"""Plans the join of two inputs on any conditions."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions.syntax import call
from geodist.logical.join_nodes import CrossJoin, KeyJoin, united
from geodist.logical.nodes import Node
from geodist.sql.parsing import unsupported
from geodist.sql.planning.context import Planner
from geodist.sql.planning.spatial_conditions import Spatial, is_nearest, spatial
from geodist.sql.planning.spatial_joins import can_index, nearest_join, predicate_join
from geodist.sql.planning.steps import Equality, as_keys, comparable, filtered, grouped, keeping, result_of
from geodist.sql.query import Names, has_subquery, names_in


class Pairing(NamedTuple):
    """How to find the pairs that may meet a join's conditions."""

    build: Callable[[str], Node]  # Takes the kind of join.
    rest: list[exp.Expr]  # What those pairs must still meet.
    only_inner: bool = False


def join(planner: Planner, left: Node, right: Node, how: str, conditions: Sequence[exp.Expr]) -> Node:
    """The result has the columns of both sides under their own names, and maybe more."""
    if how == "right":
        left, right, how = right, left, "left"
    nearest = [condition for condition in conditions if is_nearest(condition)]
    if nearest and how == "inner" and _is_between(spatial(nearest[0]), right, left):
        left, right = right, left
    if how not in ("inner", "outer"):
        # To filter and then find the nearest is another question than to find the nearest and then filter.
        on_right = [] if nearest else [c for c in conditions if reads_only(c, right.schema.names)]
        conditions = [c for c in conditions if c not in on_right]
        on_left = [c for c in conditions if how == "semi" and reads_only(c, left.schema.names) and c not in nearest]
        conditions = [c for c in conditions if c not in on_left]
        left, right = planner.restrict(left, on_left), planner.restrict(right, on_right)
    if nearest and how != "inner" and (how == "outer" or not _is_between(spatial(nearest[0]), left, right)):
        raise unsupported("An outer join that keeps the unmatched rows of the second argument of ST_KNN")

    pairing = _pairing(planner, left, right, conditions)
    if how == "inner":
        return planner.restrict(pairing.build(how), pairing.rest)
    if not pairing.rest and not pairing.only_inner:
        return pairing.build(how)
    return _by_row_numbers(planner, left, right, how, conditions)


def reads_only(tree: exp.Expr, names: Collection[str]) -> bool:
    return names_in(tree).issubset(names)


def equality(condition: exp.Expr, left: Collection[str], right: Collection[str]) -> Equality | None:
    """The two sides of a condition that equates something of the left with something of the right."""
    if isinstance(condition, exp.EQ | exp.NullSafeEQ) and not has_subquery(condition):
        sides = (condition.left.unnest(), condition.right.unnest())
        for ours, theirs in (sides, sides[::-1]):
            if names_in(ours) and names_in(theirs) and reads_only(ours, left) and reads_only(theirs, right):
                return ours, theirs
    return None


def is_indexed(condition: exp.Expr, left: Node, right: Node) -> bool:
    found = spatial(condition)
    is_spatial = not has_subquery(condition) and (_is_between(found, left, right) or _is_between(found, right, left))
    return is_spatial or equality(condition, left.schema.names, right.schema.names) is not None


def key_join(left: Node, right: Node, how: str, equal: Sequence[Equality], names: Names) -> Node:
    left, left_on = as_keys(left, [pair[0] for pair in equal], names)
    right, right_on = as_keys(right, [pair[1] for pair in equal], names)
    return KeyJoin(left, right, how, None, left_on, right_on)


def _is_between(found: Spatial | None, left: Node, right: Node) -> bool:
    sides = ((found.first, left), (found.second, right)) if found else ()
    return bool(sides) and all(names_in(tree) and reads_only(tree, side.schema.names) for tree, side in sides)


def _pairing(planner: Planner, left: Node, right: Node, conditions: Sequence[exp.Expr]) -> Pairing:
    if nearest := next(filter(is_nearest, conditions), None):
        return _nearest(planner, left, right, nearest, [c for c in conditions if c is not nearest])
    equal, rest = [], []
    for condition in conditions:
        pair = equality(condition, left.schema.names, right.schema.names)
        if pair is None:
            rest.append(condition)
            continue
        pair, is_key = comparable(pair, left, right)
        if is_key and isinstance(condition, exp.EQ):
            equal.append(pair)
            continue
        rest.append(condition)
        if result_of(pair[0], left).type == result_of(pair[1], right).type:
            # Nulls, lists and structs are no keys, but their hashes are.
            equal.append((call("hash", pair[0]), call("hash", pair[1])))
    for condition in rest:
        if pairing := _spatial(planner, left, right, condition, equal, rest):
            return pairing
    if equal:
        return Pairing(lambda how: key_join(left, right, how, equal, planner.names), rest)
    return Pairing(lambda how: CrossJoin(left, right, how, None), rest, only_inner=True)


def _spatial(
    planner: Planner, left: Node, right: Node, condition: exp.Expr, equal: list[Equality], rest: list[exp.Expr]
) -> Pairing | None:
    if has_subquery(condition) or (written := spatial(condition)) is None:
        return None
    for first, second in ((left, right), (right, left)):
        found = written if _is_between(written, first, second) else written.swapped()
        if _is_between(found, first, second) and can_index(found, first):
            break
    else:
        return None
    pairs = equal if first is left else [(b, a) for a, b in equal]
    rest = [each for each in rest if each is not condition or not found.is_exact]
    build = _equal_shapes if found.predicate == "equals" else predicate_join
    return Pairing(lambda how: build(first, second, how, found, pairs, planner.names), rest, first is right)


def _equal_shapes(left: Node, right: Node, how: str, found: Spatial, equal: Sequence[Equality], names: Names) -> Node:
    """All empty geometries are equal, and no index holds them, so those meet in a join of their own."""
    is_empty = call("ST_IsEmpty", found.first), call("ST_IsEmpty", found.second)
    others = [exp.NullSafeNEQ(this=test, expression=exp.true()) for test in is_empty]
    # A side that keeps its lone rows must give each row to only one of the joins.
    ours = filtered(left, others[0]) if how in ("left", "outer", "anti") else left
    theirs = filtered(right, others[1]) if how == "outer" else right
    indexed = predicate_join(ours, theirs, how, found, equal, names)
    empty = key_join(filtered(left, is_empty[0]), filtered(right, is_empty[1]), how, [is_empty, *equal], names)
    columns = {*left.schema.names, *right.schema.names}
    return united([keeping(indexed, columns), keeping(empty, columns)])


def _nearest(planner: Planner, left: Node, right: Node, condition: exp.Expr, rest: list[exp.Expr]) -> Pairing:
    found = spatial(condition)
    if found is None or not _is_between(found, left, right):
        raise GeodistError("ST_KNN joins two tables, and takes a geometry from each.")

    def build(how: str) -> Node:
        plan, distance = nearest_join(left, right, how, found, planner.names)
        if distance:
            planner.distances[frozenset((found.first, found.second))] = distance
        return plan

    return Pairing(build, rest)


def _by_row_numbers(planner: Planner, left: Node, right: Node, how: str, conditions: Sequence[exp.Expr]) -> Node:
    """The inner join finds the pairs, and the rows' numbers then tell which rows are in none."""
    used = names_in(*conditions)
    ours = planner.numbered(left)
    theirs = planner.numbered(right) if how == "outer" else None
    pairs = join(planner, ours, theirs or right, "inner", conditions)
    number = (ours.number,)
    if how in ("semi", "anti"):
        pairs = grouped(pairs, number, {})
    else:
        pairs = keeping(pairs, [ours.number, *([theirs.number] if theirs else right.schema.names)])
    body: Node = KeyJoin(ours, pairs, "left" if theirs else how, None, number, number)
    if theirs:
        body = KeyJoin(body, theirs, "outer", None, (theirs.number,), (theirs.number,))
        body = theirs.filled(right, body, used, may_filter=False)
    return ours.filled(left, body, used, may_filter=theirs is None)
