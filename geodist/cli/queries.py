"""The commands that give rows: sql and export."""

import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, BinaryIO

import click

from geodist.cli import options
from geodist.cli.options import Connect
from geodist.errors import GeodistError, explained

if TYPE_CHECKING:
    from geodist.cli.scripts import Statement


@click.command(short_help="Run SQL, or start a shell.")
@options.opens_database
@click.argument("statements", required=False)
@click.option("--file", type=click.File("rb"), help="Read the statements from this file.")
@click.option("-p", "--param", "settings", multiple=True, metavar="NAME=TEXT", help="Fills $NAME; also NAME:=JSON.")
@options.format_option
@click.option("--max-rows", type=click.IntRange(0), metavar="N", help="[default: all; 100 in a table on a terminal]")
@click.option("-o", "--output", metavar="PATH", help="Write the last statement's rows to a file, as export does.")
@options.layer_option
@options.overwrite_option
@options.raw_option
@click.option("--transaction", is_flag=True, help="Commit the changes of all statements at once, or none.")
@click.option("--create", is_flag=True, help="Create the database if it is missing.")
@options.version_option
def sql(
    connect: Connect,
    statements: str | None,
    file: BinaryIO | None,
    settings: tuple[str, ...],
    form: str,
    max_rows: int | None,
    output: str | None,
    layer: str | None,
    overwrite: bool,
    raw: bool,
    transaction: bool,
    create: bool,
    version: int | None,
) -> None:
    """Run STATEMENTS, or those in a file or on standard input. On a terminal, with none of these, start a shell.

    \b
    geodist sql town.geodist "SELECT fclass, count(*) FROM roads GROUP BY ALL"
    geodist sql town.geodist 'FROM pois WHERE fclass = $kind' -p kind=school -o schools.gpkg
    """
    is_shell = statements is None and file is None and sys.stdin.isatty()
    if statements is not None and file is not None:
        raise click.UsageError("Give STATEMENTS or --file, not both.")
    if is_shell and (output or transaction):
        raise click.UsageError("--output and --transaction need STATEMENTS or --file.")
    if output is None and (layer or overwrite):
        raise click.UsageError("--layer and --overwrite go with --output.")
    if output is not None and (form != "table" or max_rows is not None):
        raise click.UsageError("The suffix of --output picks the format, and it gets all rows.")

    from geodist.cli.output import Printer, write_file
    from geodist.cli.scripts import parse_parameters, split

    given, printer = parse_parameters(settings), Printer(form, raw, max_rows)
    if is_shell:
        from geodist.cli.shell import Shell

        Shell(connect(create, version=version), printer, given).run()
        return
    if statements is None:
        with explained("The SQL is not in UTF-8", UnicodeDecodeError):
            statements = (file or sys.stdin.buffer).read().decode("utf-8-sig")
    script = split(statements)
    values = [statement.values(given) for statement in script]
    if unused := sorted(given.keys() - {name for each in values for name in each}):
        raise GeodistError(f"No statement has the parameter ${unused[0]}.")
    if output is not None and (not script or script[-1].is_change(values[-1])):
        raise GeodistError("--output needs a query as the last statement.")
    db = connect(create, version=version)
    with db.transaction() if transaction else nullcontext():
        for statement, params in zip(script, values, strict=True):
            try:
                table = db.sql(statement.text, params)
                if table is None:
                    continue
                if output is not None and statement is script[-1]:
                    write_file(table, output, layer, overwrite, raw)
                else:
                    printer.print_table(table)
            except GeodistError as error:
                raise GeodistError(f"{_place(statement, script)}{error}") from error


@click.command(short_help="Write a table to a file.")
@options.opens_database
@click.argument("table")
@click.argument("path")
@click.option("--where", metavar="CONDITION", help="Only the rows for which this SQL is true.")
@click.option("--columns", callback=options.names, metavar="A,B", help="Only these columns, and the geometry.")
@click.option("--to-crs", metavar="CRS", help="Reproject, as to EPSG:4326.")
@options.layer_option
@options.overwrite_option
@options.raw_option
@options.version_option
def export(
    connect: Connect,
    table: str,
    path: str,
    where: str | None,
    columns: list[str] | None,
    to_crs: str | None,
    layer: str | None,
    overwrite: bool,
    raw: bool,
    version: int | None,
) -> None:
    """Write TABLE to PATH, which ends in .parquet, .gpkg, .fgb, .geojson, .geojsonl, .kml, .shp or .csv.

    A PATH that ends in a slash is a folder of Parquet files, which the workers write in parallel.
    """
    from geodist.cli.output import write_file

    rows = connect(version=version)[table]
    rows = rows if where is None else rows.filter(where)
    if columns is not None:
        geometry = rows._newest.schema.geometry
        rows = rows.select(columns if geometry in (None, *columns) else [*columns, str(geometry)])
    write_file(rows, path, layer, overwrite, raw, to_crs)


def _place(statement: "Statement", script: "list[Statement]") -> str:
    return f"In the statement at line {statement.line}: " if len(script) > 1 else ""
