"""Add the tables that the benchmark's geodist database lacks."""

import sys
from pathlib import Path

import geodist as gd
from benchmarks.layout import STATE_TABLES, Layout
from benchmarks.workloads import WORKLOADS, Keyed


def main(root: str, *workloads: str) -> None:
    queries = [WORKLOADS[key].query for key in workloads]
    layout = Layout(Path(root))
    with gd.connect(layout.database) as db:
        for table in sorted({table for query in queries for table in query.tables}):
            if table in db.tables:
                continue
            if table in STATE_TABLES:
                print(f"Loading the state into {layout.database}", file=sys.stderr)
                db.load_osm(layout.state, layers=list(STATE_TABLES))  # one load, so that they share a tiling
            else:
                print(f"Loading {table} into {layout.database}", file=sys.stderr)
                db.create_table(table, layout.parquet(table))
        for query in queries:
            if isinstance(query, Keyed) and query.hashed_table not in db.tables:
                print(f"Partitioning {query.table} by {query.key}", file=sys.stderr)
                db.create_table(query.hashed_table, db[query.table], partition=gd.Hash(query.key))


if __name__ == "__main__":
    main(*sys.argv[1:])
