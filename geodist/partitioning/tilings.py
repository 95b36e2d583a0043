"""Partitionings that cut the whole plane into half-open cells."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, isfinite, nan
from numbers import Real
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from geodist.errors import GeodistError
from geodist.geometry.buffers import byte_offsets
from geodist.geometry.extents import parse_box
from geodist.geometry.schema import Schema
from geodist.geometry.wkb import survey
from geodist.kernels.index.boxes import Boxes
from geodist.kernels.index.tiling import ONE_CELL, Cells, reporting_cells, route
from geodist.kernels.jit import Box, Floats, Ints, Longs
from geodist.kernels.keys.buckets import Buckets
from geodist.kernels.predicates.join import Owner
from geodist.partitioning.base import SAMPLE_ROWS, Partitioning, RowSource, whole_number
from geodist.settings import settings

MAX_COLUMNS = 2**31 - 1
MAX_COPIES = 1_000_000  # For each batch, beyond the following.
_COPIES_OF_A_ROW = 100
MAX_LISTED_CELLS = 20_000_000

# Cell 0 with a cell on each of its sides. The cuts are its xmin, xmax, ymin and ymax.
_FRAME = ONE_CELL._replace(
    slots=5, root=0, children=np.array([~1, 1, 2, ~2, ~3, 3, ~0, ~4], np.int32), cuts_y=np.array([0, 0, 1, 1], np.uint8)
)

Cut = tuple[str, float]


class Corners(NamedTuple):
    """Lower left corners of rows, each standing for `weights` bytes of geometry."""

    x: Floats
    y: Floats
    weights: Floats


class Tiling(Partitioning):
    """A row is at home in the slot of its box's lower left corner, with a copy in each other slot that it reaches."""

    @property
    @abstractmethod
    def cells(self) -> Cells: ...

    def owner(self, slot: int) -> Owner:
        """What tells a join the pairs that this slot reports."""
        return Owner(self.cells, slot)

    def needs(self, schema: Schema) -> tuple[str, ...]:
        return (schema.require_geometry(type(self).__name__),)

    def renamed(self, names: Mapping[str, str], keeps_geometry: bool) -> Self | None:
        return self if keeps_geometry else None

    def route(self, rows: RowSource, schema: Schema, first_row: int) -> Buckets:
        routed = route(self.cells, rows.boxes(*self.needs(schema)), MAX_COPIES + _COPIES_OF_A_ROW * rows.length)
        if routed is None:
            raise GeodistError(
                f"Under {self}, rows would have more than {_COPIES_OF_A_ROW} copies each. "
                "Use larger cells or fewer slots."
            )
        return routed

    def cells_in_slot(self, boxes: Boxes, slot: int) -> tuple[Ints, Longs]:
        """A row number and a cell for each of a slot's cells that each of its rows reaches."""
        rows = np.flatnonzero(~np.isnan(boxes.xmin)).astype(np.int32)
        return rows, np.full(len(rows), slot)


@dataclass(frozen=True)
class CellGrid(Tiling):
    """Divide the rows by a grid of cells of one size.

    The cells are numbered from 0, row by row, and cell c belongs to slot `c mod slots`. The first and last columns and
    the first row reach to infinity, and the rows go on upwards.

    Args:
        x0, y0: The lower left corner of cell 0.
        width, height: The size of a cell, in the units of the CRS.
        columns: The number of cells in each row.
        slots: The number of slots. By default, geodist chooses it.

    >>> places.repartition(gd.CellGrid(0, 0, 100, 50, columns=2, slots=4)).slots.map(len).collect()
    [2, 1, 0, 1]
    """

    kind: ClassVar[str] = "cell_grid"
    x0: float
    y0: float
    width: float
    height: float
    columns: int
    slots: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "columns", whole_number("The number of columns", self.columns, MAX_COLUMNS))
        for name in ("x0", "y0", "width", "height"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not isfinite(value):
                raise GeodistError(f"A CellGrid's {name} must be a finite number, not {value!r}.")
            object.__setattr__(self, name, float(value))
        if min(self.width, self.height) <= 0:
            raise GeodistError(f"A CellGrid's width and height must be above 0, not {self.width} and {self.height}.")

    @property
    def cells(self) -> Cells:
        grid = (self.x0, self.y0, self.width, self.height)
        return ONE_CELL._replace(slots=self.slots or 1, columns=self.columns, grid=grid)

    def cell_numbers(self, box: ArrayLike) -> list[int]:
        """The cells that a box (xmin, ymin, xmax, ymax) reaches."""
        return [*self._cells_of(np.array([parse_box(box)]))[1].tolist()]

    def cells_in_slot(self, boxes: Boxes, slot: int) -> tuple[Ints, Longs]:
        solid, _ = super().cells_in_slot(boxes, slot)
        rows, cells = self._cells_of(np.column_stack(boxes)[solid])
        here = cells % self.slot_count == slot
        return solid[rows[here]], cells[here]

    def is_near(self, slot: int, box: Box, distance: float) -> bool:
        """Whether one of the slot's cells is within that distance of the box, along each axis."""
        margin = distance * (1 + 1e-9)  # More than any rounding in the distance.
        sides = (box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin)
        if not all(map(isfinite, sides)):
            return True
        routed = route(self.cells, Boxes(*np.array(sides)[:, None]), self.slot_count)
        return routed is None or bool(routed.starts[2 * slot] < routed.starts[2 * slot + 2])

    def owns(self, cell: ArrayLike, box_a: ArrayLike, box_b: ArrayLike) -> bool | NDArray[np.bool_]:
        """Whether the boxes overlap and the cell holds the lower left corner of that overlap. Also takes arrays."""
        a, b = np.broadcast_arrays(np.asarray(box_a, np.float64), np.asarray(box_b, np.float64))
        if a.shape[-1:] != (4,):
            raise GeodistError("A box is four numbers (xmin, ymin, xmax, ymax).")
        overlap = ((a[..., :2] <= b[..., 2:]) & (b[..., :2] <= a[..., 2:])).all(axis=-1)
        owned = overlap & (self._reporting_cells(a, b).reshape(overlap.shape) == cell)
        return np.asarray(owned) if np.ndim(owned) else bool(owned)

    def _cells_of(self, boxes: NDArray[np.float64]) -> tuple[Longs, Longs]:
        """Each box's number, once for each cell that it reaches, and those cells."""
        (bottom, left), (top, right) = (
            np.divmod(self._reporting_cells(corner, corner), self.columns)
            for corner in (np.tile(boxes[:, :2], 2), np.tile(boxes[:, 2:], 2))
        )
        widths = right - left + 1
        counts = (top - bottom + 1) * widths
        if counts.sum(dtype=np.float64) > MAX_LISTED_CELLS:
            raise GeodistError(f"The boxes reach more than {MAX_LISTED_CELLS:,} cells of {self}.")
        owners = np.repeat(np.arange(len(boxes)), counts)
        up, across = np.divmod(np.arange(len(owners)) - (counts.cumsum() - counts)[owners], widths[owners])
        return owners, (bottom[owners] + up) * self.columns + left[owners] + across

    def _reporting_cells(self, a: NDArray[np.float64], b: NDArray[np.float64]) -> Longs:
        cells = np.empty(a.size // 4, np.int64)
        reporting_cells(self.cells, Boxes(*a.reshape(-1, 4).T.copy()), Boxes(*b.reshape(-1, 4).T.copy()), cells)
        return cells


@dataclass(frozen=True)
class AdaptiveGrid(Tiling):
    """Divide the rows by place, into one cell for each slot, so that all hold about as many vertices.

    Args:
        slots: The number of slots. By default, geodist chooses it.

    >>> by_place = db.create_table("by_place", places, partition=gd.AdaptiveGrid(2))
    """

    kind: ClassVar[str] = "adaptive_grid"
    slots: int | None = None
    # In pre-order. A cut of n slots leaves n // 2 of them below it.
    cuts: tuple[Cut, ...] | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cuts is not None:
            object.__setattr__(self, "cuts", tuple((str(axis), float(at)) for axis, at in self.cuts))
            if len(self.cuts) + 1 != self.slots:
                raise GeodistError(f"An AdaptiveGrid with {len(self.cuts)} cuts cannot have {self.slots} slots.")

    @property
    def needs_sample(self) -> bool:
        return self.cuts is None

    def sample(self, rows: RowSource, schema: Schema) -> Corners:
        """Rows at even steps through the column's bytes, so that a row's chance goes with its vertices."""
        column = rows.array(*self.needs(schema))
        offsets = byte_offsets(column)
        marks, step = np.linspace(offsets[0], offsets[-1], SAMPLE_ROWS, endpoint=False, retstep=True)
        chosen = np.minimum(np.searchsorted(offsets, marks, side="right") - 1, rows.length - 1)
        chosen, times = np.unique(chosen, return_counts=True)
        boxes = survey(column.take(chosen)).boxes
        return Corners(*(values[~np.isnan(boxes.xmin)] for values in (boxes.xmin, boxes.ymin, times * step)))

    def fitted(self, samples: Sequence[Corners]) -> Self:
        corners = Corners(*np.concatenate([np.empty((3, 0)), *samples], axis=1))
        return replace(self, cuts=tuple(_fit(corners, self.slot_count)))

    def owner(self, slot: int) -> Owner:
        """Of many cells only the slot's own, since it travels with each task."""
        assert self.cuts is not None
        if (slots := self.slot_count) <= settings.few_slots:
            return super().owner(slot)
        sides, node = [-inf, nan, -inf, nan], 0  # Not even infinity is at or above NaN.
        while slots > 1:
            (axis, at), below = self.cuts[node], slots // 2
            low = 2 * (axis == "y")
            if slot < below:
                sides[low + 1], node, slots = min(at, sides[low + 1]), node + 1, below
            else:
                sides[low], node, slots, slot = max(at, sides[low]), node + below, slots - below, slot - below
        return Owner(_FRAME._replace(cuts=np.array(sides)), 0)

    @cached_property
    def cells(self) -> Cells:
        assert self.cuts is not None
        children = np.empty((len(self.cuts), 2), np.int32)

        def link(node: int, first_slot: int, slots: int) -> int:
            if slots == 1:
                return ~first_slot
            below = slots // 2
            children[node] = link(node + 1, first_slot, below), link(node + below, first_slot + below, slots - below)
            return node

        return ONE_CELL._replace(
            slots=self.slot_count,
            root=link(0, 0, self.slot_count),
            children=children.ravel(),
            cuts=np.array([at for _, at in self.cuts], np.float64),
            cuts_y=np.array([axis == "y" for axis, _ in self.cuts], np.uint8),
        )


def _fit(sample: Corners, slots: int) -> Iterator[Cut]:
    if slots == 1 or len(sample.x) == 0:
        yield from [("x", 0.0)] * (slots - 1)
        return
    axis = "y" if np.ptp(sample.y / 2) > np.ptp(sample.x / 2) else "x"
    values = getattr(sample, axis)
    below = slots // 2
    at = float(np.quantile(values, below / slots, weights=sample.weights, method="inverted_cdf"))
    if at == values.min() < values.max():
        at = float(values[values > at].min())  # A heap of rows at one place must not keep the rest with it.
    yield axis, at
    yield from _fit(Corners(*(column[values < at] for column in sample)), below)
    yield from _fit(Corners(*(column[values >= at] for column in sample)), slots - below)
