"""Runs SQL statements."""

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import pyarrow as pa
from sqlglot import exp

from geodist.api.statements.changing import change_rows, create_table, drop_tables, scanner
from geodist.errors import explained
from geodist.execution.results import measured_steps, planned_steps
from geodist.execution.session import Session
from geodist.expressions import engine
from geodist.expressions.syntax import Params, reads_the_clock
from geodist.geometry.crs import crs_name
from geodist.geometry.schema import Column, Schema
from geodist.logical.nodes import Node, Rows
from geodist.sql.analysis.resolving import QUERIES
from geodist.sql.parsing import Explain, allow_only, parse_statement, unsupported
from geodist.sql.planning.planner import plan_query
from geodist.storage.manifest import Manifest

_MOST_KEPT, _LONGEST_KEPT = 64, 10_000
_plans: WeakKeyDictionary[Session, tuple[Manifest, dict[str, Node]]] = WeakKeyDictionary()


def run_statement(session: Session, text: str, params: Params) -> Node | None:
    """A query gives its plan, and a table in `params` comes as one. Any other statement runs at once."""
    session.require_open()
    kept = _kept_plans(session)
    if params is None and isinstance(text, str) and (known := kept.get(text)):
        return known
    with explained("The statement is nested too deeply", RecursionError):
        match statement := parse_statement(text, params):
            case Explain(query, analyze):
                steps = (measured_steps if analyze else planned_steps)(session, plan_query(query, scanner(session)))
                return _listing({"plan": steps.splitlines()})
            case exp.Describe():
                return _describe(session, statement)
            case exp.Show() if statement.name == "TABLES":
                allow_only(statement, "this")
                return _listing({"name": sorted(session.catalog.newest().tables)})
            case _ if isinstance(statement, QUERIES):
                is_lasting = params is None and not any(map(reads_the_clock, statement.find_all(exp.Func)))
                plan = plan_query(statement, scanner(session))
                if is_lasting and len(text) <= _LONGEST_KEPT:
                    if len(kept) >= _MOST_KEPT:
                        kept.clear()
                    kept[text] = plan
                return plan
            case exp.Insert() | exp.Update() | exp.Delete():
                change_rows(session, statement)
            case exp.Create():
                create_table(session, statement)
            case exp.Drop():
                drop_tables(session, statement)
            case _:
                is_transaction = isinstance(statement, exp.Transaction | exp.Commit | exp.Rollback)
                words = " ".join(statement.sql("duckdb", comments=False).split()[:2])
                raise unsupported(
                    f"The statement {words} ...", "Use `with db.transaction():`." if is_transaction else ""
                )
    return None


def _kept_plans(session: Session) -> dict[str, Node]:
    """By their text, for the version that the caller sees. Planning can take longer than a small query."""
    version, kept = session.catalog.newest(), _plans.get(session)
    if kept is None or kept[0] is not version:
        kept = _plans[session] = version, {}
    return kept[1]


def _describe(session: Session, statement: exp.Describe) -> Node:
    allow_only(statement, "this", "kind")
    query = exp.select("*").from_(statement.this) if isinstance(statement.this, exp.Table) else statement.this
    columns = plan_query(query, scanner(session)).schema.columns
    types = {f"c{i}": column.type for i, column in enumerate(columns)}
    described = engine.describe("SELECT * FROM rows", types, {}, "Cannot describe the columns")
    kinds = ["GEOMETRY" if c.is_geometry else d.sql_type for c, d in zip(columns, described, strict=True)]
    systems = [crs_name(column.crs) if column.crs else None for column in columns]
    return _listing({"column_name": [column.name for column in columns], "column_type": kinds, "crs": systems})


def _listing(texts: Mapping[str, Sequence[str | None]]) -> Node:
    schema = Schema(tuple(Column(name, pa.large_string()) for name in texts), None)
    return Rows(schema, pa.table(dict(texts), schema.arrow))
