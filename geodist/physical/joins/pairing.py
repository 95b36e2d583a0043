"""Brings the sides of a spatial join together: which pieces of one side each piece of the other must meet."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from geodist.errors import GeodistError
from geodist.geometry.antimeridian import can_be_lonlat
from geodist.geometry.distances import widened
from geodist.geometry.extents import Extent, meet, meeting
from geodist.geometry.schema import Schema
from geodist.geometry.units import LONGEST_DEGREE, Distance
from geodist.kernels.boxes import Boxes
from geodist.kernels.jit import Floats
from geodist.operators.base import Apply, Held, Operator
from geodist.operators.scans import Gather, ReadFiles
from geodist.operators.spatial_join import JoinSide, Nearby, Portion
from geodist.partitioning.replicated import Replicated
from geodist.partitioning.tilings import AdaptiveGrid, Tiling
from geodist.physical.plan import EVERYWHERE, REPARTITION_PASSES, Exchange, Layout, Piece, by_slot, merged, weight

Meetings = list[tuple[Piece, list[Nearby]]]

_FEW_PIECES = 64  # All of which a nearest join can afford to send with each task.
_MANY_MEETINGS = 250_000
_MEETINGS_FOR_A_PASS = 4  # Of pieces that lie on top of each other, which cost as much as moving one.
_SHARE_OF_A_MEETING = 1 / 3  # Of the memory limit. Indexes and decoding take the rest.
_WORTH_A_TASK = 2 << 20  # bytes


class Input(NamedTuple):
    layout: Layout
    schema: Schema  # Of the columns that the join needs.
    side: JoinSide

    @property
    def name(self) -> str:
        return "left" if self.side.is_left else "right"

    @property
    def tiling(self) -> Tiling | None:
        return self.layout.partitioning if isinstance(self.layout.partitioning, Tiling) else None

    @property
    def is_resident(self) -> bool:
        return isinstance(self.layout.partitioning, Replicated)


class Arrangement(NamedTuple):
    streamed: Input
    held: Input
    by_slot: bool  # Whether slot meets slot, copies too; otherwise home rows meet all home rows near them.
    description: str


def arrange(streamed: Input, held: Input, strategy: str | None, by_slot: bool, exchange: Exchange) -> Arrangement:
    """`by_slot` says whether the partners of a row may be found in different tasks."""
    alike = streamed.tiling is not None and streamed.tiling == held.tiling
    if strategy == "copartitioned" and not alike:
        left, right = (streamed, held) if streamed.side.is_left else (held, streamed)
        raise GeodistError(
            "strategy='copartitioned' needs both sides on one tiling, and they have "
            f"{left.tiling or 'none'} and {right.tiling or 'none'}. Load one with partition=other.partitioning."
        )
    is_too_coarse = strategy is None and _is_too_coarse(streamed, held, exchange)
    if alike and by_slot and strategy in (None, "copartitioned") and not is_too_coarse:
        return Arrangement(streamed, held, True, "copartitioned")
    moving, tiling = ([held, streamed], AdaptiveGrid()) if is_too_coarse else _moves(streamed, held, by_slot)
    if (
        is_too_coarse
        or strategy == "repartition"
        or (strategy is None and _moving_pays(streamed, held, moving, exchange.workers))
    ):
        layouts = exchange.repartition([(side.layout, side.schema) for side in moving], tiling)
        moved = {side.name: side._replace(layout=layout) for side, layout in zip(moving, layouts, strict=True)}
        how = "repartition of both sides" if len(moving) == 2 else f"repartition of the {moving[0].name} side"
        return Arrangement(moved.get(streamed.name, streamed), moved.get(held.name, held), by_slot, how)
    # A computed geometry is computed once, and so gets its extents.
    is_computed = len(streamed.layout.home) > 1 and any(piece.extent == EVERYWHERE for piece in held.layout.home)
    if not held.layout.is_stored or (is_computed and not held.is_resident):
        held = held._replace(layout=exchange.store(held.layout, held.schema))
    if alike and strategy != "broadcast":
        return Arrangement(streamed, held, False, "copartitioned, each slot with its neighbours")
    how = f"resident {held.name} side" if held.is_resident else f"broadcast of the {held.name} side"
    return Arrangement(streamed, held, False, how)


def same_slot(streamed: Input, held: Input, batch_bytes: int) -> Meetings:
    """The held side's files of home rows and of copies are indexed as one, which halves the calls of the kernel."""
    slots = {
        slot: merged(own, held.schema, batch_bytes)
        if all(isinstance(piece.operator, ReadFiles) for piece in own)
        else own
        for slot, own in by_slot(held.layout.pieces).items()
    }
    return [
        (piece, [_nearby(other, False) for other in slots.get(piece.slot, []) if meet(piece.extent, other.extent)])
        for piece in streamed.layout.pieces
    ]


def near(streamed: Layout, held: Layout, within: Distance, enough: int | None = None) -> Meetings:
    """Each home piece with the held ones whose extent comes that close, or as close as `enough` rows surely are."""
    others = [_nearby(piece, within.on_globe) for piece in held.home if piece.extent]
    extents = Boxes(*np.reshape([other.extent for other in others], (-1, 4)).T)
    windows = [_extent(piece, within.on_globe) for piece in streamed.home]
    reaches = [within.amount] * len(windows)
    if enough and len(others) > _FEW_PIECES:
        sure = np.array([other.extent for other in others if _is_whole(other.held.operator)])
        if len(sure) >= enough:
            reaches = [min(within.amount, _reach(window, sure, enough, within.on_globe)) for window in windows]
    if within.amount or within.on_globe:
        windows = [widened(within.on_globe, *each) for each in zip(windows, reaches, strict=True)]
    return [
        (piece, [others[i] for i in np.flatnonzero(meeting(extents, window))])
        for piece, window in zip(streamed.home, windows, strict=True)
    ]


def with_true_extents(plan: Arrangement, exchange: Exchange) -> Arrangement:
    """A filter leaves a piece's extent as it was. Where all pieces would then meet all, it pays to filter first."""
    held, pieces = plan.held, plan.held.layout.home
    is_small = len(pieces) <= _FEW_PIECES or len(pieces) * len(plan.streamed.layout.home) <= _MANY_MEETINGS
    if is_small or held.is_resident or all(_is_whole(piece.operator) for piece in pieces):
        return plan
    return plan._replace(held=held._replace(layout=exchange.store(held.layout, held.schema)))


def in_portions(streamed: Layout, held: Layout, threads: int) -> Layout:
    """A small side that must stream past a large one is cut up, so that all threads get a share."""
    pieces = streamed.home
    wanted = min(4 * threads, (streamed.bytes + held.bytes) // _WORTH_A_TASK)
    if not pieces or not streamed.is_stored or (count := wanted // len(pieces)) < 2:
        return streamed
    portions = [
        piece._replace(
            operator=Apply(piece.operator, Portion(number, count)),
            slot=i * count + number,
            rows=-(-piece.rows // count),
            bytes=piece.bytes // count,
        )
        for i, piece in enumerate(pieces)
        for number in range(count)
    ]
    return replace(streamed, pieces=portions, slots=len(portions), partitioning=None, is_exact=False)


def _is_whole(operator: Operator) -> bool:
    """Whether some row is sure to lie in the piece's extent."""
    return isinstance(operator, ReadFiles | Gather)


def _reach(window: Extent, extents: Floats, count: int, on_globe: bool) -> float:
    """A distance within which each point of the window has `count` of the extents whole."""
    if window is None:
        return 0.0
    with np.errstate(over="ignore"):
        farthest = np.hypot(*(np.maximum(extents[:, 2 + i] - window[i], window[2 + i] - extents[:, i]) for i in (0, 1)))
    return float(np.partition(farthest, count - 1)[count - 1]) * (LONGEST_DEGREE if on_globe else 1) * 1.01


def _nearby(piece: Piece, on_globe: bool) -> Nearby:
    return Nearby(Held(piece.operator, piece.bytes), _extent(piece, on_globe))


def _extent(piece: Piece, on_globe: bool) -> Extent:
    """On the globe, an extent says nothing of rows that cross the antimeridian or go round a pole."""
    extent = piece.extent
    if not on_globe or extent is None:
        return extent
    is_plain = can_be_lonlat(extent) and -180 <= extent[0] <= extent[2] <= 180
    return extent if is_plain and min(piece.longest_side, extent[2] - extent[0]) <= 180 else EVERYWHERE


def _is_too_coarse(streamed: Input, held: Input, exchange: Exchange) -> bool:
    """Whether a file of each side will not fit at once, as when both were stored under a far higher memory limit."""
    sides = streamed, held
    # If one side is small, or is pruned to a few slots, moving the other whole would cost more than it saves.
    if any(s.is_resident or not s.layout.is_stored or 2 * len(s.layout.home) < s.layout.slots for s in sides):
        return False
    heaviest = [max((weight(piece.rows, piece.bytes) for piece in side.layout.home), default=0) for side in sides]
    return min(heaviest) > 2 * exchange.batch_bytes and sum(heaviest) > exchange.memory_limit * _SHARE_OF_A_MEETING


def _moves(streamed: Input, held: Input, by_slot: bool) -> tuple[list[Input], Tiling]:
    """Which sides a repartition moves, and onto what. Only an adaptive grid keeps a slot's home rows together."""
    large, small = sorted((streamed, held), key=lambda side: -side.layout.bytes)
    for staying, moving in (large, small), (small, large):
        if staying.tiling is not None and (by_slot or isinstance(staying.tiling, AdaptiveGrid)):
            return [moving], staying.tiling
    return [small, large], AdaptiveGrid()


def _moving_pays(streamed: Input, held: Input, moving: Sequence[Input], workers: int) -> bool:
    ours, theirs = ([piece for piece in side.layout.home if piece.extent] for side in (streamed, held))
    if held.is_resident or not ours or len(theirs) < 2:
        return False
    a, b = (np.clip([piece.extent for piece in pieces], -1e100, 1e100) for pieces in (ours, theirs))
    sizes = np.array([piece.bytes for piece in ours])
    cost = 0.0 if held.layout.is_stored else 2.0 * held.layout.bytes
    for piece, box in zip(theirs, b, strict=True):
        sides = np.minimum(a[:, 2:], box[2:]) - np.maximum(a[:, :2], box[:2])
        meets = (sides >= 0).all(axis=1)
        # A held piece goes only to the workers whose pieces it overlaps.
        cost += piece.bytes * min(workers, int(meets.sum()))
        # A meeting costs what the smaller side has in the common area.
        common = np.prod(sides[meets], axis=1)
        areas = np.maximum(np.prod(a[meets, 2:] - a[meets, :2], axis=1), 1e-300), np.prod(box[2:] - box[:2]) or 1
        cost += (
            np.minimum(sizes[meets] * (common / areas[0]), piece.bytes * (common / areas[1])).sum()
            / _MEETINGS_FOR_A_PASS
        )
    # Storage is shared, so a large held side that each worker reads only in part has not moved at all.
    stays = held.layout.bytes if held.layout.bytes > streamed.layout.bytes else 0
    return cost - workers * stays > _WORTH_A_TASK + REPARTITION_PASSES * sum(side.layout.bytes for side in moving)
