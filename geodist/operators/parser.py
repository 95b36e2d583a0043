"""sqlglot's parser for DuckDB, less the rewrites that would change what the text means."""

from itertools import pairwise

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

DIALECT = sqlglot.Dialect.get_or_raise("duckdb")

# sqlglot takes these for other functions, drops some of their arguments, or reads a column's name as a unit.
_AS_SPELLED = {
    *("st_point", "st_makepoint", "approx_top_k", "jaro_winkler_similarity", "decode"),
    *("date_add", "date_diff", "datediff", "date_trunc", "datetrunc"),
    *("json_extract_path", "json_extract_path_text", "json_extract_string"),
    *("array_has_all", "array_has_any", "list_has_all", "list_has_any"),
}
_MARK = "\0"


def parse_tokens(tokens: list[Token], text: str) -> list[exp.Expr]:
    """A tree for each statement."""
    given = tokens[:1]
    for before, token in pairwise(tokens):
        place = (token.line, token.col, token.start, token.end)
        if token.token_type == TokenType.L_PAREN and before.token_type != TokenType.STRING:
            before.text = _MARK * (before.text.lower() in _AS_SPELLED) + before.text
        is_interval = (before.token_type, token.token_type) == (TokenType.INTERVAL, TokenType.STRING)
        if is_interval and any(map(str.isalpha, token.text)):
            # It would take the unit out of the text, where DuckDB knows fewer.
            given[-1:] = token, Token(TokenType.DCOLON, "::", *place), before
        else:
            given.append(token)
    trees = [tree for tree in DIALECT.parser().parse(given, text) if tree]
    for node in (node for tree in trees for node in tree.find_all(exp.Anonymous, exp.Identifier)):
        if isinstance(node.this, str):
            node.set("this", node.this.removeprefix(_MARK))
    return trees


def parse_text(text: str) -> list[exp.Expr]:
    return parse_tokens(DIALECT.tokenize(text), text)
