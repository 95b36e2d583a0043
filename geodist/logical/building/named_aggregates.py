"""pandas' names for aggregates, in SQL."""

import pyarrow as pa

from geodist.errors import GeodistError, unknown
from geodist.expressions.builder import Expr, col
from geodist.geometry.schema import Schema
from geodist.partitioning.keys import kind_of

# As in pandas, all but size pass over missing values.
AGGREGATES = {
    "first": "any_value({0})",
    "last": "last({0}) FILTER ({0} IS NOT NULL)",
    "sum": "coalesce(sum({0}), 0)",
    "prod": "coalesce(product({0}), 1)",
    "mean": "avg({0})",
    "std": "stddev_samp({0})",
    "var": "var_samp({0})",
    "sem": "stddev_samp({0}) / sqrt(count({0}))",
    "skew": "skewness({0})",
    "nunique": "count(DISTINCT {0})",
    "size": "count(*)",
    "any": "coalesce(bool_or({0}::BOOLEAN), false)",
    "all": "coalesce(bool_and({0}::BOOLEAN), true)",
    **{name: name + "({0})" for name in ("min", "max", "median", "count")},
}
_BUILT_IN = {sum: "sum", min: "min", max: "max", len: "size"}
_OF_NUMBERS = ("sum", "prod", "mean", "median", "std", "var", "sem", "skew")


def named_aggregate(output: str, value: object, schema: Schema) -> object:
    """pandas' `(column, function)` or `NamedAgg` as an expression. Any other value stays as it is."""
    if hasattr(value, "aggfunc") and not (getattr(value, "args", ()) or getattr(value, "kwargs", ())):
        value = getattr(value, "column", None), value.aggfunc
    if not isinstance(value, tuple | list | dict | set) and not hasattr(value, "aggfunc"):
        return value
    if not isinstance(value, tuple) or len(value) != 2:
        raise GeodistError(f"An aggregate is SQL, or a column and a function, as in agg({output}=('height', 'max')).")
    column, function = schema[value[0]], value[1]
    if function is list:
        return Expr(f"list({col(column.name).sql})")
    if callable(function):
        is_numpy = getattr(function, "__module__", "") == "numpy" and function.__name__ in ("sum", "mean", "min", "max")
        function = function.__name__ if is_numpy else next((n for f, n in _BUILT_IN.items() if f is function), function)
    if not isinstance(function, str) or function not in AGGREGATES:
        raise unknown("aggregate", function, AGGREGATES)
    operand = col(column.name).sql
    if column.type == pa.bool_() and function in _OF_NUMBERS:
        operand += "::INTEGER"
    if function == "sum" and kind_of(column.type) == "duration":
        return Expr(f"coalesce(sum({operand}), INTERVAL 0 SECOND)")
    return Expr(AGGREGATES[function].format(operand))
