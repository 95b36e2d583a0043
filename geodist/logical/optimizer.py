"""Runs the rules. Python and SQL build the same logical nodes, so both get all of them."""

from collections.abc import Iterable

from geodist.logical.nodes import Node
from geodist.logical.rules.drop_sorts import drop_sorts
from geodist.logical.rules.index_geometry import index_geometry
from geodist.logical.rules.look_up_keys import look_up_keys
from geodist.logical.rules.order_joins import order_joins
from geodist.logical.rules.push_down_filters import push_down_filters
from geodist.logical.rules.share_expressions import share_expressions
from geodist.logical.rules.share_subplans import share_subplans


def optimize(plan: Node, order_matters: bool, needed: Iterable[str]) -> Node:
    return _rewritten(share_subplans(plan, needed, _rewritten), order_matters)


def _rewritten(plan: Node, order_matters: bool = False) -> Node:
    plan = push_down_filters(drop_sorts(plan, order_matters))
    return share_expressions(order_joins(plan.transform(lambda node: look_up_keys(index_geometry(node)))))
