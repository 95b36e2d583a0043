"""Parses the SQL text of an expression, and puts its bound values in place."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from geodist.errors import GeodistError, explained
from geodist.operators.engine import function_names

_NOT_VALUES = (exp.Alias, exp.Aliases, exp.Command, exp.DDL, exp.DML, exp.Drop, exp.Semicolon, exp.Set, exp.Tuple)
_CLOCKS = (exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp, exp.Localtime, exp.Localtimestamp)
_HARMLESS = (
    *(exp.Column, exp.Paren, exp.Neg, exp.Mod),
    *(exp.And, exp.Or, exp.Not, exp.Is, exp.In, exp.Between, exp.Like, exp.ILike),
    *(exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.NullSafeEQ, exp.NullSafeNEQ),
)
_HARMLESS_FUNCTIONS = {"lower", "upper", "length", "contains", "starts_with", "ends_with", "coalesce", "year", "month"}

Params = Sequence[Any] | Mapping[str, Any] | None


def parse(text: str, params: Params) -> exp.Expr:
    """Each placeholder of the tree has its value in `meta`."""
    if isinstance(params, str | bytes) or not isinstance(params, Sequence | Mapping | None):
        raise GeodistError(f"params is a list for ? or a dict for $name, not a {type(params).__name__}.")
    with explained(f"Cannot parse {text[:200]!r}", sqlglot.errors.SqlglotError, RecursionError):
        # Numbering each ? keeps its value with it, however the tree is written out again.
        marks = [token for token in sqlglot.tokenize(text, "duckdb") if token.token_type == TokenType.PLACEHOLDER]
        stretches = zip([0, *(mark.end + 1 for mark in marks)], [*(mark.start for mark in marks), None], strict=True)
        numbered = "".join(f"${i} " * bool(i) + text[start:stop] for i, (start, stop) in enumerate(stretches))
        trees = sqlglot.parse(numbered, "duckdb")
    tree = trees[0] if len(trees) == 1 else None
    if tree is None or isinstance(tree, _NOT_VALUES):
        raise GeodistError(f"Expected one SQL expression, and {text[:200]!r} is not.")
    _refuse_what_spans_rows(tree, text[:200])

    values = dict(params) if isinstance(params, Mapping) else {str(i): v for i, v in enumerate(params or (), start=1)}
    placeholders = list(tree.find_all(exp.Placeholder))
    if (wanted := {placeholder.name for placeholder in placeholders}) != values.keys():
        raise GeodistError(f"{text[:200]!r} has the parameters {sorted(wanted)}, and params gives {sorted(values)}.")
    for placeholder in placeholders:
        value = values[placeholder.name]
        placeholder.meta["value"] = _plain(value)
        if (nanoseconds := _nanoseconds(value)) is not None and placeholder is not tree:
            placeholder.replace(exp.func("make_timestamp_ns", exp.Literal.number(nanoseconds), dialect="duckdb"))
    return tree


def to_sql(tree: exp.Expr) -> str:
    with explained("The expression is nested too deeply", RecursionError):
        return tree.sql("duckdb", comments=False, normalize_functions=False)


def function_name(node: exp.Expr) -> str | None:
    """In lower case, as DuckDB will see it."""
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    if isinstance(node, exp.Func) and not isinstance(node, exp.Connector | exp.Case | exp.If | exp.Cast):
        return to_sql(node).partition("(")[0].lower()
    return None


def reads_the_clock(node: exp.Expr) -> bool:
    name = function_name(node)
    return isinstance(node, _CLOCKS) or name in function_names("stability = 'CONSISTENT_WITHIN_QUERY'")


def cannot_fail(tree: exp.Expr) -> bool:
    """On some rows but not on others."""
    risky = (n for n in tree.walk() if not isinstance(n, _HARMLESS) and function_name(n) not in _HARMLESS_FUNCTIONS)
    return not any(node.find(exp.Column) for node in risky)


def arguments_of(call: exp.Expr) -> list[exp.Expr]:
    return list(call.expressions if isinstance(call, exp.Anonymous) else call.iter_expressions())


def conjuncts(tree: exp.Expr) -> list[exp.Expr]:
    found, pending = [], [tree]
    while pending:
        node = pending.pop().unnest()
        if isinstance(node, exp.And):
            pending += [node.right, node.left]
        else:
            found.append(node)
    return found


def _refuse_what_spans_rows(tree: exp.Expr, text: str) -> None:
    stars = [star for star in tree.find_all(exp.Star) if not isinstance(star.parent, exp.Count)]
    if stars or tree.find(exp.Query, exp.Columns, exp.PositionalColumn):
        raise GeodistError(f"An expression names its columns and holds no subquery: {text!r}.")
    if tree.find(exp.Window, exp.Explode, exp.Unnest):
        raise GeodistError(f"An expression gives one value from each row, with no window and no unnest: {text!r}.")
    for name in filter(None, map(function_name, tree.walk())):
        if name in function_names("stability = 'VOLATILE'"):
            raise GeodistError(f"An expression cannot use {name}(), since each copy of a row must get the same value.")


def _nanoseconds(value: Any) -> int | None:
    """Of a timestamp that is finer than the microseconds to which DuckDB binds it."""
    if getattr(value, "nanosecond", 0) and value.tzinfo is None:
        return int(value.value)
    is_fine = isinstance(value, np.datetime64) and not np.isnat(value) and value != value.astype("datetime64[us]")
    return int(value.astype("datetime64[ns]").astype(np.int64)) if is_fine else None


def _plain(value: Any) -> Any:
    """A copy in Python's own types, since DuckDB does not bind numpy's."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").tolist()
    return value.tolist() if hasattr(value, "tolist") else value
