"""Computes a costly part once if the query reads it several times, as with a CTE or a Table in a variable.

Join(Group(rows), Group(rows))  ->  Join(shared, shared), where shared is Shared(Group(rows))
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress

from geodist.logical import nodes
from geodist.logical.join_nodes import Join, KeyJoin, Union
from geodist.logical.nodes import Node
from geodist.logical.rules.index_geometry import spatial_test
from geodist.logical.rules.push_down_filters import push_down_filters
from geodist.logical.spatial_nodes import PredicateJoin
from geodist.logical.structure import structure_of

_MOST_NARROWED_USES = 4


def share_subplans(plan: Node, needed: Iterable[str], optimize: Callable[[Node], Node]) -> Node:
    """`optimize` is for the shared parts, which the later rules do not enter."""
    found = list(plan.walk())
    costly = [(type(node), node.schema.names) for node in found if _is_costly(node)]
    if not costly or all(len(node.inputs) < 2 for node in found):
        return plan
    if len(set(costly)) < len(costly):
        first: dict[Hashable, Node] = {}
        plan = plan.transform(
            lambda node: node if isinstance(node, nodes.NumberedRows) else first.setdefault(structure_of(node), node)
        )
        found = list(plan.walk())
    inputs = [input for node in found for input in node.inputs.values() if input.inputs]
    if len(inputs) == len(set(inputs)):
        return plan

    with suppress(nodes.TooDeep):
        plan = push_down_filters(plan, spares_shared=True)
    readers_first = sorted(plan.walk(), key=lambda node: -node.depth)
    shared = _worth_sharing(readers_first)
    used: dict[Node, set[str]] = defaultdict(set, {plan: set(needed)})
    for node in readers_first:
        for input, names in _columns_read(node, used[node]):
            used[input].update(input.schema.keeping(names).names)
    done: dict[Node, Node] = {}
    for node in reversed(readers_first):
        rebuilt = node.map_inputs(done.__getitem__)
        done[node] = nodes.Shared((optimize(rebuilt),), frozenset(used[node])) if node in shared else rebuilt
    return done[plan]


def _is_costly(node: Node) -> bool:
    if isinstance(node, nodes.Project):
        return node.computes_geometry
    return isinstance(node, Join | nodes.Group | nodes.Window | nodes.Repartition | nodes.Limit | nodes.Sample)


def _worth_sharing(readers_first: list[Node]) -> set[Node]:
    costly = set[Node]()
    for node in reversed(readers_first):
        if _is_costly(node) or not costly.isdisjoint(node.inputs.values()):
            costly.add(node)
    shared = set()
    # For each use of a node, the columns by which an index could narrow it.
    narrowing: dict[Node, list[set[str]]] = defaultdict(list, {readers_first[0]: [set()]})
    for node in readers_first:
        own = [names | _narrowing(node) for names in narrowing[node]]
        base, by = _below_row_steps(node, narrowing[node]) if len(own) > 1 else (node, [])
        if isinstance(base, nodes.Group):
            by = [names & {key.name for key in base.grouping.keys} for names in by]
        # To push such filters into each of a few uses is cheaper than to compute the whole.
        is_narrowed = isinstance(base, Join | nodes.Group) and len(by) <= _MOST_NARROWED_USES and all(by)
        if len(own) > 1 and node in costly and not is_narrowed and not isinstance(base, nodes.Sort):
            shared.add(node)
            own = [_narrowing(node)]
        for input in node.inputs.values():
            if input in costly:
                narrowing[input] += [_passed(node, names) for names in own]
    return shared


def _passed(node: Node, names: set[str]) -> set[str]:
    if isinstance(node, nodes.Project):
        return {node.sources[name] for name in names if name in node.sources}
    return names if isinstance(node, nodes.RowFilter) else set()


def _below_row_steps(node: Node, uses: list[set[str]]) -> tuple[Node, list[set[str]]]:
    while isinstance(node, nodes.Project | nodes.RowFilter):
        node, uses = node.input, [_passed(node, names) for names in uses]
    return node, uses


def _narrowing(node: Node) -> set[str]:
    if isinstance(node, nodes.Filter) and not spatial_test(node):
        return {constraint.column for constraint in node.condition.constraints}
    return set(node.reads) if isinstance(node, nodes.RowFilter) else set()


def _columns_read(node: Node, needed: set[str]) -> list[tuple[Node, set[str]]]:
    """Of each input, at most."""
    match node:
        case nodes.Project(input, outputs):
            return [(input, {name for output in needed & outputs.keys() for name in outputs[output].names})]
        case nodes.RowFilter(input):
            return [(input, needed | node.reads)]
        case nodes.Sort(input, order):
            return [(input, needed.union(order.keys))]
        case nodes.Group(input, grouping):
            return [(input, {column.name for column in grouping.inputs})]
        case Union(left, right):
            return [(left, needed), (right, needed)]
        case KeyJoin(left, right):
            return [(left, needed.union(node.left_on)), (right, _from_right(node, needed).union(node.right_on))]
        case PredicateJoin(left, right) if node.match == "all" and not (node.reach and node.reach.column):
            ours, theirs = needed | {left.geometry}, _from_right(node, needed) | {right.geometry}
            return [(left, ours.union(node.on_attribute)), (right, theirs.union(node.on_attribute))]
    return [(input, set(input.schema.names)) for input in node.inputs.values()]


def _from_right(join: Join, needed: set[str]) -> set[str]:
    return {source for name, source in join.right_columns.items() if name in needed}
