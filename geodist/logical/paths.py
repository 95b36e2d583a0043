"""Finds how far below a plan's joins a filter on some columns keeps the same rows."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from geodist.logical.join_nodes import Join
from geodist.logical.nodes import Node, Project, Repartition, RowFilter, Rows, Sort, WithNumbers
from geodist.logical.spatial_nodes import PredicateJoin


class Path(NamedTuple):
    steps: list[tuple[Node, str]]  # From the top: each node, and the field that holds the next.
    end: Node
    names: Mapping[str, str]  # What the columns are called at the end.

    def rebuilt(self, end: Node) -> Node:
        """The whole plan, on another end with the same columns."""
        for node, field in reversed(self.steps):
            changed: dict[str, Any] = {field: end}
            end = replace(node, **changed)
        return end


def is_semi_join(node: Node) -> bool:
    return isinstance(node, Join) and node.how in ("semi", "anti")


def is_with_constant(node: Node) -> bool:
    """Such a join is a filter that an index answers, and slower filters should not precede it."""
    return isinstance(node, PredicateJoin) and node.how == "semi" and isinstance(node.right, Rows)


def path_below_joins(
    plan: Node,
    columns: Iterable[str],
    closed: Container[Node],
    counts: Callable[[Node], bool] = lambda join: not is_with_constant(join),
    may_rename: bool = True,
) -> Path:
    """It ends below the last join that `counts` and the projections that feed it. With no such join it has no steps."""
    names = {name: name for name in columns}
    steps: list[tuple[Node, str]] = []
    found = Path([], plan, names)
    while plan not in closed and (way := _way_down(plan, names)) and (may_rename or way[1] == names):
        is_join = isinstance(plan, Join | WithNumbers) and counts(plan)
        feeds_join = isinstance(plan, Project) and plan is found.end and bool(steps)
        steps.append((plan, way[0]))
        plan, names = plan.inputs[way[0]], way[1]
        if is_join or feeds_join:
            found = Path(list(steps), plan, names)
    return found


def passes(node: Node) -> bool:
    """Whether any filter keeps the same rows of its one input as of its result."""
    if isinstance(node, Repartition):
        return bool(node.target.is_ready and node.target.needs(node.schema))
    return isinstance(node, RowFilter | Sort)


def _way_down(node: Node, names: dict[str, str]) -> tuple[str, dict[str, str]] | None:
    def through(field: str, sources: Mapping[str, str]) -> tuple[str, dict[str, str]] | None:
        has_all = all(name in sources for name in names.values())
        return (field, {first: sources[name] for first, name in names.items()}) if has_all else None

    match node:
        case Project():
            return through("input", node.sources)
        case WithNumbers() if node.may_filter and all(name in node.rows.schema for name in names.values()):
            return "rows", names
        case Join() if node.may_filter_left and all(name in node.left.schema for name in names.values()):
            return "left", names
        case Join() if node.may_filter_right:
            return through("right", node.right_columns)
    return ("input", names) if passes(node) else None
