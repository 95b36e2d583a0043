"""How time grows from 6 to 60 million trips: SpatialBench at scale factors 1 and 10. It needs 40 GB of disk.

    python -m benchmarks.growth --data DIR

Each scale has a process and a new database of its own. A query is streamed twice, and the better time counts.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import geodist as gd
from benchmarks import spatialbench
from benchmarks.engines.base import timed
from benchmarks.layout import REPOSITORY
from benchmarks.memory import in_new_process
from benchmarks.report import figure, table_of
from loaders.spatialbench import load

SCALES = (1, 10)
QUERIES = range(1, 13)


def streamed(db: gd.Database, number: int) -> int:
    with db.sql(spatialbench.published(number)).cursor(timeout=None) as cursor:
        return sum(map(len, cursor.batches()))


def measure(folder: Path, memory_limit: str | None, queries: list[int]) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory(dir=folder) as temporary,
        gd.connect(Path(temporary, "db"), memory_limit=memory_limit) as db,
    ):
        started = time.perf_counter()
        load(db, folder, spatialbench.ZONES)
        seconds = {"load": time.perf_counter() - started}
        for number in queries:
            seconds[f"Q{number}"] = min(timed(partial(streamed, db, number))[1] for _ in range(2))
    return seconds | {"all": sum(seconds.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--data", type=Path, default=REPOSITORY / "benchmarks/data", help="where the trips are generated and kept")
    add("--generator", type=Path, default=REPOSITORY / ".venv-peers/bin/spatialbench-cli")
    add("--memory-limit", metavar="SIZE")
    add("--queries", nargs="+", type=int, choices=QUERIES, default=list(QUERIES))
    arguments = parser.parse_args()
    if not spatialbench.PUBLISHED:
        parser.error("SPATIALBENCH_QUERIES must name a file with the published queries.")
    times = []
    for scale in SCALES:
        folder = arguments.data / f"trips-{scale}"
        for table in ("trip", "building", "customer"):
            if not (folder / f"{table}.parquet").exists():
                spatialbench.generate(arguments.generator, scale, table, folder)
        times.append(in_new_process(measure, folder, arguments.memory_limit, arguments.queries))
    small, large = times
    rows = [[step, *map(figure, (small[step], large[step], large[step] / small[step]))] for step in small]
    print(table_of(["step", "6 M trips", "60 M trips", "growth"], rows))


if __name__ == "__main__":
    main()
