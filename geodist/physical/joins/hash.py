"""Brings the sides of a join on keys together, moving as few bytes as it can."""

from collections.abc import Sequence

from geodist.batches.sizes import weight
from geodist.errors import GeodistError
from geodist.logical.join_nodes import KeyJoin
from geodist.operators.base import Build
from geodist.operators.joins.hash import JoinKeys, SmallerSideBuilds
from geodist.operators.joins.side import JoinSide
from geodist.operators.shuffle.exchange import ReadExchange
from geodist.partitioning.keyed import Hash, KeyPartitioning
from geodist.physical.exchanges import broadcast, routed
from geodist.physical.joins.inputs import REPARTITION_PASSES, JoinInput, left_first, plan_inputs
from geodist.physical.plan import Partition, PhysicalPlan, by_slot, chained, one_partition
from geodist.physical.planning import Planner, together
from geodist.settings import settings


async def plan_hash_join(join: KeyJoin, needed: frozenset[str], planner: Planner) -> PhysicalPlan:
    left, right = await plan_inputs(join, needed, planner, (join.left_on, join.right_on))
    small, large = _by_size(left, right, planner)
    gives_pairs = join.how not in ("semi", "anti")
    strategy = join.strategy or _cheapest(small, large, planner)
    if join.strategy is None and strategy != "copartitioned":
        # A computed side's size is only a guess, so one that has to move is measured, and the choice is made again.
        moving = [small] if strategy == "broadcast" else [side for side, _ in _moves(small, large, planner)]
        measured = {side.name: side for side in await together(*(side.stored() for side in moving))}
        small, large = _by_size(measured.get("left", left), measured.get("right", right), planner)
        strategy = _cheapest(small, large, planner)

    first_round: tuple[PhysicalPlan, ...] = ()
    if strategy == "broadcast":
        small = small._replace(plan=broadcast(small.plan, small.schema, planner))
        partitions, first_round = _broadcast_join(small, large, gives_pairs, planner)
        how = f"the {small.name} side is a lookup table" if small.is_lookup else f"broadcast of the {small.name} side"
    else:
        how = "copartitioned"
        if strategy == "repartition":
            moves = _moves(small, large, planner)
            moved = {side.name: side for side in await together(*(_moved(*move, planner) for move in moves))}
            small, large = moved.get(small.name, small), moved.get(large.name, large)
            how = "repartition of both sides" if len(moved) == 2 else f"repartition of the {next(iter(moved))} side"
        elif not _copartitioned(small, large):
            raise GeodistError(
                "strategy='copartitioned' needs both sides partitioned alike on the join's keys, and they have "
                f"{left.plan.partitioning or 'none'} and {right.plan.partitioning or 'none'}."
            )
        partitions = _slot_by_slot(small, large, gives_pairs, planner)

    inputs = left_first((small, large))
    # Rows stay in the slots of their left keys, unless some have none or the left side was sent everywhere.
    stays = join.how not in ("right", "outer") and (strategy != "broadcast" or large.side.is_left)
    kept = inputs[0].partitioning if stays and isinstance(inputs[0].partitioning, KeyPartitioning) else None
    keys = ", ".join(a if a == b else f"{a} = {b}" for a, b in zip(join.left_on, join.right_on, strict=True))
    description = f"Hash join {join.how} on {keys}: {how}"
    return PhysicalPlan(partitions, large.plan.slots, kept, False, description, inputs + first_round)


def _by_size(left: JoinInput, right: JoinInput, planner: Planner) -> list[JoinInput]:
    """The smaller first. Lookup tables count as small, and a side whose size is a guess as large."""
    return sorted(
        (right, left),
        key=lambda s: (not s.is_lookup, not s.plan.is_stored or not _can_broadcast(s.plan, planner), s.plan.bytes),
    )


def _can_broadcast(plan: PhysicalPlan, planner: Planner) -> bool:
    return plan.bytes <= settings.broadcast_bytes and weight(plan.rows, plan.bytes) <= 2 * planner.batch_bytes


def _keyed(side: JoinInput) -> KeyPartitioning | None:
    """Its partitioning, if equal join keys then lie in one slot."""
    found = side.plan.partitioning
    return found if isinstance(found, KeyPartitioning) and set(found.keys) <= set(side.side.keys) else None


def _partitioning_for(side: JoinInput, other: JoinInput) -> KeyPartitioning | None:
    """The first side's, under the other side's names for those keys."""
    keyed, names = _keyed(side), dict(zip(side.side.keys, other.side.keys, strict=True))
    return keyed and keyed.renamed(names, keeps_geometry=False)


def _copartitioned(a: JoinInput, b: JoinInput) -> bool:
    return _keyed(a) is not None and _partitioning_for(a, b) == _keyed(b)


def _cheapest(small: JoinInput, large: JoinInput, planner: Planner) -> str:
    if _copartitioned(small, large):
        return "copartitioned"
    if small.is_lookup:
        return "broadcast"
    sent = small.plan.bytes * (planner.workers + (0 if small.plan.is_stored else 2))
    moved = REPARTITION_PASSES * sum(side.plan.bytes for side, _ in _moves(small, large, planner))
    return "broadcast" if _can_broadcast(small.plan, planner) and sent <= moved else "repartition"


def _moves(small: JoinInput, large: JoinInput, planner: Planner) -> list[tuple[JoinInput, KeyPartitioning]]:
    """Which sides a repartition moves, and onto what."""
    slots = planner.slots_for(small.plan, large.plan)
    if target := _partitioning_for(large, small):
        return [(small, target)]
    # Taking on the slots of a far smaller table would leave too few to share out.
    if (target := _partitioning_for(small, large)) and 4 * target.slot_count >= slots:
        return [(large, target)]
    return [(side, Hash(side.side.keys, slots)) for side in (small, large)]


async def _moved(side: JoinInput, target: KeyPartitioning, planner: Planner) -> JoinInput:
    return side._replace(plan=await routed(side.plan, side.schema, target, planner))


def _joined(
    slot: int, probes: Sequence[Partition], builds: list[Build], sides: tuple[JoinSide, JoinSide], pairs: bool
) -> Partition:
    size, build_size = sum(each.bytes for each in probes), sum(each.bytes for each in builds)
    operator = JoinKeys(chained(probes), builds, *sides, pairs)
    return one_partition(operator, slot, probes, build_size if sides[1].unpaired else min(size, build_size))


def _slot_by_slot(a: JoinInput, b: JoinInput, pairs: bool, planner: Planner) -> list[Partition]:
    partitions = []
    slots = [by_slot(side.plan.home) for side in (a, b)]
    for slot in sorted(slots[0].keys() | slots[1].keys()):
        shares = [(side, own.get(slot, [])) for side, own in zip((a, b), slots, strict=True)]
        # Chosen slot by slot, so a key that holds half of one side's rows probes. A computed side always does.
        (build, few), (probe, many) = sorted(
            shares, key=lambda share: (not share[0].plan.is_stored, sum(each.bytes for each in share[1]))
        )
        builds, sides = build.builds(planner, few), (probe.side, build.side)
        if probe.plan.is_stored and any(isinstance(each.operator, ReadExchange) for each in few + many):
            choices = (
                JoinKeys(chained(many), builds, *sides, pairs),
                JoinKeys(chained(few), probe.builds(planner, many), build.side, probe.side, pairs),
            )
            partitions.append(_joined(slot, many, builds, sides, pairs)._replace(operator=SmallerSideBuilds(choices)))
        elif build.side.unpaired and (many or build.side.unpaired == "unmatched"):
            partitions.append(_joined(slot, many, builds, sides, pairs))
        elif few or probe.side.unpaired == "unmatched":
            partitions += [_joined(slot, [each], builds, sides, pairs) for each in many]
    return partitions


def _broadcast_join(
    small: JoinInput, large: JoinInput, pairs: bool, planner: Planner
) -> tuple[list[Partition], tuple[PhysicalPlan, ...]]:
    """Returns the partitions, and the plan of a first round if there is one."""
    builds = small.builds(planner)

    def against_large(large_side: JoinSide, small_side: JoinSide, pairs: bool) -> list[Partition]:
        return [_joined(each.slot, [each], builds, (large_side, small_side), pairs) for each in large.plan.home]

    partitions = (
        against_large(large.side, small.side._replace(unpaired=None), pairs) if pairs or large.side.unpaired else []
    )
    if not small.side.unpaired:
        return partitions, ()
    # No task sees all partners of a broadcast row, so a first round gathers the keys that found any.
    keys, slots = small.side.keys, large.plan.slots
    only_keys = small.side._replace(
        outputs={}, unpaired="matched", unpaired_outputs={key: key for key in keys}, null_columns={}
    )
    found = against_large(large.side._replace(unpaired=None), only_keys, False)
    schema = small.schema.select(keys)
    plan = PhysicalPlan(found, slots, None, False, "Find the keys that match", left_first((small, large)))
    matched = JoinInput(broadcast(plan, schema, planner), schema, only_keys._replace(unpaired=None))
    builds, sides = matched.builds(planner), (small.side, matched.side)
    partitions += [_joined(each.slot % slots, [each], builds, sides, False) for each in small.plan.home]
    return partitions, (matched.plan,)
