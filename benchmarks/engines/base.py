"""What the benchmark asks of an engine."""

import itertools
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks import spatialbench
from benchmarks.layout import Layout
from benchmarks.workloads import Join, Lookup, Query, Scan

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
        """Store every column of the file as GeoParquet, in spatial order."""
        raise Unsupported

    def spatialbench(self, numbers: tuple[int, ...], is_resident: bool) -> Run:
        ask = self.spatialbench_asker(numbers, is_resident)
        return lambda: tuple(part for number in numbers for part in spatialbench.answer(ask(number)))

    def spatialbench_asker(self, numbers: tuple[int, ...], is_resident: bool) -> Callable[[int], object]:
        """Gives the function from a query's number to its result as an Arrow table."""
        raise Unsupported

    def load_spatialbench(self) -> Run:
        """Take in all its tables. The answer is the number of trips."""
        raise Unsupported

    def scratch(self, name: str) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.layout.root)), name)

    def some_keys(self, query: Lookup | Scan) -> list[str]:
        keys = pq.read_table(self.layout.parquet(query.table), columns=[query.key])[query.key]
        chosen = np.random.default_rng(0).choice(len(keys), min(len(keys), query.count), replace=False)
        return keys.take(chosen).to_pylist()

    def writing(self, suffix: str, write: Callable[[Path], object]) -> Run:
        """Each run writes a new file."""
        stem = self.scratch("out")
        paths = (stem.with_name(f"out{number}.{suffix}") for number in itertools.count())

        def run() -> int:
            write(path := next(paths))
            return int(path.stat().st_size > 0)

        return run

    def peak_bytes(self) -> int:
        return process_peak_bytes()


def area_of(frame) -> int:
    import shapely

    return round(shapely.area(frame.geometry.array).sum() * 1e6)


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
