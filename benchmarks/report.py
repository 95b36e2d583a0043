"""Check the answers and lay the results out as Markdown."""

import math
import os
import platform
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.engines.base import CORES, Answer
from benchmarks.engines.registry import ENGINES
from benchmarks.measure import LIMIT_SECONDS, PATIENCE_SECONDS, WARM_RUNS
from benchmarks.runner import Result
from benchmarks.workloads import WORKLOADS, Mode

LEGEND = f"""\
Seconds, unless a unit is given. The best peer is in bold, and "3.00x" means three times as fast as it, or as small.
Warm times are the best of {WARM_RUNS} runs after a warm-up, or of fewer once they have taken {PATIENCE_SECONDS} s.
A cold time runs from the start of the process, so it includes imports and starting any cluster.
The shuffles' only peer is Dask DataFrame, on a cluster like geodist-cluster's. Their answers are rows and a checksum.
To load is to store a shapefile as GeoParquet in spatial order. To read, geodist also stores; the peers do not.
A cluster's memory is the sum of its processes' peaks. A dash is a workload that the engine does not run."""


@dataclass(frozen=True)
class Row:
    """One workload's results, by engine."""

    workload: str
    results: dict[str, Result]

    @property
    def answered(self) -> list[Result]:
        return [result for result in self.results.values() if result.answer is not None]

    @property
    def reference(self) -> Result | None:
        """The result whose answer counts as right: from GEOS, else from another peer."""
        return max(self.answered, key=lambda r: (ENGINES[r.engine].is_geos, ENGINES[r.engine].is_peer), default=None)

    @property
    def best_peer(self) -> Result | None:
        return min((r for r in self.answered if ENGINES[r.engine].is_peer), key=lambda r: r.cost, default=None)

    def problems(self) -> Iterator[tuple[str, bool]]:
        """Each crash or mismatch, and whether it fails the run. Peers may differ at edges and on invalid shapes."""
        title, reference = WORKLOADS[self.workload].title, self.reference
        for engine, result in self.results.items():
            is_ours = not ENGINES[engine].is_peer
            if result.is_too_slow:
                continue
            if result.answer is None:
                yield f"**FAILED**: {engine} stopped before it finished {title}", True
            elif result.answer != reference.answer:
                answers = (
                    f"{engine} gives {_numbers(result.answer)} and {reference.engine} {_numbers(reference.answer)}"
                )
                yield f"**MISMATCH** in {title}: {answers}", is_ours

    def cells(self, engines: list[str]) -> list[str]:
        answer = _numbers(self.reference.answer) if self.reference else "-"
        return [WORKLOADS[self.workload].title, answer, *(self._cell(self.results.get(name)) for name in engines)]

    def _cell(self, result: Result | None) -> str:
        if result is None:
            return "-"
        if result.answer is None:
            return f"> {LIMIT_SECONDS}" if result.is_too_slow else "FAILED"
        is_memory = WORKLOADS[self.workload].mode is Mode.MEMORY
        text = f"{result.cost / 1e6:,.0f} MB" if is_memory else figure(result.cost)
        if result is self.best_peer:
            text = f"**{text}**"
        elif self.best_peer and not ENGINES[result.engine].is_peer:
            text += f" ({figure(self.best_peer.cost / result.cost)}x)"
        return text if result.answer == self.reference.answer else f"{text} MISMATCH"


def tabulate(results: list[Result], workloads: list[str]) -> list[Row]:
    return [Row(key, {result.engine: result for result in results if result.workload == key}) for key in workloads]


def markdown(rows: list[Row], engines: list[str], data: str) -> str:
    table = table_of(["workload", "answer", *engines], [row.cells(engines) for row in rows])
    versions = {f"{name} {number}" for row in rows for r in row.answered for name, number in r.versions.items()}
    setting = f"- Data: {data}\n- Machine: {_machine()}\n- Versions: {', '.join(sorted(versions))}"
    problems = [message for row in rows for message, _ in row.problems()]
    return "\n\n".join([table, *_shares(rows), *_means(rows), LEGEND, setting, *(problems or ["No answers differ."])])


def table_of(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _shares(rows: list[Row]) -> Iterator[str]:
    """Each engine's time for a workload, as a share of its own time for those beside it."""
    costs = {(row.workload, result.engine): result.cost for row in rows for result in row.answered}
    for (key, engine), cost in costs.items():
        workload = WORKLOADS[key]
        for other in workload.beside:
            if whole := costs.get((other, engine)):
                share = figure(cost / whole)
                yield f"{engine}: [{workload.title}] takes {share} of the time of [{WORKLOADS[other].title}]."


def _means(rows: list[Row]) -> Iterator[str]:
    queries = [row for row in rows if re.fullmatch(r"q\d+", row.workload) and row.best_peer]
    for engine in (name for name, spec in ENGINES.items() if not spec.is_peer):
        if ratios := [row.best_peer.cost / r.cost for row in queries for r in row.answered if r.engine == engine]:
            mean = figure(statistics.geometric_mean(ratios))
            yield f"{engine}: {mean}x the best peer of each, by geometric mean over {len(ratios)} SpatialBench queries."


def _numbers(answer: Answer) -> str:
    return "; ".join(f"{number:,}" for number in answer)


def figure(value: float) -> str:
    """Three significant digits, never with an exponent."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}"


def _machine() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    system = f"{platform.system()}, Python {platform.python_version()}"
    return f"{CORES} {platform.machine()} cores, {memory:.0f} GiB, {system}"
