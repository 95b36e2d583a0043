"""Runs the rules. Python and SQL build the same logical nodes, so both get all of them."""

from collections.abc import Iterable
from contextlib import suppress

from geodist.logical.nodes import Node, TooDeep
from geodist.logical.rules.drop_sorts import drop_sorts
from geodist.logical.rules.index_geometry import index_geometry
from geodist.logical.rules.look_up_keys import look_up_keys
from geodist.logical.rules.order_joins import order_joins
from geodist.logical.rules.push_down_filters import push_down_filters
from geodist.logical.rules.share_expressions import share_expressions
from geodist.logical.rules.share_subplans import share_subplans


def optimize(plan: Node, order_matters: bool, needed: Iterable[str]) -> Node:
    """A statement or table that is run again keeps its nodes until its data changes, and so is rewritten once."""
    use = order_matters, tuple(needed)
    if use not in plan.rewrites:
        rewritten = _rewritten(share_subplans(plan, use[1], _rewritten), order_matters)
        plan.rewrites[use] = None if rewritten is plan else rewritten  # A cycle would keep the plan's data alive.
    return plan.rewrites[use] or plan


def _rewritten(plan: Node, order_matters: bool = False) -> Node:
    plan = drop_sorts(plan, order_matters)
    for rule in (push_down_filters, _use_indexes, order_joins, share_expressions):
        with suppress(TooDeep):  # Rules add steps, and a plan that has no room for them runs without.
            plan = rule(plan)
    return plan


def _use_indexes(plan: Node) -> Node:
    return plan.transform(lambda node: look_up_keys(index_geometry(node)))
