"""The commands that show a database and look after it."""

import click

from geodist.cli import options
from geodist.cli.options import Connect
from geodist.cli.terminal import say


@click.command()
@options.opens_database
@options.format_option
@options.version_option
def tables(connect: Connect, form: str, version: int | None) -> None:
    """List the tables."""
    from geodist.cli.listings import list_tables
    from geodist.cli.output import Printer

    list_tables(connect(version=version), Printer(form))


@click.command()
@options.opens_database
@click.argument("table")
@options.format_option
@options.version_option
def describe(connect: Connect, table: str, form: str, version: int | None) -> None:
    """Show a table's size, extent and columns."""
    from geodist.cli.listings import describe_table
    from geodist.cli.output import Printer

    describe_table(connect(version=version), Printer(form), table)


@click.command()
@options.opens_database
@options.format_option
def history(connect: Connect, form: str) -> None:
    """List the versions that can be read."""
    from geodist.cli.listings import list_history
    from geodist.cli.output import Printer

    list_history(connect(), Printer(form))


@click.command()
@options.opens_database
@click.option("--keep-days", type=float, metavar="DAYS", help="[default: 7, unless --keep-versions is given]")
@click.option("--keep-versions", type=int, metavar="N", help="Keep this many of the newest versions.")
@click.option("--dry-run", is_flag=True, help="Only tell what would be removed.")
def vacuum(connect: Connect, keep_days: float | None, keep_versions: int | None, dry_run: bool) -> None:
    """Remove old versions and their files.

    The newest version always stays, as does all that a running reader or writer needs.
    """
    say(connect().vacuum(keep_days=keep_days, keep_versions=keep_versions, dry_run=dry_run))


@click.command()
@options.opens_database
@options.version_option
def check(connect: Connect, version: int | None) -> None:
    """Verify all files against their checksums.

    The exit status is 1 if any is damaged or missing.
    """
    report = connect(version=version).check()
    say(report)
    click.get_current_context().exit(0 if report.ok else 1)


COMMANDS = (tables, describe, history, vacuum, check)
