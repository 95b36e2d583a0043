"""Start the processes that measure an engine, one at a time, and gather their results."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from benchmarks.engines.base import Answer
from benchmarks.engines.registry import ENGINES
from benchmarks.layout import REPOSITORY, STATE_TABLES, Layout
from benchmarks.workloads import WORKLOADS, Mode


@dataclass(frozen=True)
class Result:
    engine: str
    workload: str
    answer: Answer | None = None  # None: the process failed
    cost: float = 0  # seconds, or bytes for a memory workload
    versions: dict[str, str] | None = None
    is_too_slow: bool = False


def batches(workloads: list[str]) -> list[list[str]]:
    """Warm workloads on the same large table share a process. Every other one gets its own."""
    grouped = defaultdict(list)
    for key in workloads:
        workload = WORKLOADS[key]
        grouped[workload.mode, workload.query.table if workload.mode is Mode.WARM else key].append(key)
    return list(grouped.values())


def build_database(layout: Layout, workloads: list[str]) -> None:
    command = [sys.executable, "-m", "benchmarks.database", layout.root, *workloads]
    if subprocess.run(command, cwd=REPOSITORY).returncode:
        sys.exit(f"error: could not prepare {layout.database}; --rebuild starts it afresh")


def run_batch(engine: str, python: Path, layout: Layout, batch: list[str]) -> list[Result]:
    print(f"{engine}: {', '.join(batch)}", file=sys.stderr)
    workload = WORKLOADS[batch[0]]
    if workload.mode is Mode.LOAD and workload.query.table in STATE_TABLES:
        _fill_page_cache(layout.shapefile(workload.query.table))
    # A rehearsal compiles bytecode and kernels, which an installed program has done once and for all.
    if workload.mode is Mode.COLD or (workload.mode is not Mode.WARM and not ENGINES[engine].is_peer):
        _launch(engine, python, layout, batch)
    return _launch(engine, python, layout, batch)


def _launch(engine: str, python: Path, layout: Layout, batch: list[str]) -> list[Result]:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [python, "-m", "benchmarks.measure", engine, layout.root, str(time.time()), *batch]
    process = subprocess.run(command, cwd=REPOSITORY, env=environment, stdout=subprocess.PIPE, text=True)
    results = [Result(**json.loads(line)) for line in process.stdout.splitlines() if line.startswith("{")]
    if process.returncode == -signal.SIGALRM:
        slow = re.findall(r"^starting (.+)", process.stdout, re.MULTILINE)[-1]
        rest = batch[batch.index(slow) + 1 :]
        results += [Result(engine, slow, is_too_slow=True), *(rest and _launch(engine, python, layout, rest))]
    elif process.returncode:
        finished = {result.workload for result in results}
        results += [Result(engine, key) for key in batch if key not in finished]
    return results


def _fill_page_cache(shapefile: Path) -> None:
    """So that the first engine to read the file does not alone pay for the disk."""
    for part in shapefile.parent.glob(f"{shapefile.stem}.*"):
        with part.open("rb") as file:
            while file.read(1 << 24):
                pass
