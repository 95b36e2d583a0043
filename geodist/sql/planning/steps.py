"""The small steps of which the plan of a statement is made."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
from sqlglot import exp

from geodist.expressions.binding.conditions import bind_condition
from geodist.expressions.binding.scalars import bind
from geodist.expressions.casts import compared_type
from geodist.expressions.engine import sql_type
from geodist.expressions.nodes import Constant, Expression, Reference
from geodist.expressions.syntax import arguments_of, call, cast, to_sql
from geodist.geometry.schema import Column, Schema
from geodist.logical import from_trees
from geodist.logical.nodes import Filter, Node, Project
from geodist.partitioning.keys import kind_of
from geodist.sql.query import Names
from geodist.sql.trees import rewritten
from geodist.sql.values import ONE_ROW
from geodist.values.arrays import exported

Equality = tuple[exp.Expr, exp.Expr]


def simplified(tree: exp.Expr, schema: Schema) -> exp.Expr:
    """A column that holds geometry needs no ST_GeomFromWKB, which would hide its index."""

    def plain(node: exp.Expr) -> exp.Expr | None:
        if isinstance(node, exp.Anonymous) and node.name.lower() == "st_geomfromwkb":
            match [argument.unnest() for argument in arguments_of(node)]:
                case [exp.Column() as source] if schema[source.name].is_geometry:
                    return source
        return None

    return rewritten(tree, plain) if tree.find(exp.Anonymous) else tree.unnest()


def bound(tree: exp.Expr, plan: Node) -> Expression:
    if isinstance(tree, exp.Column):
        return Reference(plan.schema[tree.name])
    return bind(simplified(tree, plan.schema), plan.schema)


def result_of(tree: exp.Expr, plan: Node) -> Column:
    return bound(tree, plan).result


def constant(tree: exp.Expr) -> Constant:
    expression = bind(tree, ONE_ROW.schema)
    assert isinstance(expression, Constant)
    return expression


def value_of(tree: exp.Expr) -> Any:
    """A constant in Python's terms. DuckDB is asked only if there is something to compute."""
    if isinstance(tree, exp.Placeholder):
        return tree.meta["value"]
    return (
        tree.to_py()
        if isinstance(tree, exp.Literal | exp.Boolean)
        else exported(pa.chunked_array(constant(tree).value))[0].as_py()
    )


def filtered(plan: Node, condition: exp.Expr) -> Node:
    return Filter(plan, bind_condition(simplified(condition, plan.schema), plan.schema))


def projected(plan: Node, outputs: Mapping[str, Expression], active: str | None = None) -> Node:
    """Outputs that only pick from a projection replace it, which keeps plans shallow."""
    picks = all(isinstance(expression, Reference) for expression in outputs.values())
    sources = [expression.result.name for expression in outputs.values()]
    if picks and list(outputs) == sources == list(plan.schema.names) and active in (None, plan.schema.geometry):
        return plan
    step = Project(plan, outputs, active)
    if picks and isinstance(plan, Project) and len(set(sources)) == len(sources):
        return Project(plan.input, {name: plan.outputs[s] for name, s in step.sources.items()}, step.schema.geometry)
    return step


def keeping(plan: Node, names: Iterable[str]) -> Node:
    return projected(plan, plan.references(plan.schema.keeping(set(names)).names))


def same_columns(plan: Node, model: Node) -> Node:
    """Those of the model, with the same active geometry."""
    return projected(plan, plan.references(model.schema.names), model.schema.geometry)


def adding(plan: Node, added: Mapping[str, Expression], active: str | None = None) -> Node:
    return projected(plan, {**plan.references(), **added}, active)


def as_columns(plan: Node, trees: Sequence[exp.Expr], names: Names) -> tuple[Node, list[str]]:
    """A plan with a column for each expression, and the names of those."""
    computed = [tree for tree in dict.fromkeys(trees) if not isinstance(tree, exp.Column)]
    added = {tree: names.fresh(to_sql(tree).replace('"', "")[:40]) for tree in computed}
    plan = adding(plan, {name: bound(tree, plan) for tree, name in added.items()})
    return plan, [added.get(tree, tree.name) for tree in trees]


def comparable(pair: Equality, left: Node, right: Node) -> tuple[Equality, bool]:
    """The two sides of `=` with the casts that it makes, and whether they can be a join's keys."""
    ours, theirs = result_of(pair[0], left), result_of(pair[1], right)
    if ours.is_geometry and kind_of(theirs.type) == "text":
        return (pair[0], call("ST_GeomFromText", pair[1])), True
    if theirs.is_geometry and kind_of(ours.type) == "text":
        return (call("ST_GeomFromText", pair[0]), pair[1]), True
    if (kind := compared_type(ours, theirs)) is None:
        return pair, bool(kind_of(ours.type) and kind_of(theirs.type))
    a, b = (
        tree if own.type == kind else cast(tree, sql_type(kind)) for tree, own in zip(pair, (ours, theirs), strict=True)
    )
    return (a, b), kind_of(kind) is not None


def as_keys(plan: Node, trees: Sequence[exp.Expr], names: Names) -> tuple[Node, tuple[str, ...]]:
    """As `as_columns`, but a join needs a different column for each of its keys."""
    plan, columns = as_columns(plan, trees, names)
    keys = {names.fresh(name) if name in columns[:i] else name: name for i, name in enumerate(columns)}
    return adding(plan, {key: Reference(plan.schema[name]) for key, name in keys.items()}), tuple(keys)


def grouped(plan: Node, keys: Iterable[str], trees: Mapping[str, exp.Expr]) -> Node:
    trees = {name: simplified(tree, plan.schema) for name, tree in trees.items()}
    return from_trees.grouped(plan, list(dict.fromkeys(keys)), trees)
