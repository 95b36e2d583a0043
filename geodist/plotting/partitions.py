"""Draws a table's cells, and how its rows are shared among its slots."""

from collections.abc import Iterator

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from geodist.execution.session import Session
from geodist.execution.task import Task
from geodist.geometry.extents import union
from geodist.kernels.jit import Box
from geodist.logical.nodes import Node
from geodist.operators.sinks import Count
from geodist.partitioning.tilings import AdaptiveGrid, CellGrid, Cut
from geodist.physical.plan import EVERYWHERE, PhysicalPlan, by_slot
from geodist.plotting.rows import as_text, aspect_of

_MOST_CELLS = 20_000
_MOST_LABELS = 100


class _ShownOnce(Figure):
    def _repr_html_(self) -> None:
        """A notebook draws a cell's value, and then all figures that are still open."""
        if "inline" in plt.get_backend():
            plt.close(self)


def plot_partitions(session: Session, plan: Node) -> Figure:
    with session.job() as job:
        geometry = frozenset(filter(None, [plan.schema.geometry]))
        physical = job.run_exchanges(job.plan(plan, ordered=False, columns=geometry))
        counts = [partition.rows for partition in physical.partitions]
        if not physical.is_exact:
            counts = job.run(
                "count", [Task.draining(partition, physical, Count()) for partition in physical.partitions]
            )
    rows = np.zeros((2, physical.slots), np.int64)
    for partition, count in zip(physical.partitions, counts, strict=True):
        rows[int(partition.copies), partition.slot] += count
    home, copies = rows

    extent = union(partition.extent for partition in physical.home)
    cells = list(_cells(physical, extent)) if geometry and extent and extent != EVERYWHERE else []
    figure = plt.figure(figsize=(12, 5.5), layout="constrained", FigureClass=_ShownOnce)
    axes = figure.subplots(1, 2 if cells else 1, squeeze=False)
    if cells and extent:
        ax, outlines = axes[0, 0], [[(a, b), (c, b), (c, d), (a, d)] for _, (a, b, c, d) in cells]
        shown = PolyCollection(outlines, array=home[[slot for slot, _ in cells]], cmap="Blues", edgecolor="0.3", lw=0.5)
        shown.set_clim(0, max(home.max(), 1) * 1.3)
        shown.set_alpha(1 if isinstance(physical.partitioning, AdaptiveGrid | CellGrid) else 0.3)
        ax.add_collection(shown)
        ax.set(aspect=aspect_of(plan.schema, extent))
        ax.autoscale()
        for slot, (a, b, c, d) in cells if len(cells) <= _MOST_LABELS else ():
            ax.text((a + c) / 2, (b + d) / 2, str(slot), ha="center", va="center", fontsize=8)
        figure.colorbar(shown, ax=ax, label="rows in the slot", shrink=0.7)
    bars, edges = axes[0, -1], np.arange(physical.slots + 1) - 0.5
    bars.stairs(home, edges, fill=True, label="home rows")
    if copies.any():
        bars.stairs(home + copies, edges, baseline=home, fill=True, label="copies")
        bars.legend(loc="lower right")
    skew = home.max() / home.mean() if home.any() else 1
    bars.set(xlabel="slot", ylabel="rows", title=f"The largest slot has {skew:.2f} times the mean")
    bars.locator_params(integer=True, min_n_ticks=1)
    figure.suptitle(f"{as_text(physical.partitioning or 'No partitioning', 110)}: {home.sum():,} rows")
    return figure


def _cells(physical: PhysicalPlan, extent: Box) -> Iterator[tuple[int, Box]]:
    """Each slot's cells within the extent. Without a tiling that can be drawn, each slot's own extent."""
    tiling = physical.partitioning
    if isinstance(tiling, AdaptiveGrid) and tiling.cuts is not None:
        yield from enumerate(_halves(iter(tiling.cuts), tiling.slot_count, extent))
    elif isinstance(tiling, CellGrid) and (
        min((extent[2] - extent[0]) / tiling.width + 2, tiling.columns) * ((extent[3] - extent[1]) / tiling.height + 2)
        <= _MOST_CELLS
    ):
        for cell in tiling.cell_numbers(extent):
            line, column = divmod(cell, tiling.columns)
            x, y = tiling.x0 + column * tiling.width, tiling.y0 + line * tiling.height
            yield cell % tiling.slot_count, (x, y, x + tiling.width, y + tiling.height)
    else:
        for slot, partitions in by_slot(physical.home).items():
            if own := union(partition.extent for partition in partitions):
                yield slot, own


def _halves(cuts: Iterator[Cut], slots: int, box: Box) -> Iterator[Box]:
    if slots == 1:
        yield box
        return
    (axis, at), (xmin, ymin, xmax, ymax) = next(cuts), box
    x, y = min(max(at, xmin), xmax), min(max(at, ymin), ymax)
    yield from _halves(cuts, slots // 2, (xmin, ymin, x, ymax) if axis == "x" else (xmin, ymin, xmax, y))
    yield from _halves(cuts, slots - slots // 2, (x, ymin, xmax, ymax) if axis == "x" else (xmin, y, xmax, ymax))
