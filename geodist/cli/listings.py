"""What the commands and the shell tell of a database."""

import pyarrow as pa
from sqlglot import exp

from geodist.api.database import Database
from geodist.cli.output import Printer
from geodist.cli.terminal import say
from geodist.geometry.crs import crs_name, parse_crs
from geodist.geometry.schema import ACTIVE_GEOMETRY

_TEXT = pa.large_string()


def list_tables(db: Database, printer: Printer) -> None:
    tables = {name: db[name] for name in db.tables}
    rows = [
        {
            "name": name,
            "rows": t.count(),
            "crs": t.crs and crs_name(parse_crs(t.crs)),
            "partitioning": f"{t.partitioning}",
        }
        for name, t in tables.items()
    ]
    fields = pa.schema({"name": _TEXT, "rows": pa.int64(), "crs": _TEXT, "partitioning": _TEXT})
    printer.print_rows(pa.Table.from_pylist(rows, fields))


def describe_table(db: Database, printer: Printer, name: str) -> None:
    table = db[name]
    columns = db.sql(f"DESCRIBE {exp.to_identifier(name, quoted=True).sql('duckdb')}")
    assert columns is not None
    described = columns.to_arrow()
    if printer.form == "table":
        say(f"Rows:          {table.count():,}\nPartitioning:  {table.partitioning}")
        if ACTIVE_GEOMETRY in (table.schema.metadata or {}):
            say(f"Extent:        {', '.join(f'{side:.10g}' for side in table.total_bounds)}")
        say("")
    printer.print_rows(described)


def list_history(db: Database, printer: Printer) -> None:
    rows = [{**vars(commit), "tables": list(commit.tables)} for commit in db.history()]
    fields = {"version": pa.int64(), "time": pa.timestamp("s", "UTC"), "operation": _TEXT, "tables": pa.list_(_TEXT)}
    printer.print_rows(pa.Table.from_pylist(rows, pa.schema(fields)))
