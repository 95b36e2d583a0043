"""Load the U.S. Census Bureau's surnames and ZIP areas into a geodist database, with people drawn from them."""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import geodist as gd

DEFAULT_FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data" / "census"
SURNAME_FILE, ZIP_FILE = "dist.all.last", "zcta_population.csv"
GENERATED_SURNAMES, GENERATED_ZIPS, SURNAME_LETTERS = 80_000, 33_000, 6


class Census(NamedTuple):
    surnames: pd.DataFrame  # surname, weight
    zips: pd.DataFrame  # zip, population
    description: str

    def draw(self, rng: np.random.Generator, count: int, zip_prefixes: tuple[str, ...] = ("",)) -> pd.DataFrame:
        """People who live in ZIP areas with one of these prefixes. A surname does not depend on the area."""
        zips = self.zips[self.zips["zip"].str.startswith(zip_prefixes)]
        if not zips["population"].sum():
            raise ValueError(f"nobody lives in a ZIP area that starts with {' or '.join(zip_prefixes)}")
        return pd.DataFrame(
            {
                "zip": _weighted(rng, count, zips["zip"], zips["population"]),
                "surname": _weighted(rng, count, self.surnames["surname"], self.surnames["weight"]),
            }
        )


def open_census(folder: Path | None) -> Census:
    """The folder's files; without one those in ../shared, or generated data if they are not there."""
    if folder is None and not DEFAULT_FOLDER.is_dir():
        return generate()
    folder = folder or DEFAULT_FOLDER
    description = "surnames of 1990 and ZIP area populations of 2020, from the U.S. Census Bureau"
    return Census(read_surnames(folder / SURNAME_FILE), read_zips(folder / ZIP_FILE), description)


def read_surnames(path: Path) -> pd.DataFrame:
    # NULL, NA and TRUE are surnames.
    columns = {"surname": str, "percent": float, "cumulative": float, "rank": int}
    rows = pd.read_csv(path, sep=r"\s+", names=list(columns), dtype=columns, na_filter=False)
    # Most percentages round to 0, so each step of the cumulative column is shared among the names that make it up.
    steps = rows.drop_duplicates("cumulative", keep="last")
    cumulative = np.interp(np.r_[0, rows["rank"]], np.r_[0, steps["rank"]], np.r_[0, steps["cumulative"]])
    return rows[["surname"]].assign(weight=np.diff(cumulative))


def read_zips(path: Path) -> pd.DataFrame:
    rows = pd.read_csv(path, usecols=["zcta", "pop2020"], dtype={"zcta": str, "pop2020": "Int64"})
    return pd.DataFrame({"zip": rows["zcta"], "population": rows["pop2020"].fillna(0).astype(int)})


def generate() -> Census:
    """Surnames that follow Zipf's law, and populations with a long tail."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("A"), ord("Z") + 1, (GENERATED_SURNAMES, SURNAME_LETTERS), np.uint32)
    names = rng.permutation(np.unique(letters.view(f"U{SURNAME_LETTERS}")))
    codes = np.strings.zfill(np.sort(rng.choice(100_000, GENERATED_ZIPS, replace=False)).astype(str), 5)
    return Census(
        pd.DataFrame({"surname": names, "weight": 1 / (np.arange(len(names)) + 10)}),
        pd.DataFrame({"zip": codes, "population": rng.lognormal(8, 1.4, len(codes)).astype(int)}),
        "generated and skewed, since the census files are absent. None of it is real",
    )


def _weighted(rng: np.random.Generator, count: int, values: pd.Series, weights: pd.Series) -> pd.Series:
    return values.take(rng.choice(len(values), count, p=weights / weights.sum())).reset_index(drop=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_census_options(parser: argparse.ArgumentParser) -> None:
    where = f"a folder with {SURNAME_FILE} and {ZIP_FILE} (default: ../shared/data/census, or else generated data)"
    parser.add_argument("--census", type=Path, metavar="FOLDER", help=where)
    parser.add_argument("--people", type=positive, default=1_000_000, help="how many to draw (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path, help="the database's folder; created if it is missing")
    add_census_options(parser)
    parser.add_argument("--slots", type=int, help="slots of the people (default: fitted to the data)")
    parser.add_argument("--replace", action="store_true", help="replace tables that exist")
    args = parser.parse_args()

    try:
        census = open_census(args.census)
        print(f"Data: {census.description}.")
        people = census.draw(np.random.default_rng(args.seed), args.people)
        tables = [
            ("surnames", census.surnames, gd.Hash("surname")),
            ("zips", census.zips, gd.Hash("zip")),
            ("people", people, gd.Balanced("zip", args.slots, spread_by="surname")),
        ]
        with gd.connect(args.database) as db:
            for name, rows, partition in tables:
                print(f"{name}: {db.create_table(name, rows, partition=partition, replace=args.replace).count():,}")
    except (gd.GeodistError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
