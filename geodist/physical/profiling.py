"""Lowers a plan so that running it tells what each step did."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter

from geodist.geometry.schema import Schema
from geodist.operators.profiling import Measure
from geodist.operators.scans import ReadFiles
from geodist.partitioning.base import Partitioning
from geodist.physical.plan import Exchange, Layout

_MARK = "\0"  # Parts a description from the number of its step.


@dataclass
class Measuring:
    """An exchange that notes what it moves."""

    exchange: Exchange
    _steps: list[int] = field(default_factory=list)  # The count of pieces in each.

    @property
    def workers(self) -> int:
        return self.exchange.workers

    @property
    def threads(self) -> int:
        return self.exchange.threads

    @property
    def memory_limit(self) -> int:
        return self.exchange.memory_limit

    @property
    def batch_bytes(self) -> int:
        return self.exchange.batch_bytes

    def count(self, layout: Layout, enough: int | None) -> list[int]:
        return self.exchange.count(layout, enough)

    def store(self, layout: Layout, schema: Schema) -> Layout:
        started = perf_counter()
        return _moved(layout, self.exchange.store(layout, schema), "Store for all workers", started)

    def repartition(self, inputs: Sequence[tuple[Layout, Schema]], partitioning: Partitioning) -> list[Layout]:
        started = perf_counter()
        return [
            _moved(layout, moved, f"Repartition to {moved.partitioning}", started)
            for (layout, _), moved in zip(inputs, self.exchange.repartition(inputs, partitioning), strict=True)
        ]

    def measured(self, layout: Layout) -> Layout:
        # Whole files stay as they are, since joins use their resident indexes.
        if _MARK in layout.description or any(isinstance(piece.operator, ReadFiles) for piece in layout.pieces):
            return layout
        step = len(self._steps)
        self._steps.append(len(layout.pieces))
        pieces = [
            piece._replace(operator=Measure(piece.operator, f"{'copies' if piece.copies else 'step'} {step}.{number}"))
            for number, piece in enumerate(layout.pieces)
        ]
        return replace(layout, pieces=pieces, description=f"{layout.description}{_MARK}{step}")

    def report(self, layout: Layout, tallies: Counter[tuple[str, str]]) -> Layout:
        """The layout with its figures in its descriptions. A piece that ran several times counts its rows once."""
        description, is_measured, step = layout.description.rpartition(_MARK)
        if is_measured:
            labels = [f"step {step}.{number}" for number in range(self._steps[int(step)])]
            rows = sum(tallies[label, "rows"] // max(tallies[label, "runs"], 1) for label in labels)
            seconds = sum(tallies[label, "nanoseconds"] for label in labels) / 1e9
            layout = replace(layout, description=f"{description} [{rows:,} rows, {seconds:.3f} s]")
        return replace(layout, inputs=tuple(self.report(input, tallies) for input in layout.inputs))


def _moved(before: Layout, after: Layout, what: str, started: float) -> Layout:
    rows = sum(piece.rows for piece in after.home)
    figures = f"{rows:,} rows, {after.bytes:,} bytes, {perf_counter() - started:.3f} s"
    return replace(after, description=f"{what}: {figures}", inputs=(before,))
