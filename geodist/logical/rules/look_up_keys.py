"""Turns a condition that lists the values of a partition key into a look-up, which passes over the other slots.

Filter(k IN (1, 2), rows)  ->  Filter(k IN (1, 2), Lookup(k, [1, 2], rows))
"""

import pyarrow as pa

from geodist.logical.nodes import Filter, Lookup, Node
from geodist.logical.rules.push_down_filters import sink
from geodist.partitioning.keyed import KeyPartitioning

_MOST_LOOKED_UP = 100_000


def look_up_keys(node: Node) -> Node:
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
    return sink(Lookup(node, partitioning.keys[: len(keys)], keys)) if keys else node
