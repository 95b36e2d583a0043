"""Parses a statement, and puts its bound values in place."""

from dataclasses import dataclass
from itertools import pairwise, takewhile

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from geodist.errors import GeodistError, explained
from geodist.expressions.parser import DIALECT, parse_tokens
from geodist.expressions.syntax import Params, bind_values
from geodist.logical.nodes import Node

MAX_CHARACTERS = 4_000_000
PARTITIONING_MARK = "by "


@dataclass(frozen=True)
class Explain:
    query: exp.Expr
    analyze: bool


def unsupported(what: str, instead: str = "") -> GeodistError:
    return GeodistError(f"{what} is not supported. {instead}".strip())


def allow_only(node: exp.Expr, *parts: str) -> None:
    """Refuse any clause that the caller would otherwise pass over."""
    for name, value in node.args.items():
        if value and name not in parts:
            first = value[0] if isinstance(value, list) else value
            text = first.sql("duckdb").strip()[:100] if isinstance(first, exp.Expr) else ""
            raise unsupported(f"{name.strip('_').replace('_', ' ').upper()}{f' ({text})' * bool(text)}")


def refuse_schema(table: exp.Table) -> None:
    if table.db:
        raise unsupported(f"The schema in {table.db}.{table.name}", "Put a name with a dot in double quotes.")


def parse_statement(text: str, params: Params) -> exp.Expr | Explain:
    if not isinstance(text, str):
        raise GeodistError(f"A statement is SQL text, not a {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise GeodistError(f"A statement may have {MAX_CHARACTERS:,} characters. Store its data with db.create_table.")
    problem = f"Cannot parse {text.strip()[:200]!r}"
    with explained(problem, sqlglot.errors.TokenError, UnicodeError):
        text.encode()
        tokens = DIALECT.tokenize(text)
        explains = len(tokens) > 1 and tokens[0].token_type == TokenType.COMMAND and tokens[0].text.upper() == "EXPLAIN"
        if explains:
            # The tokenizer leaves all that follows this word as one string.
            text = text[tokens[0].end + 1 :]
            tokens = DIALECT.tokenize(text)
    analyze = explains and bool(tokens) and tokens[0].text.upper() in ("ANALYZE", "ANALYSE")
    try:
        trees = parse_tokens(_numbered(_with_plain_partitioning(tokens[analyze:])), text)
    except sqlglot.errors.ParseError as error:
        where = " at line {line}, near {highlight!r}".format(**error.errors[0]) if error.errors else ""
        cause = error.errors[0]["description"] if error.errors else str(error)
        raise GeodistError(f"{problem}{where}: {cause.partition(' but got <Token')[0]}.") from error
    statements = [tree for tree in trees if not isinstance(tree, exp.Semicolon)]
    if len(statements) != 1:
        raise GeodistError(f"Expected one SQL statement, and got {len(statements)}.")
    [statement] = statements
    bind_values(statement, params, "The statement")
    for mark in statement.find_all(exp.Placeholder):
        if isinstance(mark.parent, exp.Table) and not isinstance(value := mark.meta["value"], Node):
            raise GeodistError(
                f"A parameter in FROM is a Table, not a {type(value).__name__}. Make one with db.create_table."
            )
    return Explain(statement, analyze) if explains else statement


def _with_plain_partitioning(tokens: list[Token]) -> list[Token]:
    """In CREATE TABLE, the name after PARTITION BY is marked, or range and random would be read as SQL's own."""
    if tokens and tokens[0].token_type == TokenType.CREATE:
        for before, token in pairwise(takewhile(lambda token: token.token_type != TokenType.ALIAS, tokens)):
            if before.token_type == TokenType.PARTITION_BY and token.text.isidentifier():
                token.token_type, token.text = TokenType.VAR, PARTITIONING_MARK + token.text
    return tokens


def _numbered(tokens: list[Token]) -> list[Token]:
    """Each ? becomes $1, $2 and so on, since a tree does not keep the order of its text."""
    numbered, count = [], 0
    for token in tokens:
        if token.token_type in (TokenType.PLACEHOLDER, TokenType.QDCOLON):
            count += 1
            place = (token.line, token.col, token.start, token.end)
            numbered += [Token(TokenType.PARAMETER, "$", *place), Token(TokenType.NUMBER, str(count), *place)]
            if token.token_type == TokenType.QDCOLON:
                numbered.append(Token(TokenType.DCOLON, "::", *place))
        else:
            numbered.append(token)
    return numbered
