"""Runs a subquery for all rows of the query around it at once."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from geodist.expressions.nodes import Reference
from geodist.logical.join_nodes import CrossJoin, KeyJoin
from geodist.logical.nodes import Node
from geodist.sql.parsing import unsupported
from geodist.sql.planning.context import Planner
from geodist.sql.planning.joins import equality, join, reads_only
from geodist.sql.planning.sources import plan_source
from geodist.sql.planning.spatial_conditions import is_nearest
from geodist.sql.planning.steps import adding, as_keys, bound, comparable, keeping
from geodist.sql.query import Inner, Query, names_in


class Linked(NamedTuple):
    """The rows of a subquery's FROM and WHERE. Those for an outer row have its values in the `inner_keys`."""

    outer: Node
    outer_keys: tuple[str, ...]
    inner: Node
    inner_keys: tuple[str, ...]

    def joined(self, results: Node, how: str = "left") -> Node:
        """With no keys, there is one row of results for all."""
        if not self.inner_keys:
            return CrossJoin(self.outer, results, "inner", None)
        return KeyJoin(self.outer, results, how, None, self.outer_keys, self.inner_keys)


def split(planner: Planner, outer: Node, query: Query) -> tuple[Node, list[exp.Expr]]:
    """The rows that a subquery starts from, whatever the outer row, and the conditions that tie them to it."""
    if not query.outer.issubset(outer.schema.names):
        raise unsupported("A subquery that reads columns of a query further out from this place")
    source, conditions = query.source, query.where
    if isinstance(source, Inner):
        source, conditions = replace(source, conditions=[]), source.conditions + conditions
    own = [condition for condition in conditions if reads_only(condition, source.names)]
    if any(is_nearest(condition) for condition in conditions if condition not in own):
        own = []  # The rows among which ST_KNN searches are filtered only after it.
    return plan_source(planner, source, own), [condition for condition in conditions if condition not in own]


def correlated(planner: Planner, outer: Node, query: Query, finish: Callable[[Linked], Node], reads: set[str]) -> Node:
    """`finish` joins the results to the outer rows, of which it `reads` some columns.

    Equalities become keys. For any other tie, the outer rows are numbered and joined in, and the number is the key.
    """
    inner, ties = split(planner, outer, query)
    pairs = [equality(tie, outer.schema.names, inner.schema.names) for tie in ties if isinstance(tie, exp.EQ)]
    cast = [comparable(pair, outer, inner) for pair in pairs if pair]
    equal = [pair for pair, is_key in cast if is_key]
    if len(equal) == len(ties) and not names_in(*query.later_trees, *query.keys or []) & query.outer:
        outer, outer_keys = as_keys(outer, [pair[0] for pair in equal], planner.names)
        keys = {planner.names.fresh("key"): bound(pair[1], inner) for pair in equal}
        return finish(Linked(outer, outer_keys, adding(inner, keys), tuple(keys)))

    numbered = planner.numbered(outer)
    rows = join(planner, keeping(numbered, {numbered.number, *query.outer}), inner, "inner", ties)
    key = planner.names.fresh("key")
    rows = adding(rows, {key: Reference(rows.schema[numbered.number])})
    body = finish(Linked(numbered, (numbered.number,), rows, (key,)))
    return numbered.filled(outer, body, query.outer | reads)
