"""Expressions that have been checked against a schema. DuckDB evaluates them, except for the ST_ functions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from geodist.batches.batch import Batch, Values
from geodist.batches.context import Context
from geodist.expressions import engine
from geodist.geometry.buffers import single
from geodist.geometry.joins.predicates import Mask
from geodist.geometry.schema import Column


@dataclass(frozen=True, eq=False)
class Expression(ABC):
    result: Column  # Its name is the expression's text.

    @abstractmethod
    def evaluate(self, batch: Batch) -> Values: ...

    def as_output(self, batch: Batch, context: Context) -> Values:
        """The same, where it is a whole column of a step and so can count what it does."""
        return self.evaluate(batch)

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
        return self._held._replace(rows=np.zeros(batch.length, np.int32))

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.result, self.value)  # Its index stays behind.

    @cached_property
    def _held(self) -> Values:
        """One block for all batches, so that a geometry is indexed once."""
        return Values.of(self.value)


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


class Guard(NamedTuple):
    """SQL that is true on the rows for which an input is needed."""

    sql: str
    reads: frozenset[str]


@dataclass(frozen=True, eq=False)
class Sql(Computed):
    """SQL text over its inputs, each under an alias."""

    sql: str
    params: Mapping[str, Any]
    guards: Mapping[str, Guard] = field(default_factory=dict)

    def evaluate(self, batch: Batch) -> Values:
        table = engine.run(f"SELECT {self.sql} FROM rows", self.arrays(batch), batch.length, self.params, self.problem)
        return Values.of(engine.as_type(single(table[0]), self.result.type, self.problem))

    def arrays(self, batch: Batch) -> dict[str, pa.Array]:
        """Its inputs. A guarded one is null on the rows that do not need it."""
        found: dict[str, pa.Array] = {}
        needs = {alias: self.guards[alias].reads if alias in self.guards else () for alias in self.inputs}
        for alias in TopologicalSorter(needs).static_order():
            needed = np.ones(batch.length, np.bool_)
            if guard := self.guards.get(alias):
                params = {name: value for name, value in self.params.items() if f"${name}" in guard.sql}
                columns = {name: found[name] for name in guard.reads}
                table = engine.run(f"SELECT {guard.sql} FROM rows", columns, batch.length, params, self.problem)
                needed = np.asarray(single(table[0]))
            found[alias] = spread(self.inputs[alias].evaluate(batch.where(needed)).array(), needed)
        return found


@dataclass(frozen=True, eq=False)
class InTurn(Computed):
    """The AND or OR of a filter, in which null counts as false."""

    is_or: bool

    def evaluate(self, batch: Batch) -> Values:
        undecided = np.ones(batch.length, np.bool_)
        for side in self.inputs.values():
            if undecided.any():
                holds = side.evaluate(batch.where(undecided)).array().cast(pa.bool_()).fill_null(False)
                undecided[np.flatnonzero(undecided)] = np.asarray(holds) != self.is_or
        return Values.of(pa.array(undecided != self.is_or))


def spread(values: pa.Array, places: Mask) -> pa.Array:
    """The values at the marked places, and nulls between them."""
    return values if len(values) == len(places) else values.take(pa.array(places.cumsum() - 1, mask=~places))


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
    may_precede_joins: bool  # Whether it may see the rows that a join removes.
    has_lenient_copy: bool = False  # Whether such a copy runs before the joins already.

    def renamed(self, names: Mapping[str, str]) -> "Condition":
        constraints = tuple(constraint._replace(column=names[constraint.column]) for constraint in self.constraints)
        return replace(self, expression=self.expression.renamed(names), constraints=constraints)
