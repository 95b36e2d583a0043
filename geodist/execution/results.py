"""A query's steps as text, with or without running it."""

from time import perf_counter

from geodist.execution.session import Session
from geodist.logical.nodes import Node
from geodist.operators.profiling import Discard
from geodist.physical.explain import explain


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
