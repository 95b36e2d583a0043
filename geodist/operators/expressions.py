"""Expressions that have been checked against a schema. DuckDB evaluates them, except for the ST_ functions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from geodist.errors import explained
from geodist.geometry import wkb
from geodist.geometry.buffers import present, single
from geodist.geometry.functions import ARROW_TYPES, BOXES, FUNCTIONS, GEOMETRY
from geodist.geometry.schema import Column
from geodist.operators import engine
from geodist.operators.batch import Batch, Values


@dataclass(frozen=True, eq=False)
class Expression(ABC):
    result: Column  # Its name is the expression's text.

    @abstractmethod
    def evaluate(self, batch: Batch) -> Values: ...

    def columns(self) -> Iterator[Column]:
        """The input columns that it reads."""
        return iter(())

    def renamed(self, names: Mapping[str, str]) -> "Expression":
        return self

    @property
    def names(self) -> frozenset[str]:
        return frozenset(column.name for column in self.columns())


@dataclass(frozen=True, eq=False)
class Reference(Expression):
    def evaluate(self, batch: Batch) -> Values:
        return batch.columns[self.result.name]

    def columns(self) -> Iterator[Column]:
        yield self.result

    def renamed(self, names: Mapping[str, str]) -> Expression:
        return Reference(replace(self.result, name=names[self.result.name]))


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    value: pa.Array

    def evaluate(self, batch: Batch) -> Values:
        return Values.repeating(self.value, batch.length)


@dataclass(frozen=True, eq=False)
class Computed(Expression):
    inputs: Mapping[str, Expression]

    def columns(self) -> Iterator[Column]:
        for expression in self.inputs.values():
            yield from expression.columns()

    def renamed(self, names: Mapping[str, str]) -> Expression:
        return replace(self, inputs={alias: expression.renamed(names) for alias, expression in self.inputs.items()})

    @property
    def problem(self) -> str:
        return f"Cannot compute {self.result.name[:200]!r}"


@dataclass(frozen=True, eq=False)
class Sql(Computed):
    """SQL text over its inputs, each under an alias."""

    sql: str
    params: Mapping[str, Any]

    def evaluate(self, batch: Batch) -> Values:
        columns = {alias: expression.evaluate(batch).array() for alias, expression in self.inputs.items()}
        table = engine.run(f"SELECT {self.sql} FROM rows", columns, batch.length, self.params, self.problem)
        return Values.of(engine.as_type(single(table[0]), self.result.type, self.problem))


@dataclass(frozen=True, eq=False)
class AsGeometry(Computed):
    """Its one input, checked as WKB and labelled with a CRS."""

    def evaluate(self, batch: Batch) -> Values:
        [expression] = self.inputs.values()
        column = expression.evaluate(batch).array().cast(wkb.WKB)
        return Values.of(wkb.standardized(column, lambda _: f"a row of {self.result.name[:200]!r}")[0])


@dataclass(frozen=True, eq=False)
class Call(Computed):
    function: str

    def evaluate(self, batch: Batch) -> Values:
        function = FUNCTIONS[self.function]
        inputs = [expression.evaluate(batch) for expression in self.inputs.values()]
        valid = np.ones(batch.length, np.bool_)
        for kind, (block, name, rows) in zip(function.arguments, inputs, strict=True):
            if kind != BOXES:  # The box of a null is NaN, and reading it needs no WKB.
                valid &= present(block.column(name))[slice(None) if rows is None else rows] != 0
        given = Batch(batch.length, dict(zip(self.inputs, inputs, strict=True))).where(valid).columns.values()
        with explained(self.problem, shapely.errors.ShapelyError, pa.ArrowException, NotImplementedError, ValueError):
            arguments = [_argument(kind, values) for kind, values in zip(function.arguments, given, strict=True)]
            results = function.implementation(*arguments)
            if function.result == GEOMETRY:
                column, _ = wkb.standardized(wkb.from_objects(results), lambda _: f"a result of {function.name}")
            else:
                column = pa.array(results, from_pandas=True).cast(self.result.type)
        return Values.of(column if valid.all() else column.take(pa.array(valid.cumsum() - 1, mask=~valid)))


def _argument(kind: str, values: Values) -> Any:
    if kind == BOXES:
        return values.boxes()
    if kind != GEOMETRY:
        return values.array().cast(ARROW_TYPES[kind], safe=False).to_numpy(zero_copy_only=False)
    if values.rows is None:
        return wkb.to_objects(values.array())
    distinct, positions = np.unique(values.rows, return_inverse=True)
    return wkb.to_objects(values._replace(rows=distinct).array())[positions]


class Constraint(NamedTuple):
    """What a condition requires of one column, for skipping slots and files."""

    column: str
    low: Any
    high: Any
    values: tuple[Any, ...] | None


@dataclass(frozen=True)
class Condition:
    expression: Expression
    constraints: tuple[Constraint, ...]
    cannot_fail: bool  # If it can, it must not be moved to where it sees rows that the query had removed.

    def renamed(self, names: Mapping[str, str]) -> "Condition":
        constraints = tuple(constraint._replace(column=names[constraint.column]) for constraint in self.constraints)
        return Condition(self.expression.renamed(names), constraints, self.cannot_fail)
