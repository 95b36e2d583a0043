"""The examples, the queries, the loaders and the benchmark, run as a user runs them."""

import re
import shutil

import geopandas as gpd
import pandas as pd
import pytest
import shapely
from scripts import REPOSITORY, printed_counts, run

import geodist as gd

DORTMUND = (7.345, 51.425, 7.701, 51.610)
EICHLINGHOFEN = (7.39815473431277, 51.473026681164775, 7.420728205382089, 51.48697825360396)


def read(town, layer, region=None):
    frame = gpd.read_file(town / f"{layer}.shp")
    return frame if region is None else frame[frame.intersects(region)]


def tour_counts(town, region=None):
    buildings, roads, waterways = (read(town, layer, region) for layer in ("buildings", "roads", "waterways"))
    return {
        "Buildings": len(buildings),
        "Roads": len(roads),
        "Waterways": len(waterways),
        "Schools": buildings["type"].str.contains("school").sum(),
        "Crossings of a road and a waterway": len(roads.sjoin(waterways, predicate="crosses")),
        "Roads and waterways that meet": len(roads.sjoin(waterways)),
        "Pairs slot by slot, in the cell that owns them": len(roads.sjoin(waterways)),
    }


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    run("examples/synthetic_town.py", folder, "--scale", 0.02)
    return folder


def test_example_agrees_with_geopandas_and_leaves_nothing(town, tmp_path):
    expected = tour_counts(town, shapely.box(*DORTMUND))
    expected["Buildings inside Eichlinghofen"] = read(town, "buildings").within(shapely.box(*EICHLINGHOFEN)).sum()
    assert all(expected.values())
    assert expected["Buildings"] < len(read(town, "buildings"))

    output = run("examples/dortmund.py", town, TMPDIR=str(tmp_path)).stdout

    counts = printed_counts(output)
    assert counts.items() >= expected.items()
    assert counts["Pairs slot by slot, with copies"] > counts["Roads and waterways that meet"]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_example_takes_all_of_an_extract_far_from_dortmund(town, tmp_path):
    for layer in ("buildings", "roads", "waterways"):
        frame = read(town, layer)
        frame.set_geometry(frame.translate(-90, -10)).to_file(tmp_path / f"{layer}.shp")

    counts = printed_counts(run("examples/dortmund.py", tmp_path).stdout)

    assert counts.items() >= tour_counts(tmp_path).items()
    assert counts["Buildings inside the middle of the extent"] > 0


def test_memory_cluster_example():
    process = run("examples/memory_cluster.py")
    counts, records = printed_counts(process.stdout), 6 * len(pd.bdate_range("2010-01-01", "2014-12-31"))
    assert counts["Employees matched in a function on the workers"] == 500
    assert counts["Records counted after one run"] == counts["Records in one table"] == records
    assert counts["Records counted after two runs"] == 2 * records
    assert len(re.findall(r"states: lookup, .* loads 1,", process.stdout)) == 3


def test_remote_cursors_example():
    output = run("examples/remote_cursors.py").stdout
    counts, days = printed_counts(output), len(pd.bdate_range("2010-01-01", "2014-12-31"))
    assert counts["Days of one stock, year after year"] == counts["Days of the first stock in the merge"] == days
    assert "is not sorted by sid" in output
    assert "timed out" in output


def test_queries_run_on_a_region(town):
    region = (7.4, 51.45, 7.6, 51.58)
    expected = tour_counts(town, shapely.box(*region))

    counts = printed_counts(run("-m", "queries", town, "--region", *region).stdout)

    assert (
        counts["Buildings in all slots"] == counts["Buildings self-join, both sides shuffled"] == expected["Buildings"]
    )
    assert counts["Roads self-join, slot by slot"] == counts["Roads self-join"] == expected["Roads"]
    assert counts["Roads and waterways that meet"] == expected["Roads and waterways that meet"]


def test_census_loader_keeps_text_and_weighs_the_tail(tmp_path):
    (tmp_path / "dist.all.last").write_text(
        "NULL  0.500  0.500  1\nTRUE  0.000  0.501  2\nNA    0.000  0.501  3\nNAN   0.000  0.502  4\n"
    )
    (tmp_path / "zcta_population.csv").write_text("zcta,pop2010,pop2020\n00601,,10\n72701,5,\n")

    run("loaders/census.py", tmp_path / "us.geodist", "--census", tmp_path, "--people", 50)

    with gd.connect(tmp_path / "us.geodist") as db:
        weights = dict(db["surnames"].to_pandas().to_numpy())
        assert weights == pytest.approx({"NULL": 0.5, "TRUE": 0.0005, "NA": 0.0005, "NAN": 0.001})
        assert db["people"].lookup(["00601"]).count() == 50


def test_census_loader_generates_data_and_says_so(tmp_path):
    elsewhere = shutil.copytree(REPOSITORY / "loaders", tmp_path / "repository" / "loaders")
    output = run(elsewhere / "census.py", tmp_path / "us.geodist", "--people", 500).stdout
    assert "generated" in output
    assert printed_counts(output)["people"] == 500


def test_zip_study_finds_that_surnames_spread_a_sorted_city(tmp_path):
    options = ("--people", 20_000, "--batches", 10, "--slots", 8, "--plot", tmp_path / "study.png")
    output = run("examples/zip_study.py", *options).stdout

    rows = re.findall(r"^\| (\w+) \| ([\w ]+) \| (\S+) / (\S+) ", output, re.M)
    speed_ups = {(file, order): (float(plain), float(spread)) for file, order, plain, spread in rows}
    assert len(speed_ups) == 9
    assert 6 < min(speed_ups["national", "random"]) <= 8
    plain, spread = speed_ups["Chicago", "by ZIP"]
    assert 1 <= plain < spread / 1.5
    assert (tmp_path / "study.png").read_bytes().startswith(b"\x89PNG")


def test_loader_keeps_a_box_then_replaces_it_with_a_cut_polygon(town, tmp_path):
    database, outline = tmp_path / "town.geodist", tmp_path / "outline.shp"
    box, disc = (7.4, 51.45, 7.55, 51.55), shapely.Point(7.5, 51.5).buffer(0.05)
    gpd.GeoSeries([disc], crs=4326).to_file(outline)
    load = ("loaders/osm_region.py", database, town, "--layers", "roads", "landuse")

    assert "roads" in run(*load, "--region", *box, "--slots", 3).stdout
    with gd.connect(database) as db:
        assert db.tables == ["landuse", "roads"]
        roads = db["roads"].to_geopandas()
    assert sorted(roads["osm_id"]) == sorted(read(town, "roads", shapely.box(*box))["osm_id"])

    run(*load, "--region", outline, "--cut", "--replace")
    with gd.connect(database) as db:
        roads = db["roads"].to_geopandas()
    expected = read(town, "roads").clip(disc)
    assert shapely.length(roads.geometry).sum() == pytest.approx(shapely.length(expected.geometry).sum())


def test_loader_names_a_missing_extract(tmp_path):
    errors = run("loaders/osm_region.py", tmp_path / "town.geodist", tmp_path / "absent.zip", status=1).stderr
    assert errors.startswith("error: ")
    assert "absent.zip" in errors
    assert "Traceback" not in errors


def test_benchmark_checks_geodist_against_geopandas(tmp_path):
    options = "--generated --scale 0.001 --engines geodist geopandas --workloads buildings-landuse eichlinghofen"
    output = run("-m", "benchmarks", "--data", tmp_path, *options.split()).stdout

    inputs = tmp_path / "generated-0.001" / "state"
    pairs = len(read(inputs, "buildings").sjoin(read(inputs, "landuse")))
    assert re.search(rf"\| buildings intersect landuse \| {pairs:,} \| \S+ \(\S+x\) \| \*\*", output)
    assert "No answers differ." in output


def test_benchmark_of_keys_checks_geodist_against_pandas_and_dask(tmp_path):
    engines = "--engines geodist geopandas dask-dataframe"
    options = f"--generated --scale 0.001 {engines} --workloads self-join shuffle-join shuffle-group lookup scan"
    output = run("-m", "benchmarks", "--data", tmp_path, *options.split()).stdout

    assert len(re.findall(r"\| shuffle: .* \| [\d,]+; [\d,]+ \| \S+ \(\S+x\) \| - \| \*\*", output)) == 2
    assert "| look up 100 roads | 100 |" in output
    assert "| scan for 100 roads with IN | 100 |" in output
    assert "of the time of [scan" in output
    assert "No answers differ." in output
