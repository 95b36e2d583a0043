"""Which workers get which slots."""

from collections import Counter

import numpy as np
import pytest

from geodist.cluster.placement import Placement
from geodist.execution.executor import Policy, Worker
from geodist.execution.timing import Timing
from geodist.partitioning.placement import place_slots, redundant_groups, with_replicas


def equals(count):
    return [(f"w{number}", 1) for number in range(count)]


@pytest.mark.parametrize("slots", [1, 7, 50, 257])
@pytest.mark.parametrize("count", [2, 3, 10])
def test_only_the_slots_that_must_move_do(slots, count):
    before = place_slots(slots, equals(count))
    assert place_slots(slots, equals(count), previous=before) == before
    grown = place_slots(slots, equals(count + 1), previous=before)
    moved = [new for old, new in zip(before, grown, strict=True) if old != new]
    assert moved == [f"w{count}"] * (slots // (count + 1))
    shrunk = place_slots(slots, equals(count)[1:], previous=before)
    assert all(old in (new, "w0") for old, new in zip(before, shrunk, strict=True))
    assert max(Counter(shrunk).values()) == -(-slots // (count - 1))


@pytest.mark.parametrize("seed", range(20))
def test_workers_finish_within_about_a_slot_of_each_other(seed):
    rng = np.random.default_rng(seed)
    weights, costs = {f"w{n}": rng.uniform(1, 4) for n in range(5)}, rng.lognormal(size=80).tolist()
    for previous in (None, ["w0"] * 80):
        loads = Counter()
        for cost, address in zip(costs, place_slots(80, list(weights.items()), costs, previous), strict=True):
            loads[address] += cost / weights[address]
        assert max(loads.values()) - sum(costs) / sum(weights.values()) <= 1.25 * max(costs) / min(weights.values())


def test_replicas_go_to_other_hosts_where_there_are_any():
    hosts = {f"w{number}": f"host{number // 2}" for number in range(6)}
    first = [[address] for address in place_slots(30, equals(6))]
    assert all(len({hosts[address] for address in held}) == 3 for held in with_replicas(first, hosts, 3))
    assert all(sorted(held) == sorted(hosts) for held in with_replicas(first, hosts, 9))


def test_the_fastest_is_paired_with_the_slowest():
    workers = [(name, speed) for speed, name in enumerate("abcdefgh", 1)]
    assert redundant_groups(workers, 2) == [list("ha"), list("gb"), list("fc"), list("ed")]
    assert redundant_groups(workers, 4) == [list("heda"), list("gfcb")]
    assert redundant_groups(workers[:3], 4) == [list("cba")]


def test_one_worker_always_works():
    placement = Placement(Policy(standby=2))
    for alive, active, spares in [
        ("a", "a", ""),
        ("abcd", "ab", "cd"),
        ("bcd", "bc", "d"),
        ("d", "d", ""),
        ("", "", ""),
    ]:
        placement.update(alive)
        assert (placement.active, placement.spares) == (list(active), list(spares))


def test_a_group_goes_on_without_a_lost_worker_and_takes_in_the_next():
    placement = Placement(Policy(redundancy=2))

    def holders(alive):
        placement.update(alive)
        return placement.holders("db", 30, None, dict.fromkeys(alive, 1), dict.fromkeys(alive, "host"))

    whole = holders("abcdef")
    assert Counter(map("".join, whole)) == {"af": 10, "be": 10, "cd": 10}
    short = [[address for address in group if address != "a"] for group in whole]
    assert holders("bcdef") == short
    assert holders("abcdef") == whole
    assert holders("bcdefg") == [["f", "g"] if group == ["f"] else group for group in short]
    assert Counter(map("".join, holders("bcde"))) == {"be": 15, "cd": 15}
    assert Counter(map(len, holders("bcdehijk"))) == {2: 30}


def test_predicted_times_follow_bytes_and_speeds():
    timing = Timing()
    timing.add([Worker("a", 1, 0, 2.0), Worker("b", 1, 0, 1.0)], [("a", 199), ("b", 99)], [("a", 1.0), ("b", 4.0)])
    assert timing.by_worker() == {"a": (2.0, 1.0), "b": (2.0, 4.0)}
    assert timing.report().splitlines()[1] == "Worker b: predicted 2.000 s, actual 4.000 s"
