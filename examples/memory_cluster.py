"""esProc's memory cluster on generated data: a lookup table, and zones on the workers that have the files."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # A script sees only its own folder.

import geodist as gd
from examples.stocks import STOCKS, YEARS, database_on_three_workers, read_year

STATES = {"Arkansas": "AR", "California": "CA", "Illinois": "IL", "New York": "NY", "Texas": "TX"}
DEPARTMENTS = ["Finance", "Marketing", "Production", "Sales"]


def employees_by_state(db: gd.Database) -> None:
    chance = np.random.default_rng(0)
    staff = pd.DataFrame({"state": chance.choice(list(STATES), 500), "dept": chance.choice(DEPARTMENTS, 500)})
    employees = db.create_table("employees", staff, partition=gd.Hash("dept", 4))
    names = pd.DataFrame(STATES.items(), columns=["state", "abbr"])
    states = db.create_table("states", names, partition=gd.Replicated())

    counts = employees.join(states, "state").group_by("abbr", "dept").agg(employees="count(*)")
    print(counts.to_pandas().pivot(index="abbr", columns="dept", values="employees"))

    def abbreviated(slot: pd.DataFrame) -> int:
        return len(slot.merge(gd.lookup_table("states"), on="state"))

    print(f"Employees matched in a function on the workers: {sum(employees.slots.map(abbreviated).collect())}")


def count_year(year: int) -> pd.DataFrame:
    trades = read_year(year)
    zone = gd.zone("z1")
    with zone.lock:
        zone["total"] = zone.get("total", 0) + len(trades)
    return trades.groupby("sid")["closing"].agg(["count", "max", "min", "sum"])


def totals_in_a_zone(db: gd.Database) -> None:
    for run in ("one run", "two runs"):
        years = pd.concat(db.call(count_year, YEARS))
        totals = [zone["total"] for zone in db.read_zone("z1").values()]
        print(f"Each worker's total {totals}\nRecords counted after {run}: {sum(totals):,}")
    stocks = years.groupby("sid").agg({"count": "sum", "max": "max", "min": "min", "sum": "sum"})
    print(stocks.assign(average=(stocks["sum"] / stocks["count"]).round(2)).drop(columns="sum"))


def load_year(name: str) -> None:
    gd.zone(name)["stocks"] = read_year(int(name[1:])).groupby("sid")["closing"].agg(["max", "mean"])


def best_day(year: int) -> pd.DataFrame:
    stock, trades = gd.zone(f"z{year}")["stocks"].loc[STOCKS[0]], read_year(year)
    best = trades[(trades["sid"] == STOCKS[0]) & (trades["closing"] == stock["max"])]
    return best.assign(average=round(stock["mean"], 2))


def a_zone_for_each_year(db: gd.Database) -> None:
    years = [2010, 2012]
    hosts = db.zone_hosts([f"z{year}" for year in years], load=load_year)
    print(pd.concat(db.call(best_day, years, workers=hosts)).to_string(index=False))


def all_files_as_a_table(db: gd.Database) -> None:
    print(f"Records in one table: {db.create_table('stocks', 'stock20*.parquet').count():,}")


def main() -> None:
    with database_on_three_workers() as db:
        for story in (employees_by_state, totals_in_a_zone, a_zone_for_each_year, all_files_as_a_table):
            story(db)
            print()
        print(db.status())


if __name__ == "__main__":
    main()
