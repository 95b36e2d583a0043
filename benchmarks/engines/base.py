"""What the benchmark asks of an engine."""

import os
import resource
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from benchmarks.layout import Layout
from benchmarks.workloads import Join, Query

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Answer = list[int]
Run = Callable[[], int | tuple[int, ...]]


class Unsupported(Exception):
    """The engine has no reasonable way to run the workload."""


class Engine:
    """Each method does the untimed preparation and returns the timed part, which gives the query's answer."""

    def __init__(self, layout: Layout, cleanup: ExitStack) -> None:
        self.layout = layout
        self.cleanup = cleanup

    def resident(self, query: Query) -> Run:
        """Run on columns and indexes in memory. Nothing may remember an answer."""
        raise Unsupported

    def stored(self, join: Join) -> Run:
        """Run once on stored data, reading only what the join needs."""
        raise Unsupported

    def load(self, shapefile: Path) -> Run:
        """Take in every column of the file."""
        raise Unsupported

    def peak_bytes(self) -> int:
        return process_peak_bytes()


def timed(run: Run) -> tuple[Answer, float]:
    start = time.perf_counter()
    answer = run()
    seconds = time.perf_counter() - start
    return [int(number) for number in (answer if isinstance(answer, tuple) else [answer])], seconds


def process_peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss starts at the parent's peak.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024
