"""The geodist page on the scheduler's dashboard."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from html import escape
from typing import Any

from dask.utils import format_bytes
from distributed import SchedulerPlugin
from tornado.web import RequestHandler

from geodist.cluster.dask_internals import add_page, run_on
from geodist.errors import GeodistError
from geodist.execution.workers.state import states_on

QUERIES = "geodist-queries"  # A topic of Dask's event log, which is bounded.

_SHOWN_QUERIES = 20
_WAIT_FOR_WORKER = 3  # seconds
_HEAD = """<!doctype html><meta charset="utf-8"><meta http-equiv="refresh" content="5"><title>geodist</title>
<style>body{font:14px sans-serif;margin:2em}table{border-collapse:collapse}h2{font-size:1.1em;margin-top:1.6em}
th,td{text-align:left;padding:.25em 1.5em .25em 0;border-bottom:1px solid #ddd}</style>
<h1>geodist</h1><a href="status">Dask's status page</a>"""

_Row = Sequence[object]


class Dashboard(SchedulerPlugin):
    name = "geodist-dashboard"
    idempotent = True

    async def start(self, scheduler: Any) -> None:
        add_page(scheduler, "/geodist", _Page)


class _Page(RequestHandler):
    def initialize(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    async def get(self) -> None:
        addresses = sorted(self._scheduler.workers)
        workers: list[_Row] = []
        tables: list[_Row] = []
        for address, report in zip(addresses, await asyncio.gather(*map(self._ask, addresses)), strict=True):
            if not report:
                workers.append((address, "no answer" if report is None else "none", "", ""))
            for database, cursors, zones, held in report or ():
                workers.append((address, database, cursors, zones))
                tables += [(name, database, address, *figures) for name, *figures in held]
        queries = [
            (time.strftime("%H:%M:%S", time.localtime(at)), *query)
            for at, query in reversed(self._scheduler.get_events(QUERIES)[-_SHOWN_QUERIES:])
        ]
        self.write(
            _HEAD
            + _table("Workers", ["Worker", "Database", "Open cursors", "Zones"], workers)
            + _table(
                "Tables",
                ["Table", "Database", "Worker", "Kind", "Slots", "Bytes", "Cache hits"],
                sorted(tables, key=str),
            )
            + _table("Recent queries", ["Ended", "Database", "Stages", "Seconds", "Outcome"], queries)
        )

    async def _ask(self, address: str) -> Any:
        with suppress(OSError):
            async with asyncio.timeout(_WAIT_FOR_WORKER):
                return await run_on(self._scheduler, address, _report, _WAIT_FOR_WORKER)
        return None


async def _report(dask_worker: Any) -> list[_Row]:
    def read() -> list[_Row]:
        report: list[_Row] = []
        for state in states_on(dask_worker):
            with suppress(GeodistError):  # The database has been deleted.
                held = state.residency.holdings(state.catalog.newest())
                tables = [(name, h.kind, len(h.slots), format_bytes(h.bytes), h.hits) for name, h in held.items()]
                report.append((state.database.name, len(state.streams), len(state.zones.names()), tables))
        return report

    return await asyncio.to_thread(read)


def _table(title: str, columns: Sequence[str], rows: Iterable[_Row]) -> str:
    head = "".join(f"<th>{column}</th>" for column in columns)
    body = "".join(f"<tr>{''.join(f'<td>{escape(str(cell))}</td>' for cell in row)}</tr>" for row in rows)
    return f"<h2>{title}</h2><table><tr>{head}</tr>{body}</table>"
