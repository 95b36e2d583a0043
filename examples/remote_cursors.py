"""esProc's remote cursors on generated data: yearly files on different workers, concatenated and merged."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # A script sees only its own folder.

import geodist as gd
from examples.stocks import STOCKS, YEARS, database_on_three_workers, read_year


def by_month(year: int) -> Iterator[pd.DataFrame]:
    trades = read_year(year)
    for _, month in trades.groupby(trades["date"].dt.month):
        yield month


def by_stock(year: int) -> Iterator[pd.DataFrame]:
    for _, stock in read_year(year).groupby("sid"):
        yield stock


def main() -> None:
    with database_on_three_workers() as db:
        in_turn = gd.concat_cursors(db.call(by_month, YEARS))
        found = pd.concat(frame[frame["sid"] == STOCKS[0]] for frame in in_turn)
        print(
            f"{found.iloc[[0, 1, -2, -1]].to_string(index=False)}\nDays of one stock, year after year: {len(found):,}"
        )

        with gd.merge_cursors(db.call(by_stock, YEARS), by="sid") as merged:
            print(f"\nDays of the first stock in the merge: {len(merged.fetch_group('sid')):,}")

        try:
            gd.merge_cursors(db.call(by_month, YEARS), by="sid").fetch()
        except gd.GeodistError as error:
            print(f"\n{error}")

        [forgotten] = db.call(by_month, YEARS[:1], timeout=0.5)
        time.sleep(1)
        try:
            forgotten.fetch(10)
        except gd.GeodistError as error:
            print(f"\n{error}")


if __name__ == "__main__":
    main()
