"""Slot arrays: a value for each slot of a table, which stays on the workers until it is asked for."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from geodist.errors import GeodistError
from geodist.execution.calls.slots import (
    Frames,
    Mapped,
    Recipe,
    current_plans,
    frames_of,
    put_slot,
    slot_number,
    slot_tasks,
    spilled,
)
from geodist.execution.session import Session
from geodist.logical import nodes
from geodist.operators.slot_values import CELL
from geodist.partitioning.tilings import Tiling

TableT = TypeVar("TableT")


class SlotArray(Generic[TableT]):
    """A value for each slot of a table. `table.slots` gives one whose values are the slots' rows, as (Geo)DataFrames.

    It can be indexed and looped over like a list. Values are computed only when a result needs them.

    >>> len(places.slots), len(places.slots[0])
    (2, 2)
    """

    def __init__(self, session: Session, recipe: Recipe, as_table: Callable[[nodes.Node], TableT]) -> None:
        self._session = session
        self._recipe = recipe
        self._as_table = as_table

    def __repr__(self) -> str:
        return f"<geodist.SlotArray over {frames_of(self._recipe)[0].plan.partitioning or 'the slots of a query'}>"

    def __len__(self) -> int:
        known = self._session.newest(frames_of(self._recipe)[0].plan).partitioning
        if known is not None and known.slots is not None:
            return known.slots
        with self._session.job() as job:
            return len(slot_tasks(self._session, job, self._recipe))

    def __getitem__(self, slot: int) -> Any:
        """One slot's value. For a table's slots, that is its rows as a (Geo)DataFrame."""
        with self._session.job() as job:
            tasks = slot_tasks(self._session, job, self._recipe)
            return job.run("slot", [tasks[slot_number(slot, len(tasks))]])[0]

    def __iter__(self) -> Iterator[Any]:
        """The values one after another, all from one version of the database."""
        with self._session.job() as job:
            for task in slot_tasks(self._session, job, self._recipe):
                yield from job.run("slot", [task])

    def map(
        self, function: Callable[..., Any], *others: "SlotArray[Any]", idempotent: bool = False
    ) -> "SlotArray[TableT]":
        """Give a slot array of what a function makes of each value. The function runs on the workers.

        Args:
            function: It takes one slot's value from this array, and then the same slot's from each of the others.
            others: Slot arrays of tables with the same partitioning.
            idempotent: Whether a call may safely run on several workers at once.

        >>> places.slots.map(lambda frame: int(frame["visitors"].sum())).collect()
        [420, 530]
        """
        if not callable(function) or not all(isinstance(other, SlotArray) for other in others):
            raise GeodistError("map takes a function and then other slot arrays, as in a.slots.map(fn, b.slots).")
        recipe = Mapped(function, (self._recipe, *(other._recipe for other in others)), idempotent)
        current_plans(self._session, recipe)
        return SlotArray(self._session, recipe, self._as_table)

    def collect(self) -> list[Any]:
        """Bring all values into this process, as a list in slot order.

        >>> places.slots.map(len).collect()
        [2, 2]
        """
        with self._session.job() as job:
            return job.run("slots", slot_tasks(self._session, job, self._recipe))

    def reduce(self, function: Callable[[Any, Any], Any]) -> Any:
        """Combine the values into one, in slot order and in this process.

        Args:
            function: It takes the result so far and the next value.

        >>> places.slots.map(len).reduce(lambda a, b: a + b)
        4
        """
        if not callable(function):
            raise GeodistError(f"reduce takes a function of two values, not {function!r}.")
        return functools.reduce(function, self.collect())

    def to_table(self) -> TableT:
        """Compute the values, which must be frames or None, and give their rows as a Table.

        The rows stay in scratch files for as long as that table is in use.

        >>> places.slots.map(lambda frame: frame.nlargest(1, "visitors")).to_table().count()
        2
        """
        return self._as_table(spilled(self._session, self._recipe))

    def with_copies(self) -> "SlotArray[TableT]":
        """For a table on a grid, give each row once for every cell that its box reaches, with a `cell` column.

        >>> strips = districts.repartition(gd.CellGrid(0, 0, 150, 150, columns=2, slots=2))
        >>> strips.slots.with_copies().map(len).collect()
        [2, 1]
        """
        plan = self._plan("with_copies")
        if not isinstance(plan.partitioning, Tiling):
            raise GeodistError(f"with_copies needs a table on a grid, and this one has {plan.partitioning or 'none'}.")
        if CELL.name in plan.schema.names:
            raise GeodistError(f"with_copies adds the column {CELL.name!r}, which the table already has. Rename it.")
        return SlotArray(self._session, Frames(plan, with_copies=True), self._as_table)

    def put(self, slot: int, frame: Any) -> None:
        """Replace the rows of one slot of a stored table, in one commit.

        Args:
            slot: The slot's number.
            frame: Its new rows. Rows that belong in another slot are refused.

        >>> places.slots.put(0, places.slots[0].assign(visitors=0))
        """
        scan = self._plan("put")
        if not isinstance(scan, nodes.Scan):
            raise GeodistError("put needs the slots of a stored table, as in db[name].slots, not those of a query.")
        put_slot(self._session, scan.name, slot, frame)

    def _plan(self, purpose: str) -> nodes.Node:
        if not isinstance(self._recipe, Frames) or self._recipe.with_copies:
            raise GeodistError(f"{purpose} applies to a table's own slots, before map and with_copies.")
        return self._session.newest(self._recipe.plan)
