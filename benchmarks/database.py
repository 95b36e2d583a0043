"""Add the tables that the benchmark's geodist database lacks."""

import sys
from pathlib import Path

import geodist as gd
from benchmarks.layout import STATE_TABLES, Layout


def main(root: str, *tables: str) -> None:
    layout = Layout(Path(root))
    with gd.connect(layout.database) as db:
        for table in tables:
            if table in db.tables:
                continue
            if table in STATE_TABLES:
                print(f"Loading the state into {layout.database}", file=sys.stderr)
                db.load_osm(layout.state, layers=list(STATE_TABLES))  # one load, so that they share a tiling
            else:
                print(f"Loading {table} into {layout.database}", file=sys.stderr)
                db.create_table(table, layout.parquet(table))


if __name__ == "__main__":
    main(*sys.argv[1:])
