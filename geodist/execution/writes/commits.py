"""Changes a session's tables, each time in one commit or as a part of its open transaction."""

from collections.abc import Callable

from geodist.execution.session import Session
from geodist.execution.writes.changes import edit_rows
from geodist.execution.writes.compaction import compact
from geodist.execution.writes.tables import write_tables
from geodist.expressions.casts import Converted
from geodist.expressions.nodes import Reference
from geodist.logical.editing import UntypedColumns
from geodist.logical.nodes import Node, Project, Scan
from geodist.storage.manifest import Manifest, Tables
from geodist.storage.transaction import Transaction


def edit_table(session: Session, name: str, plan_edits: Callable[[Scan], Node]) -> int:
    """Updates or deletes rows. After a conflict, the edits are planned again."""

    def attempt(transaction: Transaction) -> int:
        scan = session.scan(name)
        return edit_rows(job, transaction, scan, plan_edits(scan))

    with session.job(writes=True) as job:
        return change_table(session, attempt)


def compact_table(session: Session, name: str) -> None:
    with session.job(writes=True) as job:
        session.catalog.atomically(lambda transaction: compact(job, transaction, session.scan(name)))


def drop_table(session: Session, name: str) -> None:
    def without(base: Manifest) -> Tables:
        session.catalog.table(name, base)
        return {other: table for other, table in base.tables.items() if other != name}

    session.require_open()
    with session.catalog.transaction() as transaction:
        transaction.apply("drop_table", without)
    session.after_commit()


def change_table(session: Session, attempt: Callable[[Transaction], int]) -> int:
    """Runs a change in one commit. A column stored without a type gets one first, if the change gives it values."""

    def typed(transaction: Transaction) -> int:
        try:
            return attempt(transaction)
        except UntypedColumns as untyped:
            _retype(session, untyped)
            return attempt(transaction)

    return session.catalog.atomically(typed)


def _retype(session: Session, untyped: UntypedColumns) -> None:
    scan = session.scan(untyped.table)
    outputs = {
        column.name: Converted(new, {"": Reference(column)})
        if (new := untyped.columns.get(column.name))
        else Reference(column)
        for column in scan.schema.columns
    }
    plans = {scan.name: Project(scan, outputs, scan.schema.geometry)}
    with session.job(writes=True) as job:
        write_tables(job, session.catalog, plans, scan.partitioning, "create_table", lambda _: None)
