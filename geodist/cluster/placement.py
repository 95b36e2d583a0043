"""Which workers work and which stand by, and where their slots are. The scheduler keeps it, for all clients."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

from geodist.execution.executor import Policy
from geodist.partitioning.placement import place_slots, redundant_groups, with_replicas

_REMEMBERED_PLACEMENTS = 1024


class Placement:
    def __init__(self, policy: Policy) -> None:
        self.active: list[str] = []
        self.spares: list[str] = []
        self._policy = policy
        self._groups: list[list[str]] = []  # Of workers that run the same tasks. Lost ones keep their places.
        self._grouped_by: dict[str, float] = {}  # Each one's weight at the time.
        self._placements: OrderedDict[tuple[str, int], list[list[str]]] = OrderedDict()

    def update(self, alive: Sequence[str]) -> None:
        """`alive` is in the order of joining. A spare replaces a lost worker, and the newest workers the spares."""
        living, known = set(alive), {*self.active, *self.spares}
        active = [address for address in self.active if address in living]
        idle = [address for address in self.spares if address in living] + [a for a in alive if a not in known]
        promoted = max(len(self.active) - len(active), len(idle) - self._policy.standby, not active)
        self.active, self.spares = active + idle[:promoted], idle[promoted:]

    def holders(
        self,
        database: str,
        slots: int,
        costs: Sequence[float] | None,
        weights: Mapping[str, float],
        hosts: Mapping[str, str],
    ) -> list[list[str]]:
        """For each slot, the workers that run its tasks and then those that only keep it warm."""
        if not self.active:
            return []
        groups = {group[0]: group[: self._policy.redundancy] for group in self._living_groups(weights)}
        leaders = {address: leader for leader, group in groups.items() for address in group}
        before = self._placements.pop((database, slots), [])
        previous = [next((leaders[address] for address in group if address in leaders), "") for group in before]
        placed = place_slots(slots, [(leader, weights[leader]) for leader in sorted(groups)], costs, previous)
        self._placements[database, slots] = holders = [groups[leader] for leader in placed]
        if len(self._placements) > _REMEMBERED_PLACEMENTS:
            self._placements.popitem(last=False)
        return with_replicas(holders, {address: hosts[address] for address in self.active}, self._policy.replicas)

    def _living_groups(self, weights: Mapping[str, float]) -> list[list[str]]:
        """A group goes on without a lost worker until another joins. To group anew would turn most slots cold."""
        active = {address: weights[address] for address in sorted(self.active)}
        joined = [address for address in active if address not in self._grouped_by]
        gaps = [(group, address) for group in self._groups for address in group if address not in active]
        if len(joined) > len(gaps) or any(self._grouped_by.get(a, weight) != weight for a, weight in active.items()):
            self._groups, self._grouped_by = redundant_groups(list(active.items()), self._policy.redundancy), active
        else:
            for address, (group, lost) in zip(joined, gaps, strict=False):
                group.remove(lost)
                group.append(address)
                del self._grouped_by[lost]
                self._grouped_by[address] = active[address]
        return [living for group in self._groups if (living := [address for address in group if address in active])]
