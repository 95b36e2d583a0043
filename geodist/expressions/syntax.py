"""Parses the SQL text of an expression, and puts its bound values in place."""

from collections.abc import Mapping, Sequence
from typing import Any

import shapely
import sqlglot
from sqlglot import ErrorLevel, UnsupportedError, exp
from sqlglot.tokenizer_core import TokenType

from geodist.errors import GeodistError, explained
from geodist.expressions.engine import function_names
from geodist.expressions.geography_calls import respell_geography
from geodist.expressions.parser import parse_text
from geodist.values.python import is_fine_duration, parameter, plain_value

_NOT_VALUES = (exp.Alias, exp.Aliases, exp.Command, exp.DDL, exp.DML, exp.Drop, exp.Semicolon, exp.Set, exp.Tuple)
_plain_names: dict[tuple[object, ...], str] = {}
_CLOCKS = (exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp, exp.Localtime, exp.Localtimestamp)

# With one geometry as their argument, these are aggregates of the given kind.
SPATIAL_AGGREGATES = {
    **dict.fromkeys(["st_union", "st_union_agg", "st_union_aggr"], "union"),
    **dict.fromkeys(["st_collect", "st_collect_agg"], "collect"),
    **dict.fromkeys(["st_extent", "st_extent_agg", "st_envelope_agg", "st_envelope_aggr"], "extent"),
    "st_makeline": "line",
}

Params = Sequence[Any] | Mapping[str, Any] | None


def parse(text: str, params: Params) -> exp.Expr:
    """Each placeholder of the tree has its value in `meta`."""
    with explained(f"Cannot parse {text[:200]!r}", sqlglot.errors.SqlglotError, RecursionError):
        # Numbering each ? keeps its value with it, however the tree is written out again.
        marks = [token for token in sqlglot.tokenize(text, "duckdb") if token.token_type == TokenType.PLACEHOLDER]
        stretches = zip([0, *(mark.end + 1 for mark in marks)], [*(mark.start for mark in marks), None], strict=True)
        numbered = "".join(f"${i} " * bool(i) + text[start:stop] for i, (start, stop) in enumerate(stretches))
        trees = parse_text(numbered)
    tree = trees[0] if len(trees) == 1 else None
    if tree is None or isinstance(tree, _NOT_VALUES):
        raise GeodistError(f"Expected one SQL expression, and {text[:200]!r} is not.")
    _refuse_what_spans_rows(tree, text[:200])
    bind_values(holder := exp.Paren(this=tree), params, repr(text[:200]))
    return holder.this.pop()  # type: ignore[no-any-return]


def bind_values(tree: exp.Expr, params: Params, subject: str) -> None:
    """Gives each placeholder its value, in `meta`, and spells out the calls whose meaning depends on one."""
    if isinstance(params, str | bytes) or not isinstance(params, Sequence | Mapping | None):
        raise GeodistError(f"params is a list for ? or a dict for $name, not a {type(params).__name__}.")
    values = dict(params) if isinstance(params, Mapping) else {str(i): v for i, v in enumerate(params or (), start=1)}
    placeholders = list(tree.find_all(exp.Placeholder))
    if (wanted := {placeholder.name for placeholder in placeholders}) != values.keys():
        raise GeodistError(f"{subject} has the parameters {sorted(wanted)}, and params gives {list(values)}.")
    for placeholder in placeholders:
        value = values[placeholder.name]
        placeholder.meta["value"] = value if isinstance(placeholder.parent, exp.Table) else _bound(value)
    respell_geography(tree)


class _Shared(list[Any]):
    """Each copy of a tree would copy a plain list."""

    def __deepcopy__(self, memo: object) -> "_Shared":
        return self


def _bound(value: Any) -> Any:
    if hasattr(value, "schema") or hasattr(value, "columns"):
        raise GeodistError("A table can be a parameter only after FROM or JOIN, as in x IN (SELECT x FROM $other).")
    value = plain_value(value)
    if not isinstance(value, shapely.Geometry) and not is_fine_duration(value):
        parameter(value)
    return _Shared(value) if isinstance(value, list) else value


def to_sql(tree: exp.Expr) -> str:
    with explained("The expression is nested too deeply", RecursionError):
        try:
            # By default sqlglot leaves out what DuckDB lacks, such as the format of to_char.
            return tree.sql("duckdb", comments=False, normalize_functions=False, unsupported_level=ErrorLevel.RAISE)
        except UnsupportedError as error:
            cause = "to_char. Use strftime for dates, or format for numbers" if tree.find(exp.ToChar) else error
            raise GeodistError(f"Not supported: {cause}") from error


def function_name(node: exp.Expr) -> str | None:
    """In lower case, as DuckDB will see it."""
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    if isinstance(node, exp.Func) and not isinstance(node, exp.Connector | exp.Case | exp.If | exp.Cast):
        # To spell a call out is slow, and binding asks for each name many times.
        form = type(node), *((key, value) for key, value in node.args.items() if isinstance(value, str | bool))
        if name := _plain_names.get(form):
            return name
        name = to_sql(node).partition("(")[0].lower()
        if isinstance(node, exp.AggFunc) and name.upper() in node.sql_names():
            _plain_names[form] = name
        return name
    return None


def reads_the_clock(node: exp.Expr) -> bool:
    """Whether it is a constant that may differ from query to query. A call on a column, such as year(day), is none."""
    is_clock = isinstance(node, _CLOCKS) or function_name(node) in function_names().clocks
    return is_clock and not node.find(exp.Column)


def call(name: str, *arguments: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=[argument.copy() for argument in arguments])


def cast(tree: exp.Expr, sql_type: str) -> exp.Expr:
    """The type stays as DuckDB spelled it."""
    return exp.Cast(this=tree.copy(), to=exp.DataType(this=exp.DataType.Type.USERDEFINED, kind=sql_type))


def arguments_of(node: exp.Expr) -> list[exp.Expr]:
    return list(node.expressions if isinstance(node, exp.Anonymous) else node.iter_expressions())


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
        if name in function_names().volatile:
            raise GeodistError(f"An expression cannot use {name}(), since each copy of a row must get the same value.")
