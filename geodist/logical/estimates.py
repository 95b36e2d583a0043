"""Rough row counts of logical plans, from the sizes of the stored tables alone."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from geodist.logical import nodes
from geodist.logical.join_nodes import CrossJoin, Join, Union

_LISTED = 0.1  # The share of rows that a filter keeps if it lists values or uses an index.
_FILTERED = 0.4  # And that any other keeps.
_GROUPS = 0.1  # For each row.
_FAR_SMALLER = 0.01  # Such a table is taken to have partners for only some of the other's rows.
_COVERED = 0.3


class Size(NamedTuple):
    rows: float
    unfiltered: float  # Before any filter. It stands for the number of distinct keys or places.


_known: WeakKeyDictionary[nodes.Node, Size] = WeakKeyDictionary()


def estimate(node: nodes.Node) -> Size:
    if (size := _known.get(node)) is None:
        size = _known[node] = _estimated(node, list(map(estimate, node.inputs.values())))
    return size


def _estimated(node: nodes.Node, inputs: list[Size]) -> Size:
    match node:
        case nodes.Shared():
            return estimate(node.plans[0])
        case nodes.WithNumbers() | Join(how="semi" | "anti"):
            return inputs[0]
        case nodes.Scan():
            return _whole(node.table.rows)
        case nodes.Read():
            return _whole(sum(chunk.place.rows for chunk in node.source.chunks))
        case nodes.Rows():
            return _whole(node.table.num_rows)
        case nodes.Single():
            return _whole(1)
        case nodes.Limit():
            return inputs[0]._replace(rows=min(inputs[0].rows, node.count))
        case nodes.RowFilter():
            is_listed = not isinstance(node, nodes.Filter) or any(c.values for c in node.condition.constraints)
            return inputs[0]._replace(rows=inputs[0].rows * (_LISTED if is_listed else _FILTERED))
        case nodes.Group():
            return _whole(inputs[0].rows * _GROUPS if node.grouping.keys else 1)
        case Union():
            return Size(*map(sum, zip(*inputs, strict=True)))
        case CrossJoin():
            return _whole(inputs[0].rows * inputs[1].rows)
        case Join() if node.how == "inner":
            return joined_size(*inputs)
    return max(inputs, default=_whole(1e6))


def joined_size(a: Size, b: Size) -> Size:
    """Each row of the larger table has one partner in the smaller, unless a filter has removed that."""
    smaller, larger = sorted((a.unfiltered, b.unfiltered))
    share = _COVERED if smaller < _FAR_SMALLER * larger else 1
    return Size(a.rows * b.rows / smaller * share, larger)


def _whole(rows: float) -> Size:
    return Size(rows, max(rows, 1))
