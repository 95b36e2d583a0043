"""Durations in nanoseconds go through DuckDB as whole numbers, since its intervals count microseconds.

What is not rewritten here reaches DuckDB as an interval, and is refused if that would change a value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import pyarrow as pa
from sqlglot import exp

from geodist.batches.batch import Batch, Values
from geodist.expressions.nodes import Computed
from geodist.expressions.parser import parse_text
from geodist.expressions.syntax import arguments_of, function_name
from geodist.partitioning.keys import kind_of
from geodist.values.python import is_fine_duration, nanoseconds_of
from geodist.values.types import NANOSECONDS

AS_NUMBER = "in nanoseconds"  # Marks a column in its `meta`.
FROM_NUMBER = "to_nanoseconds"
# SQL for the text of a number of nanoseconds, in the form that DuckDB gives an interval.
TEXT = (
    "CASE WHEN {0} < 0 THEN '-' ELSE '' END || CAST(to_seconds(abs({0}) // 1000000000) AS VARCHAR) "
    "|| rtrim(rtrim(printf('.%09d', abs({0}) % 1000000000), '0'), '.')"
)

_FIRST, _ALL = slice(1), slice(None)
# The arguments whose unit is that of the result.
_PASSING: dict[str | None, slice] = {
    **dict.fromkeys(["abs", "coalesce", "greatest", "least", "nullif"], _ALL),
    **dict.fromkeys(["min", "max", "first", "last", "any_value", "mode", "quantile_disc"], _FIRST),
    **dict.fromkeys(["arg_min", "arg_max", "min_by", "max_by", "first_value", "last_value", "nth_value"], _FIRST),
    **dict.fromkeys(["lag", "lead"], slice(0, 3, 2)),
}
_WRAPPERS = (exp.Paren, exp.Neg, exp.Filter, exp.Window, exp.IgnoreNulls, exp.RespectNulls, exp.Order)
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Between, exp.In)
_ONLY_COMPARING = {"count", "approx_count_distinct", "hash", "create_sort_key"}
_COARSE = {"epoch_us", "epoch_ms", "extract", "date_part", "day", "hour", "minute", "second"}
_WITHOUT_MONTHS = "CASE WHEN year({0}) <> 0 OR month({0}) <> 0 THEN error('A month has no fixed length') ELSE {0} END"


@dataclass(frozen=True, eq=False)
class AsNumber(Computed):
    def evaluate(self, batch: Batch) -> Values:
        [input] = self.inputs.values()
        return Values.of(input.evaluate(batch).array().view(pa.int64()))


@dataclass(frozen=True)
class Nanoseconds:
    type_of: Callable[[exp.Expr], pa.DataType]

    def rewrite(self, holder: exp.Paren) -> bool:
        """In place. True if the whole is such a duration, and so is now a number."""
        if is_duration := self._is_fine(holder):
            self._to_number(holder)
        for node in list(holder.dfs()):
            self._rewrite_use(node)
        return is_duration

    def _is_fine(self, node: exp.Expr) -> bool:
        if isinstance(node, exp.Column):
            return len(node.parts) == 1 and not node.meta.get(AS_NUMBER) and self.type_of(node) == NANOSECONDS
        if isinstance(node, exp.Placeholder):
            value = node.meta["value"]
            return (node.arg_key == "field" or not isinstance(value, list)) and is_fine_duration(value)
        fine = list(map(self._is_fine, parts := _passed_on(node)))
        if any(fine) and isinstance(node, exp.Add | exp.Sub):
            return all(kind_of(self.type_of(part)) == "duration" for part in parts if not self._is_fine(part))
        return any(fine) or function_name(node) == FROM_NUMBER

    def _to_number(self, node: exp.Expr, is_compared: bool = False) -> exp.Expr:
        if isinstance(node, exp.Placeholder) and (isinstance(node.meta["value"], list) or self._is_fine(node)):
            node.meta["value"] = _numbers(node.meta["value"])
        elif not self._is_fine(node):
            interval = "CAST({0} AS INTERVAL)"
            return _wrap(node, f"epoch_ns({interval if is_compared else _WITHOUT_MONTHS.format(interval)})")
        elif isinstance(node, exp.Column):
            node.meta[AS_NUMBER] = True
        elif function_name(node) == FROM_NUMBER:
            return node.replace(exp.cast(node.expressions[0], "BIGINT", copy=False))
        else:
            for part in _passed_on(node):
                self._to_number(part, is_compared)
        return node

    def _rewrite_use(self, node: exp.Expr) -> None:
        if not (fine := [part for part in node.iter_expressions() if self._is_fine(part)]):
            return
        name = function_name(node)
        if isinstance(node, _COMPARISONS):
            for operand in list(node.iter_expressions()):
                self._to_number(operand, is_compared=True)
        elif isinstance(node, exp.Is | exp.Ordered | exp.Window) or name in _ONLY_COMPARING or _counts_distinct(node):
            for part in fine:
                self._to_number(part)
        elif name in ("arg_min", "arg_max", "min_by", "max_by"):
            self._to_number(fine[-1])
        elif name in ("epoch", "epoch_ns") or (isinstance(node, exp.Extract) and node.name.lower() == "epoch"):
            _wrap(node.replace(self._to_number(fine[0])), "{0}" if name == "epoch_ns" else "{0} / 1e9")
        elif isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.TEXT_TYPES):
            _wrap(self._to_number(fine[0]), TEXT)
        elif name in _COARSE or (isinstance(node, exp.Cast) and node.to.is_type("interval")):
            _wrap(self._to_number(fine[0]), "to_microseconds({0} // 1000)")


def _passed_on(node: exp.Expr) -> list[exp.Expr]:
    if isinstance(node, _WRAPPERS):
        return [node.this] if node.this else []
    if isinstance(node, exp.Add | exp.Sub):
        return [node.left, node.right]
    if isinstance(node, exp.Case | exp.If) and node.arg_key != "ifs":
        branches = [node, *node.args.get("ifs", [])]
        return [value for each in branches for key in ("true", "false", "default") if (value := each.args.get(key))]
    return arguments_of(node)[_PASSING.get(function_name(node), slice(0))]


def _counts_distinct(node: exp.Expr) -> bool:
    return isinstance(node, exp.Distinct) and isinstance(node.parent, exp.Count)


def _numbers(value: object) -> object:
    if isinstance(value, list):
        return list(map(_numbers, value))
    return nanoseconds_of(value) if isinstance(value, timedelta) else value


def _wrap(node: exp.Expr, template: str) -> exp.Expr:
    """Puts SQL around a node. Its first place there is taken by the node itself, which may still be rewritten."""
    outer = exp.Paren(this=parse_text(template.format("here"))[0])
    node.replace(outer)
    for place, mark in enumerate(list(outer.find_all(exp.Column))):
        mark.replace(exp.Paren(this=node.copy() if place else node))
    return outer
