"""Turns a query into the plan nodes that the Python API builds too."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions.binding.conditions import cannot_fail, reads_geometry_from_text
from geodist.expressions.nodes import Reference
from geodist.expressions.syntax import arguments_of, call
from geodist.logical.nodes import Node
from geodist.sql.analysis.analyzer import Analysis, distinct_labels
from geodist.sql.planning.aggregation import aggregate
from geodist.sql.planning.joins import join
from geodist.sql.planning.outputs import plan_outputs
from geodist.sql.planning.sources import plan_source
from geodist.sql.planning.spatial_conditions import spatial
from geodist.sql.planning.spatial_joins import indexed_filter
from geodist.sql.planning.steps import filtered, keeping, projected, simplified
from geodist.sql.planning.subqueries import semi_join, single_row, subquery_value
from geodist.sql.query import (
    EARLY,
    Names,
    Query,
    Source,
    Subquery,
    column,
    early,
    has_subquery,
    names_in,
    subquery_number,
)
from geodist.sql.trees import rewritten

MAX_STEPS = 20_000
MAX_DOUBLINGS = 6
_MOST_FILTERS = 20  # Each is a step, and a plan is only so deep.


def plan_query(tree: exp.Expr, scan: Callable[[str], Node]) -> Node:
    """`scan` gives the plan for a table's name."""
    analysis = Analysis(scan)
    query = analysis.query(tree, None, {})
    plan = Planner(analysis.names, analysis.subqueries).query(query)
    labels = distinct_labels(item.label for item in query.items)
    outputs = {label: Reference(plan.schema[item.name]) for label, item in zip(labels, query.items, strict=True)}
    geometries = [label for label, output in outputs.items() if output.result.is_geometry]
    stored = [label for label in geometries if outputs[label].result.name in analysis.geometries]
    return projected(plan, outputs, next(iter(stored + geometries), None))


@dataclass
class Planner:
    names: Names
    subqueries: list[Subquery]
    distances: dict[frozenset[exp.Expr], str] = field(default_factory=dict)  # Those that a join has measured.
    unchecked: set[exp.Expr] = field(default_factory=set)  # Conditions that have kept the rows on which they fail.
    _planned: int = 0
    _doublings: int = 0

    def query(self, query: Query) -> Node:
        return self.finish(self.source(query.source, query.where), query, ())

    def source(self, source: Source, conditions: Sequence[exp.Expr]) -> Node:
        self._planned += 1
        if self._planned > MAX_STEPS:
            raise GeodistError("The statement has too many subqueries. Store a part of it with db.create_table.")
        return plan_source(self, source, conditions)

    @contextmanager
    def planning_twice(self) -> Iterator[None]:
        """NOT IN, and IN as a value, read their subquery twice, so each level of them doubles the work."""
        self._doublings += 1
        if self._doublings > MAX_DOUBLINGS:
            raise GeodistError(f"NOT IN, and IN as a value, may be nested {MAX_DOUBLINGS} deep. Use NOT EXISTS.")
        yield
        self._doublings -= 1

    def finish(self, rows: Node, query: Query, per: Sequence[str]) -> Node:
        """All that follows FROM and WHERE, for each value of the columns `per`."""
        if query.keys is not None:
            rows, query = aggregate(self, rows, query, per)
        return plan_outputs(self, rows, query, per)

    def restrict(self, plan: Node, conditions: Sequence[exp.Expr]) -> Node:
        """Keep the rows that meet all conditions. Those that are cheap or indexed go first."""
        first = next((place for place, each in enumerate(conditions) if has_subquery(each)), len(conditions))
        later = [condition for condition in conditions[first:] if not has_subquery(condition)]
        plain = [self._measured(self._lenient(c, plan), plan) for c in (*conditions[:first], *early(later))]
        plain = [simplified(condition, plan.schema) for condition in plain if condition != exp.true()]
        # What may fail stays behind what was written before it, which may be its guard.
        harmless = [condition for condition in plain if cannot_fail(condition, plan.schema)]
        indexed = [c for c in plain if spatial(c) and names_in(c) == {plan.schema.geometry} and c not in harmless]
        for condition in indexed:
            plan = self._kept(plan, condition)
        plan = _all_kept(plan, harmless)
        for condition in (c for c in plain if c not in harmless and c not in indexed):
            plan = self._kept(plan, condition)
        for condition in filter(has_subquery, conditions):
            plan = keeping(self._kept_by_subquery(plan, condition), plan.schema.names)
        return self.recheck(plan, later)

    def recheck(self, plan: Node, conditions: Sequence[exp.Expr]) -> Node:
        """Applies those of some `early` conditions that have kept rows on which they fail."""
        again = [condition for condition in conditions if condition in self.unchecked]
        return self.restrict(plan, again) if again else plan

    def _lenient(self, condition: exp.Expr, plan: Node) -> exp.Expr:
        """A condition that runs early must not fail on a row that the join will remove, so it keeps that row."""
        if not condition.meta.get(EARLY) or spatial(condition):
            return condition
        if cannot_fail(simplified(condition, plan.schema), plan.schema, trusts_geometry=True):
            return condition
        self.unchecked.add(condition)
        if any(map(reads_geometry_from_text, condition.walk())):  # That happens outside DuckDB, and so outside TRY.
            return exp.true()
        return call("coalesce", call("try", exp.Is(this=exp.paren(condition), expression=exp.true())), exp.true())

    def prepare(self, plan: Node, trees: Sequence[exp.Expr]) -> tuple[Node, list[exp.Expr]]:
        """Join in what the expressions' subqueries give, and restate the expressions without them."""
        done: dict[exp.Expr, exp.Expr] = {}

        def computed(node: exp.Expr) -> exp.Expr | None:
            nonlocal plan
            if (found := self._subquery(node)) is None:
                return None
            if node not in done:
                plan, operands = self.prepare(plan, found[1])
                plan, value = subquery_value(self, plan, found[0], operands)
                plan, [done[node]] = self.prepare(plan, [value])
            return done[node]

        trees = [self._measured(tree, plan) for tree in trees]
        trees = [rewritten(tree, computed) if has_subquery(tree) else tree for tree in trees]
        return plan, trees

    def _kept(self, plan: Node, condition: exp.Expr) -> Node:
        return indexed_filter(plan, condition, self.names) or filtered(plan, condition)

    def _kept_by_subquery(self, plan: Node, condition: exp.Expr) -> Node:
        tested, how = (condition.this.unnest(), "anti") if isinstance(condition, exp.Not) else (condition, "semi")
        if found := self._subquery(tested):
            plan, operands = self.prepare(plan, found[1])
            if joined := semi_join(self, plan, found[0], operands, how):
                return joined
        if spatial(condition) and names_in(condition):
            # A geometry from a subquery is the one row of a spatial join, which passes over far slots.
            calls = [(node, found[0]) for node in condition.walk() if (found := self._subquery(node))]
            if len(calls) == 1 and calls[0][1].kind == "value" and not calls[0][1].query.outer:
                row = single_row(self, calls[0][1].query)
                tie = rewritten(condition, lambda node: column(row.schema.names[0]) if node == calls[0][0] else None)
                return join(self, plan, row, "inner", [tie])
        plan, [condition] = self.prepare(plan, [condition])
        return filtered(plan, condition)

    def _subquery(self, node: exp.Expr) -> tuple[Subquery, list[exp.Expr]] | None:
        """With its operands."""
        if (number := subquery_number(node)) is None:
            return None
        subquery = self.subqueries[number]
        operands = node.expressions[: len(node.expressions) - len(subquery.query.outer)]
        return subquery, [operand.unnest() for operand in operands]

    def _measured(self, tree: exp.Expr, plan: Node) -> exp.Expr:
        def known(node: exp.Expr) -> exp.Expr | None:
            name = self.distances.get(frozenset(arguments_of(node))) if isinstance(node, exp.StDistance) else None
            return column(name) if name and name in plan.schema.names else None

        return rewritten(tree, known) if self.distances else tree


def _all_kept(plan: Node, conditions: list[exp.Expr]) -> Node:
    """Over one table they are one filter, whose constraints can add up to a look-up. Over a join each may move."""
    if len(conditions) > 1 and (len(conditions) > _MOST_FILTERS or all(len(n.inputs) < 2 for n in plan.walk())):
        conditions = [exp.and_(*conditions)]
    return reduce(filtered, conditions, plan)
