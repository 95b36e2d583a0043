"""Which workers keep each slot resident."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b

import numpy as np

Weights = Sequence[tuple[str, float]]  # Each worker's address, and how much work it does in a given time.

SLOT_OVERHEAD = 1 << 20  # What any slot costs, in bytes. Small tables are thus dealt out by count.

_WORTH_A_MOVE = 0.25  # Of the slot's own time, which its move must save.
_ROUNDING = 1 + 1e-9


def place_slots(
    slots: int, workers: Weights, costs: Sequence[float] | None = None, previous: Sequence[str] | None = None
) -> tuple[str, ...]:
    """The worker for each slot, so that all finish at about the same time.

    A slot stays where it was. One with no worker goes to the one that ranks it highest and still has room (rendezvous
    hashing with bounded loads). Then slots move from the last to finish to the first, while that clearly helps.
    """
    costs = costs or [1] * slots
    weights = dict(workers)
    loads = dict.fromkeys(weights, 0.0)
    held: dict[str, list[int]] = {address: [] for address in weights}

    def give(slot: int, address: str) -> None:
        held[address].append(slot)
        loads[address] += costs[slot]

    def finish(address: str, more: float = 0) -> float:
        return (loads[address] + more) / weights[address]

    homeless = []
    for slot in range(slots):
        give(slot, previous[slot]) if previous and previous[slot] in weights else homeless.append(slot)
    fair = sum(costs) / sum(weights.values()) * _ROUNDING
    rankings = _rankings(slots, list(weights)) if homeless else []
    for slot in sorted(homeless, key=lambda slot: -costs[slot]):
        roomy = (address for address in rankings[slot] if finish(address, costs[slot]) <= fair)
        give(slot, next(roomy, None) or min(rankings[slot], key=lambda address: finish(address, costs[slot])))
    for _ in range(slots):
        last, first = max(weights, key=finish), min(weights, key=finish)
        latest = finish(last)
        helps = (
            s for s in held[last][::-1] if finish(first, costs[s]) < latest - _WORTH_A_MOVE * costs[s] / weights[last]
        )
        if (moved := next(helps, None)) is None:
            break
        held[last].remove(moved)
        loads[last] -= costs[moved]
        give(moved, first)
    placement = {slot: address for address, its_slots in held.items() for slot in its_slots}
    return tuple(placement[slot] for slot in range(slots))


def with_replicas(holders: Sequence[Sequence[str]], hosts: Mapping[str, str], count: int) -> list[list[str]]:
    """Each slot's holders, made up to `count` from the workers in `hosts`, on hosts that lack the slot if possible."""
    filled = [list(chosen) for chosen in holders]
    for chosen, ranking in zip(filled, _rankings(len(filled), list(hosts)) if count > 1 else (), strict=False):
        while len(chosen) < min(count, len(hosts)):
            taken = {hosts[address] for address in chosen}
            chosen.append(min((a for a in ranking if a not in chosen), key=lambda address: hosts[address] in taken))
    return filled


def redundant_groups(workers: Weights, size: int) -> list[list[str]]:
    """Groups of at least `size` where there are so many, the fastest with the slowest. Each starts with its fastest."""
    ordered = [address for address, _ in sorted(workers, key=lambda worker: -worker[1])]
    count = max(len(ordered) // size, 1)
    groups: list[list[str]] = [[] for _ in range(count)]
    for rank, address in enumerate(ordered):
        turn, place = divmod(rank, count)
        groups[count - 1 - place if turn % 2 else place].append(address)
    return groups


def _rankings(slots: int, addresses: list[str]) -> list[list[str]]:
    """For each slot, the workers in an order that does not depend on which others there are."""
    seeds = [int.from_bytes(blake2b(address.encode(), digest_size=8).digest()) for address in addresses]
    scores = np.array([np.random.default_rng(seed).random(slots) for seed in seeds])
    rankings: list[list[str]] = np.array(addresses, dtype=object)[scores.argsort(axis=0).T].tolist()
    return rankings
