"""What the commands share: opening the database, and the options for output."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import click

import geodist as gd
from geodist.errors import GeodistError

Callback = Callable[..., None]
Connect = Callable[..., "gd.Database"]

FORMATS = ("table", "csv", "json", "jsonl")

format_option = click.option(
    "-f", "--format", "form", type=click.Choice(FORMATS), default="table", show_default=True, help="How rows are shown."
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
layer_option = click.option("--layer", metavar="NAME", help="Write this layer, and keep a GeoPackage's other layers.")
raw_option = click.option("--raw", is_flag=True, help="In CSV, leave text that looks like a formula as it is.")
version_option = click.option("--at-version", "version", type=int, metavar="N", help="Read a past version.")

_KEYWORD = re.compile(r"(?<= )([a-z_]+)=(?:True\b|(?=[ .,:;]|$))|^([a-z_]+)=(?= )")


def opens_database(callback: Callback) -> Callback:
    """Adds DATABASE and the options for connecting. The callback gets `connect(create, version)`."""

    @click.argument("database")
    @click.option("--cluster", metavar="ADDRESS|FILE", help="Run on a Dask scheduler, or a cluster file's.")
    @click.option("--threads", type=int, metavar="N", help="Threads in this process.  [default: one for each core]")
    @click.option("--memory-limit", metavar="SIZE", help="Memory for each worker, such as 8GB.")
    @wraps(callback)
    def command(database: str, cluster: str | None, threads: int | None, memory_limit: str | None, **rest: Any) -> None:
        def connect(create: bool = False, version: int | None = None) -> "gd.Database":
            db = gd.connect(
                database, cluster=cluster, threads=threads, memory_limit=memory_limit, create=create, version=version
            )
            return click.get_current_context().with_resource(db)

        with _in_options():
            callback(connect, **rest)

    return command


def names(context: click.Context, option: click.Parameter, value: str | None) -> list[str] | None:
    """Of an option that lists names with commas between them."""
    return None if value is None else [name.strip() for name in value.split(",")]


@contextmanager
def _in_options() -> Iterator[None]:
    """An error that names an argument of the Python API, as in `replace=True`, names this command's option instead."""
    try:
        yield
    except GeodistError as error:
        flags = {flag for option in click.get_current_context().command.params for flag in option.opts}

        def as_flag(found: re.Match[str]) -> str:
            flag = "--" + (found[1] or found[2]).replace("_", "-")
            return flag if flag in flags else found[0]

        raise GeodistError(_KEYWORD.sub(as_flag, str(error))) from error
