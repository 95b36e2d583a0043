"""Reorders a run of inner joins, so that those which are estimated to give the fewest rows come first.

Join(Join(roads, buildings), one_district)  ->  Join(Join(roads, one_district), buildings)
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from geodist.expressions.nodes import Reference
from geodist.logical.estimates import Size, estimate, joined_size
from geodist.logical.join_nodes import KeyJoin
from geodist.logical.nodes import Node, Project
from geodist.logical.spatial_nodes import PredicateJoin

_WORTH_A_CHANGE = 0.5  # Estimates are rough, and the written order may suit how the tables are partitioned.
_MOST_TABLES = 16


class _Column(NamedTuple):
    table: int
    name: str


class _Edge(NamedTuple):
    """A join, with the keys or the geometry that it reads of one table on each side."""

    join: KeyJoin | PredicateJoin
    left: list[_Column]
    right: list[_Column]


@dataclass
class _JoinGraph:
    tables: list[Node] = field(default_factory=list)
    edges: list[_Edge] = field(default_factory=list)  # In the written order.

    def add(self, node: Node) -> dict[str, _Column]:
        """Returns where each column of the node comes from."""
        if isinstance(node, Project) and _only_picks(node):
            columns = self.add(node.input)
            return {name: columns[source] for name, source in node.sources.items()}
        if isinstance(node, KeyJoin | PredicateJoin) and _can_move(node):
            left, right = self.add(node.left), self.add(node.right)
            on = (node.left_on, node.right_on) if isinstance(node, KeyJoin) else _geometries(node)
            self.edges.append(_Edge(node, [left[name] for name in on[0]], [right[name] for name in on[1]]))
            return left | {name: right[source] for name, source in node.right_columns.items()}
        self.tables.append(node)
        return {name: _Column(len(self.tables) - 1, name) for name in node.schema.names}

    @property
    def is_tree(self) -> bool:
        """Whether each join ties just two tables together, by different columns, so that they can run in any order."""
        sides = [side for edge in self.edges for side in edge[1:]]
        return all(len({column.table for column in side}) == 1 and len(set(side)) == len(side) for side in sides)


def order_joins(node: Node) -> Node:
    if _can_move(node) and any(_can_move(_below_picks(input)) for input in node.inputs.values()):
        graph = _JoinGraph()
        columns = graph.add(node)
        if graph.is_tree and len(graph.tables) <= _MOST_TABLES:
            sizes = list(map(estimate, graph.tables))
            best, written = _ordered(graph.edges, sizes, True), _ordered(graph.edges, sizes, False)
            if best[1] < _WORTH_A_CHANGE * written[1]:
                joined = _rebuilt(list(map(order_joins, graph.tables)), sizes, best[0])
                outputs = {name: Reference(joined.schema[_name(column)]) for name, column in columns.items()}
                return Project(joined, outputs, node.schema.geometry)
    return node.map_inputs(order_joins)


def _can_move(node: Node) -> bool:
    if isinstance(node, PredicateJoin):
        is_plain = node.match == "all" and not node.on_attribute and not (node.reach and node.reach.column)
        return is_plain and node.how == "inner" and node.strategy is None
    return isinstance(node, KeyJoin) and node.how == "inner" and node.strategy is None


def _geometries(join: PredicateJoin) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return (join.left.geometry,), (join.right.geometry,)


def _only_picks(node: Project) -> bool:
    return type(node) is Project and len(node.sources) == len(node.outputs)


def _below_picks(node: Node) -> Node:
    while isinstance(node, Project) and _only_picks(node):
        node = node.input
    return node


def _ordered(edges: list[_Edge], sizes: list[Size], is_greedy: bool) -> tuple[list[_Edge], float]:
    """The joins in their order, and the rows that all but the last give."""
    groups = {table: frozenset([table]) for table in range(len(sizes))}
    rows = {groups[table]: size.rows for table, size in enumerate(sizes)}

    def result(edge: _Edge) -> float:
        a, b = edge.left[0].table, edge.right[0].table
        return joined_size(sizes[a]._replace(rows=rows[groups[a]]), sizes[b]._replace(rows=rows[groups[b]])).rows

    waiting, order, cost = list(edges), [], 0.0
    while waiting:
        edge = min(waiting, key=result) if is_greedy else waiting[0]
        group = groups[edge.left[0].table] | groups[edge.right[0].table]
        rows[group] = result(edge)
        groups.update(dict.fromkeys(group, group))
        waiting.remove(edge)
        order.append(edge)
        cost += rows[group] if waiting else 0
    return order, cost


def _rebuilt(tables: list[Node], sizes: list[Size], edges: list[_Edge]) -> Node:
    """Each column has a name of its own, so that no join renames or merges any."""
    plans: dict[int, Node] = {
        number: Project(table, {_name(_Column(number, c.name)): Reference(c) for c in table.schema.columns})
        for number, table in enumerate(tables)
    }
    for join, ours, theirs in edges:
        left, right = plans[ours[0].table], plans[theirs[0].table]
        on = tuple(map(_name, ours)), tuple(map(_name, theirs))
        if isinstance(join, PredicateJoin):
            sides = _with_active(left, on[0][0]), _with_active(right, on[1][0])
            joined: Node = replace(join, left=sides[0], right=sides[1], right_geometry=on[1][0])
        elif sizes[ours[0].table].rows < sizes[theirs[0].table].rows:
            joined = KeyJoin(right, left, "inner", None, *on[::-1])  # Only the left side keeps its partitioning.
        else:
            joined = KeyJoin(left, right, "inner", None, *on)
        plans = {number: joined if plan in (left, right) else plan for number, plan in plans.items()}
    return plans[0]


def _with_active(plan: Node, geometry: str) -> Node:
    return plan if plan.schema.geometry == geometry else Project.activating(plan, geometry)


def _name(column: _Column) -> str:
    return f"{column.name} #{column.table + 1}"
