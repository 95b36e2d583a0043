"""Moves filters and semi joins towards the scans. A filter that can fail sends a lenient copy below the joins.

Filter(a.v > 1, Join(a, b))  ->  Join(Filter(v > 1, a), b)
"""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import replace

from geodist.expressions.binding.conditions import lenient
from geodist.logical.estimates import estimate
from geodist.logical.join_nodes import Join, KeyJoin, Union
from geodist.logical.nodes import BoxFilter, Filter, Group, Lookup, Node, Project, RowFilter
from geodist.logical.paths import is_semi_join, is_with_constant, passes, path_below_joins
from geodist.logical.spatial_nodes import PredicateJoin

_LEAST_SHARE = 0.25  # A semi join stays above joins that are estimated to keep less of its table than this.


def push_down_filters(plan: Node, spares_shared: bool = False) -> Node:
    """If it `spares_shared`, none enters a part that several others read, which may yet be computed once for all."""
    found = list(plan.walk())
    readers = Counter(input for node in found for input in node.inputs.values() if spares_shared)
    # A strategy that the user chose may rely on how the rows are partitioned.
    moves_joins = not any(isinstance(node, Join) and node.strategy for node in found)
    done: dict[Node, Node] = {}
    closed = set[Node]()
    for node in sorted(found, key=lambda node: node.depth):
        new = sink(node.map_inputs(done.__getitem__), closed)
        done[node] = _sunk_join(new, closed) if moves_joins else new
        if readers[node] > 1:
            closed.add(done[node])
    return done[plan]


def sink(node: Node, closed: Container[Node] = ()) -> Node:
    if not isinstance(node, RowFilter) or (below := node.input) in closed:
        return node
    is_harmless = not isinstance(node, Filter) or node.condition.cannot_fail
    path = path_below_joins(below, node.reads, closed, lambda join: is_harmless or not is_with_constant(join))
    if path.steps and (not isinstance(node, Filter) or node.condition.may_precede_joins):
        return path.rebuilt(sink(_moved(node, path.end, path.names), closed))
    if path.steps and isinstance(node, Filter) and not node.condition.has_lenient_copy:
        rows = path.rebuilt(sink(Filter(path.end, lenient(node.condition).renamed(path.names)), closed))
        return Filter(rows, replace(node.condition, has_lenient_copy=True))

    names: Mapping[str, str] = {name: name for name in node.reads}
    match below:
        case Filter():
            may_pass = isinstance(node, BoxFilter | Lookup) or (is_harmless and not below.condition.cannot_fail)
        case Project():
            names = below.sources
            may_pass = node.reads <= names.keys() and (isinstance(node, Filter | Lookup) or below.keeps_geometry)
        case Group():
            keys = {key.name for key in below.grouping.keys}
            may_pass = is_harmless and bool(keys) and node.reads <= keys and isinstance(node, Filter | Lookup)
        case Union():
            may_pass = below.left.schema == below.right.schema
        case _:
            may_pass = passes(below) and not isinstance(below, RowFilter)
    return below.map_inputs(lambda input: sink(_moved(node, input, names), closed)) if may_pass else node


def _moved(node: RowFilter, input: Node, names: Mapping[str, str]) -> Node:
    """The filter on another input, whose columns have other names."""
    match node:
        case Filter():
            return Filter(input, node.condition.renamed(names))
        case Lookup():
            return Lookup(input, tuple(names[name] for name in node.names), node.keys)
    return Project.using(input, names[node.geometry], lambda rows: replace(node, input=rows))


def _sunk_join(join: Node, closed: Container[Node]) -> Node:
    if not isinstance(join, KeyJoin | PredicateJoin) or not is_semi_join(join):
        return join
    if isinstance(join, PredicateJoin) and (join.on_attribute or (join.reach and join.reach.column)):
        return join
    reads = join.left_on if isinstance(join, KeyJoin) else [join.left.geometry]
    path = path_below_joins(join.left, reads, closed, lambda node: not is_semi_join(node))
    keys = tuple(path.names[name] for name in reads)
    if not path.steps or len(set(keys)) < len(keys):
        return join
    if estimate(join.left).rows < _LEAST_SHARE * estimate(path.end).rows:
        return join
    if isinstance(join, KeyJoin):
        return path.rebuilt(replace(join, left=path.end, left_on=keys))
    return path.rebuilt(Project.using(path.end, keys[0], lambda rows: replace(join, left=rows)))
