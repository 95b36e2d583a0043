"""A query whose names are resolved. Every column has a name that no other in the statement has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from geodist.expressions.syntax import call
from geodist.logical.nodes import Node

_SUBQUERY = "subquery "  # No function of SQL has a space in its name.


def column(name: str) -> exp.Column:
    return exp.Column(this=exp.Identifier(this=name, quoted=True))


def names_in(*trees: exp.Expr) -> set[str]:
    return {found.name for tree in trees for found in tree.find_all(exp.Column)}


class Names:
    """Hands out column names. They differ in more than case, and are readable in `explain` and in errors."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def fresh(self, *wishes: str) -> str:
        free = (wish for wish in wishes if wish and wish.lower() not in self._taken)
        name = next(free, None) or self.fresh(f"{wishes[-1]} #{len(self._taken)}")
        self._taken.add(name.lower())
        return name


class Item(NamedTuple):
    label: str  # What the user sees.
    name: str
    tree: exp.Expr


class SortKey(NamedTuple):
    tree: exp.Expr
    descending: bool
    nulls_first: bool


@dataclass(eq=False)
class Query:
    source: "Source"
    items: list[Item]
    where: list[exp.Expr] = field(default_factory=list)
    keys: list[exp.Expr] | None = None  # None if it does not aggregate.
    having: list[exp.Expr] = field(default_factory=list)
    qualify: list[exp.Expr] = field(default_factory=list)
    distinct: bool = False
    distinct_on: list[exp.Expr] = field(default_factory=list)
    order: list[SortKey] = field(default_factory=list)
    limit: int | None = None
    offset: int = 0
    outer: set[str] = field(default_factory=set)  # The columns of enclosing queries that it reads.
    is_repeated: bool = False

    @property
    def names(self) -> set[str]:
        return {item.name for item in self.items}

    @property
    def later_trees(self) -> list[exp.Expr]:
        """All that is computed from the groups, or from the rows if there are none."""
        sorting = (key.tree for key in self.order)
        return [*(item.tree for item in self.items), *self.having, *self.qualify, *self.distinct_on, *sorting]


@dataclass(eq=False)
class Leaf:
    plan: Node

    @property
    def names(self) -> set[str]:
        return set(self.plan.schema.names)


@dataclass(eq=False)
class Inner:
    """Inner joins, which may run in any order."""

    sources: list["Source"]
    conditions: list[exp.Expr]

    @cached_property
    def names(self) -> set[str]:
        return set().union(*(source.names for source in self.sources))


@dataclass(eq=False)
class Joined:
    left: "Source"
    right: "Source"
    how: str
    conditions: list[exp.Expr]
    is_lateral: bool = False  # Whether the right side reads columns of the left.

    @cached_property
    def names(self) -> set[str]:
        return self.left.names if self.how in ("semi", "anti") else self.left.names | self.right.names


@dataclass(eq=False)
class SetOperation:
    kind: str
    distinct: bool
    operands: list[Query]
    columns: dict[str, list[str | None]]  # For each output, its column in each operand.

    @property
    def names(self) -> set[str]:
        return set(self.columns)


Source = Leaf | Query | Inner | Joined | SetOperation


class Subquery(NamedTuple):
    """`kind` is "value", "exists", or "any": whether `comparison` holds between the operands and any row."""

    kind: str
    query: Query
    comparison: type[exp.Binary] = exp.EQ


def subquery_call(number: int, operands: Sequence[exp.Expr], outer: Iterable[str]) -> exp.Expr:
    """Stands for a subquery in an expression, and holds all that it needs from the rows around it."""
    return call(f"{_SUBQUERY}{number}", *operands, *map(column, sorted(outer)))


def subquery_number(node: exp.Expr) -> int | None:
    is_subquery = isinstance(node, exp.Anonymous) and isinstance(node.this, str) and node.this.startswith(_SUBQUERY)
    return int(node.name.removeprefix(_SUBQUERY)) if is_subquery else None


def has_subquery(tree: exp.Expr) -> bool:
    return any(subquery_number(node) is not None for node in tree.walk())
