"""Which worker keeps each slot resident."""

from functools import lru_cache
from hashlib import blake2b
from math import ceil


@lru_cache(maxsize=64)
def place_slots(slots: int, workers: tuple[tuple[str, int], ...]) -> tuple[str, ...]:
    """The worker for each slot, given each worker's address and threads.

    A slot goes to the worker that ranks it highest and still has room (rendezvous hashing with bounded loads). Any
    client finds the same placement, tables with the same partitioning land together, and few slots move when the
    workers change.
    """
    all_threads = sum(threads for _, threads in workers)
    room = {address: ceil(slots * threads / all_threads) for address, threads in workers}
    placement = []
    for slot in range(slots):
        ranks = {blake2b(f"{slot} {address}".encode()).digest(): address for address in room if room[address]}
        placement.append(ranks[max(ranks)])
        room[placement[-1]] -= 1
    return tuple(placement)
