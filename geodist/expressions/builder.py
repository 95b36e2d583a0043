"""Expressions built with Python's operators. They are spelled as SQL, so both forms take one path from there."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import isnan
from numbers import Integral
from typing import Any, NoReturn

import shapely

from geodist.errors import GeodistError
from geodist.values.python import plain_value

_BITWISE = {"AND": "&", "OR": "|"}
_MOST_SPELLED = 100  # A longer list is bound as one value.


def _operator(symbol: str, reflected: bool = False) -> Callable[["Expr", object], "Expr"]:
    def combine(self: "Expr", other: object) -> "Expr":
        left, right = (lit(other), self) if reflected else (self, lit(other))
        if symbol in ("=", "<>") and other is None:
            raise GeodistError("Nothing equals null. Use is_null() or is_not_null().")
        if symbol in _BITWISE and isinstance(other, Integral) and not isinstance(other, bool):
            return left._within("{} " + _BITWISE[symbol] + " {}", right)
        if symbol == "//":  # DuckDB's keeps the fraction unless both are integers.
            return func("trunc", left._within("{} // {}", right))
        # A run of one operator needs no brackets, and so does not nest however long it is.
        text = left.sql if left.operator == symbol and symbol in ("AND", "OR", "+", "*") else left.bracketed
        return Expr(f"{text} {symbol} {right.bracketed}", left.params + right.params, symbol)

    return combine


def _function(name: str) -> Callable[["Expr"], "Expr"]:
    return lambda self: func(name, self)


@dataclass(frozen=True, eq=False)
class Expr:
    """Make one with `col`, `lit` or `func`. Python values that it meets are bound, never pasted into the SQL."""

    sql: str
    params: tuple[Any, ...] = ()
    operator: str | None = None

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __pow__, __rpow__ = _operator("**"), _operator("**", True)
    __and__, __rand__ = _operator("AND"), _operator("AND", True)
    __or__, __ror__ = _operator("OR"), _operator("OR", True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("="), _operator("<>")  # type: ignore[assignment]
    __array_ufunc__ = None  # So that a numpy number on the left defers to us.

    abs, lower, upper, length = _function("abs"), _function("lower"), _function("upper"), _function("length")
    sum, mean, min, max = _function("sum"), _function("avg"), _function("min"), _function("max")
    count, median, std = _function("count"), _function("median"), _function("stddev_samp")

    def __bool__(self) -> NoReturn:
        raise GeodistError("An expression has no truth value. Use &, | and ~ instead of and, or and not.")

    def __invert__(self) -> "Expr":
        return self._within("NOT {}")

    def __neg__(self) -> "Expr":
        return self._within("-{}")

    @property
    def bracketed(self) -> str:
        return self.sql if self.operator is None else f"({self.sql})"

    def is_null(self) -> "Expr":
        return self._within("{} IS NULL")

    def is_not_null(self) -> "Expr":
        return self._within("{} IS NOT NULL")

    def isin(self, values: Iterable[Any]) -> "Expr":
        if (
            isinstance(values, str | bytes)
            or not isinstance(values, Iterable)
            or getattr(values, "ndim", 1) != 1
            or hasattr(values, "columns")
        ):
            raise GeodistError(
                f"isin takes a list of values, not a {type(values).__name__}. For a table, use a semi join."
            )
        # One null in SQL's list would make `~` of it true for no row.
        listed = [
            value
            for value in plain_value(values if hasattr(values, "__array__") else list(values))
            if value is not None
        ]
        holds_objects = getattr(getattr(values, "dtype", None), "kind", None) == "O"
        if holds_objects or any(isinstance(value, str) for value in listed):  # Here NaN is pandas' missing value.
            listed = [value for value in listed if not (isinstance(value, float) and isnan(value))]
        if len(listed) > _MOST_SPELLED and not any(isinstance(value, Expr | shapely.Geometry) for value in listed):
            return self._within("{} IN {}", listed)
        return self._within("{} IN (" + ", ".join(["{}"] * len(listed)) + ")", *listed) if listed else Expr("false")

    def between(self, low: Any, high: Any) -> "Expr":
        return self._within("{} BETWEEN {} AND {}", low, high)

    def like(self, pattern: str) -> "Expr":
        return self._within("{} LIKE {}", pattern)

    def contains(self, text: str) -> "Expr":
        return func("contains", self, text)

    def startswith(self, text: str) -> "Expr":
        return func("starts_with", self, text)

    def fill_null(self, value: Any) -> "Expr":
        return func("coalesce", self, value)

    def round(self, digits: int = 0) -> "Expr":
        return func("round", self, digits)

    def cast(self, sql_type: str) -> "Expr":
        if not isinstance(sql_type, str) or not re.fullmatch(r"[A-Za-z][\w ]*(\([\d, ]+\))?(\[\])*", sql_type):
            raise GeodistError(f"cast takes an SQL type such as 'BIGINT' or 'DECIMAL(9, 2)', not {sql_type!r}.")
        return Expr(f"CAST({self.sql} AS {sql_type})", self.params)

    def n_unique(self) -> "Expr":
        return Expr(f"count(DISTINCT {self.sql})", self.params)

    def _within(self, template: str, *others: Any) -> "Expr":
        parts = [self, *map(lit, others)]
        params = tuple(param for part in parts for param in part.params)
        return Expr(template.format(*(part.bracketed for part in parts)), params, template)


def col(name: str) -> Expr:
    """A column, by its name."""
    if not isinstance(name, str):
        raise GeodistError(f"col takes a column's name, not {name!r}.")
    return Expr('"' + name.replace('"', '""') + '"')


def lit(value: object) -> Expr:
    """A value, which may be a shapely geometry."""
    return value if isinstance(value, Expr) else Expr("?", (value,))


def func(name: str, *arguments: object) -> Expr:
    """A call of one of DuckDB's functions or an ST_ function. Text arguments are values, not columns."""
    if not isinstance(name, str) or not name.isidentifier():
        raise GeodistError(f"func takes a function's name, not {name!r}.")
    parts = [lit(argument) for argument in arguments]
    return Expr(f"{name}({', '.join(part.sql for part in parts)})", tuple(p for part in parts for p in part.params))
