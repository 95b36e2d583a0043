"""Measure one engine in this process, and print a line of JSON for each workload."""

import json
import signal
import sys
import time
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.engines.base import Answer, Engine, Run, Unsupported, timed
from benchmarks.engines.registry import ENGINES
from benchmarks.layout import Layout
from benchmarks.workloads import WORKLOADS, Mode, SpatialBench, Workload

WARM_RUNS = 3
PATIENCE_SECONDS = 15  # a slow query is not repeated once its runs have taken this long
LIMIT_SECONDS = 60  # a peer is stopped if one warm run takes longer


def best_warm(run: Run, limit: int) -> tuple[Answer, float]:
    signal.alarm(limit)  # It ends the process, which is the one way to stop a native call.
    answer, warm_up = timed(run)
    signal.alarm(0)
    times: list[float] = []
    while not times or (len(times) < WARM_RUNS and warm_up + sum(times) < PATIENCE_SECONDS):
        again, seconds = timed(run)
        if again != answer:
            raise RuntimeError(f"the answer changed from {answer} to {again}")
        times.append(seconds)
    return answer, min(times)


def measure(engine: Engine, workload: Workload, launched: float, limit: int) -> tuple[Answer, float]:
    """The answer, and the cost in seconds or bytes."""
    match workload.mode:
        case Mode.WARM if isinstance(workload.query, SpatialBench):
            return best_warm(engine.spatialbench(workload.query.numbers, is_resident=True), limit)
        case Mode.WARM:
            return best_warm(engine.resident(workload.query), limit)
        case Mode.COLD if isinstance(workload.query, SpatialBench):
            answer, _ = timed(engine.spatialbench(workload.query.numbers, is_resident=False))
            return [sum(answer[::2])], time.time() - launched
        case Mode.LOAD if workload.query.table == "spatialbench":
            return timed(engine.load_spatialbench())
        case Mode.COLD:
            return timed(engine.stored(workload.query))[0], time.time() - launched
        case Mode.MEMORY:
            return timed(engine.stored(workload.query))[0], engine.peak_bytes()
        case Mode.LOAD:
            return timed(engine.load(engine.layout.shapefile(workload.query.table)))


def main(name: str, root: str, launched: str, *workloads: str) -> None:
    spec = ENGINES[name]
    with ExitStack() as cleanup:
        engine = resolve_name(f"benchmarks.engines.{spec.target}")(Layout(Path(root)), cleanup)
        for key in workloads:
            print(f"starting {key}", flush=True)
            with suppress(Unsupported):
                answer, cost = measure(engine, WORKLOADS[key], float(launched), LIMIT_SECONDS * spec.is_peer)
                versions = {package: version(package) for package in spec.packages}
                result = {"engine": name, "workload": key, "answer": answer, "cost": cost, "versions": versions}
                print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
