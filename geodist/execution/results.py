"""The ways to run a plan for the client: for its rows, their number or extent, a cursor, or a report of its steps."""

from contextlib import ExitStack
from time import perf_counter

import pyarrow as pa

from geodist.execution.cursors.client import TableCursorClient
from geodist.execution.cursors.reader import PageReader
from geodist.execution.session import Session
from geodist.expressions.casts import Converted
from geodist.expressions.nodes import Reference
from geodist.geometry.extents import union
from geodist.kernels.jit import Box
from geodist.logical.nodes import Node, Project, Scan
from geodist.operators.profiling import Discard
from geodist.operators.sinks import Bounds, Collect, Count
from geodist.physical.explain import explain
from geodist.values.types import public_schema


def count_rows(session: Session, plan: Node) -> int:
    return sum(session.run("count", plan, (), Count()))


def collect(session: Session, plan: Node) -> pa.Table:
    """In the engine's own types."""
    schema = plan.schema
    partitions = session.run("collect", plan, schema.names, Collect(schema), ordered=True)
    return pa.concat_tables([table for partition in partitions for table in partition] or [schema.arrow.empty_table()])


def extent_of(session: Session, plan: Node) -> Box | None:
    column = plan.schema.require_geometry("total_bounds")
    if isinstance(plan, Scan):
        return union(file.extent for file in plan.table.files)
    return union(session.run("total_bounds", plan, (column,), Bounds(column)))


def in_public_types(plan: Node) -> Node:
    """A stream or a file must name the types that users get before it has seen the values."""
    if (schema := public_schema(plan.schema)) is plan.schema:
        return plan
    pairs = zip(plan.schema.columns, schema.columns, strict=True)
    outputs = {b.name: Reference(a) if a == b else Converted(b, {"": Reference(a)}) for a, b in pairs}
    return Project(plan, outputs, schema.geometry)


def open_cursor(session: Session, plan: Node, timeout: float | None = None) -> PageReader:
    with ExitStack() as on_failure:
        job = on_failure.enter_context(session.job())
        client = TableCursorClient(job, job.held(plan), timeout)
        session.cursors.add(client)
        on_failure.pop_all()
    return PageReader(client)


def planned_steps(session: Session, plan: Node) -> str:
    with session.job() as job:
        return explain(job.estimated_plan(session.newest(plan)))


def measured_steps(session: Session, plan: Node) -> str:
    """Run a query, drop its rows, and tell the rows and time of each step. A step's time includes its inputs'."""
    with session.job() as job:
        plan, started = session.newest_of([plan], job.holds)[0], perf_counter()
        physical = job.plan(plan, ordered=True, profiles=True)
        rows = sum(job.drain("analyze", physical, Discard(plan.schema)))
        steps = explain(physical, job.metrics)
        if len(job.workers) > 1:
            steps += f"\n{job.timing.report()}"
    return f"{steps}\nTotal: {rows:,} rows in {perf_counter() - started:.3f} s"
