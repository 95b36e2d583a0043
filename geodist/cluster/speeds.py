"""Measures how fast workers are."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import median

import numpy as np

from geodist.errors import from_user_code
from geodist.execution.workers.state import TaskContext

_VALUES = 1 << 16
_TRIALS = 5


def processor_speed(task: TaskContext) -> float:
    """By the thread's own clock, so that what else runs at the moment does not count."""
    return 1 / min(_seconds(_standard_work, time.thread_time) for _ in range(_TRIALS))


def present_speed(probe: Callable[[], object] | None, task: TaskContext) -> float:
    """By the clock on the wall."""
    with from_user_code("as a probe"):
        return 1 / _seconds(probe or (lambda: [_standard_work() for _ in range(10 * _TRIALS)]), time.perf_counter)


def by_host(speeds: Mapping[str, float], hosts: Mapping[str, str]) -> dict[str, float]:
    found = defaultdict(list)
    for address in speeds.keys() & hosts.keys():
        found[hosts[address]].append(speeds[address])
    return {host: median(values) for host, values in found.items()}


def _standard_work() -> float:
    values = np.random.default_rng(0).random(_VALUES)
    return float(values[values.argsort(kind="stable")].sum())


def _seconds(work: Callable[[], object], clock: Callable[[], float]) -> float:
    started = clock()
    work()
    return max(clock() - started, 1e-9)
