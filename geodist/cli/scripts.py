"""Splits SQL text into statements, and gives each its parameters."""

import json
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType

from geodist.errors import GeodistError, explained
from geodist.sql.parsing import parse_statement


class Statement(NamedTuple):
    text: str
    line: int
    parameters: frozenset[str]

    def values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if missing := sorted(self.parameters - given.keys()):
            raise GeodistError(f"The parameter ${missing[0]} has no value. Give it with -p {missing[0]}=VALUE.")
        return {name: given[name] for name in self.parameters}

    def is_change(self, values: Mapping[str, Any]) -> bool:
        with explained("The statement is nested too deeply", RecursionError):
            parsed = parse_statement(self.text, values)
        return isinstance(parsed, exp.Insert | exp.Update | exp.Delete | exp.Create | exp.Drop)


class _Tokenizer(DuckDB.Tokenizer):
    COMMANDS = set()  # noqa: RUF012 - sqlglot would take all that follows EXPLAIN for one string.


def split(text: str) -> list[Statement]:
    with explained("The SQL has an unclosed quote or comment, or a malformed number", TokenError):
        groups: list[list[Token]] = [[]]
        for token in _Tokenizer("duckdb").tokenize(text):
            if token.token_type == TokenType.SEMICOLON:
                groups.append([])
            else:
                groups[-1].append(token)
    return [Statement(text[g[0].start : g[-1].end + 1], g[0].line, _parameters(g)) for g in groups if g]


def is_complete(text: str) -> bool:
    """Whether nothing but comments follows the last semicolon."""
    try:
        tokens = _Tokenizer("duckdb").tokenize(text)
    except TokenError:
        return False
    return not tokens or tokens[-1].token_type == TokenType.SEMICOLON


def parse_parameters(settings: Iterable[str]) -> dict[str, Any]:
    """NAME=TEXT is text whatever it looks like, and NAME:=JSON is a number, list, boolean or null."""
    values = {}
    for setting in settings:
        name, sign, value = setting.partition("=")
        if not sign or not name.rstrip(":"):
            raise GeodistError(f"A parameter is NAME=TEXT or NAME:=JSON, not {setting!r}.")
        with explained(f"The parameter {name[:-1]} is not JSON", ValueError, RecursionError):
            values[name.removesuffix(":")] = json.loads(value) if name.endswith(":") else value
    return values


def _parameters(tokens: list[Token]) -> frozenset[str]:
    named = [name.text for sign, name in pairwise(tokens) if sign.token_type == TokenType.PARAMETER]
    marks = sum(token.token_type in (TokenType.PLACEHOLDER, TokenType.QDCOLON) for token in tokens)
    return frozenset([*named, *map(str, range(1, marks + 1))])
