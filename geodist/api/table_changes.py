"""A stored table's methods that change it. Each is one commit, or a part of the open transaction."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from geodist.api.table_base import TableBase
from geodist.errors import GeodistError
from geodist.execution.writes import compaction
from geodist.execution.writes.changes import append_rows, edit_rows
from geodist.execution.writes.commits import change_table
from geodist.expressions.builder import Expr
from geodist.expressions.nodes import Reference
from geodist.logical import nodes
from geodist.logical.editing import assigned, numbered, shaped_as
from geodist.logical.snapshots import read_current
from geodist.storage.transaction import Transaction

if TYPE_CHECKING:
    from geodist.expressions.syntax import Params


class Changes(TableBase):
    def append(self, data: Any, *, region: Any = None, margin: Any = None, cut: bool = False, **options: Any) -> int:
        """Add rows with the table's columns and CRS, and return how many.

        `data`, the region and the options for reading, such as `layer` and `to_crs`, are as in `db.create_table`.
        """
        from geodist.formats.options import ReadOptions
        from geodist.ingest.areas import Area
        from geodist.ingest.loading import input_plan

        session, name = self._session, self._name("append")
        area, reading = Area.of(region, margin, cut), ReadOptions.of(**options)
        texts = [column.name for column in session.scan(name).schema.columns if column.type == pa.large_string()]
        reading = replace(reading, known_texts=texts)
        with session.job(writes=True) as job:
            given = input_plan(job, data._newest if isinstance(data, TableBase) else data, reading, area, name)

            def attempt(transaction: Transaction) -> int:
                scan = session.scan(name)
                return append_rows(job, transaction, scan, shaped_as(read_current([given], job.cleanup)[0], scan))

            return change_table(session, attempt)

    def update(self, /, where: str | Expr | None = None, params: "Params" = None, **expressions: Any) -> int:
        """Set columns, as in `assign`, on the rows for which a condition is true or on all. Returns how many."""
        if not expressions:
            raise GeodistError("update needs a column to set, as in update(where='id = 7', height='height + 1').")
        if where is None and params is not None:
            raise GeodistError("params goes with the SQL text in where=.")
        return self._edit("update", "true" if where is None else where, params, expressions)

    def delete(self, where: str | Expr, params: "Params" = None) -> int:
        """Remove the rows for which a condition is true, and return how many."""
        return self._edit("delete", where, params, {})

    def compact(self) -> None:
        """Merge each slot's files. A tiling or ranges that have grown lopsided are fitted anew."""
        session, name = self._session, self._name("compact")
        with session.job(writes=True) as job:
            session.catalog.atomically(lambda transaction: compaction.compact(job, transaction, session.scan(name)))

    def _edit(self, purpose: str, where: object, params: "Params", given: dict[str, Any]) -> int:
        from geodist.logical.building.arguments import expressions, filtered

        session, name = self._session, self._name(purpose)
        with session.job(writes=True) as job:

            def attempt(transaction: Transaction) -> int:
                scan = session.scan(name)
                rows = numbered(scan)
                matches = filtered(scan, where, params).map_inputs(lambda _: rows)
                values = assigned(scan, expressions(scan, given), scan)
                edits = nodes.Project(matches, {rows.number: Reference(rows.schema[rows.number]), **values})
                return edit_rows(job, transaction, scan, edits)

            return change_table(session, attempt)

    def _name(self, purpose: str) -> str:
        if not isinstance(self._plan, nodes.Scan):
            raise GeodistError(f"{purpose} changes a stored table, as in db[name].{purpose}(...), and not a query.")
        return self._plan.name
