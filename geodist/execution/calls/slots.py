"""A value for each slot of a table: its rows as a frame, or what a user's function makes of them."""

import functools
import operator
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from geodist.errors import GeodistError
from geodist.execution.job import Job
from geodist.execution.session import Session
from geodist.execution.task import Task
from geodist.execution.writes.changes import replace_slot
from geodist.formats.frames import open_frame
from geodist.formats.source import concatenate
from geodist.logical import nodes
from geodist.logical.editing import shaped_as
from geodist.operators.scans import Chain
from geodist.operators.slot_values import CallFunction, SlotFrame, SpillFrame
from geodist.partitioning.keys import require_comparable
from geodist.partitioning.tilings import Tiling
from geodist.physical.plan import by_slot


@dataclass(frozen=True)
class Frames:
    plan: nodes.Node
    with_copies: bool


@dataclass(frozen=True)
class Mapped:
    function: Callable[..., Any]
    arguments: tuple["Frames | Mapped", ...]
    is_idempotent: bool


Recipe = Frames | Mapped


def frames_of(recipe: Recipe) -> list[Frames]:
    return [recipe] if isinstance(recipe, Frames) else [f for argument in recipe.arguments for f in frames_of(argument)]


def current_plans(session: Session, recipe: Recipe, held: ExitStack | None = None) -> dict[nodes.Node, nodes.Node]:
    """Each table's plan on the newest version, once their slots are known to correspond."""
    stale = list(dict.fromkeys(frames.plan for frames in frames_of(recipe)))
    first, *others = plans = session.newest_of(stale, held)
    for other in others:
        _require_match(first, other)
    return dict(zip(stale, plans, strict=True))


def slot_tasks(session: Session, job: Job, recipe: Recipe) -> list[Task[Any]]:
    planned = {
        stale: (plan.schema, job.run_exchanges(job.plan(plan, ordered=True)))
        for stale, plan in current_plans(session, recipe, job.holds).items()
    }

    def tasks_of(recipe: Recipe) -> list[Task[Any]]:
        if isinstance(recipe, Mapped):
            session.expect_user_code()
            return [
                parts[0]._replace(
                    call=CallFunction(recipe.function, [part.call for part in parts], parts[0].slot),
                    bytes=sum(part.bytes for part in parts),
                    is_repeatable=recipe.is_idempotent and all(part.is_repeatable for part in parts),
                )
                for parts in zip(*map(tasks_of, recipe.arguments), strict=True)
            ]
        schema, physical = planned[recipe.plan]
        tiling = physical.partitioning if recipe.with_copies and isinstance(physical.partitioning, Tiling) else None
        partitions = by_slot(physical.partitions if tiling else physical.home)
        held = [partitions.get(slot, []) for slot in range(physical.slots)]
        return [
            Task(
                SlotFrame(Chain([partition.operator for partition in own]), schema, slot, tiling),
                slot,
                physical.slots,
                sum(partition.bytes for partition in own),
                is_repeatable=True,
            )
            for slot, own in enumerate(held)
        ]

    return tasks_of(recipe)


def spilled(session: Session, recipe: Recipe) -> nodes.Node:
    """A plan that reads the values, which are frames or None, from scratch files that last as long as it does."""
    with session.job() as job:
        tasks = slot_tasks(session, job, recipe)
        tasks = [task._replace(call=SpillFrame(task.call, task.slot, job.scratch)) for task in tasks]
        sources = [source for source in job.run("slots", tasks) if source is not None]
        if not sources:
            raise GeodistError("to_table needs a frame from at least one slot, and all gave None.")
        # Empty frames often have made-up types, so they count only if all are empty.
        source = concatenate([source for source in sources if source.chunks] or sources[:1])
        job.holds.close()
        files = job.cleanup.pop_all()
    keeper = functools.partial(files.close)
    session.at_close(weakref.finalize(keeper, files.close))
    return nodes.Read(source, keeper)


def put_slot(session: Session, name: str, slot: int, frame: object) -> None:
    with session.job(writes=True) as job, session.catalog.transaction() as transaction:
        scan = session.scan(name)
        slot = slot_number(slot, scan.partitioning.slot_count)
        replace_slot(job, transaction, scan, slot, shaped_as(nodes.Read(open_frame(frame, job.scratch)), scan))


def slot_number(slot: int, slots: int) -> int:
    try:
        return range(slots)[operator.index(slot)]
    except (IndexError, TypeError):
        raise GeodistError(f"There is no slot {slot!r}; the slots are 0 to {slots - 1}.") from None


def _require_match(first: nodes.Node, second: nodes.Node) -> None:
    a, b = first.partitioning, second.partitioning
    if a is None or b is None or not a.matches(b):
        reason = ""
        if a is not None and b is not None and repr(a) == repr(b):
            fitted = a.is_ready and b.is_ready
            reason = " They were fitted to different data." if fitted else " Each would be fitted to its own rows."
        raise GeodistError(
            f"The partitionings do not match: {a or 'none'} and {b or 'none'}.{reason} "
            "Store one table, and bring the other over with b.repartition(a.partitioning)."
        )
    for left, right in zip(a.needs(first.schema), b.needs(second.schema), strict=True):
        require_comparable(first.schema[left], second.schema[right])
