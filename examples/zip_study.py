"""How evenly do batches of look-ups load the slots, if people are partitioned by ZIP code, or by surname too?"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # A script sees only its own folder.

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure

import geodist as gd
from loaders.census import Census, add_census_options, open_census, positive

BATCH = 2048
ZIP_PREFIXES = {"national": ("",), "Arkansas": tuple(map(str, range(716, 730))), "Chicago": ("606",)}
ORDERS = {"random": ["id"], "by ZIP": ["zip", "id"], "by ZIP and name": ["zip", "surname"]}
SPREAD_BY = {"ZIP": None, "ZIP and surname": "surname"}


def draw_people(census: Census, rng: np.random.Generator, residents: int, records: int) -> pd.DataFrame:
    """The residents, whose `file` is null, and the people in each client file."""
    files = [census.draw(rng, records, prefixes).assign(file=name) for name, prefixes in ZIP_PREFIXES.items()]
    return pd.concat([census.draw(rng, residents), *files], ignore_index=True).reset_index(names="id")


def store(db: gd.Database, people: pd.DataFrame, partition: gd.Balanced) -> gd.Table:
    """Fit to the residents alone, since the client files would give their areas too much weight."""
    residents = db.create_table("residents", people[people["file"].isna()], partition=partition, replace=True)
    return db.create_table("people", people, partition=residents.partitioning, replace=True)


def loads(partitioning: gd.Balanced, records: pd.DataFrame) -> np.ndarray:
    """For each batch, how many of its records go to each slot."""
    slots = partitioning.slots_of([pa.array(records[key]) for key in partitioning.keys])
    counts = np.zeros((-(-len(records) // BATCH), partitioning.slots), int)
    np.add.at(counts, (np.arange(len(records)) // BATCH, slots), 1)
    return counts


def answered(table: gd.Table, batch: pd.DataFrame) -> list[int]:
    """How many of the batch's people each slot finds. A look-up also returns others who have the same key."""
    ids = batch["id"].to_numpy()
    return table.lookup(batch).select("id").slots.map(lambda found: int(found["id"].isin(ids).sum())).collect()


def measure(db: gd.Database, people: pd.DataFrame, slot_counts: list[int]) -> Iterator[dict[str, object]]:
    files = {
        (file, order): people[people["file"] == file].sort_values(columns)
        for file in ZIP_PREFIXES
        for order, columns in ORDERS.items()
    }
    for slots in slot_counts:
        for scheme, spread_by in SPREAD_BY.items():
            table = store(db, people, gd.Balanced("zip", slots, spread_by=spread_by))
            for (file, order), records in files.items():
                load = loads(table.partitioning, records)
                if answered(table, records[:BATCH]) != load[0].tolist():
                    raise RuntimeError(f"A look-up was answered by other slots than {table.partitioning} names.")
                # A batch takes as long as its busiest slot.
                speed_up = len(records) / load.max(axis=1).sum()
                yield {"file": file, "order": order, "slots": slots, "scheme": scheme, "speed_up": speed_up}


def markdown(speed_ups: pd.DataFrame) -> str:
    plain, spread = (speed_ups[scheme] for scheme in SPREAD_BY)
    cells = plain.map("{:.1f} / ".format) + spread.map("{:.1f}".format) + (spread / plain).map(" ({:.1f}x)".format)
    lines = [["file", "order", *(f"{slots} slots" for slots in cells)], ["---"] * 2 + ["--:"] * len(cells.columns)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines + cells.reset_index().to_numpy().tolist())


def plot(speed_ups: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(8, 6.5), layout="constrained")
    panels = figure.subplots(len(ZIP_PREFIXES), len(ORDERS), sharex=True, sharey=True)
    for panel, ((file, order), row) in zip(panels.flat, speed_ups.iterrows(), strict=True):
        slots = row.index.unique("slots")
        panel.plot(slots, slots, ":", color="grey", label="ideal")
        for scheme, marker in zip(SPREAD_BY, "os", strict=True):
            panel.plot(row[scheme], marker=marker, markersize=4, label=f"partitioned by {scheme}")
        panel.set_title(f"{file} file, {order}", fontsize="medium")
        panel.set_xticks(slots)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel("slots")
    figure.supylabel("speed-up over one slot")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_census_options(parser)
    parser.add_argument("--batches", type=positive, default=100, help=f"of {BATCH} records in a file (default: 100)")
    parser.add_argument("--slots", type=positive, nargs="+", default=[4, 8, 16, 32], help="default: 4 8 16 32")
    parser.add_argument("--plot", type=Path, default=Path("zip-study.png"), help="default: %(default)s")
    args = parser.parse_args()

    try:
        census = open_census(args.census)
        print(f"Data: {census.description}.")
        people = draw_people(census, np.random.default_rng(args.seed), args.people, args.batches * BATCH)
        with gd.connect() as db:
            results = pd.DataFrame(measure(db, people, sorted(args.slots)))
        speed_ups = results.pivot_table("speed_up", ["file", "order"], ["scheme", "slots"], sort=False)
        print(f"\nSpeed-up when partitioned by {' / by '.join(SPREAD_BY)}, and their ratio:\n\n{markdown(speed_ups)}")
        plot(speed_ups, args.plot)
    except (gd.GeodistError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"\nThe plot is in {args.plot}.")


if __name__ == "__main__":
    main()
