"""Partitionings that cut the whole plane into half-open cells."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import isfinite
from numbers import Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from geodist.errors import GeodistError
from geodist.geometry.extents import parse_box
from geodist.geometry.schema import Schema
from geodist.kernels.boxes import Boxes
from geodist.kernels.jit import Ints, Longs
from geodist.kernels.tiling import ONE_CELL, Cells, reporting_cells, route
from geodist.partitioning.base import Partitioning, Sample, whole_number

MAX_COLUMNS = 2**31 - 1
MAX_LISTED_CELLS = 10_000_000

Cut = tuple[str, float]


class Tiling(Partitioning):
    """A row is at home in the slot of its box's lower left corner, with a copy in each other slot that it reaches."""

    @property
    @abstractmethod
    def cells(self) -> Cells: ...

    def check(self, schema: Schema) -> None:
        schema.require_geometry(type(self).__name__)

    def route(self, rows: int, boxes: Boxes | None, turn: int) -> tuple[Ints, Longs]:
        assert boxes is not None
        return route(self.cells, boxes)


@dataclass(frozen=True)
class CellGrid(Tiling):
    """Cells of one size, numbered from 0 row by row from (x0, y0). Cell c belongs to slot `c mod slots`.

    The first and last columns and the first row reach to infinity, and rows go on upwards.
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
        corners = np.tile(np.reshape(parse_box(box), (2, 2)), 2)
        (bottom, top), (left, right) = np.divmod(self._reporting_cells(corners, corners), self.columns)
        if (top - bottom + 1) * (right - left + 1) > MAX_LISTED_CELLS:
            raise GeodistError(f"The box reaches more than {MAX_LISTED_CELLS:,} cells.")
        numbers = np.arange(bottom, top + 1)[:, None] * self.columns + np.arange(left, right + 1)
        return [*numbers.ravel().tolist()]

    def owns(self, cell: ArrayLike, box_a: ArrayLike, box_b: ArrayLike) -> bool | NDArray[np.bool_]:
        """Whether the boxes overlap and the cell holds the lower left corner of that overlap. Also takes arrays."""
        a, b = np.broadcast_arrays(np.asarray(box_a, np.float64), np.asarray(box_b, np.float64))
        if a.shape[-1:] != (4,):
            raise GeodistError("A box is four numbers (xmin, ymin, xmax, ymax).")
        overlap = ((a[..., :2] <= b[..., 2:]) & (b[..., :2] <= a[..., 2:])).all(axis=-1)
        owned = overlap & (self._reporting_cells(a, b).reshape(overlap.shape) == cell)
        return np.asarray(owned) if np.ndim(owned) else bool(owned)

    def _reporting_cells(self, a: NDArray[np.float64], b: NDArray[np.float64]) -> Longs:
        cells = np.empty(a.size // 4, np.int64)
        reporting_cells(self.cells, Boxes(*a.reshape(-1, 4).T.copy()), Boxes(*b.reshape(-1, 4).T.copy()), cells)
        return cells


@dataclass(frozen=True)
class AdaptiveGrid(Tiling):
    """One cell for each slot, cut so that all hold about the same number of vertices."""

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
    def is_fitted(self) -> bool:
        return self.cuts is not None

    def fitted(self, default_slots: int, sample: Sample) -> Self:
        slots = self.slots or default_slots
        return type(self)(slots, cuts=tuple(_fit(sample, slots)))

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


def _fit(sample: Sample, slots: int) -> Iterator[Cut]:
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
    yield from _fit(Sample(*(column[values < at] for column in sample)), below)
    yield from _fit(Sample(*(column[values >= at] for column in sample)), slots - below)
