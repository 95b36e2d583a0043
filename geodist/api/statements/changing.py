"""Finds the tables that SQL statements name, and runs those that make, change and drop them."""

from collections.abc import Callable

from sqlglot import exp

from geodist.errors import GeodistError
from geodist.execution.session import Session
from geodist.execution.writes.changes import append_rows, edit_rows
from geodist.execution.writes.commits import change_table, drop_table
from geodist.formats.options import ReadOptions
from geodist.logical.nodes import Node, Rows, Scan
from geodist.logical.snapshots import read_current
from geodist.sql.changes import plan_edits, plan_insert, written_name
from geodist.sql.definitions import declared_partitioning, declared_schema
from geodist.sql.parsing import allow_only, unsupported
from geodist.sql.planning.planner import plan_query
from geodist.storage.manifest import Manifest
from geodist.storage.transaction import Transaction


def change_rows(session: Session, statement: exp.Insert | exp.Update | exp.Delete) -> None:
    def attempt(transaction: Transaction) -> int:
        scan = scanner(session)
        table = scan(written_name(statement.this))
        if isinstance(statement, exp.Insert):
            return append_rows(job, transaction, table, *read_current([plan_insert(statement, table, scan)]))
        return edit_rows(job, transaction, table, *read_current([plan_edits(statement, table, scan)]))

    if not statement.this:
        raise GeodistError("DELETE needs FROM and a table.")
    with session.job(writes=True) as job:
        change_table(session, attempt)


def create_table(session: Session, statement: exp.Create) -> None:
    if statement.kind != "TABLE":
        raise unsupported(f"CREATE {statement.kind}")
    allow_only(statement, "this", "kind", "expression", "replace", "exists", "properties")
    name = _name(session, written_name(statement.this))
    replaces, may_exist = bool(statement.args.get("replace")), statement.args.get("exists")
    if replaces and may_exist:
        raise GeodistError("CREATE TABLE takes OR REPLACE or IF NOT EXISTS, and not both.")
    if may_exist:
        # If another writer makes the table meanwhile, that is a conflict, and the second attempt finds it.
        def attempt(transaction: Transaction) -> None:
            if _name(session, name) not in session.catalog.newest().tables:
                transaction.read.add(name)
                _create(session, name, statement)

        session.catalog.atomically(attempt)
        session.after_commit()
    elif replaces or name not in session.catalog.newest().tables:
        _create(session, name, statement)
    else:
        raise GeodistError(f"The table {name!r} already exists. Use CREATE OR REPLACE TABLE to replace it.")


def _create(session: Session, name: str, statement: exp.Create) -> None:
    from geodist.ingest import loading

    plan, partition = _first_rows(session, statement), None
    for clause in statement.args.get("properties") or []:
        if partition or not isinstance(clause, exp.PartitionedByProperty):
            raise unsupported(f"{clause.key.removesuffix('property').upper() or 'WITH'} in CREATE TABLE")
        partition = declared_partitioning(clause.this, plan.schema, scanner(session))
    replaces = bool(statement.args.get("replace"))
    loading.create_table(session, name, session.newest(plan), partition, replaces, ReadOptions())


def drop_tables(session: Session, statement: exp.Drop) -> None:
    if statement.kind != "TABLE":
        raise unsupported(f"DROP {statement.kind}")
    allow_only(statement, "tables", "kind", "exists")

    def attempt(transaction: Transaction) -> None:
        for table in statement.args["tables"]:
            name = _name(session, written_name(table))
            if name in session.catalog.newest().tables or not statement.args.get("exists"):
                transaction.read.add(name)  # Another writer may drop it first.
                drop_table(session, name)

    session.catalog.atomically(attempt)
    session.after_commit()


def _name(session: Session, written: str) -> str:
    return _table_name(session.catalog.newest(), written)


def _first_rows(session: Session, statement: exp.Create) -> Node:
    if isinstance(statement.this, exp.Schema) == (statement.expression is not None):
        raise GeodistError("CREATE TABLE takes either columns with their types, or AS and a query.")
    if statement.expression is not None:
        return plan_query(statement.expression, scanner(session))
    schema = declared_schema(statement.this.expressions)
    return Rows(schema, schema.arrow.empty_table())


def _table_name(version: Manifest, written: str) -> str:
    """Case does not matter, unless it tells two tables apart."""
    matches = [name for name in version.tables if name.lower() == written.lower()]
    return matches[0] if len(matches) == 1 else written


def scanner(session: Session) -> Callable[[str], Scan]:
    """Gives the scan of a table in the version that is newest now."""
    version = session.catalog.newest()

    def scan(written: str) -> Scan:
        name = _table_name(version, written)
        return Scan(session.catalog, name, session.catalog.table(name, version))

    return scan
