"""A geometry argument that answers from its block's flat arrays and index, and makes objects only when asked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from geodist.batches import measuring
from geodist.batches.batch import Values
from geodist.batches.matching import matches
from geodist.batches.pairs import Matchable
from geodist.geometry import wkb
from geodist.geometry.buffers import byte_buffers
from geodist.geometry.joins.predicates import Mask
from geodist.geometry.units import Distance
from geodist.kernels.index.boxes import Boxes
from geodist.kernels.jit import Floats, Ints
from geodist.kernels.wkb import decode


@dataclass(frozen=True)
class FlatValues:
    values: Values
    length: int

    def __len__(self) -> int:
        return self.length

    def array(self) -> pa.Array:
        return self.values.array()

    def objects(self) -> wkb.Objects:
        """A geometry that many rows share is decoded once."""
        if self.values.rows is None:
            return wkb.to_objects(self.array())
        distinct, positions = np.unique(self.values.rows, return_inverse=True)
        return wkb.to_objects(self.values._replace(rows=distinct).array())[positions]

    def boxes(self) -> Boxes:
        return self.values.boxes()

    def type_codes(self) -> Ints:
        return self._derived("types", lambda column: wkb.survey(column).type_codes)

    def vertex_counts(self) -> Ints:
        def count(column: pa.Array) -> Ints:
            _, paths = decode(*byte_buffers(column))
            return np.diff(paths.starts[paths.row_starts])

        return self._derived("vertex counts", count)

    def areas(self, on_globe: bool) -> Floats:
        return measuring.areas(self.values, on_globe)

    def lengths(self, on_globe: bool) -> Floats:
        return measuring.lengths(self.values, on_globe)

    def perimeters(self, on_globe: bool) -> Floats:
        return measuring.perimeters(self.values, on_globe)

    def distances(self, other: Self, on_globe: bool) -> Floats:
        return measuring.distances(self.values, other.values, on_globe)

    def is_within(self, other: Self, distance: Distance) -> Mask:
        return measuring.within_distance(self.values, other.values, distance.amount, distance.on_globe)

    def relates(self, other: Self, predicate: str) -> Mask:
        if predicate == "disjoint":
            return ~self.relates(other, "intersects")
        if (one := other._as_one()) is not None:
            return matches(self.values, one, predicate)
        if (one := self._as_one()) is not None:
            return matches(other.values, one, predicate, other_is_first=True)
        holds = measuring.satisfy(predicate, self.values, other.values)
        return holds | (np.isnan(self.boxes().xmin) & np.isnan(other.boxes().xmin)) if predicate == "equals" else holds

    def _as_one(self) -> Matchable | None:
        """If it is one geometry for all rows, and not an empty one, which no index holds."""
        block, name, rows = self.values
        if rows is None or len(sides := block.boxes(name).xmin) > 1 or np.isnan(sides[0]):
            return None
        return Matchable(Values(block, name, None))

    def _derived(self, form: str, compute: Callable[[pa.Array], Ints]) -> Ints:
        block, name, rows = self.values
        whole = block.derive((form, name), lambda: compute(block.column(name)))
        return whole if rows is None else whole[rows]
