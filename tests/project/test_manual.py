"""The examples in the manual run as they are printed. docs/internals/testing.md has the rules for them."""

import os
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import api_manual
import geopandas as gpd
import matplotlib
import numpy as np
import pandas as pd
import pytest
import s3_server
import shapely
from click.testing import CliRunner

import geodist as gd
from examples.synthetic_town import DORTMUND, write_town
from geodist.cli.main import main

ROOT = Path(__file__).parents[2]
USER_PAGES = sorted(page.name for page in ROOT.glob("docs/*.md") if page != api_manual.PAGE)
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SCHOOLS = np.random.default_rng(0).uniform((7.36, 51.44), (7.69, 51.6), (40, 2)).T


def write_extract(town, folder):
    """The made-up town under Geofabrik's names."""
    folder.mkdir()
    layers = {"transport": "points", "pois": "points", "landuse_a": "landuse", "water_a": "natural"}
    for new, old in (layers | {"buildings_a": "buildings", "roads": "roads", "waterways": "waterways"}).items():
        rows = gpd.read_file(town / f"{old}.shp").rename(columns={} if old == "buildings" else {"type": "fclass"})
        if old == "roads":
            rows = rows.assign(ref="007", maxspeed=np.resize([0, 30, 50, 70], len(rows)))
        rows.to_file(folder / f"gis_osm_{new}_free_1.shp")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The files that the pages read."""
    with chdir(folder := tmp_path_factory.mktemp("manual")):
        write_town(Path("town"), scale=0.02)
        write_extract(Path("town"), Path("extract"))
        shutil.make_archive("extract.shp", "zip", "extract")
        west, south, east, north = DORTMUND
        halves = [shapely.box(west, south, 7.5, north), shapely.box(7.5, south, east, north)]
        districts = gpd.GeoDataFrame({"district": ["West", "Öst"]}, geometry=halves, crs=4326)
        districts.to_crs(25832).to_file("districts.gpkg")
        schools = pd.DataFrame({"school": [f"School {i}" for i in range(40)], "Lat": SCHOOLS[1], "Lon": SCHOOLS[0]})
        schools.to_excel("schools.xlsx", index=False)
        gpd.read_file("extract/gis_osm_roads_free_1.shp").head(10).to_parquet("new_roads.parquet")
        Path("report.sql").write_text("SELECT count(*) FROM roads;")
        for year in (2010, 2011):
            pd.DataFrame({"closing": [year, year + 0.5]}).to_csv(f"stock{year}.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def tutorial_database(inputs, tmp_path_factory):
    """What the tutorial's first block loads, which the other pages query."""
    with chdir(shutil.copytree(inputs, tmp_path_factory.mktemp("loaded"), dirs_exist_ok=True)):
        exec(blocks_of("docs/tutorial.md")[0][1], names := {})
        names["db"].close()
        return Path("town.geodist").resolve()


@pytest.fixture(scope="module")
def server():
    with s3_server.Server().running() as running:
        running.client.create_bucket(Bucket="maps")
        yield running


@pytest.fixture
def run_page(inputs, server, tmp_path, monkeypatch, capsys):
    """Runs a page in a folder of its own, and returns what it printed. Any s3:// URL leads to the local server."""
    matplotlib.use("Agg")
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path, dirs_exist_ok=True))
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": server.endpoint,
        "AWS_ACCESS_KEY_ID": s3_server.WRITER,
        "AWS_SECRET_ACCESS_KEY": s3_server.SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)
    names = {"__name__": "__main__"}

    def run(page):
        printed = [""]
        for language, code in blocks_of(page):
            if language == "text":
                assert code in printed[-1]
            else:
                run_block(language, code, names)
                printed.append(capsys.readouterr().out)
        return "".join(printed)

    yield run
    if "db" in names:
        names["db"].close()


def blocks_of(page):
    found = BLOCK.findall((ROOT / page).read_text("utf-8"))
    return [(language, code) for is_left_out, language, code in found if not is_left_out]


def run_block(language, code, names):
    assert not re.search(r"\b(?!s3:)\w+://|cluster\.toml", code) or language == "toml", "it may reach another host"
    if language == "python":
        exec(code, names)
    elif language == "sql":
        for statement in code.strip().removesuffix(";").split(";\n"):
            if (result := names["db"].sql(statement)) is not None:
                print(result.to_pandas())
    elif language == "sh":
        for line in re.findall(r"^geodist (.*)", code, re.MULTILINE):
            result = CliRunner().invoke(main, shlex.split(line, comments=True), catch_exceptions=False)
            assert result.exit_code == 0, result.output
            print(result.output)


def test_readme(run_page):
    assert "metres" in run_page("README.md")
    assert Path("town.png").stat().st_size > 10_000


def test_tutorial(run_page):
    printed = run_page("docs/tutorial.md")

    stops = gpd.read_file("extract/gis_osm_transport_free_1.shp").query("fclass == 'bus_stop'")
    metres = gpd.GeoSeries.from_xy(*SCHOOLS, crs=4326).to_crs(25832).distance(stops.to_crs(25832).union_all())
    handed_on = gpd.read_file("remote_schools.gpkg")
    assert sorted(handed_on["school"]) == sorted(f"School {i}" for i in np.flatnonzero(metres > 500))
    for district, count in handed_on["district"].value_counts().items():
        assert len(re.findall(rf"^\d +{district} +{count}\b", printed, re.MULTILINE)) == 2


@pytest.mark.parametrize("page", [page for page in USER_PAGES if page != "tutorial.md"])
def test_examples_run(page, run_page, tutorial_database):
    shutil.copytree(tutorial_database, "town.geodist")
    files = set(Path().iterdir())
    printed = run_page(f"docs/{page}")

    assert printed or set(Path().iterdir()) > files, "the examples show and write nothing"
    with gd.connect("town.geodist") as db:
        assert db.check().ok


@pytest.mark.parametrize("page", USER_PAGES)
def test_page_starts_with_an_example_that_runs(page):
    text = (ROOT / "docs" / page).read_text("utf-8")
    first = BLOCK.search(text)
    assert not first[1]
    assert text[: first.start()].count("\n## ") <= (page == "tutorial.md")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors_of(target), (page.name, path, anchor)


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    pages = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"]({page}) |" not in readme] == []


def test_the_api_reference_is_current():
    assert api_manual.PAGE.read_text("utf-8") == api_manual.current_page(), "run python tests/support/api_manual.py"
