"""From a plan to its pieces of work: the rules, and then lowering."""

from collections.abc import Iterable

from geodist.physical.plan import Exchange, Layout
from geodist.physical.planner import lower
from geodist.plan.nodes import Node
from geodist.plan.rules import optimize


def lay_out(plan: Node, exchange: Exchange, *, ordered: bool, columns: Iterable[str] | None = None) -> Layout:
    """With all columns, unless some are named."""
    return lower(optimize(plan, ordered), frozenset(plan.schema.names if columns is None else columns), exchange)
