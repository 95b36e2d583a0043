"""Expressions built with Python's operators. They are spelled as SQL, so both forms take one path from there."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import isnan
from numbers import Integral
from typing import Any, NoReturn

import shapely

from geodist.errors import GeodistError, explained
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
        text = left.sql if left.operator == symbol and symbol in ("AND", "OR", "+", "*") else left._bracketed
        return Expr(f"{text} {symbol} {right._bracketed}", left.params + right.params, symbol)

    return combine


def _function(name: str) -> Callable[["Expr"], "Expr"]:
    return lambda self: func(name, self)


@dataclass(frozen=True, eq=False)
class Expr:
    """An expression over a table's columns. `gd.col`, `gd.lit` and `gd.func` make one.

    It has Python's arithmetic and comparisons, and `&`, `|` and `~` for and, or and not. Besides the methods below, it
    has `abs`, `lower`, `upper` and `length`, and the aggregates `sum`, `mean`, `min`, `max`, `count`, `median` and
    `std`. Python values in it stay values, and are never pasted into SQL.

    >>> places.filter((gd.col("visitors") > 100) & (gd.col("kind") == "shop")).count()
    1
    """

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
    def _bracketed(self) -> str:
        return self.sql if self.operator is None else f"({self.sql})"

    def is_null(self) -> "Expr":
        """Whether the value is missing.

        >>> unnamed = places.filter(gd.col("name").is_null())
        """
        return self._within("{} IS NULL")

    def is_not_null(self) -> "Expr":
        """Whether there is a value.

        >>> named = places.filter(gd.col("name").is_not_null())
        """
        return self._within("{} IS NOT NULL")

    def isin(self, values: Iterable[Any]) -> "Expr":
        """Whether the value is among `values`, which is a list, set or array. Nulls in it are passed over.

        >>> chosen = places.filter(gd.col("id").isin([1, 3]))
        """
        if (
            isinstance(values, str | bytes)
            or not isinstance(values, Iterable)
            or getattr(values, "ndim", 1) != 1
            or hasattr(values, "columns")
        ):
            raise GeodistError(
                f"isin takes a list of values, not a {type(values).__name__}. For a table, use a semi join."
            )
        with explained("What was given to isin is nested too deeply", RecursionError):
            given = plain_value(values if hasattr(values, "__array__") else list(values))
        # One null in SQL's list would make `~` of it true for no row.
        listed = [value for value in given if value is not None]
        holds_objects = getattr(getattr(values, "dtype", None), "kind", None) == "O"
        if holds_objects or any(isinstance(value, str) for value in listed):  # Here NaN is pandas' missing value.
            listed = [value for value in listed if not (isinstance(value, float) and isnan(value))]
        if len(listed) > _MOST_SPELLED and not any(isinstance(value, Expr | shapely.Geometry) for value in listed):
            return self._within("{} IN {}", listed)
        return self._within("{} IN (" + ", ".join(["{}"] * len(listed)) + ")", *listed) if listed else Expr("false")

    def between(self, low: Any, high: Any) -> "Expr":
        """Whether the value is at least `low` and at most `high`.

        >>> middling = places.filter(gd.col("visitors").between(100, 300))
        """
        return self._within("{} BETWEEN {} AND {}", low, high)

    def like(self, pattern: str) -> "Expr":
        """Whether the text matches `pattern`, in which `%` stands for any text and `_` for one character.

        >>> found = places.filter(gd.col("name").like("%r_"))
        """
        return self._within("{} LIKE {}", pattern)

    def contains(self, text: str) -> "Expr":
        """Whether `text` occurs in the value.

        >>> found = places.filter(gd.col("name").contains("oo"))
        """
        return func("contains", self, text)

    def startswith(self, text: str) -> "Expr":
        """Whether the value starts with `text`.

        >>> found = places.filter(gd.col("name").startswith("B"))
        """
        return func("starts_with", self, text)

    def fill_null(self, value: Any) -> "Expr":
        """Put `value` in the place of nulls.

        >>> filled = places.assign(name=gd.col("name").fill_null("unknown"))
        """
        return func("coalesce", self, value)

    def round(self, digits: int = 0) -> "Expr":
        """Round the number to `digits` decimal places.

        >>> hourly = places.assign(visitors=(gd.col("visitors") / 24).round(1))
        """
        return func("round", self, digits)

    def cast(self, sql_type: str) -> "Expr":
        """Convert the value to `sql_type`, such as "BIGINT" or "DECIMAL(9, 2)".

        >>> labelled = places.assign(id=gd.col("id").cast("VARCHAR"))
        """
        if not isinstance(sql_type, str) or not re.fullmatch(r"[A-Za-z][\w ]*(\([\d, ]+\))?(\[\])*", sql_type):
            raise GeodistError(f"cast takes an SQL type such as 'BIGINT' or 'DECIMAL(9, 2)', not {sql_type!r}.")
        return Expr(f"CAST({self.sql} AS {sql_type})", self.params)

    def n_unique(self) -> "Expr":
        """The number of different values, as an aggregate. Nulls do not count.

        >>> variety = places.agg(kinds=gd.col("kind").n_unique())
        """
        return Expr(f"count(DISTINCT {self.sql})", self.params)

    def _within(self, template: str, *others: Any) -> "Expr":
        parts = [self, *map(lit, others)]
        params = tuple(param for part in parts for param in part.params)
        return Expr(template.format(*(part._bracketed for part in parts)), params, template)


def col(name: str) -> Expr:
    """Make an expression that stands for a column.

    Args:
        name: The column's name.

    >>> places.filter(gd.col("visitors") >= 300).count()
    2
    """
    if not isinstance(name, str):
        raise GeodistError(f"col takes a column's name, not {name!r}.")
    return Expr('"' + name.replace('"', '""') + '"')


def lit(value: object) -> Expr:
    """Make an expression that stands for a constant. Use it for text, which `assign` would otherwise read as SQL.

    Args:
        value: A number, text, time, list or shapely geometry, or None.

    >>> places.select(town=gd.lit("Dortmund")).distinct().to_arrow().to_pylist()
    [{'town': 'Dortmund'}]
    """
    return value if isinstance(value, Expr) else Expr("?", (value,))


def func(name: str, *arguments: object) -> Expr:
    """Make an expression that calls a function.

    Args:
        name: One of DuckDB's functions, or an ST_ function.
        arguments: Expressions or values. Text is a value, so name a column with `gd.col`.

    >>> places.filter(gd.func("ST_X", gd.col("geometry")) > 100).count()
    2
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise GeodistError(f"func takes a function's name, not {name!r}.")
    parts = [lit(argument) for argument in arguments]
    return Expr(f"{name}({', '.join(part.sql for part in parts)})", tuple(p for part in parts for p in part.params))
