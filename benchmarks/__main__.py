"""Time geodist beside its peers, check the answers, and print a Markdown table."""

import argparse
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks import inputs, report, runner, spatialbench
from benchmarks.engines.registry import ENGINES
from benchmarks.layout import REPOSITORY, Layout
from benchmarks.workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--peers-python", type=Path, default=sys.executable, help="a Python that has benchmarks/peers.txt installed")
    add("--data", type=Path, default=REPOSITORY / "benchmarks/data", help="where inputs are prepared and kept")
    add("--engines", nargs="+", choices=ENGINES, default=[name for name, spec in ENGINES.items() if spec.by_default])
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--scale", type=float, default=1.0, help="size of the data, where 1 is a state with 5.8 M buildings")
    add("--seed", type=int, default=0, help="another tiling of the towns, three parts of one to one of the other")
    add("--generated", action="store_true", help="use generated data even if ../shared is there")
    add("--rebuild", action="store_true", help="load geodist's database again")
    args = parser.parse_args()
    if args.scale <= 0:
        parser.error("--scale must be positive")
    # Not resolve(): following the link would leave the virtual environment.
    args.peers_python = args.peers_python.absolute()
    if not args.peers_python.exists():
        parser.error(f"{args.peers_python} does not exist; `make bench` installs the peers")
    return args


def choose_data(args: argparse.Namespace) -> tuple[Layout, inputs.Source]:
    """Real data at full size lies in the data folder itself, and every other kind in a subfolder."""
    root = args.data.absolute()
    if args.generated or not inputs.TILE_TOWNS.exists():
        return Layout(root / f"generated-{args.scale:g}"), inputs.GeneratedSource(args.scale)
    source = inputs.RealSource(args.scale, args.peers_python.with_name("spatialbench-cli"), args.seed)
    return Layout(root if (args.scale, args.seed) == (1, 0) else root / f"real-{args.scale:g}-{args.seed}"), source


def main() -> int:
    args = parse_arguments()
    layout, source = choose_data(args)
    if isinstance(source, inputs.GeneratedSource) or not spatialbench.PUBLISHED:
        print("SpatialBench is left out: it needs real data and SPATIALBENCH_QUERIES.", file=sys.stderr)
        args.workloads = [key for key in args.workloads if WORKLOADS[key].query.table != "spatialbench"]
    data = f"{source.description}; scale {args.scale:g}, seed {args.seed}"
    print(f"Data: {data}", file=sys.stderr)
    if args.rebuild and layout.database.exists():
        shutil.rmtree(layout.database)

    # In a process of its own, whose memory is free again before anything is timed.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        process.submit(inputs.prepare, layout, source, [WORKLOADS[key].query for key in args.workloads]).result()
    if not all(ENGINES[engine].is_peer for engine in args.engines):
        runner.build_database(layout, args.workloads)

    results = []
    for batch in runner.batches(args.workloads):
        for engine in args.engines:
            python = args.peers_python if ENGINES[engine].needs_peers_python else Path(sys.executable)
            results += runner.run_batch(engine, python, layout, batch)

    rows = report.tabulate(results, args.workloads)
    print(report.markdown(rows, args.engines, data))
    return int(any(is_fatal for row in rows for _, is_fatal in row.problems()))


if __name__ == "__main__":
    sys.exit(main())
