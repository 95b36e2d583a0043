"""Brings the sides of a join on keys together, moving as few bytes as it can."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from geodist.errors import GeodistError
from geodist.geometry.schema import Schema
from geodist.operators.base import Held
from geodist.operators.columns import Cast
from geodist.operators.key_join import JoinKeys, KeySide, Lone
from geodist.partitioning.keyed import Hash, KeyPartitioning
from geodist.partitioning.replicated import Replicated
from geodist.physical.plan import (
    PIECE_BYTES,
    REPARTITION_PASSES,
    Exchange,
    Layout,
    Lower,
    Piece,
    as_held,
    by_slot,
    chained,
    one_piece,
    slots_for,
    stored,
    weight,
)
from geodist.plan.join_nodes import KeyJoin
from geodist.plan.nodes import Node

_MOST_BROADCAST = PIECE_BYTES // 2  # Every task holds all of a broadcast side, as one hash table.
_LEFT_LONE: dict[str, Lone] = {"left": "unmatched", "outer": "unmatched", "anti": "unmatched", "semi": "matched"}
_RIGHT_LONE: dict[str, Lone] = {"right": "unmatched", "outer": "unmatched"}


class Input(NamedTuple):
    name: str
    layout: Layout
    schema: Schema  # Of the columns that the join needs.
    side: KeySide

    @property
    def keyed(self) -> KeyPartitioning | None:
        """Its partitioning, if equal join keys then lie in one slot."""
        found = self.layout.partitioning
        return found if isinstance(found, KeyPartitioning) and set(found.keys) <= set(self.side.keys) else None

    @property
    def is_lookup(self) -> bool:
        """Whether every worker holds it already."""
        return isinstance(self.layout.partitioning, Replicated) and self.layout.is_stored

    def partitioning_for(self, other: "Input") -> KeyPartitioning | None:
        """The same, under the other side's names for those keys."""
        names = dict(zip(self.side.keys, other.side.keys, strict=True))
        return self.keyed and self.keyed.renamed(names, keeps_geometry=False)


def lower_key_join(join: KeyJoin, needed: frozenset[str], exchange: Exchange, lower: Lower) -> Layout:
    left, right = _inputs(join, needed, exchange, lower)
    small, large = _by_size(left, right, exchange)
    gives_pairs = join.how not in ("semi", "anti")
    strategy = join.strategy or _cheapest(small, large, exchange)
    if join.strategy is None and strategy != "copartitioned":
        # A join's size is only a guess, so one that has to move is stored first, and the choice is made again.
        moving = [small] if strategy == "broadcast" else [side for side, _ in _moves(small, large, exchange)]
        left, right = (_stored(side, exchange) if any(side is m for m in moving) else side for side in (left, right))
        small, large = _by_size(left, right, exchange)
        strategy = _cheapest(small, large, exchange)

    if strategy == "broadcast":
        small = _stored(small, exchange)
        pieces, how = _broadcast(small, large, gives_pairs, exchange), f"broadcast of the {small.name} side"
        how = f"the {small.name} side is a lookup table" if small.is_lookup else how
    else:
        how = "copartitioned"
        if strategy == "repartition":
            moved = {side.name: _moved(side, target, exchange) for side, target in _moves(small, large, exchange)}
            small, large = moved.get(small.name, small), moved.get(large.name, large)
            how = "repartition of both sides" if len(moved) == 2 else f"repartition of the {next(iter(moved))} side"
        elif not _copartitioned(small, large):
            raise GeodistError(
                "strategy='copartitioned' needs both sides partitioned alike on the join's keys, and they have "
                f"{left.layout.partitioning or 'none'} and {right.layout.partitioning or 'none'}."
            )
        pieces = _slot_by_slot(small, large, gives_pairs, exchange)

    left, right = (large, small) if large.name == "left" else (small, large)
    # Rows stay in the slots of their left keys, unless some have none or the left side was sent everywhere.
    stays = join.how not in ("right", "outer") and (strategy != "broadcast" or large.name == "left")
    kept = left.layout.partitioning if stays and isinstance(left.layout.partitioning, KeyPartitioning) else None
    keys = ", ".join(a if a == b else f"{a} = {b}" for a, b in zip(join.left_on, join.right_on, strict=True))
    description = f"Hash join {join.how} on {keys}: {how}"
    layout = Layout(pieces, large.layout.slots, kept, False, description, (left.layout, right.layout))
    widened = {key: join.schema[key].type for key in join.shared_keys if key in needed and join.how in _RIGHT_LONE}
    return replace(layout, pieces=layout.then(Cast(widened), "").pieces) if widened else layout


def _inputs(join: KeyJoin, needed: frozenset[str], exchange: Exchange, lower: Lower) -> tuple[Input, Input]:
    from_left = {name: name for name in join.left.schema.names if name in needed}
    from_right = {name: source for name, source in join.right_columns.items() if name in needed}
    shared = {key: key for key in join.shared_keys if key in needed}

    def lowered(name: str, node: Node, keys: tuple[str, ...], outputs: dict[str, str], lone: Lone) -> Input:
        blanks = {name: join.schema[name].type for name in needed - outputs.keys() - shared.keys()}
        schema = node.schema.keeping([*keys, *outputs.values()])
        layout = lower(node, frozenset(schema.names), exchange)
        return Input(name, layout, schema, KeySide(keys, outputs, lone, outputs | shared, blanks))

    return (
        lowered("left", join.left, join.left_on, from_left, _LEFT_LONE.get(join.how)),
        lowered("right", join.right, join.right_on, from_right, _RIGHT_LONE.get(join.how)),
    )


def _by_size(left: Input, right: Input, exchange: Exchange) -> list[Input]:
    """The smaller first. Lookup tables count as small, and a side whose size is a guess as large."""
    return sorted(
        (right, left),
        key=lambda s: (not s.is_lookup, not s.layout.is_stored or not _can_broadcast(s, exchange), s.layout.bytes),
    )


def _can_broadcast(side: Input, exchange: Exchange) -> bool:
    rows, size = sum(piece.rows for piece in side.layout.home), side.layout.bytes
    return size <= _MOST_BROADCAST and weight(rows, size) <= 2 * exchange.batch_bytes


def _stored(side: Input, exchange: Exchange) -> Input:
    return side._replace(layout=stored(side.layout, side.schema, exchange))


def _copartitioned(a: Input, b: Input) -> bool:
    return a.keyed is not None and a.partitioning_for(b) == b.keyed


def _cheapest(small: Input, large: Input, exchange: Exchange) -> str:
    if _copartitioned(small, large):
        return "copartitioned"
    if small.is_lookup:
        return "broadcast"
    broadcast = small.layout.bytes * (exchange.workers + 2 * (not small.layout.is_stored))
    repartition = REPARTITION_PASSES * sum(side.layout.bytes for side, _ in _moves(small, large, exchange))
    return "broadcast" if _can_broadcast(small, exchange) and broadcast <= repartition else "repartition"


def _moves(small: Input, large: Input, exchange: Exchange) -> list[tuple[Input, KeyPartitioning]]:
    """Which sides a repartition moves, and onto what."""
    slots = slots_for([small.layout, large.layout], exchange)
    if target := large.partitioning_for(small):
        return [(small, target)]
    # Taking on the slots of a far smaller table would leave too few to share out.
    if (target := small.partitioning_for(large)) and 4 * target.slot_count >= slots:
        return [(large, target)]
    return [(side, Hash(side.side.keys, slots)) for side in (small, large)]


def _moved(side: Input, target: KeyPartitioning, exchange: Exchange) -> Input:
    return side._replace(layout=exchange.repartition([(side.layout, side.schema)], target)[0])


def _joined(
    slot: int, streamed: Sequence[Piece], held: list[Held], sides: tuple[KeySide, KeySide], pairs: bool
) -> Piece:
    size, held_size = sum(piece.bytes for piece in streamed), sum(each.bytes for each in held)
    operator = JoinKeys(chained(streamed), held, *sides, pairs)
    return one_piece(operator, slot, streamed, held_size if sides[1].lone else min(size, held_size))


def _slot_by_slot(a: Input, b: Input, pairs: bool, exchange: Exchange) -> list[Piece]:
    pieces = []
    slots = [by_slot(side.layout.home) for side in (a, b)]
    for slot in sorted(slots[0].keys() | slots[1].keys()):
        shares = [(side, held.get(slot, [])) for side, held in zip((a, b), slots, strict=True)]
        # Chosen slot by slot, so a key that holds half of one side's rows is streamed. A join's result always is.
        (small, few), (large, many) = sorted(
            shares, key=lambda share: (not share[0].layout.is_stored, sum(piece.bytes for piece in share[1]))
        )
        held, sides = as_held(few, small.schema, exchange), (large.side, small.side)
        if small.side.lone and (many or small.side.lone == "unmatched"):
            pieces.append(_joined(slot, many, held, sides, pairs))
        elif few or large.side.lone == "unmatched":
            pieces += [_joined(slot, [piece], held, sides, pairs) for piece in many]
    return pieces


def _broadcast(small: Input, large: Input, pairs: bool, exchange: Exchange) -> list[Piece]:
    held = as_held(small.layout.home, small.schema, exchange)

    def against_large(large_side: KeySide, small_side: KeySide, pairs: bool) -> list[Piece]:
        return [_joined(p.slot, [p], held, (large_side, small_side), pairs) for p in large.layout.home]

    pieces = against_large(large.side, small.side._replace(lone=None), pairs) if pairs or large.side.lone else []
    if small.side.lone:
        # No task sees all partners of a broadcast row, so a first round gathers the keys that found any.
        keys = small.side.keys
        keys_only = KeySide(keys, {}, "matched", {key: key for key in keys}, {})
        found = replace(large.layout, pieces=against_large(large.side._replace(lone=None), keys_only, False))
        schema = small.schema.select(keys)
        matched = as_held(exchange.store(found, schema).pieces, schema, exchange)
        sides = (small.side, keys_only._replace(lone=None))
        pieces += [_joined(p.slot % large.layout.slots, [p], matched, sides, False) for p in small.layout.home]
    return pieces
