"""The interactive SQL shell."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from geodist.api.database import Database
from geodist.api.table import Table
from geodist.cli.completion import Names
from geodist.cli.listings import describe_table, list_history, list_tables
from geodist.cli.options import FORMATS
from geodist.cli.output import Printer
from geodist.cli.scripts import is_complete, split
from geodist.cli.terminal import say
from geodist.errors import GeodistError, unknown

_COMMANDS = {
    ".tables": ("", "List the tables"),
    ".describe": ("TABLE", "Show a table's size, extent and columns"),
    ".history": ("", "List the database's versions"),
    ".format": ("|".join(FORMATS), "Set how rows are shown"),
    ".rows": ("N", "Set how many rows are shown"),
    ".timer": ("on|off", "Show each statement's time"),
    ".export": ("PATH", "Run the last query again, and write all its rows to a new file"),
    ".help": ("", "Show this list"),
    ".quit": ("", "Leave, as Ctrl-D does"),
}


class Shell:
    def __init__(self, db: Database, printer: Printer, parameters: Mapping[str, Any]) -> None:
        self._db = db
        self._printer = printer
        self._parameters = parameters
        self._is_timed = False
        self._last: Table | None = None

    def run(self) -> None:
        names = Names(_COMMANDS)
        prompt = PromptSession[str](
            "geodist> ",
            multiline=True,
            prompt_continuation="    ...> ",
            history=_history(),
            completer=names,
            complete_while_typing=False,
            key_bindings=_keys(),
        )
        say(f"{self._db.path}\nEnd a statement with a semicolon. Tab completes, .help lists commands, Ctrl-D leaves.")
        while True:
            try:
                names.refresh(self._db)
                self._answer(prompt.prompt().strip())
            except EOFError:
                return
            except KeyboardInterrupt:
                say("")
            except (GeodistError, UnicodeError) as error:
                say(f"Error: {error}", err=True)

    def _answer(self, text: str) -> None:
        if text.startswith("."):
            command, _, argument = text.removesuffix(";").partition(" ")
            self._command(command, argument.strip())
            return
        for statement in split(text):
            started = time.perf_counter()
            if (table := self._db.sql(statement.text, statement.values(self._parameters))) is not None:
                self._last = table
                self._printer.print_table(table)
            if self._is_timed:
                say(f"{time.perf_counter() - started:.3f} s")

    def _command(self, command: str, argument: str) -> None:
        match command, argument:
            case ".quit", "":
                raise EOFError
            case ".help", "":
                say("\n".join(f"{f'{name} {takes}':<30}{does}" for name, (takes, does) in _COMMANDS.items()))
            case ".tables", "":
                list_tables(self._db, self._printer)
            case ".history", "":
                list_history(self._db, self._printer)
            case ".describe", _ if argument:
                describe_table(self._db, self._printer, _unquoted(argument))
            case ".format", _ if argument in FORMATS:
                self._printer.form = argument
            case ".rows", _ if argument.isdecimal() and len(argument) < 19:
                self._printer.max_rows = int(argument)
            case ".timer", "on" | "off":
                self._is_timed = argument == "on"
            case ".export", _ if argument:
                if self._last is None:
                    raise GeodistError("Run a query first.")
                if os.path.lexists(path := os.path.expanduser(_unquoted(argument))):  # noqa: PTH111 - Keeps a slash.
                    raise GeodistError(f"{path} exists. Choose another name.")
                self._last.to_file(path)
            case _ if command in _COMMANDS:
                raise GeodistError(f"{command} takes {_COMMANDS[command][0] or 'nothing'}.")
            case _:
                raise unknown("command", command, _COMMANDS)


def _unquoted(text: str) -> str:
    quote = text[0]
    return text[1:-1].replace(2 * quote, quote) if quote in "\"'" and text[1:].endswith(quote) else text


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def run_or_continue(event: KeyPressEvent) -> None:
        text = event.current_buffer.text
        if text.lstrip().startswith(".") or is_complete(text):
            event.current_buffer.validate_and_handle()
        else:
            event.current_buffer.newline()

    return keys


def _history() -> History:
    """Statements may hold private values, so only their user can read the file."""
    path = Path(platformdirs.user_state_dir("geodist"), "history")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    except OSError as error:
        say(f"Warning: The history will not be kept: {error}", err=True)
        return InMemoryHistory()
    return FileHistory(path)
