"""Turns a query into the plan nodes that the Python API builds too."""

from collections.abc import Callable

from sqlglot import exp

from geodist.expressions.nodes import Reference
from geodist.logical.nodes import Node
from geodist.sql.analysis.analyzer import Analysis, distinct_labels
from geodist.sql.planning.context import Planner, Unnesting
from geodist.sql.planning.sources import plan_select
from geodist.sql.planning.steps import projected
from geodist.sql.planning.subqueries import kept_by_subquery, lateral_join, subquery_value

_UNNESTING = Unnesting(subquery_value, kept_by_subquery, lateral_join)


def plan_query(tree: exp.Expr, scan: Callable[[str], Node]) -> Node:
    """`scan` gives the plan for a table's name."""
    analysis = Analysis(scan)
    query = analysis.query(tree, None, {})
    plan = plan_select(Planner(analysis.names, analysis.subqueries, _UNNESTING), query)
    labels = distinct_labels(item.label for item in query.items)
    outputs = {label: Reference(plan.schema[item.name]) for label, item in zip(labels, query.items, strict=True)}
    geometries = [label for label, output in outputs.items() if output.result.is_geometry]
    stored = [label for label in geometries if outputs[label].result.name in analysis.geometries]
    return projected(plan, outputs, next(iter(stored + geometries), None))
