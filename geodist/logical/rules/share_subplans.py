"""Computes a costly part once if the query reads it several times, as with a CTE or a Table in a variable.

Join(Group(rows), Group(rows))  ->  Join(shared, shared), where shared is Shared(Group(rows))
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable

from geodist.logical import nodes
from geodist.logical.join_nodes import Join, KeyJoin, Union
from geodist.logical.nodes import Node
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
        plan = plan.transform(lambda node: first.setdefault(structure_of(node), node))
        found = list(plan.walk())
    inputs = [input for node in found for input in node.inputs.values()]
    if len(inputs) == len(set(inputs)):
        return plan

    readers_first = sorted(found, key=lambda node: -node.depth)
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
    costly, open_numbers = set[Node](), dict[Node, set[str]]()
    for node in reversed(readers_first):
        if _is_costly(node) or not costly.isdisjoint(node.inputs.values()):
            costly.add(node)
        # Rows that are numbered further up are not there yet when a shared part is planned.
        open_numbers[node] = {number for input in node.inputs.values() for number in open_numbers[input]}
        if isinstance(node, nodes.NumberedRows | nodes.WithNumbers):
            open_numbers[node] ^= {node.number}
    shared, uses, narrowed = set(), Counter(readers_first[:1]), Counter[Node]()
    for node in readers_first:
        base = _below_row_steps(node)
        # If an index narrows each use of a join, to push those filters down is cheaper than the whole join.
        is_narrowed = isinstance(base, Join) and narrowed[node] == uses[node] <= _MOST_NARROWED_USES
        is_free = not (open_numbers[node] or is_narrowed or isinstance(base, nodes.Sort))
        if uses[node] > 1 and node in costly and is_free:
            shared.add(node)
            uses[node], narrowed[node] = 1, 0
        for input in node.inputs.values():
            uses[input] += uses[node]
            if node is not base:
                narrowed[input] += uses[node] if _narrows(node) else narrowed[node]
    return shared


def _below_row_steps(node: Node) -> Node:
    while isinstance(node, nodes.Project | nodes.RowFilter):
        node = node.input
    return node


def _narrows(node: Node) -> bool:
    return bool(node.condition.constraints) if isinstance(node, nodes.Filter) else isinstance(node, nodes.RowFilter)


def _columns_read(node: Node, needed: set[str]) -> list[tuple[Node, set[str]]]:
    """Of each input, at most."""
    match node:
        case nodes.Project(input, outputs):
            return [(input, {name for output in needed & outputs.keys() for name in outputs[output].names})]
        case nodes.Filter(input, condition):
            return [(input, needed | condition.expression.names)]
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
