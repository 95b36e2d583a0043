"""Plans INSERT, UPDATE and DELETE as queries for the rows to add, or for the rows to edit and their new values."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sized

import pyarrow as pa
from sqlglot import exp

from geodist.errors import GeodistError
from geodist.expressions.binding.scalars import resolve
from geodist.expressions.nodes import Expression, Reference
from geodist.expressions.syntax import to_sql
from geodist.geometry.schema import Column
from geodist.logical.editing import assigned, nulls_for, numbered
from geodist.logical.nodes import Node, Project, Scan
from geodist.sql.analysis.analyzer import Analysis
from geodist.sql.analysis.scope import Scope
from geodist.sql.analysis.select_clauses import ENDINGS
from geodist.sql.parsing import allow_only, refuse_schema, unsupported
from geodist.sql.planning.planner import plan_query
from geodist.sql.query import column
from geodist.sql.trees import has_aggregate
from geodist.sql.values import columns_of, stored_rows
from geodist.values.types import leaves

Scans = Callable[[str], Scan]


def written_name(table: exp.Expr) -> str:
    """Of the table that a statement makes or changes."""
    table = table.this if isinstance(table, exp.Schema) else table
    if not isinstance(table, exp.Table) or not isinstance(table.this, exp.Identifier):
        raise GeodistError(f"Expected the name of a table, not {to_sql(table)[:100]}.")
    refuse_schema(table)
    allow_only(table, "this", "alias")
    return table.name


def plan_insert(statement: exp.Insert, table: Scan, scan: Scans) -> Node:
    """Columns that it leaves out are null."""
    allow_only(statement, "this", "expression", "by_name", "with_")
    if statement.expression is None:
        raise GeodistError("INSERT needs VALUES or a query.")
    query = statement.expression.copy()
    if ctes := statement.args.get("with_"):
        query = exp.Subquery(this=query, with_=ctes.copy())
    alias, by_name = statement.this.args.get("alias"), statement.args.get("by_name")
    listed = [name.name for name in statement.this.expressions or (alias.columns if alias else [])]
    if listed and by_name:
        raise GeodistError("INSERT takes a list of columns or BY NAME, and not both.")

    def targets(given: Sized) -> list[str]:
        names = _columns(rows.schema.names if by_name else listed or table.schema.names, table)
        if len(names) != len(given):
            raise GeodistError(f"INSERT gives {len(given)} values for {len(names)} columns of {table.name!r}.")
        return names

    def stored(cells: Node, target: Column) -> Expression:
        return assigned(cells, {target.name: Reference(cells.schema[target.name])}, table)[target.name]

    cells = query.unnest() if not ctes and not any(map(query.args.get, ENDINGS)) else query
    is_listed = isinstance(cells, exp.Values) and not by_name and not any(map(cells.args.get, ENDINGS))
    columns = [table.schema[name] for name in targets(columns_of(cells))] if is_listed else []
    rows: Node
    if columns and not any(pa.null() in leaves(each.type) for each in columns):
        rows = stored_rows(cells, Analysis(scan).resolver(Scope([]), {}).resolve, columns, stored)
    else:
        rows = plan_query(query, scan)
    names = targets(rows.schema.names)
    values = assigned(rows, dict(zip(names, map(Reference, rows.schema.columns), strict=True)), table)
    return Project(rows, nulls_for(table.schema) | values, table.schema.geometry)


def plan_edits(statement: exp.Update | exp.Delete, table: Scan, scan: Scans) -> Node:
    allow_only(statement, "this", "expressions", "from_", "using", "where", "with_")
    statement = statement.copy()
    settings = [pair for setting in statement.expressions for pair in _settings(setting)]
    if isinstance(statement, exp.Update) and not settings:
        raise GeodistError("UPDATE needs SET and a column.")
    if has_aggregate([value for _, value in settings if not value.find(exp.Query)]):
        raise GeodistError("SET takes an aggregate only in a subquery.")
    names, rows = _columns((name for name, _ in settings), table), numbered(table)
    # Under a name of its own, since a subquery that names the table gets it as it is.
    own, alias = uuid.uuid4().hex, statement.this.args.get("alias") or exp.TableAlias(this=statement.this.this)
    others = [start.this] if (start := statement.args.get("from_")) else statement.args.get("using") or []
    number = exp.Column(this=column(rows.number).this, table=alias.this.copy())
    query = exp.Select(
        expressions=[exp.alias_(value, f"#{i}", quoted=True) for i, (_, value) in enumerate(settings)],
        from_=exp.From(this=exp.Table(this=exp.to_identifier(own, quoted=True), alias=alias)),
        joins=[exp.Join(this=other) for other in others],
        where=statement.args.get("where"),
        with_=statement.args.get("with_"),
    )
    # First without the rows' numbers, so that the statement cannot name them and no error lists them.
    plan_query(query.select(exp.true()), lambda name: table if name == own else scan(name))
    query.set("expressions", [number, *query.expressions])
    found = plan_query(query, lambda name: rows if name == own else scan(name))
    numbers, *values = map(Reference, found.schema.columns)
    return Project(found, {rows.number: numbers, **assigned(found, dict(zip(names, values, strict=True)), table)})


def _settings(setting: exp.Expr) -> list[tuple[str, exp.Expr]]:
    if not isinstance(setting, exp.EQ):
        raise GeodistError(f"SET takes column = value, not {to_sql(setting)[:100]}.")
    targets, values = ([side] for side in (setting.this, setting.expression))
    if isinstance(setting.this, exp.Tuple) and isinstance(setting.expression, exp.Tuple):
        targets, values = setting.this.expressions, setting.expression.expressions
    if len(targets) != len(values) or not all(isinstance(each, exp.Column) and not each.table for each in targets):
        raise unsupported(f"SET {to_sql(setting)[:100]}", "Give each column by its bare name, with a value of its own.")
    return [(target.name, value) for target, value in zip(targets, values, strict=True)]


def _columns(written: Iterable[str], table: Scan) -> list[str]:
    names = [resolve(name, table.schema).name for name in written]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise GeodistError(f"The column {repeated[0]!r} is given more than one value.")
    return names
