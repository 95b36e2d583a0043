"""The topological predicates: how each is read from the kernel's facts, and how GEOS decides the rest."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from geodist.errors import unknown
from geodist.geometry.cut import parts_of_dimension, single_parts
from geodist.geometry.wkb import Objects, is_valid
from geodist.kernels.index.shapes import AREAS, LINES, POINTS
from geodist.kernels.predicates.join import KINDS, NO, UNSURE, Test
from geodist.kernels.predicates.relate import (
    A_IN,
    A_ON,
    A_OUT,
    B_IN,
    B_ON,
    B_OUT,
    CROSSED,
    DOUBT,
    MEETS,
    RELATIONS,
    TOUCHED,
)

Mask = NDArray[np.bool_]

PREDICATES = (
    "intersects",
    "within",
    "contains",
    "covers",
    "covered_by",
    "crosses",
    "touches",
    "overlaps",
    "contains_properly",
    "equals",
)
_CONTAINERS = {"contains": "within", "covers": "covered_by", "contains_properly": "within_properly"}
_CONVERSES = _CONTAINERS | {inner: outer for outer, inner in _CONTAINERS.items()}
_WORTH_PREPARING = 64  # vertices


class Repeated(NamedTuple):
    """One side of some pairs: each distinct geometry once, and which of them each pair has."""

    distinct: Objects
    positions: NDArray[np.intp]

    def at(self, pairs: Mask) -> Objects:
        return self.distinct[self.positions[pairs]]

    def all(self) -> Objects:
        return self.distinct[self.positions]

    def subset(self, pairs: Mask) -> "Repeated":
        used, positions = np.unique(self.positions[pairs], return_inverse=True)
        return Repeated(self.distinct[used], positions)

    def each(self, function: Callable[[Objects], NDArray[Any]]) -> NDArray[Any]:
        return function(self.distinct)[self.positions]


def check_predicate(predicate: str) -> None:
    if predicate not in PREDICATES:
        raise unknown("predicate", predicate, PREDICATES)


def converse(predicate: str) -> str:
    return _CONVERSES.get(predicate, predicate)


@cache
def kernel_test(predicate: str) -> Test:
    """The verdict on `a predicate b` for each pair of kinds and each set of facts."""
    verdicts = np.full((KINDS, KINDS, RELATIONS), UNSURE, np.uint8)
    a, b, facts = np.ogrid[: AREAS + 1, : AREAS + 1, :RELATIONS]

    def has(any_of: int) -> Mask:
        return np.asarray(facts & any_of != 0)

    regular = verdicts[: AREAS + 1, : AREAS + 1]
    if predicate == "intersects":
        regular[:] = np.where(has(DOUBT) & ~has(MEETS), UNSURE, has(MEETS))
        return Test(verdicts.ravel(), MEETS)

    # An area's ring inside the other row puts both the area and its outside there.
    interiors_meet = has(A_IN | B_IN | CROSSED)
    a_leaves = has(A_OUT | CROSSED) | (a > b) | (has(B_IN) & (b == AREAS) & (a == AREAS))
    b_leaves = has(B_OUT | CROSSED) | (b > a) | (has(A_IN) & (a == AREAS) & (b == AREAS))
    lines = (a == LINES) & (b == LINES)
    holds = {
        "within": interiors_meet & ~a_leaves,
        "contains": interiors_meet & ~b_leaves,
        "covered_by": has(MEETS) & ~a_leaves,
        "covers": has(MEETS) & ~b_leaves,
        "within_properly": interiors_meet & ~a_leaves & ~has(A_ON),
        "contains_properly": interiors_meet & ~b_leaves & ~has(B_ON),
        "equals": interiors_meet & ~a_leaves & ~b_leaves,
        "touches": has(MEETS) & ~interiors_meet,
        "crosses": interiors_meet & (lines | ((a < b) & a_leaves) | ((b < a) & b_leaves)),
        "overlaps": interiors_meet & (a == b) & ~lines & a_leaves & b_leaves,
    }[predicate]
    point_on_line = has(A_ON | B_ON) & (a + b == POINTS + LINES)
    regular[:] = np.where(has(DOUBT | TOUCHED) | (has(CROSSED) & ~lines) | point_on_line, UNSURE, holds)

    # Where edges meet, vertices clear of an area's edge may still tell.
    a_straddles, b_straddles = has(A_IN) & has(A_OUT) & (b == AREAS), has(B_IN) & has(B_OUT) & (a == AREAS)
    straddles = (a_straddles & (a == LINES)) | (b_straddles & (b == LINES))
    if predicate in ("crosses", "touches"):
        regular[straddles & has(CROSSED) & ~has(DOUBT | TOUCHED)] = predicate == "crosses"

    refuting = (A_OUT if predicate in (*_CONTAINERS.values(), "equals") else 0) | (
        B_OUT if predicate in (*_CONTAINERS, "equals") else 0
    )
    regular[..., has(refuting).ravel()] = NO
    return Test(verdicts.ravel(), refuting | DOUBT | TOUCHED)


def decide(predicate: str, left: Repeated, right: Repeated) -> Mask:
    """GEOS's verdict on each pair. The objects must not be shared between threads."""
    # On an invalid geometry, GEOS may answer differently if it is prepared or if the sides are swapped. Whether to
    # prepare depends on nothing but the pair itself, so no answer depends on which other pairs share its batch.
    swap = predicate in ("within", "covered_by")
    outer, inner = (right, left) if swap else (left, right)
    prepared = outer.each(shapely.get_num_coordinates) >= _WORTH_PREPARING
    prepared &= inner.each(shapely.get_num_coordinates) > 1
    for side in (outer, inner):
        prepared[prepared] = side.subset(prepared).each(_is_plain_and_valid)
    verdicts = np.empty(len(prepared), np.bool_)
    verdicts[~prepared] = getattr(shapely, predicate)(left.at(~prepared), right.at(~prepared))
    shapely.prepare(outer.at(prepared))
    test = getattr(shapely, converse(predicate) if swap else predicate)
    verdicts[prepared] = test(outer.at(prepared), inner.at(prepared))
    if predicate in _CONVERSES:
        mixed, covered = _covered_by_collections(outer, inner, predicate == "contains_properly")
        if predicate in ("contains", "within"):
            covered[covered] = ~shapely.touches(outer.at(mixed)[covered], inner.at(mixed)[covered])
        verdicts[mixed] = covered
    for ours, theirs in [(left, right), (right, left)] if predicate == "overlaps" else ():
        mixed, covered = _covered_by_collections(ours, theirs)
        verdicts[mixed] &= ~covered
    return verdicts


def matrices(a: Objects, b: Objects) -> NDArray[np.str_]:
    """The DE-9IM matrix of each pair."""
    cells = np.array(shapely.relate(a, b), "U9").view("U1").reshape(-1, 3, 3)
    for ours, theirs, view in ((a, b, cells), (b, a, cells.transpose(0, 2, 1))):
        mixed, covered = _covered_by_collections(Repeated(ours, np.arange(len(a))), Repeated(theirs, np.arange(len(a))))
        outside = view[mixed, 2, :2]
        outside[~covered & (outside == "F").all(axis=1), 0] = "1"
        outside[covered] = "F"
        view[mixed, 2, :2] = outside
    return cells.reshape(-1, 9).view("U9").ravel()


def fit_pattern(a: Objects, b: Objects, pattern: str) -> Mask:
    if not re.fullmatch("[TF012*]{9}", pattern.upper()):
        raise ValueError(f"a pattern is nine of the characters T, F, 0, 1, 2 and *, not {pattern!r}")
    wanted, cells = np.array(list(pattern.upper())), matrices(a, b).view("U1").reshape(-1, 9)
    return np.asarray(((cells == wanted) | (wanted == "*") | ((wanted == "T") & (cells != "F"))).all(axis=1))


def _is_collection(geometries: Objects) -> Mask:
    return np.asarray(shapely.get_type_id(geometries) == shapely.GeometryType.GEOMETRYCOLLECTION)


def _covered_by_collections(outer: Repeated, inner: Repeated, is_proper: bool = False) -> tuple[Mask, Mask]:
    """The pairs of a valid collection and more than points, and for each of them whether the first covers the second.

    GEOS is misled by points that lie beside an area or at both ends of a line, and by polygons that meet each other.
    """
    mixed = outer.each(_is_collection)
    if mixed.any():
        mixed[mixed] = outer.subset(mixed).each(is_valid) & (inner.subset(mixed).each(shapely.length) > 0)
    if not mixed.any():
        return mixed, mixed[mixed]
    outer, inner = outer.subset(mixed), inner.subset(mixed)
    test = shapely.contains_properly if is_proper else shapely.covers
    solids, points, rest = outer.each(_without_points), inner.each(_points), inner.each(_without_points)
    united = outer.each(lambda each: shapely.union_all(_without_points(each)[:, None], axis=1))
    covered = test(united, rest) | test(solids, rest)  # A union rounds the places where edges cross.
    return mixed, covered & (shapely.is_empty(points) | test(outer.all(), points))


def _points(geometries: Objects) -> Objects:
    return parts_of_dimension(geometries, np.zeros(len(geometries), np.int64))


def _without_points(geometries: Objects) -> Objects:
    parts, owners = single_parts(geometries)
    is_solid, solids = shapely.get_dimensions(parts) > 0, np.full(len(geometries), shapely.GeometryCollection())
    if is_solid.any():
        shapely.geometrycollections(parts[is_solid], indices=owners[is_solid], out=solids)
    return np.where(_is_collection(geometries), solids, geometries)


def _is_plain_and_valid(geometries: Objects) -> Mask:
    return np.asarray(~_is_collection(geometries) & is_valid(geometries))
