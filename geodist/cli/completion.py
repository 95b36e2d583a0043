"""Completes the word before the cursor in the shell."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB

from geodist.api.database import Database
from geodist.cli.terminal import visible
from geodist.errors import GeodistError
from geodist.geometry.functions.registry import SECTIONS

_WORD = re.compile(r'(^\.|")?\w*$')
_PLAIN_NAME = re.compile(r"[^\W\d]\w*")
_KEYWORDS = sorted(word for word in DuckDB.Tokenizer.KEYWORDS if word[0].isalpha())
_FUNCTIONS = sorted({name for section in SECTIONS.values() for function in section for name in function.names.split()})


class Names(Completer):
    def __init__(self, commands: Iterable[str]) -> None:
        self._commands = list(commands)
        self._columns: dict[str, list[str]] = {}

    def refresh(self, db: Database) -> None:
        with suppress(GeodistError):  # The next statement meets the problem, and reports it.
            self._columns = {name: db[name].columns for name in db.tables}

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        found = _WORD.search(document.current_line_before_cursor[-200:])
        typed = found[0] if found else ""
        for word, spelled in self._matches(document.text, typed).items():
            yield Completion(spelled, -len(typed), display=visible(word))

    def _matches(self, text: str, typed: str) -> dict[str, str]:
        """Each word, and how it is written. Columns are those of the tables that the text names, or else all."""

        def starting(words: Iterable[str], start: str) -> list[str]:
            return [word for word in words if word.lower().startswith(start.lower())]

        if typed.startswith("."):
            return {command: command for command in starting(self._commands, typed)}
        named = [name for name in self._columns if name.lower() in text.lower()] or self._columns
        names = starting([*self._columns, *(c for name in named for c in self._columns[name])], typed.lstrip('"'))
        # Of the many keywords, some would get in the way of most names.
        words = starting(_FUNCTIONS if names else [*_FUNCTIONS, *_KEYWORDS], typed)
        return {name: _spelled(name) for name in names} | {word: word for word in words}


def _spelled(name: str) -> str:
    is_plain = _PLAIN_NAME.fullmatch(name) and name.lower() not in DuckDB.Generator.RESERVED_KEYWORDS
    return exp.to_identifier(name, quoted=not is_plain).sql("duckdb")
