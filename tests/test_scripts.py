"""The example, the loader and the benchmark, run as a user runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import pytest
import shapely

import geodist as gd

REPOSITORY = Path(__file__).parent.parent
DORTMUND = (7.345, 51.425, 7.701, 51.610)
EICHLINGHOFEN = (7.39815473431277, 51.473026681164775, 7.420728205382089, 51.48697825360396)


def run(*arguments, status=0, **environment):
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, cwd=REPOSITORY, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == status, process.stdout + process.stderr
    return process


def read(town, layer, region=None):
    frame = gpd.read_file(town / f"{layer}.shp")
    return frame if region is None else frame[frame.intersects(region)]


def printed_counts(text):
    return {label: int(count.replace(",", "")) for label, count in re.findall(r"^(.+): ([\d,]+)$", text, re.M)}


def tour_counts(town, region=None):
    buildings, roads, waterways = (read(town, layer, region) for layer in ("buildings", "roads", "waterways"))
    return {
        "Buildings": len(buildings),
        "Roads": len(roads),
        "Waterways": len(waterways),
        "Schools": buildings["type"].str.contains("school").sum(),
        "Crossings of a road and a waterway": len(roads.sjoin(waterways, predicate="crosses")),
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

    assert printed_counts(output).items() >= expected.items()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_example_takes_all_of_an_extract_far_from_dortmund(town, tmp_path):
    for layer in ("buildings", "roads", "waterways"):
        frame = read(town, layer)
        frame.set_geometry(frame.translate(-90, -10)).to_file(tmp_path / f"{layer}.shp")

    counts = printed_counts(run("examples/dortmund.py", tmp_path).stdout)

    assert counts.items() >= tour_counts(tmp_path).items()
    assert counts["Buildings inside the middle of the extent"] > 0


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
