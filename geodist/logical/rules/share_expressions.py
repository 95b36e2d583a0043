"""Computes an ST_ call once if a projection has it several times.

Project(a: ST_Area(ST_Buffer(g, 5)), b: ST_Length(ST_Buffer(g, 5)), rows)
    ->  Project(a: ST_Area(#1), b: ST_Length(#1), Project(g, #1: ST_Buffer(g, 5), rows))
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace

from geodist.expressions.calls import Call
from geodist.expressions.nodes import Computed, Expression, Reference, Sql
from geodist.logical.nodes import Node, Project
from geodist.logical.structure import structure_of


def share_expressions(plan: Node) -> Node:
    def shared(node: Node) -> Node:
        while type(node) is Project and (hoisted := _hoisted(node)):
            node = hoisted
        return node

    return plan.transform(shared)


def _hoisted(node: Project) -> Project | None:
    """With the innermost repeated calls in a projection below it."""
    calls = [call for output in node.outputs.values() for call in _calls(output)]
    if len({call.function for call in calls}) == len(calls):
        return None
    counts = Counter(map(structure_of, calls))
    repeated = [call for call in calls if counts[structure_of(call)] > 1]
    innermost = {
        structure_of(call): call
        for call in repeated
        if all(counts[structure_of(inner)] == 1 for inner in _calls(call) if inner is not call)
    }
    if not innermost:
        return None
    names: dict[Hashable, str] = {key: f"{node.input.free_prefix}{number}" for number, key in enumerate(innermost, 1)}

    def rewritten(expression: Expression) -> Expression:
        if not isinstance(expression, Computed):
            return expression
        if isinstance(expression, Call) and (name := names.get(structure_of(expression))):
            return Reference(replace(expression.result, name=name))
        return replace(expression, inputs={alias: rewritten(each) for alias, each in expression.inputs.items()})

    below = Project.adding(node.input, {names[key]: call for key, call in innermost.items()})
    return Project(below, {name: rewritten(each) for name, each in node.outputs.items()}, node.schema.geometry)


def _calls(expression: Expression) -> Iterator[Call]:
    """Those that every row needs. One behind a guard, as in CASE, may fail on the other rows."""
    if isinstance(expression, Call):
        yield expression
    guarded = expression.guards if isinstance(expression, Sql) else {}
    for alias, input in expression.inputs.items() if isinstance(expression, Computed) else ():
        if alias not in guarded:
            yield from _calls(input)
