"""Add the tables that the benchmark's geodist database lacks."""

import sys
from pathlib import Path

import pyarrow.parquet as pq

import geodist as gd
from benchmarks.layout import STATE_TABLES, Layout
from benchmarks.workloads import WORKLOADS, Keyed, Nearest
from loaders import spatialbench


def main(root: str, *workloads: str) -> None:
    queries = [WORKLOADS[key].query for key in workloads]
    layout = Layout(Path(root))
    with gd.connect(layout.database) as db:
        for table in sorted({table for query in queries for table in query.tables}):
            if table in db.tables or (table == "spatialbench" and "trip" in db.tables):
                continue
            if table == "spatialbench":
                print(f"Loading SpatialBench into {layout.database}", file=sys.stderr)
                spatialbench.load(db, layout.spatialbench)
            elif table == "some_roads":
                attributes = pq.read_table(layout.parquet(table), columns=["osm_id", "type"])
                db.create_table(table, attributes.replace_schema_metadata(), partition=gd.Replicated())
            elif table in STATE_TABLES:
                print(f"Loading the state into {layout.database}", file=sys.stderr)
                db.load_osm(layout.state, layers=list(STATE_TABLES))  # one load, so that they share a tiling
            else:
                print(f"Loading {table} into {layout.database}", file=sys.stderr)
                db.create_table(table, layout.parquet(table))
        for query in queries:
            if isinstance(query, Keyed) and query.hashed_table not in db.tables:
                print(f"Partitioning {query.table} by {query.key}", file=sys.stderr)
                db.create_table(query.hashed_table, db[query.table], partition=gd.Hash(query.key))
            if isinstance(query, Nearest) and not query.in_metres:
                for table in (table for table in query.tables if f"{table}_planar" not in db.tables):
                    planar = db[table].assign(geometry="ST_SetSRID(geometry, 0)")
                    db.create_table(f"{table}_planar", planar, partition=db[table].partitioning)


if __name__ == "__main__":
    main(*sys.argv[1:])
