"""A query's steps as text, with or without running it."""

from time import perf_counter

from geodist.api.session import Session
from geodist.operators.profiling import Discard
from geodist.physical.exchanges import Shuffle
from geodist.physical.explain import explain
from geodist.physical.planning import lay_out
from geodist.physical.profiling import Measuring
from geodist.plan.nodes import Node


def planned_steps(session: Session, plan: Node) -> str:
    with session.job() as job:
        return explain(session.newest(plan), Shuffle(job))


def measured_steps(session: Session, plan: Node) -> str:
    """Run a query, drop its rows, and tell the rows and time of each step. A step's time includes its inputs'."""
    with session.job() as job:
        plan, started = session.newest_of([plan], job.holds)[0], perf_counter()
        measuring = Measuring(Shuffle(job))
        layout = lay_out(plan, measuring, ordered=True)
        rows = sum(job.drain("analyze", layout, Discard(plan.schema)))
        steps = measuring.report(layout, job.tallies).explain()
        if len(job.workers) > 1:
            steps += f"\n{job.timing.report()}"
    return f"{steps}\nTotal: {rows:,} rows in {perf_counter() - started:.3f} s"
