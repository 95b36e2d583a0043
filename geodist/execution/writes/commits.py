"""Gives a type to the columns that were stored without one, when they get their first values."""

from collections.abc import Callable

from geodist.execution.session import Session
from geodist.expressions.casts import Converted
from geodist.expressions.nodes import Reference
from geodist.logical.editing import UntypedColumns
from geodist.logical.nodes import Project
from geodist.storage.transaction import Transaction


def change_table(session: Session, attempt: Callable[[Transaction], int]) -> int:
    """Runs a change in one commit. If it has to, the table is first written anew with those types."""

    def typed(transaction: Transaction) -> int:
        try:
            return attempt(transaction)
        except UntypedColumns as untyped:
            _retype(session, untyped)
            return attempt(transaction)

    return session.catalog.atomically(typed)


def _retype(session: Session, untyped: UntypedColumns) -> None:
    from geodist.api.database import Database
    from geodist.api.table import Table

    scan = session.scan(untyped.table)
    outputs = {
        column.name: Converted(new, {"": Reference(column)})
        if (new := untyped.columns.get(column.name))
        else Reference(column)
        for column in scan.schema.columns
    }
    rows = Table(session, Project(scan, outputs, scan.schema.geometry))
    Database(session).create_table(scan.name, rows, partition=scan.partitioning, replace=True)
