"""Rewrites that run on every plan."""

from dataclasses import replace

import pyarrow as pa

from geodist.partitioning.keyed import KeyPartitioning
from geodist.plan.join_nodes import Join, Union
from geodist.plan.nodes import (
    BoxFilter,
    Filter,
    GeometryFilter,
    Group,
    Limit,
    Lookup,
    Node,
    Offset,
    Project,
    Repartition,
    RowFilter,
    Sort,
    Window,
    WithNumbers,
)

_MOST_LOOKED_UP = 100_000


def optimize(plan: Node, order_matters: bool) -> Node:
    return look_up_keys(push_filters(drop_sorts(plan, order_matters)))


def drop_sorts(node: Node, order_matters: bool) -> Node:
    """Leave out each sort whose order nothing sees."""
    if isinstance(node, Sort) and not order_matters:
        return drop_sorts(node.input, False)
    goes_by_position = isinstance(node, Limit | Offset) or (isinstance(node, Window) and not node.keys)
    passes_order = goes_by_position or (order_matters and isinstance(node, Project | RowFilter))
    return node.map_inputs(lambda input: drop_sorts(input, passes_order))


def push_filters(node: Node) -> Node:
    """Move filters towards the scans. Those that an index answers go first."""
    return _sink(node.map_inputs(push_filters))


def look_up_keys(node: Node) -> Node:
    """Conditions that list the values of a partition key become a look-up below them."""
    node = node.map_inputs(look_up_keys)
    if not isinstance(node, Filter):
        return node
    partitioning = node.partitioning
    if not isinstance(partitioning, KeyPartitioning):
        return node
    listed = {c.column: c.values for c in node.condition.constraints if c.values}
    combinations: list[tuple[object, ...]] = [()]
    for key in partitioning.keys:
        if key not in listed or len(combinations) * len(listed[key]) > _MOST_LOOKED_UP:
            break
        combinations = [(*start, value) for start in combinations for value in listed[key]]
    keys = tuple(pa.array(values) for values in zip(*combinations, strict=True))
    return _sink(Lookup(node, partitioning.keys[: len(keys)], keys)) if keys else node


def _sink(node: Node) -> Node:
    if not isinstance(node, RowFilter):
        return node
    below = node.input
    is_harmless = not isinstance(node, Filter) or node.condition.cannot_fail
    match below:
        case Filter() if isinstance(node, BoxFilter | Lookup) or (is_harmless and not below.condition.cannot_fail):
            return replace(below, input=_sink(replace(node, input=below.input)))
        case Sort():
            return replace(below, input=_sink(replace(node, input=below.input)))
        case Repartition() if below.target.is_ready and below.target.needs(below.schema):
            return replace(below, input=_sink(replace(node, input=below.input)))
        case Project() if moved := _moved(node, below.input, below.sources, below.keeps_geometry):
            return replace(below, input=moved)
        case Group() if is_harmless:
            keys = {key.name: key.name for key in below.grouping.keys}
            if keys and (moved := _moved(node, below.input, keys, False)):
                return replace(below, input=moved)
        case Union() if below.left.schema == below.right.schema:
            return below.map_inputs(lambda input: _sink(replace(node, input=input)))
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
            return _sink(Filter(input, condition.renamed(sources)))
        case Lookup(names=names) if set(names) <= sources.keys():
            return _sink(Lookup(input, tuple(sources[name] for name in names), node.keys))
        case BoxFilter() | GeometryFilter() if same_geometry:
            return _sink(replace(node, input=input))
    return None
