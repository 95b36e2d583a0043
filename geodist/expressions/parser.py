"""sqlglot's parser for DuckDB, less the rewrites that would change what the text means."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from geodist.expressions.engine import function_names

DIALECT = sqlglot.Dialect.get_or_raise("duckdb")

# sqlglot takes calls for those of other dialects, drops or swaps arguments, and reads a column's name as a unit.
# So DuckDB's functions stay as they are spelled, but for those that have a syntax or a node that geodist looks for.
_PARSED = {
    *("count", "avg", "list", "array_agg", "unnest", "trim", "substring", "position", "overlay", "replace"),
    *("lag", "lead", "first_value", "last_value", "nth_value"),
}
_MARK = "\0"
_TAKING_LAMBDAS = ("apply", "filter", "reduce", "transform")  # How their names end.
_TYPES_BEFORE_TEXT = {"guid", "oid", "timestamptz_ns", "uint8", "uint16", "uint32", "uint64", "varint"}
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE)
# What can follow an interval, other than an alias.
_UNIT = re.compile(
    r"(year|quarter|month|week|day|hour|minute|(milli|micro)?second|decade)s?|centur(y|ies)|millenni(um|a)"
    r"|at|preceding|following|nulls",
    re.IGNORECASE,
)
_FLOAT_BITS = 24


@dataclass
class _Bracket:
    function: str
    commas: int = 0


def parse_tokens(tokens: list[Token], text: str) -> list[exp.Expr]:
    """A tree for each statement."""
    trees = [tree for tree in DIALECT.parser().parse(_respelled(tokens), text) if tree]
    for node in [node for tree in trees for node in tree.walk()]:
        if isinstance(node, exp.Anonymous | exp.Identifier | exp.Var) and isinstance(node.this, str):
            node.set("this", node.this.removeprefix(_MARK))
        elif isinstance(node, exp.DataType) and node.this == exp.DataType.Type.FLOAT and node.expressions:
            bits = node.expressions[0].name
            node.replace(exp.DataType.build("DOUBLE" if bits.isdigit() and int(bits) > _FLOAT_BITS else "FLOAT"))
        elif isinstance(node, exp.Distinct) and len(node.expressions) > 1:
            _split_distinct(node)
    return trees


def parse_text(text: str) -> list[exp.Expr]:
    return parse_tokens(DIALECT.tokenize(text), text)


def _respelled(tokens: list[Token]) -> list[Token]:
    """The same text, in forms that sqlglot reads as DuckDB does."""
    given, brackets = tokens[:1], [_Bracket("")]
    for before, token in pairwise(tokens):
        kind, word = token.token_type, "" if before.token_type == TokenType.STRING else before.text.lower()
        if kind in _OPENING:
            brackets.append(_Bracket(word))
        elif kind in _CLOSING and len(brackets) > 1:
            brackets.pop()
        elif kind == TokenType.COMMA:
            brackets[-1].commas += 1
        takes_lambda = brackets[-1].commas > 0 and brackets[-1].function.endswith(_TAKING_LAMBDAS)
        if kind == TokenType.L_PAREN and word in _as_spelled():
            before.text = _MARK + before.text
        if kind == TokenType.L_PAREN and word == "apply":
            before.token_type = TokenType.VAR
        if kind == TokenType.L_BRACKET and before.token_type == TokenType.IN:
            given += _spelled("ARRAY {}", token)  # Unlike IN (...), this has no use for a null in the list.
        elif kind == TokenType.STRING and (form := _typed_text(before, token)):
            given[-1:] = _spelled(form, token)
        elif kind == TokenType.VAR and not _UNIT.fullmatch(token.text) and _ends_interval(given):
            given += _spelled("AS {}", token)  # It would take an alias such as d for a unit.
        elif kind in (TokenType.STRING, TokenType.NUMBER) and before.token_type in (TokenType.ARROW, TokenType.DARROW):
            given += _spelled("({})", token)  # It would rewrite a path into JSON.
        elif kind == TokenType.ARROW and not takes_lambda and _starts_argument(given):
            given[-1:] = *_spelled("(({}))", before), token
        else:
            given.append(token)
    return given


@cache
def _as_spelled() -> frozenset[str]:
    known = {name.lower() for name in (*DIALECT.parser_class.FUNCTIONS, *DIALECT.parser_class.FUNCTION_PARSERS)}
    return (function_names().all & known) - _PARSED | {"st_point", "st_makepoint"}


def _typed_text(kind: Token, text: Token) -> str | None:
    """Another form of a constant such as INTERVAL '1 day' or x'41'."""
    if kind.token_type == TokenType.INTERVAL and any(map(str.isalpha, text.text)):
        return "CAST({} AS INTERVAL)"  # It would take the unit out of the text, where DuckDB knows fewer.
    if kind.token_type != TokenType.VAR:
        return None
    if (name := kind.text.lower()) in _TYPES_BEFORE_TEXT:
        return f"{{}}::{name}"
    return {"x": "from_hex({})", "b": "{}::BIT"}.get(name) if kind.end + 1 == text.start else None


def _ends_interval(tokens: list[Token]) -> bool:
    last = tuple(token.token_type for token in tokens[-2:])
    return last in ((TokenType.DCOLON, TokenType.INTERVAL), (TokenType.INTERVAL, TokenType.STRING))


def _starts_argument(tokens: list[Token]) -> bool:
    """Whether the last token is alone at the start of an argument, where sqlglot expects a lambda's parameter."""
    return (
        len(tokens) > 1
        and tokens[-2].token_type in (TokenType.COMMA, *_OPENING)
        and tokens[-1].token_type not in _CLOSING
    )


def _spelled(form: str, token: Token) -> Iterator[Token]:
    """The tokens of the form, with the given one in the place of its braces."""
    for place, part in enumerate(form.split("{}")):
        if place:
            yield token
        for each in DIALECT.tokenize(part):
            yield Token(each.token_type, each.text, token.line, token.col, token.start, token.end)


def _split_distinct(distinct: exp.Distinct) -> None:
    """In f(DISTINCT a, b), sqlglot makes one value of the two arguments."""
    whole = distinct.parent if isinstance(distinct.parent, exp.Order) else distinct
    if isinstance(call := whole.parent, exp.Anonymous):
        first, *others = distinct.expressions
        if whole is not distinct:
            whole.set("this", others[-1])
            others[-1] = whole
        call.set("expressions", [exp.Distinct(expressions=[first]), *others])
