"""Leaves out each sort whose order nothing sees.

Group(Sort(rows))  ->  Group(rows)
"""

from geodist.logical.nodes import Limit, Node, Offset, Project, RowFilter, Sort, Window


def drop_sorts(node: Node, order_matters: bool) -> Node:
    if isinstance(node, Sort) and not order_matters:
        return drop_sorts(node.input, False)
    goes_by_position = isinstance(node, Limit | Offset) or (isinstance(node, Window) and not node.keys)
    passes_order = goes_by_position or (order_matters and isinstance(node, Project | RowFilter))
    return node.map_inputs(lambda input: drop_sorts(input, passes_order))
