"""What all parts of one statement's plan share, and the steps that apply conditions and expressions to rows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import exp

from geodist.expressions.binding.conditions import cannot_fail
from geodist.expressions.syntax import arguments_of
from geodist.logical.nodes import MAX_DEPTH, Node, NumberedRows
from geodist.logical.paths import Path, path_below_joins
from geodist.logical.rules.push_down_filters import sink
from geodist.sql.planning.spatial_joins import near_constant
from geodist.sql.planning.steps import filtered, same_columns, simplified
from geodist.sql.query import Names, Query, Subquery, column, has_subquery, names_in, subquery_number
from geodist.sql.trees import rewritten

_MOST_IN_A_ROW = 16  # Subqueries. Each takes several steps, and a plan is only so deep.


class Unnesting(NamedTuple):
    """Turns subqueries into joins. A subquery holds a whole query, so these are the only calls back up."""

    value: Callable[["Planner", Node, Subquery, Sequence[exp.Expr]], tuple[Node, exp.Expr]]
    condition: Callable[["Planner", Node, exp.Expr], Node]
    lateral: Callable[["Planner", Node, Query, str, Sequence[exp.Expr]], Node]


@dataclass
class Planner:
    names: Names
    subqueries: list[Subquery]
    unnest: Unnesting
    distances: dict[frozenset[exp.Expr], str] = field(default_factory=dict)  # Those that a join has measured.
    planned: dict[Query, Node] = field(default_factory=dict)
    tables: set[Node] = field(default_factory=set)  # The items of FROM clauses.
    steps: int = 0

    def restrict(self, plan: Node, conditions: Sequence[exp.Expr]) -> Node:
        """Keeps the rows that meet all conditions. What may fail stays behind the earlier ones, which may guard it."""
        harmless: dict[tuple[tuple[Node, str], ...], list[exp.Expr]] = defaultdict(list)
        others, start = [], plan
        for condition in conditions:
            condition = simplified(self._measured(condition, plan), plan.schema)
            if has_subquery(condition):
                others.append(condition)
            elif not cannot_fail(condition, plan.schema):
                path = self._path(plan, condition)
                if near := near_constant(path.end, condition, self.names):
                    plan = self._replaced(path, near)
                else:
                    others.append(condition)
            elif condition != exp.true():
                # Those on one table are one filter, which is one pass, and whose constraints can add up to a look-up.
                harmless[tuple(path_below_joins(start, names_in(condition), ()).steps)].append(condition)
        for group in harmless.values():
            plan = self._filtered(plan, exp.and_(*group) if len(group) > 1 else group[0])
        if sum(map(has_subquery, others)) > _MOST_IN_A_ROW:
            for stage in _stages(others):
                rows = self.numbered(plan)
                plan = same_columns(rows.filled(plan, self.restrict(rows, stage), names_in(*stage)), plan)
            return plan
        for condition in others:
            if has_subquery(condition):
                path = self._path(plan, condition)
                plan = self._replaced(path, self.unnest.condition(self, path.end, condition))
            else:
                plan = self._filtered(plan, condition)
        return plan

    def prepare(self, plan: Node, trees: Sequence[exp.Expr]) -> tuple[Node, list[exp.Expr]]:
        """Join in what the expressions' subqueries give, and restate the expressions without them."""
        trees = [self._measured(tree, plan) for tree in trees]
        calls = list(dict.fromkeys(n for t in trees for n in t.walk(bfs=False, prune=_is_call) if _is_call(n)))
        values: dict[exp.Expr, exp.Expr] = {}
        if len(calls) > _MOST_IN_A_ROW:
            for stage in _stages(calls):
                rows = self.numbered(plan)
                body, computed = self.prepare(rows, stage)
                plan = rows.filled(plan, body, names_in(*stage))
                values.update(zip(stage, computed, strict=True))
        for node in calls:
            if node not in values and (found := self.subquery(node)):
                plan, operands = self.prepare(plan, found[1])
                plan, value = self.unnest.value(self, plan, found[0], operands)
                plan, [values[node]] = self.prepare(plan, [value])
        return plan, [
            rewritten(tree, lambda n: values[n] if _is_call(n) else None) if calls else tree for tree in trees
        ]

    def numbered(self, plan: Node) -> NumberedRows:
        return NumberedRows.of(plan, self.names.fresh("row number"))

    def subquery(self, node: exp.Expr) -> tuple[Subquery, list[exp.Expr]] | None:
        """With its operands."""
        if (number := subquery_number(node)) is None:
            return None
        subquery = self.subqueries[number]
        operands = node.expressions[: len(node.expressions) - len(subquery.query.outer)]
        return subquery, [operand.unnest() for operand in operands]

    def _filtered(self, plan: Node, condition: exp.Expr) -> Node:
        """Above very many joins there is no room for all filters to wait for the optimizer."""
        plan = filtered(plan, condition)
        return sink(plan, self.tables) if plan.depth > MAX_DEPTH // 3 else plan

    def _path(self, plan: Node, condition: exp.Expr) -> Path:
        """A condition that becomes several steps is built where the optimizer would move a filter."""
        return path_below_joins(plan, names_in(condition), self.tables, may_rename=False)

    def _replaced(self, path: Path, rows: Node) -> Node:
        self.tables.add(rows := same_columns(rows, path.end))
        return path.rebuilt(rows)

    def _measured(self, tree: exp.Expr, plan: Node) -> exp.Expr:
        def known(node: exp.Expr) -> exp.Expr | None:
            name = self.distances.get(frozenset(arguments_of(node))) if isinstance(node, exp.StDistance) else None
            return column(name) if name and name in plan.schema.names else None

        return rewritten(tree, known) if self.distances else tree


def _is_call(node: exp.Expr) -> bool:
    return subquery_number(node) is not None


def _stages(trees: list[exp.Expr]) -> list[list[exp.Expr]]:
    """Each runs on the stored rows of the one before, and so adds only one step to the plan's depth."""
    return [trees[start : start + _MOST_IN_A_ROW] for start in range(0, len(trees), _MOST_IN_A_ROW)]
