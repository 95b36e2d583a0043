"""Moves filters towards the scans. Those that an index answers go first.

Filter(a.v > 1, Join(a, b))  ->  Join(Filter(v > 1, a), b)
"""

from dataclasses import replace

from geodist.logical.join_nodes import Join, Union
from geodist.logical.nodes import (
    BoxFilter,
    Filter,
    GeometryFilter,
    Group,
    Lookup,
    Node,
    Project,
    Repartition,
    RowFilter,
    Sort,
    WithNumbers,
)


def push_down_filters(node: Node) -> Node:
    return sink(node.map_inputs(push_down_filters))


def sink(node: Node) -> Node:
    if not isinstance(node, RowFilter):
        return node
    below = node.input
    is_harmless = not isinstance(node, Filter) or node.condition.cannot_fail
    match below:
        case Filter() if isinstance(node, BoxFilter | Lookup) or (is_harmless and not below.condition.cannot_fail):
            return replace(below, input=sink(replace(node, input=below.input)))
        case Sort():
            return replace(below, input=sink(replace(node, input=below.input)))
        case Repartition() if below.target.is_ready and below.target.needs(below.schema):
            return replace(below, input=sink(replace(node, input=below.input)))
        case Project() if moved := _moved(node, below.input, below.sources, below.keeps_geometry):
            return replace(below, input=moved)
        case Group() if is_harmless:
            keys = {key.name: key.name for key in below.grouping.keys}
            if keys and (moved := _moved(node, below.input, keys, False)):
                return replace(below, input=moved)
        case Union() if below.left.schema == below.right.schema:
            return below.map_inputs(lambda input: sink(replace(node, input=input)))
        case WithNumbers() if is_harmless and below.may_filter:
            own = {name: name for name in below.rows.schema.names}
            if moved := _moved(node, below.rows, own, below.rows.schema.geometry == below.schema.geometry):
                return replace(below, rows=moved)
        case Join() if is_harmless:
            own = {name: name for name in below.left.schema.names}
            has_geometry = below.left.schema.geometry is not None
            if below.may_filter_left and (moved := _moved(node, below.left, own, has_geometry)):
                return replace(below, left=moved)
            if below.may_filter_right and (moved := _moved(node, below.right, below.right_columns, False)):
                return replace(below, right=moved)
    return node


def _moved(node: RowFilter, input: Node, sources: dict[str, str], same_geometry: bool) -> Node | None:
    """The filter on another input, if that has all that it needs."""
    match node:
        case Filter(condition=condition) if condition.expression.names <= sources.keys():
            return sink(Filter(input, condition.renamed(sources)))
        case Lookup(names=names) if set(names) <= sources.keys():
            return sink(Lookup(input, tuple(sources[name] for name in names), node.keys))
        case BoxFilter() | GeometryFilter() if same_geometry:
            return sink(replace(node, input=input))
    return None
