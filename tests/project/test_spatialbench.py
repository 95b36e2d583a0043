"""SpatialBench's loader and questions on small generated tables, against pandas and shapely."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from scripts import printed_counts, run

import geodist as gd
from benchmarks.spatialbench import PUBLISHED, published
from queries.spatialbench import DEGREES_IN_A_METRE, PARAMETERS, QUESTIONS, SEDONA, ask

TRIPS, BUILDINGS, CUSTOMERS = 1500, 150, 60
rng = np.random.default_rng(6)


def scatter(count, spread):
    return shapely.points(rng.normal(SEDONA.coords[0], spread, (count, 2)))


started = pd.Timestamp("1995-01-01") + pd.to_timedelta(rng.integers(0, 10**7, TRIPS), "s")
trip = pd.DataFrame(
    {
        "t_tripkey": np.arange(TRIPS),
        "t_custkey": rng.integers(0, CUSTOMERS + 5, TRIPS),
        "t_pickuptime": started,
        "t_dropofftime": started + pd.to_timedelta(rng.integers(60, 9000, TRIPS), "s"),
        **{f"t_{name}": rng.integers(0, 400, TRIPS) / 8 for name in ("fare", "tip", "totalamount", "distance")},
        "t_pickuploc": scatter(TRIPS, 0.3),
        "t_dropoffloc": scatter(TRIPS, 0.3),
    }
)
trip.loc[:3, "t_dropoffloc"] = trip.t_pickuploc[:4]
trip["duration"] = trip.t_dropofftime - trip.t_pickuptime
trip["month"] = trip.t_pickuptime.dt.to_period("M").dt.start_time
buildings = shapely.buffer(scatter(BUILDINGS, 0.15), rng.uniform(0.003, 0.02, BUILDINGS), quad_segs=2)
zones = np.append(shapely.buffer(scatter(25, 0.6), rng.uniform(0.05, 0.4, 25)), shapely.box(0, 0, 1, 1))
zones[0] = SEDONA.buffer(0.2)
zone_names = [PARAMETERS["zone"], *(f"zone {number}" for number in range(1, len(zones)))]
pickups, dropoffs = trip.t_pickuploc.to_numpy(), trip.t_dropoffloc.to_numpy()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spatialbench")
    stored = trip.drop(columns=["duration", "month"])
    tables = {
        "trip": stored.assign(t_pickuploc=shapely.to_wkb(pickups), t_dropoffloc=shapely.to_wkb(dropoffs)),
        "building": {
            "b_buildingkey": range(BUILDINGS),
            "b_name": ["b"] * BUILDINGS,
            "b_boundary": shapely.to_wkb(buildings),
        },
        "customer": {"c_custkey": range(CUSTOMERS), "c_name": ["c"] * CUSTOMERS},
    }
    for name, table in tables.items():
        pq.write_table(pa.table(table), folder / f"{name}.parquet")
    gpd.GeoDataFrame({"name": zone_names}, geometry=zones, crs=4326).to_parquet(folder / "states.parquet")
    assert "--zones" in run("loaders/spatialbench.py", folder / "db", folder, status=1).stderr
    printed = run("loaders/spatialbench.py", folder / "db", folder, "--zones", folder / "states.parquet").stdout
    assert printed_counts(printed) == {"trip": TRIPS, "building": BUILDINGS, "zone": len(zones), "customer": CUSTOMERS}
    return folder / "db"


def in_zones(trips):
    rows, places = np.nonzero(shapely.within(trips.t_pickuploc.to_numpy()[:, None], zones))
    return trips.iloc[rows].assign(zone=places + 1).groupby("zone")


def summary(groups, *means):
    return pd.concat([groups.size().rename("n"), *(groups[name].mean() for name in means)], axis=1).reset_index()


def expected(number):
    """The answer's columns other than names and geometry, in order."""
    match number:
        case 1:
            found = trip.assign(x=shapely.get_x(pickups), y=shapely.get_y(pickups), d=shapely.distance(pickups, SEDONA))
            return found[found.d <= 0.45].sort_values("d")[["t_tripkey", "x", "y", "t_pickuptime", "d"]]
        case 2:
            return pd.DataFrame([shapely.intersects(pickups, zones[0]).sum()])
        case 3:
            near = trip[shapely.dwithin(pickups, PARAMETERS["town"], 0.045)]
            return summary(near.groupby("month"), "t_distance", "duration", "t_fare")
        case 4:
            best = trip.sort_values(["t_tip", "t_tripkey"], ascending=[False, True])[:1000]
            return summary(in_zones(best)).sort_values("n", ascending=False, kind="stable")
        case 5:
            groups = trip[trip.t_custkey < CUSTOMERS].groupby(["t_custkey", "month"]).t_dropoffloc
            found = groups.agg(
                area=lambda ends: shapely.MultiPoint(list(ends)).convex_hull.area, n="size"
            ).reset_index()
            return found[found.n > 5].sort_values("n", ascending=False, kind="stable")
        case 6:
            found = summary(in_zones(trip), "t_totalamount", "duration")
            reaching = shapely.intersects(zones[found.zone - 1], PARAMETERS["region"])
            return found[reaching].sort_values("n", ascending=False, kind="stable")
        case 7:
            found = trip[["t_tripkey", "t_distance"]].assign(
                line=shapely.distance(pickups, dropoffs) / DEGREES_IN_A_METRE
            )
            found["detour"] = found.t_distance / found.line.replace(0, np.nan)
            return found.sort_values(["detour", "t_distance", "t_tripkey"], ascending=[False, False, True])
        case 8:
            found = pd.DataFrame({"n": shapely.dwithin(buildings[:, None], pickups, 0.0045).sum(axis=1)}).reset_index()
            return found[found.n > 0].sort_values("n", ascending=False, kind="stable")
        case 9:
            one, other = np.nonzero(np.triu(shapely.intersects(buildings[:, None], buildings), 1))
            a, b = buildings[one], buildings[other]
            areas = {"a": shapely.area(a), "b": shapely.area(b), "both": shapely.area(shapely.intersection(a, b))}
            found = pd.DataFrame({"one": one, "other": other, **areas}).eval("iou = both / (a + b - both)")
            return found.sort_values("iou", ascending=False, kind="stable")
        case 10:
            found = (
                summary(in_zones(trip), "duration", "t_distance").set_index("zone").reindex(range(1, len(zones) + 1))
            )
            found = found.fillna({"n": 0}).reset_index()[["zone", "duration", "t_distance", "n"]]
            return found.sort_values(["duration", "zone"], ascending=[False, True])
        case 11:
            starts, ends = (shapely.within(points[:, None], zones) for points in (pickups, dropoffs))
            return pd.DataFrame([starts.sum(axis=1) @ ends.sum(axis=1) - (starts & ends).sum()])
        case 12:
            distances = shapely.distance(pickups[:, None], buildings)
            rows, nearest = np.repeat(np.arange(TRIPS), 5), distances.argsort(axis=1)[:, :5].ravel()
            found = pd.DataFrame({"trip": rows, "building": nearest, "d": distances[rows, nearest]})
            return found.sort_values(["d", "building", "trip"])


def numbers(frame):
    def column(values):
        if values.dtype.kind in "mM":
            return (values - (pd.Timestamp(0) if values.dtype.kind == "M" else pd.Timedelta(0))).dt.total_seconds()
        return values.astype(float)

    return np.array([column(values) for _, values in frame.items() if values.dtype.kind in "iufmM"]).T


@pytest.mark.parametrize("number", range(1, 13))
def test_questions(path, number):
    with gd.connect(path) as db:
        answer = ask(db, number)
        assert "Cross" not in answer.explain()
        found, wanted = numbers(answer.to_pandas()), numbers(expected(number))
    assert wanted.any()
    np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-6 * (number in (3, 6, 10)))


@pytest.mark.parametrize("number", range(1, 13))
@pytest.mark.skipif(not PUBLISHED, reason="SPATIALBENCH_QUERIES does not name the published queries")
def test_published_queries(path, number):
    with gd.connect(path) as db:
        answer = db.sql(published(number, zone=PARAMETERS["zone"]))
        assert "Cross" not in answer.explain()
        found, wanted = numbers(answer.to_pandas()), numbers(expected(number))
    if number in (5, 12):  # Their order leaves ties open.
        found, wanted = (rows[np.lexsort(rows.T[1::-1])] for rows in (found, wanted))
    np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-6 * (number in (3, 6, 10)))


def test_the_script(path):
    printed = printed_counts(run("-m", "queries.spatialbench", path, "--only", 1, 12).stdout)
    first, *_, last = QUESTIONS
    assert printed == {f"1. {first}": len(expected(1)), f"12. {last}": 5 * TRIPS}
    assert "no database" in run("-m", "queries.spatialbench", path / "absent", status=1).stderr
