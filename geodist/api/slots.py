"""Slot arrays: a value for each slot of a table, which stays on the workers until it is asked for."""

import functools
import operator
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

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
from geodist.operators.slot_values import CELL, CallFunction, SlotFrame, SpillFrame
from geodist.partitioning.keys import require_comparable
from geodist.partitioning.tilings import Tiling
from geodist.physical.plan import by_slot

TableT = TypeVar("TableT")


@dataclass(frozen=True)
class _Frames:
    plan: nodes.Node
    with_copies: bool


@dataclass(frozen=True)
class _Mapped:
    function: Callable[..., Any]
    arguments: tuple["_Frames | _Mapped", ...]
    is_idempotent: bool


class SlotArray(Generic[TableT]):
    """Lazy: each result computes the values that it needs."""

    def __init__(self, session: Session, recipe: _Frames | _Mapped, as_table: Callable[[nodes.Node], TableT]) -> None:
        self._session = session
        self._recipe = recipe
        self._as_table = as_table

    def __repr__(self) -> str:
        return f"<geodist.SlotArray over {_frames(self._recipe)[0].plan.partitioning or 'the slots of a query'}>"

    def __len__(self) -> int:
        known = self._session.newest(_frames(self._recipe)[0].plan).partitioning
        if known is not None and known.slots is not None:
            return known.slots
        with self._session.job() as job:
            return len(self._tasks(job))

    def __getitem__(self, slot: int) -> Any:
        """One slot's value. For a table's slots, that is its rows as a (Geo)DataFrame."""
        with self._session.job() as job:
            tasks = self._tasks(job)
            return job.run("slot", [tasks[_slot_number(slot, len(tasks))]])[0]

    def __iter__(self) -> Iterator[Any]:
        """The values one after another, all from one version of the database."""
        with self._session.job() as job:
            for task in self._tasks(job):
                yield from job.run("slot", [task])

    def map(
        self, function: Callable[..., Any], *others: "SlotArray[Any]", idempotent: bool = False
    ) -> "SlotArray[TableT]":
        """Call a function on the workers with slot i of this array and of each other one.

        `idempotent` says that a call may safely run on several workers at once.
        """
        if not callable(function) or not all(isinstance(other, SlotArray) for other in others):
            raise GeodistError("map takes a function and then other slot arrays, as in a.slots.map(fn, b.slots).")
        recipe = _Mapped(function, (self._recipe, *(other._recipe for other in others)), idempotent)
        self._plans(recipe)
        return SlotArray(self._session, recipe, self._as_table)

    def collect(self) -> list[Any]:
        """All values, in slot order."""
        with self._session.job() as job:
            return job.run("slots", self._tasks(job))

    def reduce(self, function: Callable[[Any, Any], Any]) -> Any:
        """Fold the values in slot order, in this process."""
        if not callable(function):
            raise GeodistError(f"reduce takes a function of two values, not {function!r}.")
        return functools.reduce(function, self.collect())

    def to_table(self) -> TableT:
        """Compute the values, which are frames or None, and keep them in scratch files while the table lives."""
        with self._session.job() as job:
            tasks = [each._replace(call=SpillFrame(each.call, each.slot, job.scratch)) for each in self._tasks(job)]
            sources = [source for source in job.run("slots", tasks) if source is not None]
            if not sources:
                raise GeodistError("to_table needs a frame from at least one slot, and all gave None.")
            # Empty frames often have made-up types, so they count only if all are empty.
            source = concatenate([source for source in sources if source.chunks] or sources[:1])
            job.holds.close()
            files = job.cleanup.pop_all()
        keeper = functools.partial(files.close)
        self._session.at_close(weakref.finalize(keeper, files.close))
        return self._as_table(nodes.Read(source, keeper))

    def with_copies(self) -> "SlotArray[TableT]":
        """Under a grid: each row once for each of the slot's cells that its box reaches, with a `cell` column."""
        plan = self._plan("with_copies")
        if not isinstance(plan.partitioning, Tiling):
            raise GeodistError(f"with_copies needs a table on a grid, and this one has {plan.partitioning or 'none'}.")
        if CELL.name in plan.schema.names:
            raise GeodistError(f"with_copies adds the column {CELL.name!r}, which the table already has. Rename it.")
        return SlotArray(self._session, _Frames(plan, with_copies=True), self._as_table)

    def put(self, slot: int, frame: Any) -> None:
        """Replace the rows of one slot of a stored table, in one commit. Rows that belong elsewhere are refused."""
        scan = self._plan("put")
        if not isinstance(scan, nodes.Scan):
            raise GeodistError("put needs the slots of a stored table, as in db[name].slots, not those of a query.")
        with self._session.job(writes=True) as job, self._session.catalog.transaction() as transaction:
            scan = self._session.scan(scan.name)
            slot = _slot_number(slot, scan.partitioning.slot_count)
            replace_slot(job, transaction, scan, slot, shaped_as(nodes.Read(open_frame(frame, job.scratch)), scan))

    def _plan(self, purpose: str) -> nodes.Node:
        if not isinstance(self._recipe, _Frames) or self._recipe.with_copies:
            raise GeodistError(f"{purpose} applies to a table's own slots, before map and with_copies.")
        return self._session.newest(self._recipe.plan)

    def _plans(self, recipe: _Frames | _Mapped, held: ExitStack | None = None) -> dict[nodes.Node, nodes.Node]:
        """Each table's plan on the newest version, once their slots are known to correspond."""
        stale = list(dict.fromkeys(frames.plan for frames in _frames(recipe)))
        first, *others = plans = self._session.newest_of(stale, held)
        for other in others:
            _require_match(first, other)
        return dict(zip(stale, plans, strict=True))

    def _tasks(self, job: Job) -> list[Task[Any]]:
        planned = {
            stale: (plan.schema, job.run_exchanges(job.plan(plan, ordered=True)))
            for stale, plan in self._plans(self._recipe, job.holds).items()
        }

        def tasks_of(recipe: _Frames | _Mapped) -> list[Task[Any]]:
            if isinstance(recipe, _Mapped):
                self._session.expect_user_code()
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

        return tasks_of(self._recipe)


def table_slots(session: Session, plan: nodes.Node, as_table: Callable[[nodes.Node], TableT]) -> SlotArray[TableT]:
    return SlotArray(session, _Frames(plan, with_copies=False), as_table)


def _frames(recipe: _Frames | _Mapped) -> list[_Frames]:
    return [recipe] if isinstance(recipe, _Frames) else [f for argument in recipe.arguments for f in _frames(argument)]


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
    for ours, theirs in zip(a.needs(first.schema), b.needs(second.schema), strict=True):
        require_comparable(first.schema[ours], second.schema[theirs])


def _slot_number(slot: int, slots: int) -> int:
    try:
        return range(slots)[operator.index(slot)]
    except (IndexError, TypeError):
        raise GeodistError(f"There is no slot {slot!r}; the slots are 0 to {slots - 1}.") from None
